"""A program's text, and positions in it."""

import errno
from bisect import bisect_right
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple, Self

_LONGEST_EXCERPT = 40


class Span(NamedTuple):
    """A range of character offsets, end excluded."""

    start: int
    end: int


class Location(NamedTuple):
    """A span as a person reads it. It is plain data, so it outlives its source and crosses processes."""

    script: str
    line: int
    col: int
    width: int
    """How many characters to underline on that line."""
    text: str | None
    """The whole line, where it is known."""


class NotUtf8(OSError):
    """Whoever reports a file that cannot be opened reports this in the same way."""

    def __init__(self, name: str, line: int) -> None:
        super().__init__(errno.EILSEQ, f"line {line} is not valid UTF-8; save the file as UTF-8", name)
        self.line = line


class Source:
    """Text with its line endings normalised and any byte-order mark removed.

    `name` is what diagnostics print. `is_file` says that it is also a path, which `$SCRIPT` may name.
    """

    def __init__(self, text: str, name: str, *, is_file: bool = False) -> None:
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self.name = name
        self.is_file = is_file

    @classmethod
    def read(cls, file: str | int, name: str) -> Self:
        """The script at a path, or on a descriptor, which stays open. It raises `OSError`."""
        is_file = isinstance(file, str)
        with open(file, "rb", closefd=is_file) as stream:
            data = stream.read()
        try:
            return cls(data.decode(), name, is_file=is_file)
        except UnicodeDecodeError as error:
            raise NotUtf8(name, len(cls(data[: error.start].decode(), name).lines)) from None

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def line_starts(self) -> list[int]:
        return list(accumulate((len(line) + 1 for line in self.lines[:-1]), initial=0))

    def excerpt(self, span: Span) -> str:
        """The text of a span, cut short so that a message can cite it."""
        text = self.text[span.start : min(span.end, span.start + _LONGEST_EXCERPT + 1)]
        line = text.partition("\n")[0][:_LONGEST_EXCERPT]
        return text if line == text else line + "…"

    def locate(self, span: Span) -> Location:
        row = bisect_right(self.line_starts, span.start) - 1
        column = span.start - self.line_starts[row]
        text = self.lines[row]
        return Location(
            self.name, row + 1, column + 1, max(1, min(span.end - span.start, len(text) - column)), text
        )
