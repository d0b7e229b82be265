"""Turns signals into cancellation, for a script and for an interactive host."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ralx.cli.process import end_descendants
from ralx.cli.stalled_readers import discard_for_stalled_readers
from ralx_workers import Cancellation, Cause

STOP_SIGNALS = {
    signal.SIGINT: Cause.INTERRUPTED,
    signal.SIGTERM: Cause.TERMINATED,
    signal.SIGHUP: Cause.TERMINATED,
    signal.SIGQUIT: Cause.ABORTED,
}


def cancel_on_signals(scope: Cancellation) -> None:
    """The first signal stops the run, the second stops its cleanups, and the third ends the process."""
    received = 0

    def handle(number: int, _: object) -> None:
        nonlocal received
        received += 1
        cause = STOP_SIGNALS[signal.Signals(number)]
        scope.cancel(cause)
        if received >= 3:
            end_descendants()
            os._exit(cause.status)

    discard_for_stalled_readers(scope)
    _install(handle)


class ShellSignals:
    """Ctrl-C and Ctrl-\\ stop what is in the foreground. Only a hang-up or SIGTERM ends the host."""

    def __init__(self) -> None:
        self.leaving = Cancellation()
        self._foreground: Cancellation | None = None
        discard_for_stalled_readers(self.leaving)
        _install(self._handle)
        # This is a handler that does nothing, because commands would inherit SIG_IGN.
        signal.signal(signal.SIGTSTP, lambda *_: None)

    @contextmanager
    def interruptible(self) -> Iterator[Cancellation]:
        with self.leaving.child() as self._foreground:
            try:
                yield self._foreground
            finally:
                self._foreground = None

    def _handle(self, number: int, _: object) -> None:
        cause = STOP_SIGNALS[signal.Signals(number)]
        if (scope := self.leaving if cause is Cause.TERMINATED else self._foreground) is not None:
            scope.cancel(cause)


def _install(handle: Callable[[int, object], None]) -> None:
    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # `nohup` ignores it.
            signal.signal(number, handle)
