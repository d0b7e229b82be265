"""Lending the terminal to the commands of a foreground run, and taking it back.

Commands that run at once, as a pipeline's do, share one process group. It holds the terminal from the first
one's start to the last one's end. At other times ralx holds it, and gets the signals of keys such as Ctrl-C.
"""

import _thread
import os
import signal
import termios
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from time import monotonic
from typing import TYPE_CHECKING, Self

from ralx.runtime.terminal import tty_modes
from ralx.runtime.terminal.signal_probe import SignalProbe
from ralx_workers import Cancellation, Cause

if TYPE_CHECKING:
    from ralx.runtime.process.child import Child

_KEYS: dict[int, Cause] = {
    signal.SIGINT: Cause.INTERRUPTED,
    signal.SIGQUIT: Cause.ABORTED,
    signal.SIGHUP: Cause.TERMINATED,
}
_TOO_BRIEF_TO_HANDLE = 0.05
"""A group that ends within this many seconds is taken to have missed a key's signal, not handled it."""


class _ProcessGroup:
    def __init__(self, id: int, before: tty_modes.Modes) -> None:
        self.id = id
        self.before = before
        self.began = monotonic()
        self.members: set[int] = set()
        self.fatal_signals: set[int] = set()
        self.is_stty = False
        self.stops_at_any_key = False
        self.has_cancelled = False
        self.probe: SignalProbe | None = None
        with suppress(OSError):  # Out of processes: a death by such a signal then counts as a key press.
            self.probe = SignalProbe(id)


class Foreground:
    """The controlling terminal `fd`, for one run. Nothing is lent unless ralx holds it at the time."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._lock = _thread.allocate_lock()
        self._group: _ProcessGroup | None = None
        self._readers = 0
        self._undo = ExitStack()
        self.run: Cancellation | None = None
        """The scope that a key cancels. The session sets it."""
        self.key: Cause | None = None
        """What cancelled the run from the lent terminal, if anything did."""

    def __enter__(self) -> Self:
        # Ctrl-Z between commands must not suspend ralx. Commands would inherit SIG_IGN, but not a handler.
        if signal.getsignal(signal.SIGTSTP) == signal.SIG_DFL:
            with suppress(ValueError):  # This is not the main thread.
                signal.signal(signal.SIGTSTP, lambda *_: None)
                self._undo.callback(signal.signal, signal.SIGTSTP, signal.SIG_DFL)
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def launch(self, start: Callable[[int | None], "Child"], path: str, *, stops_at_any_key: bool) -> "Child":
        """Call `start` with the process group to join, 0 for a new one. `ended` must follow."""
        with self._lock:
            if (group := self._group) is not None:
                child = start(group.id)
            elif _holder(self._fd) == os.getpgrp() and (before := self._modes()) is not None:
                # The command leads the group, or one like `timeout` would leave it and lose the terminal.
                child = start(0)
                group = self._group = _ProcessGroup(child.pid, before)
                self._hand_over()
            else:
                return start(None)
            group.members.add(child.pid)
            group.is_stty |= os.path.basename(path) == "stty"
            group.stops_at_any_key |= stops_at_any_key
            return child

    def ended(self, pid: int, fatal_signal: int | None) -> None:
        """A command has been reaped. If a key ended its group, the run is cancelled."""
        with self._lock:
            if (group := self._group) is None or pid not in group.members:
                return
            group.members.remove(pid)
            if fatal_signal is not None:
                group.fatal_signals.add(fatal_signal)
            if group.members:
                # A pager that outlives the key keeps the terminal until it is quit.
                with suppress(termios.error):
                    if not tty_modes.is_reading_keys(self._fd):
                        self._cancel_if_key_pressed(group)
                return
            self._group = None
            self._hand_over()
            try:
                with _from_the_background():
                    tty_modes.restore(
                        self._fd,
                        group.before,
                        was_killed=bool(group.fatal_signals),
                        is_deliberate=group.is_stty,
                    )
                self._cancel_if_key_pressed(group)
            finally:
                if group.probe is not None:
                    group.probe.close()

    @contextmanager
    def reading(self, fd: int) -> Iterator[None]:
        """Hold the terminal while a ral stage reads it, as a read from the background would stop ralx."""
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
            if self._group is not None:
                self._hand_over()

    def _modes(self) -> tty_modes.Modes | None:
        try:
            return termios.tcgetattr(self._fd)
        except termios.error:
            return None

    def _hand_over(self) -> None:
        with _from_the_background():
            if self._group is None or self._readers:
                os.tcsetpgrp(self._fd, os.getpgrp())
            else:
                os.tcsetpgrp(self._fd, self._group.id)
                # A command that used the terminal too early was stopped, and now repeats that call.
                os.killpg(self._group.id, signal.SIGCONT)

    def _cancel_if_key_pressed(self, group: _ProcessGroup) -> None:
        """This acts once for each group, since a second cancellation would stop the cleanups of the first."""
        keys = (group.fatal_signals if group.probe is None else group.probe.received()) & _KEYS.keys()
        if not group.stops_at_any_key and monotonic() - group.began > _TOO_BRIEF_TO_HANDLE:
            keys &= group.fatal_signals
        if keys and not group.has_cancelled and self.run is not None:
            group.has_cancelled = True
            self.key = max(_KEYS[number] for number in keys)
            self.run.cancel(self.key)


class JobForeground(Foreground):
    """For a job's own terminal, whose keys are for its commands and never cancel the job."""

    def __init__(self, fd: int) -> None:
        super().__init__(fd)
        self._is_launching = False
        self._missed: list[int] = []
        for number in (signal.SIGINT, signal.SIGQUIT):
            signal.signal(number, self._pass_on)

    def launch(self, start: Callable[[int | None], "Child"], path: str, *, stops_at_any_key: bool) -> "Child":
        """A command can prompt, and be answered with a key, before it has been given the terminal."""
        self._is_launching = True
        try:
            return super().launch(start, path, stops_at_any_key=stops_at_any_key)
        finally:
            self._is_launching = False
            missed, self._missed = self._missed, []
            for number in missed:
                self._pass_on(number)

    def _pass_on(self, number: int, frame: object = None) -> None:
        if (group := self._group) is not None:
            with suppress(OSError):
                os.killpg(group.id, number)
        elif self._is_launching:
            self._missed.append(number)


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
