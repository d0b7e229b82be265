"""Holding a file so that no link can redirect its path, and reading its birth time. Any process uses this."""

import errno
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from ralx_workers.system.libc import SYS_STATX, call_libc

_HELD = "/proc/self/fd"
_AT_FDCWD = -100
_AT_SYMLINK_NOFOLLOW = 0x100
_STATX_BTIME = 0x800
_STATX = "=I76xq168x"
"""`struct statx`, of which we read `stx_mask` and `stx_btime.tv_sec`."""


def birth_time(path: str) -> int:
    """Unix seconds, or 0 where the system does not record it. A link is not followed."""
    import ctypes

    result = ctypes.create_string_buffer(struct.calcsize(_STATX))
    try:
        call_libc(
            "syscall", SYS_STATX, _AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, result
        )
    except OSError:
        return 0
    known, seconds = struct.unpack(_STATX, result.raw)
    return int(seconds) if known & _STATX_BTIME else 0


@contextmanager
def held_name(real: str) -> Iterator[str]:
    """A path to the name `real` whose directory cannot change. Use it only in calls that follow no link."""
    directory, name = os.path.split(real)
    try:
        fd = os.open(directory, os.O_PATH | os.O_DIRECTORY)
    except OSError as error:
        error.filename = real
        raise
    try:
        if os.readlink(f"{_HELD}/{fd}") != directory:
            raise _swapped(real)
        yield f"{_HELD}/{fd}/{name or '.'}"
    except OSError as error:
        if str(error.filename).startswith(_HELD):
            error.filename = real
        raise
    finally:
        os.close(fd)


@contextmanager
def held_file(real: str) -> Iterator[str]:
    """A path to the file that is at `real` now, even if another takes that name later."""
    with held_name(real) as name:
        fd = os.open(name, os.O_PATH | os.O_NOFOLLOW)
        try:
            if stat.S_ISLNK(os.fstat(fd).st_mode):
                raise _swapped(real)
            yield f"{_HELD}/{fd}"
        finally:
            os.close(fd)


def _swapped(real: str) -> OSError:
    return OSError(errno.ELOOP, "a link on the way loops, or changed while it was being followed", real)
