"""Lending the terminal to the commands of a foreground run, and taking it back.

Commands that run at once, as a pipeline's do, are one job: one process group, which holds the terminal from
the first one's start to the last one's end. Between jobs ralx holds it, and hears the keys itself.
"""

import os
import signal
import termios
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from time import monotonic
from typing import Protocol, Self

from ralx.runtime.terminal import tty_modes
from ralx.runtime.terminal.signal_probe import SignalProbe
from ralx_workers import Cancellation, Cause

_KEYS: dict[int, Cause] = {
    signal.SIGINT: Cause.INTERRUPTED,
    signal.SIGQUIT: Cause.ABORTED,
    signal.SIGHUP: Cause.TERMINATED,
}
_TOO_BRIEF_TO_HANDLE = 0.05
"""A job that ends within this many seconds has not handled a key, but missed it."""


class Child(Protocol):
    pid: int

    def wait(self) -> int: ...


class _Job:
    def __init__(self, group: int, before: tty_modes.Modes) -> None:
        self.group = group
        self.before = before
        self.began = monotonic()
        self.members: set[int] = set()
        self.fatal_signals: set[int] = set()
        self.is_stty = False
        self.stops_at_any_key = False
        self.has_struck = False
        self.witness: SignalProbe | None = None
        with suppress(OSError):  # Out of processes: a death by a key's signal is then taken for the key.
            self.witness = SignalProbe(group)


class Foreground:
    """The controlling terminal `fd`, for one run. Nothing is lent unless ralx holds it at the time."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._lock = threading.Lock()
        self._job: _Job | None = None
        self._readers = 0
        self._undo = ExitStack()
        self.run: Cancellation | None = None
        """The scope that a key cancels. The session sets it."""
        self.key: Cause | None = None
        """What cancelled the run from the lent terminal, if anything did."""

    def __enter__(self) -> Self:
        # Ctrl-Z between jobs must not suspend ralx. Commands would inherit SIG_IGN, but not a handler.
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGTSTP) == signal.SIG_DFL:
            signal.signal(signal.SIGTSTP, lambda *_: None)
            self._undo.callback(signal.signal, signal.SIGTSTP, signal.SIG_DFL)
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def launch(self, start: Callable[[int | None], Child], path: str, *, stops_at_any_key: bool) -> Child:
        """Call `start` with the process group to join, 0 for a new one. `ended` must follow."""
        with self._lock:
            if (job := self._job) is not None:
                child = start(job.group)
            elif _holder(self._fd) == os.getpgrp() and (before := self._modes()) is not None:
                # The command leads the group, or one like `timeout` would leave it, and the terminal.
                child = start(0)
                job = self._job = _Job(child.pid, before)
                self._hand_over()
            else:
                return start(None)
            job.members.add(child.pid)
            job.is_stty |= os.path.basename(path) == "stty"
            job.stops_at_any_key |= stops_at_any_key
            return child

    def ended(self, pid: int, fatal_signal: int | None) -> None:
        """A command has been reaped. If a key ended its job, the run is cancelled."""
        with self._lock:
            if (job := self._job) is None or pid not in job.members:
                return
            job.members.remove(pid)
            if fatal_signal is not None:
                job.fatal_signals.add(fatal_signal)
            if job.members:
                # A pager that outlives the key keeps the terminal until it is quit.
                with suppress(termios.error):
                    if not tty_modes.is_reading_keys(self._fd):
                        self._strike(job)
                return
            self._job = None
            self._hand_over()
            try:
                with _from_the_background():
                    tty_modes.mend(
                        self._fd, job.before, was_killed=bool(job.fatal_signals), is_deliberate=job.is_stty
                    )
                self._strike(job)
            finally:
                if job.witness is not None:
                    job.witness.dismiss()

    @contextmanager
    def reading(self, fd: int) -> Iterator[None]:
        """Hold the terminal while a ral stage reads it, which from the background would stop ralx."""
        if _holder(fd) is None:
            yield
            return
        self._count_readers(1)
        try:
            yield
        finally:
            self._count_readers(-1)

    def _count_readers(self, change: int) -> None:
        with self._lock:
            self._readers += change
            if self._job is not None:
                self._hand_over()

    def _modes(self) -> tty_modes.Modes | None:
        try:
            return termios.tcgetattr(self._fd)
        except termios.error:
            return None

    def _hand_over(self) -> None:
        with _from_the_background():
            if self._job is None or self._readers:
                os.tcsetpgrp(self._fd, os.getpgrp())
            else:
                os.tcsetpgrp(self._fd, self._job.group)
                # A command that reached for the terminal first was stopped, and now repeats that call.
                os.killpg(self._job.group, signal.SIGCONT)

    def _strike(self, job: _Job) -> None:
        """Once for each job, since a second cancellation would stop the cleanups of the first."""
        keys = (job.fatal_signals if job.witness is None else job.witness.heard()) & _KEYS.keys()
        if not job.stops_at_any_key and monotonic() - job.began > _TOO_BRIEF_TO_HANDLE:
            keys &= job.fatal_signals
        if keys and not job.has_struck and self.run is not None:
            job.has_struck = True
            self.key = max(_KEYS[number] for number in keys)
            self.run.cancel(self.key)


def _holder(fd: int) -> int | None:
    """The foreground process group, if `fd` is the controlling terminal."""
    try:
        return os.tcgetpgrp(fd)
    except OSError:
        return None


@contextmanager
def _from_the_background() -> Iterator[None]:
    """Set the terminal without being stopped for it. One that has hung up needs no setting."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTOU})
    try:
        with suppress(OSError, termios.error):
            yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
