"""Files through their descriptors: held against links, unnamed, or inherited. Any process uses this."""

import errno
import os
import re
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from ralx_workers.system.descriptors import closing_fd
from ralx_workers.system.libc import SYS_STATX, call_libc

_HELD = "/proc/self/fd"
_STREAMS = {"/dev/stdin": 0, "/dev/stdout": 1, "/dev/stderr": 2}
_O_TMPFILE = 0o20000000 | os.O_DIRECTORY
"""Some builds of Python lack this constant."""
_AT_FDCWD = -100
_AT_SYMLINK_NOFOLLOW = 0x100
_STATX_BTIME = 0x800
_IN_DELETE = 0x200
_MOST_LINKS = 40
_STATX_ATTR_MOUNT_ROOT = 0x2000
_STATX = "=I4xQ64xq168x"
"""`struct statx`, of which we read `stx_mask`, `stx_attributes` and `stx_btime.tv_sec`."""


def watch_removals(folder: str) -> int:
    """A descriptor that has something to read after each removal of an entry of this folder."""
    fd = call_libc("inotify_init1", os.O_CLOEXEC | os.O_NONBLOCK)
    try:
        call_libc("inotify_add_watch", fd, os.fsencode(folder), _IN_DELETE)
    except OSError:
        os.close(fd)
        raise
    return fd


def birth_time(path: str) -> int:
    """Unix seconds, or 0 where the system does not record it. A link is not followed."""
    known, _, seconds = _extended_status(path, _STATX_BTIME)
    return seconds if known & _STATX_BTIME else 0


def is_mount_point(path: str) -> bool:
    """Unlike `os.path.ismount`, this sees a mount of a file, of a link, or from the same file system."""
    return bool(_extended_status(path, 0)[1] & _STATX_ATTR_MOUNT_ROOT)


def _extended_status(path: str, wanted: int) -> tuple[int, ...]:
    import ctypes

    result = ctypes.create_string_buffer(struct.calcsize(_STATX))
    try:
        call_libc("syscall", SYS_STATX, _AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, wanted, result)
    except OSError:
        return 0, 0, 0
    return struct.unpack(_STATX, result.raw)


def unnamed_file(directory: str) -> int:
    """A new file that no directory lists. Some file systems refuse this, with `EOPNOTSUPP`."""
    return os.open(directory, _O_TMPFILE | os.O_RDWR, 0o666)


def name_file(fd: int, path: str) -> None:
    """Give an unnamed file an absolute path that nothing has yet."""
    # Without a directory's descriptor, which an absolute path ignores, Python's `link` follows no link.
    os.link(descriptor_path(fd), path, src_dir_fd=fd)


def paths_in(folder: str) -> list[str]:
    """In order. A folder that cannot be listed has none."""
    try:
        return [f"{folder}/{name}" for name in sorted(os.listdir(folder))]
    except OSError:
        return []


def descriptor_path(fd: int) -> str:
    return f"{_HELD}/{fd}"


@cache
def inherited_descriptors() -> tuple[int, ...]:
    """Those above 2 that this process was started with. Call it before any command or worker starts."""
    found = []
    for name in os.listdir(_HELD) if os.path.isdir(_HELD) else ():
        with suppress(OSError):  # The listing's own descriptor is closed by now.
            if int(name) > 2 and os.get_inheritable(int(name)):
                found.append(int(name))
    return tuple(found)


def descriptor_named(path: str) -> int | None:
    """The descriptor of this process that an absolute path leads to, by whatever links."""
    for _ in range(_MOST_LINKS):
        directory, name = os.path.split(path)
        if name.isdecimal() and re.fullmatch("[0-9]{1,9}", name) and _lists_descriptors(directory):
            return int(name)
        try:
            path = os.path.join(directory, os.readlink(path))
        except OSError:
            return _STREAMS.get(path)
    return None


def _lists_descriptors(directory: str) -> bool:
    return directory in ("/dev/fd", _HELD) or bool(
        re.fullmatch(rf"/proc/{os.getpid()}(/task/\d+)?/fd", os.path.realpath(directory))
    )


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
    with held_name(real) as name, closing_fd(os.open(name, os.O_PATH | os.O_NOFOLLOW)) as fd:
        if stat.S_ISLNK(os.fstat(fd).st_mode):
            raise _swapped(real)
        yield descriptor_path(fd)


def _swapped(real: str) -> OSError:
    return OSError(errno.ELOOP, "a link on the way loops, or changed while it was being followed", real)
