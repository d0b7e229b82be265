"""Signals as cancellation, for a batch run and for an interactive host."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ralx.cli.process import end_descendants
from ralx_workers import Cancellation, Cause

STOP_SIGNALS = {
    signal.SIGINT: Cause.INTERRUPTED,
    signal.SIGTERM: Cause.TERMINATED,
    signal.SIGHUP: Cause.TERMINATED,
    signal.SIGQUIT: Cause.ABORTED,
}


def cancel_on_signals(scope: Cancellation) -> None:
    """The first stops the run, the second its cleanups, and the third the process."""
    heard = 0

    def handle(number: int, _: object) -> None:
        nonlocal heard
        heard += 1
        cause = STOP_SIGNALS[signal.Signals(number)]
        scope.cancel(cause)
        if heard >= 3:
            end_descendants()
            os._exit(cause.status)

    _install(handle)


class ShellSignals:
    """Ctrl-C and Ctrl-\\ stop what is in the foreground. Only a hang-up or SIGTERM ends the host."""

    def __init__(self) -> None:
        self.leaving = Cancellation()
        self._foreground: Cancellation | None = None
        _install(self._handle)
        # A handler, since commands would inherit SIG_IGN.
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
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As `nohup` asks.
            signal.signal(number, handle)
