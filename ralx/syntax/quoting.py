"""Text as ral source, or as a word for bash, that reads back the same."""

import os
import re

from ralx.syntax.words import RESERVED, is_bare_word, is_name, is_numeral

_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t", "\x1b": "\\e"} | {char: f"\\{char}" for char in '\\"$!'}


def quoted(text: str) -> str:
    """A string on one line, which holds nothing that a terminal would act on."""
    if text.isprintable() and "'" not in text:
        return f"'{text}'"
    return '"' + ("\\" if text.startswith("~") else "") + escaped(text) + '"'


def escaped(text: str) -> str:
    """The text as it is written between double quotes."""
    return "".join(
        _ESCAPES.get(char) or (char if char.isprintable() else f"\\u{{{ord(char):X}}}") for char in text
    )


def fenced(text: str) -> str:
    """A string with no escapes, which keeps its lines. A CR in it reads back as an LF."""
    fence = fence_for(text)
    return f"{fence}'{text}'{fence}"


def fence_for(text: str) -> str:
    """The fewest hashes with which nothing in the text closes its string."""
    return "#" * max(map(len, re.findall("'#*", text)), default=0)


def needs_quotes(text: str) -> bool:
    return not is_bare_word(text) or is_numeral(text)


def argument(text: str) -> str:
    """Like `quoted`, but bare where that means the same."""
    return quoted(text) if needs_quotes(text) or not text.isprintable() else text


def label(text: str) -> str:
    """A field's name or a map's key."""
    return text if is_name(text) and text not in RESERVED else quoted(text)


def for_shell(word: str) -> str:
    """As bash would read it back, with whatever cannot be seen spelled out."""
    import shlex

    return shlex.quote(word) if word.isprintable() else "$'" + "".join(map(_dollar_escaped, word)) + "'"


def _dollar_escaped(char: str) -> str:
    if char in "\\'\n\t":
        return "\\" + {"\n": "n", "\t": "t"}.get(char, char)
    if char.isprintable():
        return char
    raw = os.fsencode(char) if "\udc80" <= char <= "\udcff" else char.encode(errors="surrogatepass")
    return "".join(f"\\x{byte:02x}" for byte in raw)
