"""Threads: starting them, their signals and faults, and the room on their stacks. Any process uses this."""

import _thread
import errno
import resource
import signal
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threading import Thread

_STACK = 8 << 20
_RECURSION_LIMIT = 10_000
"""What that much stack has room for."""


def fit_to_stack() -> None:
    """Give each new thread the usual stack, and set a recursion limit that the main thread's can bear."""
    size = resource.getrlimit(resource.RLIMIT_STACK)[0]
    _thread.stack_size(_STACK)
    sys.setrecursionlimit(
        max(_RECURSION_LIMIT * size // _STACK, 300) if 0 < size < _STACK else _RECURSION_LIMIT
    )


def start_thread(thread: "Thread") -> None:
    """It raises `OSError`, with the cause in words."""
    import mmap

    try:
        # If a thread gets its stack and then finds no memory for its first call, `start` waits for ever.
        mmap.mmap(-1, _STACK + (2 << 20), mmap.MAP_PRIVATE).close()
    except OSError:
        raise OSError(errno.ENOMEM, "out of memory for a new thread") from None
    try:
        thread.start()
    except RuntimeError as error:
        raise OSError(errno.EAGAIN, f"{error} (see `ulimit -u`)") from None


def report_exception() -> None:
    """Report the exception being handled as Python does for a thread, without ending this one."""
    import threading

    threading.excepthook(threading.ExceptHookArgs((*sys.exc_info(), threading.current_thread())))


def block_signals() -> None:
    """Leave signals to the program's own threads, whose waits they must interrupt.

    SIGURG does nothing by default, and is the way to interrupt a write of this thread's.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGURG})
