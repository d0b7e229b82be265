"""Giving up root's capabilities: for good in a confined process, and for a while in the broker's thread."""

import ctypes
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from ralx_workers.system import call_libc

CHOWN, DAC_OVERRIDE, FOWNER, FSETID, SYS_PTRACE = 1, 1 << 1, 1 << 3, 1 << 4, 1 << 19
FOR_METADATA = CHOWN | FOWNER | FSETID

_THIS_THREAD = struct.pack("Ii", 0x20080522, 0)
_SETS = struct.Struct("6I")
"""The effective, permitted and inheritable sets of the first 32 capabilities, and then of the rest."""


def keeping(wanted: int) -> bytes:
    """The sets that have those of some capabilities which this thread has, and no other."""
    kept = wanted and wanted & _SETS.unpack(_held())[0]
    return _SETS.pack(kept, kept, 0, 0, 0, 0)


def change_to(sets: bytes) -> None:
    call_libc("capset", _THIS_THREAD, sets)


@contextmanager
def only(kept: int) -> Iterator[None]:
    """Meanwhile this thread, and no other, acts with at most those of the first 32 capabilities."""
    effective, permitted, inheritable, _, *high = _SETS.unpack(held := _held())
    change_to(_SETS.pack(effective & kept, permitted, inheritable, 0, *high))
    try:
        yield
    finally:
        change_to(held)


def _held() -> bytes:
    call_libc("capget", _THIS_THREAD, sets := ctypes.create_string_buffer(_SETS.size))
    return sets.raw
