"""Progress bars at the foot of a terminal, for the `par`s that last.

The foreground's commands write to the terminal without ralx knowing. So the bars are up only while the
foreground runs a `par` or waits for workers, and it takes them down itself before it goes on.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from threading import Lock, Thread
from time import sleep
from typing import Any, cast

from ralx.host.dispatch import Observer, SessionEvent
from ralx.host.pars import Pars
from ralx.runtime.process.streams import FileSink
from ralx.ui.layout import Line
from ralx.ui.terminal import Terminal
from ralx_workers import Cancellation, Port, Progress, Progressed, Report, WorkerInfo, WorkerRef, system

_FRAME = 0.2


class Bars:
    """Off a terminal it adds nothing to a session. Its thread lives only while there is a `par`."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._is_wanted = terminal.can_draw
        self._pars = Pars()
        self._waits: set[object] = set()
        """What keeps the foreground from writing: its own `par`s, and its waits for workers."""
        self._thread_lock = Lock()
        self._has_thread = False

    @property
    def observers(self) -> list[Observer]:
        return [self._observe] if self._is_wanted else []

    def port(self, port: Port) -> Port:
        """The foreground's port, which tells the bars when it waits."""
        return cast(Port, _WaitingPort(port, self)) if self._is_wanted else port

    def sink(self, fd: int) -> FileSink:
        """For the foreground's own writes, such as `par-settled`'s line about a failed item."""
        return _SharedSink(fd, self._terminal) if self._is_wanted and os.isatty(fd) else FileSink(fd)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self._waits.add(wait := object())
        try:
            yield
        finally:
            self._end_wait(wait)

    def progressed(self, progress: Progress) -> None:
        """Called by the foreground itself, since an observer would hear of the end too late."""
        self._hear(Progressed(None, progress))
        if progress.is_over:
            self._end_wait(progress.team)
        else:
            self._waits.add(progress.team)

    def _end_wait(self, wait: object) -> None:
        self._waits.discard(wait)
        if not self._waits:
            self._terminal.set_footer(list)

    def _observe(self, event: SessionEvent) -> None:
        if not (isinstance(event, Progressed) and event.spawner is None):
            self._hear(event)

    def _hear(self, event: SessionEvent) -> None:
        self._pars.observe(event)
        with self._thread_lock:
            if self._pars and not self._has_thread:
                with suppress(OSError):  # Out of threads, the `par` goes on without a bar.
                    system.start_thread(Thread(target=self._draw, name="ralx-bars", daemon=True))
                    self._has_thread = True

    def _draw(self) -> None:
        while True:
            sleep(_FRAME)
            self._terminal.set_footer(self._lines)
            with self._thread_lock:
                if not (self._pars or self._terminal.has_footer):
                    self._has_thread = False
                    return

    def _lines(self) -> list[Line]:
        if not (self._waits and (pars := self._pars.lasting()) and _holds_terminal()):
            return []
        from ralx.ui.progress import par_lines

        with suppress(OSError):  # The terminal has gone.
            columns, rows = os.get_terminal_size(2)
            return par_lines(pars, self._pars.clock(), (columns or 80) - 1, rows or 24)
        return []


class _WaitingPort:
    def __init__(self, port: Port, bars: Bars) -> None:
        self._port, self._bars = port, bars

    def __getattr__(self, name: str) -> Any:
        return getattr(self._port, name)

    def join(self, handles: Sequence[WorkerRef], scope: Cancellation) -> tuple[int, Report]:
        with self._bars.waiting():
            return self._port.join(handles, scope)

    def wait_ready(self, handle: WorkerRef, scope: Cancellation) -> WorkerInfo:
        with self._bars.waiting():
            return self._port.wait_ready(handle, scope)

    def report_progress(self, progress: Progress) -> None:
        self._bars.progressed(progress)
        self._port.report_progress(progress)


class _SharedSink(FileSink):
    def __init__(self, fd: int, terminal: Terminal) -> None:
        super().__init__(fd)
        self._terminal = terminal

    def write(self, data: bytes, scope: Cancellation) -> None:
        with self._terminal.above_footer():
            super().write(data, scope)


def _holds_terminal() -> bool:
    """False while ralx is a background job, or has lent the terminal to a command such as a pager."""
    try:
        return os.tcgetpgrp(2) == os.getpgrp()
    except OSError:  # It is not the controlling terminal, so it cannot be lent.
        return True
