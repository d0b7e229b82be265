"""Once ralx has been told to stop, a reader of stdout or stderr that has stopped reading cannot keep it."""

import os
import signal
import threading
from contextlib import suppress
from time import monotonic

from ralx.runtime.process.streams import ready
from ralx_workers import Cancellation, Cause

_PATIENCE = 1.0
_INTERVAL = 0.1


def discard_for_stalled_readers(scope: Cancellation) -> None:
    """After `scope` is cancelled, a stream that has no room for a second is replaced by /dev/null.

    Cleanups and their commands then still run to their end. Call this on the main thread.
    """

    def on_cancel(_: Cause) -> None:
        if threading.current_thread() is threading.main_thread():
            _check()  # At once, before a cleanup can give the stream to a command.
        else:
            signal.setitimer(signal.ITIMER_REAL, _INTERVAL)

    signal.signal(signal.SIGALRM, _check)
    signal.signal(signal.SIGURG, lambda *_: None)
    scope.subscribe(on_cancel)


def _check(*_: object) -> None:
    signal.setitimer(signal.ITIMER_REAL, 0)
    deadline = monotonic() + _PATIENCE
    for fd in (1, 2):
        if not ready(writable=fd, timeout=deadline - monotonic()):
            with suppress(OSError), open(os.devnull, "wb") as null:
                os.dup2(null.fileno(), fd)
            # Python starts an interrupted write again, and the number then means the new file.
            for thread in threading.enumerate():
                with suppress(ProcessLookupError):
                    signal.pthread_kill(thread.ident or threading.get_ident(), signal.SIGURG)
    signal.setitimer(signal.ITIMER_REAL, _INTERVAL)
