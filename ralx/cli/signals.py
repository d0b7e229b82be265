"""Turns signals into cancellation, for a script and for an interactive host."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TypeAlias

from ralx.cli.process import end_descendants
from ralx.cli.stalled_readers import discard_for_stalled_readers
from ralx_workers import Cancellation, Cause, system

_NUDGE = 0.05

Interruptible: TypeAlias = Callable[[], AbstractContextManager[Cancellation]]
"""Gives the scope of a run in the foreground, which signals cancel."""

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
    _nudge_after_signals()
    _install(handle)


def _nudge_after_signals() -> None:
    """Python runs a handler only between two steps of the main thread.

    A signal that lands just before a wait, or on another thread, would go unheard until that wait ends. So a
    thread hears of each one too, and interrupts the wait a moment later.
    """

    def nudge() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGURG})
        while numbers := os.read(reader, 4096):
            time.sleep(_NUDGE)  # This also spares a script a wake-up for each SIGCHLD.
            if not STOP_SIGNALS.keys().isdisjoint(numbers):
                signal.pthread_kill(main, signal.SIGURG)

    main = threading.get_ident()
    with suppress(OSError):  # Out of threads or descriptors, a second signal still works.
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        system.start_thread(threading.Thread(target=nudge, name="ralx-signals", daemon=True))
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)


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
