"""Threads: starting them and recursing within this process's limits, and their capabilities.

Any process uses this.
"""

import _thread
import errno
import resource
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from ralx_workers.system.libc import call_libc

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


class _Startable(Protocol):
    def start(self) -> None: ...


def start_thread(thread: _Startable) -> None:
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


@contextmanager
def only_capabilities(kept: int) -> Iterator[None]:
    """Meanwhile this thread, and no other, acts with at most those of the first 32 capabilities."""
    import ctypes

    header, held = struct.pack("Ii", 0x20080522, 0), ctypes.create_string_buffer(24)
    call_libc("capget", header, held)
    effective, permitted, inheritable, _, *high = struct.unpack("6I", held)
    call_libc("capset", header, struct.pack("6I", effective & kept, permitted, inheritable, 0, *high))
    try:
        yield
    finally:
        call_libc("capset", header, held)
