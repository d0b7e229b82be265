"""Once ralx has been told to stop, a reader of stdout or stderr that has stopped reading cannot keep it."""

import os
import signal
import stat
import threading
from contextlib import suppress
from time import monotonic

from ralx.runtime.process.streams import CHUNK, ready
from ralx_workers import Cancellation, Cause, system

_PATIENCE = 1.0
_INTERVAL = 0.1

_is_stopping = False
_drained: list[int] = []
"""Pipes that stalled later, when a cleanup's command may hold them already. ralx reads them for it."""


def discard_for_stalled_readers(scope: Cancellation) -> None:
    """After `scope` is cancelled, a stream that has no room for a second is replaced by /dev/null.

    Cleanups and their commands then still run to their end. Call this on the main thread.
    """
    signal.signal(signal.SIGALRM, _on_alarm)
    signal.signal(signal.SIGURG, lambda *_: None)
    scope.subscribe(_on_cancel)


def _on_cancel(_: Cause) -> None:
    global _is_stopping
    _is_stopping = True
    if threading.current_thread() is threading.main_thread():
        _replace_stalled(drain=False)  # At once, before a cleanup can give the stream to a command.
    signal.setitimer(signal.ITIMER_REAL, _INTERVAL)


def _on_alarm(*_: object) -> None:
    if not _is_stopping:  # It came from outside, and ends ralx as it ends any program.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGALRM)
    _replace_stalled(drain=True)
    deadline = monotonic() + _INTERVAL
    while monotonic() < deadline and (pipes := ready(*_drained, timeout=_INTERVAL / 10)):
        for pipe in pipes:
            with suppress(BlockingIOError):
                if not os.read(pipe, CHUNK):
                    _drained.remove(pipe)
    signal.setitimer(signal.ITIMER_REAL, _INTERVAL)


def _replace_stalled(*, drain: bool) -> None:
    signal.setitimer(signal.ITIMER_REAL, 0)
    deadline = monotonic() + _PATIENCE
    for fd in (1, 2):
        if ready(writable=fd, timeout=deadline - monotonic()):
            continue
        with suppress(OSError):
            if drain and stat.S_ISFIFO(os.fstat(fd).st_mode):
                _drained.append(os.open(system.descriptor_path(fd), os.O_RDONLY | os.O_NONBLOCK))
        with suppress(OSError), open(os.devnull, "wb") as null:
            os.dup2(null.fileno(), fd)
        # Python starts an interrupted write again, and the number then means the new file.
        for thread in threading.enumerate():
            with suppress(ProcessLookupError):
                signal.pthread_kill(thread.ident or threading.get_ident(), signal.SIGURG)
