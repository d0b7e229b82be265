"""Text and output made safe to show and bounded in size. Any process uses this, and it does no I/O."""

from collections.abc import Callable
from errno import EAGAIN, EMFILE, ENOMEM
from itertools import islice

_CONTROLS = [*range(0x09), *range(0x0A, 0x20), *range(0x7F, 0xA0)]
_REORDERING = [0x2028, 0x2029, *range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_NOT_UTF8 = range(0xDC80, 0xDD00)
"""How Python holds such bytes in a file's name."""
_SHORTAGES: dict[int | None, str] = {
    EAGAIN: "out of processes or threads (see `ulimit -u`)",
    EMFILE: "too many open files (see `ulimit -n`)",
}
ESCAPE_SEQUENCE = r"""(?x)
    \x1b (?: \[ [0-?]* [ -/]* [@-~]?               # a control sequence
              | [\]PX^_] [^\x07\x1b]* (?:\x07|\x1b\\)?  # a title, a link or another string
              | [ -/]* [0-~]? )
      | [\x07\x0e\x0f]"""
_LAST_LINES = 5
_LONGEST_LINE = 400
_LOADER_SHORTAGES = {"failed to map segment": ENOMEM, "Too many open files": EMFILE}


def _escape(char: str) -> str:
    return ascii(char)[1:-1]


_ESCAPES = {code: _escape(chr(code)) for code in (*_CONTROLS, *_REORDERING, *_NOT_UTF8)}


def visible(text: str) -> str:
    """Spell out what a terminal would act on, newlines included. Tabs, joiners and other spaces stay."""
    return text.translate(_ESCAPES)


def one_line(text: str, limit: int) -> str:
    """At most `limit` characters for a message. This also spells out what cannot be seen or encoded."""
    shown = "".join(char if char.isprintable() else _escape(char) for char in text[: limit + 1])
    return shown if len(shown) <= limit else shown[: limit - 1] + "…"


def abridged(
    text: str, most: int, gap: Callable[[int], str] = "\n… {:,} characters left out …\n".format
) -> str:
    """The start and the end of a text of more than `most` characters. `gap` is given the count between."""
    half = most // 2
    return text if len(text) <= most else text[:half] + gap(len(text) - 2 * half) + text[len(text) - half :]


def readable(line: bytes) -> str:
    """One line without its escape sequences. Of a progress bar that redraws itself, the last state."""
    import re

    states = re.sub(ESCAPE_SEQUENCE, "", line.decode(errors="replace")).split("\r")
    return visible(next(filter(None, map(_overtyped, reversed(states))), "")).expandtabs()


def last_lines(output: bytes) -> list[str]:
    """The last few that are not blank, to show under a failure."""
    lines = filter(None, (readable(line).rstrip() for line in reversed(output.split(b"\n"))))
    return [abridged(line, _LONGEST_LINE, lambda _: "…") for line in islice(lines, _LAST_LINES)][::-1]


def _overtyped(text: str) -> str:
    """A backspace moves left, as spinners and the bold of manual pages expect."""
    if "\b" not in text:
        return text
    cells: list[str] = []
    at = 0
    for character in text:
        if character == "\b":
            at = max(at - 1, 0)
        else:
            cells[at : at + 1] = character
            at += 1
    return "".join(cells)


def signal_name(number: int) -> str:
    from signal import Signals

    return next((known.name for known in Signals if known == number), f"SIG{number}")


def shortage(fault: BaseException) -> str | None:
    """What has run out, if that is why a call, an import or the start of a process failed."""
    number = fault.errno if isinstance(fault, OSError) else None
    if isinstance(fault, ImportError):  # The dynamic loader gives only text.
        number = next((number for words, number in _LOADER_SHORTAGES.items() if words in str(fault)), None)
    if isinstance(fault, MemoryError) or number == ENOMEM:
        return "out of memory"
    return _SHORTAGES.get(number)


class HeadTail:
    """Keeps the first `head_size` and the last `tail_size` bytes of a stream, and counts them all."""

    __slots__ = ("head", "head_size", "tail", "tail_size", "total")

    def __init__(self, head_size: int, tail_size: int = 0) -> None:
        self.head_size, self.tail_size = head_size, tail_size
        self.head, self.tail = bytearray(), bytearray()
        self.total = 0

    def add(self, data: bytes) -> None:
        room = max(self.head_size - len(self.head), 0)
        self.total += len(data)
        self.head += data[:room]
        self.tail += data[max(room, len(data) - self.tail_size) :]
        del self.tail[: max(len(self.tail) - self.tail_size, 0)]

    @property
    def lost(self) -> int:
        return self.total - len(self.head) - len(self.tail)

    def unbroken(self, start: int) -> tuple[int, bytes]:
        """The first run of kept bytes from offset `start` on, with the offset at which it begins."""
        if start < len(self.head):
            return start, bytes(self.head[start:]) + (b"" if self.lost else self.tail)
        start = max(start, tail_start := self.total - len(self.tail))
        return start, bytes(self.tail[start - tail_start :])

    def marked(self, marker: bytes = b"\n[output truncated: %d bytes lost]\n", start: int = 0) -> bytes:
        """What was kept from offset `start` on, with the count of what was lost, if any was, in its place."""
        into_tail = start - (self.total - len(self.tail))
        lost = min(self.lost, -into_tail)
        with memoryview(self.head) as head, memoryview(self.tail) as tail:
            return b"".join((head[start:], marker % lost if lost > 0 else b"", tail[max(into_tail, 0) :]))


def machine_name(machine: str) -> str:
    """A cluster's machine chooses its own name."""
    return one_line(machine, 200)


def on_machine(machine: str | None) -> str:
    """What follows a notice or an error. It is empty for the host's own machine."""
    return f" (on {machine_name(machine)})" if machine else ""
