"""Waiting for a lock on a file, for a limited time. Any process uses this, on any thread."""

import fcntl
import os
import threading

from ralx_workers.system.descriptors import closing_fd
from ralx_workers.system.threads import start_thread


def lock_within(fd: int, seconds: float) -> bool:
    """Take the `flock`. If the time runs out first, close `fd`, so that the lock is not held later."""
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    except BlockingIOError:
        pass
    # `flock` has no timeout, and only the main thread can use an alarm.
    copy, taken = os.dup(fd), threading.Event()

    def wait() -> None:
        with closing_fd(copy):
            fcntl.flock(copy, fcntl.LOCK_EX)
            taken.set()

    try:
        start_thread(threading.Thread(target=wait, name="ralx-lock", daemon=True))
    except OSError:
        os.close(copy)
        raise
    return taken.wait(seconds)
