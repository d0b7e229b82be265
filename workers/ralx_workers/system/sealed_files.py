"""Files in memory that never change: the host makes one, and workers map it.

Such a file has no name in any folder, so the kernel frees it with its last descriptor or mapping.
"""

import ctypes
import mmap
import os
from collections.abc import Iterable

from ralx_workers.system.descriptors import memory_file


def sealed_file(name: str, parts: Iterable[bytes | bytearray | memoryview]) -> int:
    """A file of these bytes, which no holder of its descriptor can alter."""

    def fill(fd: int) -> None:
        with open(fd, "wb", closefd=False) as file:
            file.writelines(parts)

    return memory_file(name, fill, is_writable=False)


def map_privately(fd: int, size: int) -> memoryview:
    """Map a file copy-on-write, for the life of the process. Python's `mmap` would keep a descriptor open."""
    call = ctypes.CDLL(None, use_errno=True).mmap
    call.restype = ctypes.c_void_p
    call.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long
    address = call(None, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE, fd, 0)
    if address == ctypes.c_void_p(-1).value:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B")
