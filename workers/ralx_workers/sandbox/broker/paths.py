"""Finding the file that a caller names, in the caller's own mounts. The broker runs this.

Files are opened with `O_PATH` only, so no fifo blocks, no device stirs and no lock of the owner's is lost.
"""

import errno
import os
import re
import stat
import struct
from contextlib import suppress
from functools import cache

from ralx_workers.sandbox.broker.call import Call, failure
from ralx_workers.sandbox.linux import syscalls
from ralx_workers.sandbox.linux.syscalls import AT_FDCWD
from ralx_workers.system import descriptor_path

_RESOLVE_NO_SYMLINKS = 4
_MOST_LINKS = 40
_MOST_RENAMES = 4
"""How often a file is followed if it is renamed while it is looked for."""


def held(call: Call, fd: int) -> int:
    """The file behind one of the caller's descriptors."""
    try:
        return call.open(f"/proc/{call.thread}/{'cwd' if fd == AT_FDCWD else f'fd/{fd}'}")
    except FileNotFoundError:
        raise failure(errno.EBADF) from None


def find(call: Call, path: str, folder: int = AT_FDCWD, *, follow: bool = True) -> int:
    if not path:
        raise failure(errno.ENOENT)
    start = _root(call) if path.startswith("/") else held(call, folder)
    try:
        return _open_without_links(call, start, path, follow=follow)
    except OSError as error:
        if error.errno != errno.ELOOP:
            raise
    return _walk(call, start, path, follow)


def place(call: Call, file: int) -> tuple[str, int] | None:
    """A file's real path, and the file as the caller's mounts show it there. None if they do not.

    A descriptor may come from outside those mounts, and the name that the kernel gives it proves nothing.
    """
    root, tried = _root(call), ""
    for _ in range(_MOST_RENAMES):
        if (path := os.readlink(descriptor_path(file))) == tried or not path.startswith("/"):
            break
        with suppress(OSError):
            if os.path.sameopenfile(file, again := _open_without_links(call, root, path, follow=False)):
                return path, again
        tried = path
    return None


def _root(call: Call) -> int:
    return call.open(f"/proc/{call.thread}/root")


def _open_without_links(call: Call, start: int, path: str, *, follow: bool) -> int:
    flags = os.O_PATH | os.O_CLOEXEC | (0 if follow else os.O_NOFOLLOW)
    how, relative = struct.pack("QQQ", flags, 0, _RESOLVE_NO_SYMLINKS), os.fsencode(path.lstrip("/") or ".")
    return call.keep(syscalls.call("openat2", start, relative, how, len(how)))


def _walk(call: Call, at: int, path: str, follow: bool) -> int:
    """The kernel would follow a link from the broker's root, and into any process that the broker sees."""
    names, links = _names(path), 0
    while names:
        name = names.pop()
        found = call.open(name, os.O_PATH | os.O_NOFOLLOW, at)
        status = os.fstat(found)
        if stat.S_ISLNK(status.st_mode) and (names or follow):
            if (links := links + 1) > _MOST_LINKS:
                raise failure(errno.ELOOP)
            target = os.readlink("", dir_fd=found)
            call.drop(found)
            if status.st_dev == _proc():
                found = _through_proc(call, at, name)
            else:
                names += _names(target)
                if not target.startswith("/"):
                    continue
                found = _root(call)
        call.drop(at)
        at = found
    return at


def _names(path: str) -> list[str]:
    """Last first. A final slash asks for a folder, as a final dot does."""
    return [name or "." for name in reversed(path.split("/"))]


def _through_proc(call: Call, folder: int, name: str) -> int:
    """Follow a link in /proc, if it is the caller's own."""
    process, path = int(call.status[b"Tgid"]), os.readlink(descriptor_path(folder))
    if name in ("self", "thread-self"):
        return call.open(f"/proc/{process}" if name == "self" else f"/proc/{process}/task/{call.thread}")
    if not re.fullmatch(rf"/proc/{process}(/task/\d+)?(/fd)?", path):
        raise failure(errno.EACCES)
    return call.open(name, folder=folder)


@cache
def _proc() -> int:
    return os.stat("/proc/self").st_dev
