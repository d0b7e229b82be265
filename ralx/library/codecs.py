"""Crossing between bytes and values. A decoder reads all of its input; an encoder writes its argument."""

from ralx.library.reading import refuse_terminal, utf8, whole
from ralx.library.registry import builtin, decoder, prelude
from ralx.library.strings import all_lines, split_words
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure
from ralx.runtime.polling import joined, polled
from ralx.runtime.process.streams import without_terminator
from ralx.runtime.values import List, Value
from ralx.runtime.values.text import to_text


@decoder("from-bytes", "Bytes", "The input, byte for byte.")
def from_bytes(cx: Context) -> bytes:
    return whole(cx)


@decoder("from-string", "String", "The input as UTF-8 text, with nothing removed.")
def from_string(cx: Context) -> str:
    return utf8(whole(cx), "from-string")


@decoder("from-line", "String", "All of the input as UTF-8 text, less one final LF or CRLF.")
def from_line(cx: Context) -> str:
    return utf8(without_terminator(whole(cx)), "from-line")


@decoder("from-lines", "[String]", "The input's lines, with U+FFFD for any bytes that are not UTF-8.")
def from_lines(cx: Context) -> List:
    refuse_terminal(cx, "from-lines")
    return List(all_lines(cx, whole(cx).decode(errors="replace")))


@prelude("from-words", "[String]", "The input as UTF-8 text, split at runs of white space.")
def from_words(cx: Context) -> List:
    return split_words(cx, utf8(whole(cx), "from-words"))


@builtin("to-bytes", "Bytes -> Command", "Write bytes as they are.")
def to_bytes(cx: Context, data: bytes) -> None:
    cx.write(data)


@builtin("ints-to-bytes", "[Int] -> Command", "Write one byte for each number from 0 to 255.")
def ints_to_bytes(cx: Context, numbers: List) -> None:
    for index, number in enumerate(polled(numbers, cx.scope)):
        if not 0 <= number <= 255:
            raise Failure(f"ints-to-bytes: {number}, at index {index}, is out of range: a byte is 0 to 255")
    cx.write(bytes(iter(polled(numbers, cx.scope))))


@builtin("to-string", "d -> Command", "Write a value's text form, and no newline.")
def to_string(cx: Context, value: Value) -> None:
    cx.write_text(to_text(value, cx.scope))


@builtin("to-line", "d -> Command", "Write a value's text form, then LF.")
def to_line(cx: Context, value: Value) -> None:
    cx.write_text(f"{to_text(value, cx.scope)}\n")


@builtin("to-lines", "[d] -> Command", "Write each item's text form, with LF after every one.")
def to_lines(cx: Context, items: List) -> None:
    cx.write_text(joined("", (f"{to_text(item, cx.scope)}\n" for item in items), cx.scope))


@prelude(
    "bytes-to-string", "Bytes -> String", "Bytes as text, with nothing removed; fails unless they are UTF-8."
)
def bytes_to_string(cx: Context, data: bytes) -> str:
    return utf8(data, "bytes-to-string")
