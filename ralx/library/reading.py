"""Input as the decoders take it: whole or line by line, with bad UTF-8 traced to its line."""

import os
from collections.abc import Iterable, Iterator

from ralx.runtime.context import Context
from ralx.runtime.errors import Failure


def whole(cx: Context) -> bytes:
    return b"".join(cx.read())


def utf8(data: bytes, who: str) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise not_utf8(error, who, 1) from None


def not_utf8(error: UnicodeDecodeError, who: str, first_line: int) -> Failure:
    data = error.object
    if first_line == 1 and data.startswith((b"\xff\xfe", b"\xfe\xff")):
        return _utf16(who)
    line = first_line + data.count(b"\n", 0, error.start)
    return Failure(
        f"{who}: line {line} is not valid UTF-8 (byte 0x{data[error.start]:02x})",
        hint="save the text as UTF-8 or convert it with `iconv`; `from-bytes` reads any bytes",
    )


def document(cx: Context, who: str) -> str:
    """All of the input, for a format in which a byte order mark means nothing."""
    data = whole(cx)
    if b"\0\0" in (data[0:4:2], data[1:4:2]):
        raise _utf16(who)
    return utf8(data, who).removeprefix("\ufeff")


def split_lines(text: str) -> list[str]:
    """ral's line rule: LF or CRLF ends a line, and the last line needs neither."""
    lines = text.replace("\r\n", "\n").split("\n")
    if not lines[-1]:
        lines.pop()
    return lines


def refuse_terminal(cx: Context, who: str) -> None:
    if cx.stdin == 0 and os.isatty(0):
        raise Failure(
            f"{who}: there is no input to read: standard input is the terminal",
            hint="pipe a command into it, redirect a file with `< path`, or use `ask` to prompt",
        )


def input_lines(cx: Context, who: str) -> Iterator[str]:
    """Each line as soon as it is complete. Those before a line of bad UTF-8 are all handed over."""
    refuse_terminal(cx, who)
    number = 1
    for run in _whole_lines(cx.read()):
        try:
            lines = split_lines(run.decode())
        except UnicodeDecodeError as error:
            yield from split_lines(run[: run.rfind(b"\n", 0, error.start) + 1].decode())
            raise not_utf8(error, who, number) from None
        number += len(lines)
        yield from lines


def _whole_lines(chunks: Iterable[bytes]) -> Iterator[bytearray]:
    """The same bytes, cut only after an LF."""
    pending = bytearray()
    for chunk in chunks:
        if end := chunk.rfind(b"\n") + 1:
            pending += chunk[:end]
            yield pending
            pending = bytearray()
        pending += chunk[end:]
    yield pending


def _utf16(who: str) -> Failure:
    return Failure(
        f"{who}: the input is UTF-16, not UTF-8",
        hint="save it as UTF-8, or pipe it through `iconv -f UTF-16 -t UTF-8`",
    )
