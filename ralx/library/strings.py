"""Text. Positions and lengths count code points."""

import re
from typing import Final

from ralx.library.limits import check_characters
from ralx.library.reading import split_lines
from ralx.library.registry import builtin
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure
from ralx.runtime.values import List, Value
from ralx.runtime.values.text import to_text
from ralx_workers import one_line

WHITESPACE: Final = (
    "\t\n\v\f\r \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000"
)
"""Unicode's White_Space. Python's own notion adds four control characters."""


@builtin("str", "d -> String", "A value's text form, as `echo` would write it.")
def str_(cx: Context, value: Value) -> str:
    return to_text(value)


@builtin("upper", "String -> String", "Text in upper case, in any alphabet.")
def upper(cx: Context, text: str) -> str:
    return text.upper()


@builtin("lower", "String -> String", "Text in lower case, in any alphabet.")
def lower(cx: Context, text: str) -> str:
    return text.lower()


@builtin("slice", "String -> Int -> Int -> String", "Up to `count` characters, from position `start`.")
def slice_(cx: Context, text: str, start: int, count: int) -> str:
    for name, number in (("start", start), ("count", count)):
        if number < 0:
            raise Failure(f"slice: the {name} cannot be negative, and is {number}")
    return text[start : start + count]


@builtin("intercalate", "String -> [a] -> String", "Join the items' text forms with a separator between.")
def intercalate(cx: Context, separator: str, items: List) -> str:
    texts = [to_text(item) for item in items]
    check_characters(sum(map(len, texts)) + len(separator) * (len(texts) - 1), "intercalate")
    return separator.join(texts)


@builtin("lines", "String -> [String]", "Split at each LF or CRLF; a final one adds no empty line.")
def lines(cx: Context, text: str) -> List:
    return List(split_lines(text))


@builtin("words", "String -> [String]", "Split at runs of white space.", prelude=True)
def words(cx: Context, text: str) -> List:
    return split_words(text)


@builtin(
    "dedent", "String -> String", "Remove blank lines at both ends, and the margin that the lines share."
)
def dedent(cx: Context, text: str) -> str:
    rows = text.split("\n")
    margins = {at: len(row) - len(rest) for at, row in enumerate(rows) if (rest := row.lstrip(WHITESPACE))}
    if not margins:
        return ""
    top, bottom = min(margins), max(margins)
    margin = min(margins.values()) if top < bottom else 0
    kept = "\n".join(rows[at][margin:] if at in margins else rows[at] for at in range(top, bottom + 1))
    return kept.removesuffix("\r") if bottom + 1 < len(rows) else kept


@builtin(
    "indent",
    "Int -> String -> String",
    "Put spaces before each line that is not empty; drops a final newline.",
    prelude=True,
)
def indent(cx: Context, width: int, text: str) -> str:
    rows = split_lines(text)
    check_characters(width * len(rows), "indent")
    return "\n".join(row and " " * width + row for row in rows)


@builtin("repeat", "Int -> a -> String", "A value's text form, `count` times over.", prelude=True)
def repeat(cx: Context, count: int, value: Value) -> str:
    return _copies(count, value, "repeat")


@builtin(
    "pad-left",
    "Int -> a -> String -> String",
    "Put one `pad` before text for each character it is short of `width`.",
    prelude=True,
)
def pad_left(cx: Context, width: int, pad: Value, text: str) -> str:
    return _copies(width - len(text), pad, "pad-left") + text


@builtin(
    "pad-right",
    "Int -> a -> String -> String",
    "Put one `pad` after text for each character it is short of `width`.",
    prelude=True,
)
def pad_right(cx: Context, width: int, pad: Value, text: str) -> str:
    return text + _copies(width - len(text), pad, "pad-right")


@builtin(
    "string-replace",
    "String -> String -> String -> String",
    "Replace literal text, which must occur exactly once.",
)
def string_replace(cx: Context, old: str, new: str, text: str) -> str:
    if not old:
        raise Failure("string-replace: the text to replace is empty")
    if (at := text.find(old)) < 0:
        raise Failure(f"string-replace: {excerpt(old)} is not found in the text")
    if (again := text.find(old, at + 1)) >= 0:
        first, second = (text.count("\n", 0, position) + 1 for position in (at, again))
        raise Failure(
            f"string-replace: {excerpt(old)} occurs more than once (line {first}, then line {second})",
            hint="include more of what surrounds it, or use `re-replace-all`",
        )
    return text[:at] + new + text[at + len(old) :]


def split_words(text: str) -> List:
    return List(re.findall(f"[^{WHITESPACE}]+", text))


def excerpt(text: str) -> str:
    """Text as a message shows it: quoted, short, and with control characters spelled out."""
    return f"'{one_line(text, 61)}'"


def _copies(count: int, value: Value, who: str) -> str:
    text = to_text(value)
    check_characters(count * len(text), who)
    return text * max(count, 0)
