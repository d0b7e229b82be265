"""Text. Positions and lengths count code points."""

import re
from typing import Final

from ralx.library.limits import check_characters
from ralx.library.reading import split_lines
from ralx.library.registry import builtin, prelude
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure
from ralx.runtime.polling import CHARACTERS, cut_after, joined, polled, sections
from ralx.runtime.values import List, Value
from ralx.runtime.values.text import to_text
from ralx_workers import one_line

WHITESPACE: Final = (
    "\t\n\v\f\r \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000"
)
"""Unicode's White_Space. Python's own notion adds four control characters."""

_PLACES_SHOWN: Final = 10


@builtin("str", "d -> String", "A value's text form, as `echo` would write it.")
def str_(cx: Context, value: Value) -> str:
    return to_text(value, cx.scope)


@builtin("upper", "String -> String", "Text in upper case, in any alphabet.")
def upper(cx: Context, text: str) -> str:
    return "".join([text[section].upper() for section in sections(len(text), cx.scope)])


@builtin("lower", "String -> String", "Text in lower case, in any alphabet.")
def lower(cx: Context, text: str) -> str:
    # A sigma depends on the letters around it, so only a text without one may be cut anywhere.
    if "Σ" in text:
        return "".join(map(str.lower, cut_after(text, " \n", cx.scope)))
    return "".join([text[section].lower() for section in sections(len(text), cx.scope)])


@builtin("slice", "String -> Int -> Int -> String", "Up to `count` characters, from position `start`.")
def slice_(cx: Context, text: str, start: int, count: int) -> str:
    for name, number in (("start", start), ("count", count)):
        if number < 0:
            raise Failure(f"slice: the {name} cannot be negative, and is {number}")
    return text[start : start + count]


@builtin("intercalate", "String -> [a] -> String", "Join the items' text forms with a separator between.")
def intercalate(cx: Context, separator: str, items: List) -> str:
    texts = [to_text(item, cx.scope) for item in polled(items, cx.scope)]
    check_characters(
        sum(map(len, polled(texts, cx.scope))) + len(separator) * (len(texts) - 1), "intercalate"
    )
    return joined(separator, texts, cx.scope)


@builtin("lines", "String -> [String]", "Split at each LF or CRLF; a final one adds no empty line.")
def lines(cx: Context, text: str) -> List:
    return List(all_lines(cx, text))


@prelude("words", "String -> [String]", "Split at runs of white space.")
def words(cx: Context, text: str) -> List:
    return split_words(cx, text)


@builtin(
    "dedent", "String -> String", "Remove blank lines at both ends, and the margin that the lines share."
)
def dedent(cx: Context, text: str) -> str:
    rows = [""]
    for part in cut_after(text, "\n", cx.scope):
        rows[-1:] = part.split("\n")
    margins = {
        at: len(row) - len(rest)
        for at, row in enumerate(polled(rows, cx.scope))
        if (rest := row.lstrip(WHITESPACE))
    }
    if not margins:
        return ""
    top, bottom = next(iter(margins)), next(reversed(margins))
    margin = min(polled(margins.values(), cx.scope)) if top < bottom else 0
    kept = joined(
        "\n", (rows[at][margin:] if at in margins else rows[at] for at in range(top, bottom + 1)), cx.scope
    )
    return kept.removesuffix("\r") if bottom + 1 < len(rows) else kept


@prelude(
    "indent",
    "Int -> String -> String",
    "Put spaces before each line that is not empty; drops a final newline.",
)
def indent(cx: Context, width: int, text: str) -> str:
    rows = all_lines(cx, text)
    check_characters(width * len(rows), "indent")
    return joined("\n", (row and " " * width + row for row in rows), cx.scope)


@prelude("repeat", "Int -> a -> String", "A value's text form, `count` times over.")
def repeat(cx: Context, count: int, value: Value) -> str:
    return _copies(cx, count, value, "repeat")


@prelude(
    "pad-left",
    "Int -> a -> String -> String",
    "Put one `pad` before text for each character it is short of `width`.",
)
def pad_left(cx: Context, width: int, pad: Value, text: str) -> str:
    return _copies(cx, width - len(text), pad, "pad-left") + text


@prelude(
    "pad-right",
    "Int -> a -> String -> String",
    "Put one `pad` after text for each character it is short of `width`.",
)
def pad_right(cx: Context, width: int, pad: Value, text: str) -> str:
    return text + _copies(cx, width - len(text), pad, "pad-right")


@builtin(
    "string-replace",
    "String -> String -> String -> String",
    "Replace literal text, which must occur exactly once.",
)
def string_replace(cx: Context, old: str, new: str, text: str) -> str:
    if not old:
        raise Failure("string-replace: the text to replace is empty")
    if (at := text.find(old)) < 0:
        from ralx.library.near_text import explain

        message = f"string-replace: {excerpt(old)} is not found in the text"
        raise Failure(message, hint=explain(old, text, cx.scope.check))
    if (again := text.find(old, at + 1)) >= 0:
        places = [at, again]
        while len(places) <= _PLACES_SHOWN and (again := text.find(old, again + 1)) >= 0:
            places.append(again)
        lines = [f"line {text.count(chr(10), 0, place) + 1}" for place in places[:_PLACES_SHOWN]]
        where = f"{', '.join(lines[:-1])}, then {lines[-1]}{', and more' * (len(places) > _PLACES_SHOWN)}"
        raise Failure(
            f"string-replace: {excerpt(old)} occurs more than once ({where})",
            hint="include more of what surrounds it, or use `re-replace-all`",
        )
    return text[:at] + new + text[at + len(old) :]


def all_lines(cx: Context, text: str) -> list[str]:
    if len(text) <= CHARACTERS:
        return split_lines(text)
    return [line for part in cut_after(text, "\n", cx.scope) for line in split_lines(part)]


def split_words(cx: Context, text: str) -> List:
    parts = [text] if len(text) <= CHARACTERS else cut_after(text, WHITESPACE, cx.scope)
    return List([word for part in parts for word in re.findall(f"[^{WHITESPACE}]+", part)])


def excerpt(text: str) -> str:
    """Text as a message shows it: quoted, short, and with control characters spelled out."""
    return f"'{one_line(text, 61)}'"


def _copies(cx: Context, count: int, value: Value, who: str) -> str:
    text = to_text(value, cx.scope)
    check_characters(count * len(text), who)
    return text * max(count, 0)
