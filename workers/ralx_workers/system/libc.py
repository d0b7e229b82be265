"""Calling the C library. Any process uses this, and `ctypes` is loaded by the first call.

A Python has only the system calls that its build machine had: conda-forge's lacks pidfds and memfds. The C
library may be as old, so calls that are newer than glibc 2.17 are made by number, with `syscall`.
"""

import os
import sys
from collections.abc import Callable
from functools import cache, partial
from signal import SIG_SETMASK

# These have one number on all the architectures below.
SYS_PIDFD_SEND_SIGNAL, SYS_PIDFD_OPEN, SYS_PIDFD_GETFD = 424, 434, 438

# By Python's architecture, which differs from the kernel's for a 32-bit build. The call -1 gives ENOSYS.
SYS_MEMFD_CREATE, SYS_PWRITEV2, SYS_STATX = {
    "x86_64": (319, 328, 332),
    "i386": (356, 379, 383),
    "aarch64": (279, 287, 291),
    "riscv64": (279, 287, 291),
    "loongarch64": (279, 287, 291),
    "arm": (385, 393, 397),
    "powerpc64le": (360, 381, 383),
    "s390x": (350, 377, 379),
}.get(getattr(sys.implementation, "_multiarch", "").partition("-")[0], (-1, -1, -1))

_RWF_NOWAIT = 8
_NO_SIGNALS = bytes(128)


def call_libc(function: str, *args: object) -> int:
    """Call a function that reports failure by a negative result. An integer is passed as a whole word."""
    return _function(function)(*args)


def unblock_signals() -> None:
    """Python's own call names each signal that was blocked, which takes as long as a small task does."""
    prepared_call("sigprocmask", SIG_SETMASK, _NO_SIGNALS, None)()


@cache
def prepared_call(function: str, *args: object) -> Callable[[], int]:
    """A call whose arguments are converted once, for a new worker to make with few pages touched.

    It reports failure only by its result.
    """
    from ctypes import CDLL, c_long

    return partial(CDLL(None)[function], *[c_long.from_param(a) if isinstance(a, int) else a for a in args])


def write_without_waiting(fd: int, data: bytes) -> int:
    """Write as to a non-blocking descriptor. This is an `OSError` on a file or kernel that cannot do so."""
    return _writer()(fd, data)


@cache
def _function(name: str) -> Callable[..., int]:
    from ctypes import CDLL, c_long

    function = CDLL(None, use_errno=True)[name]

    def call(*args: object) -> int:
        result: int = function(*[c_long(arg) if isinstance(arg, int) else arg for arg in args])
        if result < 0:
            raise _last_error()
        return result

    return call


@cache
def _writer() -> Callable[[int, bytes], int]:
    """A loop may `echo` a million lines, so the arguments that never change are converted once."""
    from ctypes import CDLL, Structure, byref, c_char_p, c_long, c_size_t

    class Iovec(Structure):
        _fields_ = (("base", c_char_p), ("length", c_size_t))

    syscall = CDLL(None, use_errno=True).syscall
    number, one, here, flags = map(c_long.from_param, (SYS_PWRITEV2, 1, -1, _RWF_NOWAIT))

    def write(fd: int, data: bytes) -> int:
        count: int = syscall(number, fd, byref(Iovec(bytes(data), len(data))), one, here, here, flags)
        if count < 0:
            raise _last_error()
        return count

    return write


def _last_error() -> OSError:
    from ctypes import get_errno

    return OSError(number := get_errno(), os.strerror(number))
