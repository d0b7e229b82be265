"""The display of an interactive host: fuller notices, and output that keeps clear of the prompt."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter
from threading import Condition, get_ident

from ralx.host.display import BoundaryTurn
from ralx.ui.layout import Line, elapsed_text
from ralx.ui.terminal import Terminal, write_all
from ralx_workers import readable
from ralx_workers.system import Wakeup

_HELD_MOST = 64 * 1024
_PATIENCE = 0.2


class Console(Terminal):
    def __init__(self, *, verbose: bool = False, fd: int = 2) -> None:
        super().__init__(verbose=verbose, fd=fd)
        self.is_line_open = False
        """Whether a plain prompt ends the screen, so that whatever comes next must start a line."""
        self._room = Condition(self._lock)
        self._holder: int | None = None
        self._held: list[tuple[int, bytes]] = []
        self._held_size = self._left_out = 0
        self._wakeup = Wakeup()
        self._answer_delay: Callable[[], float] | None = None

    def give_way(self, answer_delay: Callable[[], float]) -> None:
        """A named session's answers come behind its `watch` lines, which are left out while one is late.

        Otherwise a flood would delay each command, and a prompt that asks would wait for itself.
        """
        self._answer_delay = answer_delay

    def fileno(self) -> int:
        """Readable while output is held."""
        return self._wakeup.fd

    @contextmanager
    def holding(self) -> Iterator[None]:
        """While a prompt is up, what other threads write waits for this one to move it out of the way."""
        with self._lock:
            self._holder = get_ident()
        try:
            yield
        finally:
            with self._lock:
                self._holder = None
                self.release()

    def release(self) -> None:
        with self._lock:
            if self._held:
                self._wakeup.silence()
                held, self._held, self._held_size = self._held, [], 0
                for fd, pieces in groupby(held, key=itemgetter(0)):
                    self.put(fd, b"".join(data for _, data in pieces))
                self._room.notify_all()

    @contextmanager
    def released(self, make_room: Callable[[], None]) -> Iterator[None]:
        """Write what is held, if anything is. No other thread writes until the block ends."""
        with self._lock:
            if self._held:
                make_room()
                self.release()
            yield

    def watched(self, lines: bytes) -> None:
        with self._lock:
            while not (is_late := self._is_answer_late()) and self._held_size >= _HELD_MOST:
                self._room.wait(_PATIENCE if self._answer_delay else None)
            if is_late:
                self._left_out += len(lines)
                return
        if os.isatty(1):
            lines = "".join(_watch_line(line) for line in lines.split(b"\n")[:-1]).encode()
        self.write(1, lines)

    def wipe(self) -> None:
        if self.can_draw:
            self.write(2, b"\x1b[H\x1b[2J")

    def notice_lines(self, turn: BoundaryTurn) -> list[Line]:
        lines = super().notice_lines(turn)
        if turn.worker is not None and turn.elapsed:  # It is 0 for a job that never started.
            lines[0].append(("muted", f" {elapsed_text(turn.elapsed, precise=True)}"))
        return lines

    def write_bytes(self, fd: int, data: bytes) -> None:
        if left_out := self._left_out:
            self._left_out = 0
            self.write_bytes(1, b"[%d bytes of `watch` lines not shown here: /log has them]\n" % left_out)
        if self._holder in (None, get_ident()):
            self.release()  # A worker's last `watch` lines precede its notice.
            self.put(fd, data)
        else:
            self._held.append((fd, data))
            self._held_size += len(data)
            self._wakeup.ring()

    def put(self, fd: int, data: bytes) -> None:
        """Output reaches the terminal here, after any wait for the prompt. A subclass may extend this."""
        if self.is_line_open:
            self.is_line_open = False
            write_all(2, b"\n")
        super().write_bytes(fd, data)

    def _is_answer_late(self) -> bool:
        """A file or a pipe loses no line merely for being slow."""
        if self._answer_delay is None or not (self._held_size >= _HELD_MOST or os.isatty(1)):
            return False
        return self._answer_delay() > _PATIENCE


def _watch_line(line: bytes) -> str:
    """The label is made safe apart, so that a carriage return in the output cannot remove it."""
    label, gap, text = line.partition(b"] ")
    return f"{readable(label + gap)}{readable(text)}\n"
