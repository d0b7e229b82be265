"""System calls that Python does not wrap, and the error for a kernel that lacks what a grant needs."""

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)


class Unenforceable(Exception):
    """This machine cannot hold a process to a grant. The text says what is missing and how to get it."""


def call(function: str, *args: int | bytes | None) -> int:
    words = [ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args]
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def syscall(number: int, *args: int | bytes | None) -> int:
    return call("syscall", number, *args)
