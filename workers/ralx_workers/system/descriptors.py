"""Descriptors that stand for a wake-up, a process, a signal or shared memory. Any process uses them."""

import fcntl
import os
import signal
import struct
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ctypes import CDLL


@cache
def _libc() -> "CDLL":
    import ctypes

    return ctypes.CDLL(None, use_errno=True)


def call_libc(function: str, *args: object) -> int:
    """Call a function that reports failure by a negative result. An integer is passed as a whole word."""
    import ctypes  # Most scripts never need it.

    words = [ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args]
    result: int = getattr(_libc(), function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


class Wakeup:
    """A descriptor by which one thread, or a signal handler, wakes another.

    It closes with its last reference, so a late `ring` never writes to a number that has been reused.
    """

    __slots__ = ("fd",)

    def __init__(self) -> None:
        self.fd = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)

    def ring(self) -> None:
        os.eventfd_write(self.fd, 1)

    def silence(self) -> None:
        """Call this only after a `ring`."""
        os.eventfd_read(self.fd)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if hasattr(self, "fd"):
            close(self.fd)


def open_process(pid: int) -> int:
    """A pidfd, which is readable once the process has ended, and never means a later owner of the pid."""
    return os.pidfd_open(pid)


def signal_process(pidfd: int, number: int) -> None:
    signal.pidfd_send_signal(pidfd, number)


def reap_process(pidfd: int) -> None:
    """Wait for a child to end."""
    os.waitid(os.P_PIDFD, pidfd, os.WEXITED)


def signal_descriptor(number: int) -> int:
    """A descriptor that is readable while that signal, which must be blocked, is pending."""
    mask = struct.pack("L", 1 << (number - 1)).ljust(128, b"\0")
    return call_libc("signalfd", -1, mask, os.O_CLOEXEC)


def signal_sender(descriptor: int) -> int:
    """Take the pending signal, and give its `ssi_pid`: for SIGCHLD, the child."""
    return int(struct.unpack_from("I", os.read(descriptor, 4096), 12)[0])


def write_without_waiting(fd: int, data: bytes) -> int:
    """Write as to a non-blocking descriptor. This is an `OSError` on a file or kernel that cannot do so."""
    return os.pwritev(fd, (data,), -1, os.RWF_NOWAIT)


def shared_memory(name: str, size: int) -> int:
    """A sparse file to map. Its size is sealed, so no process can shrink it and give another a SIGBUS."""
    fd = os.memfd_create(name, os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    try:
        os.ftruncate(fd, size)
        fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL)
    except OSError:
        os.close(fd)
        raise
    return fd
