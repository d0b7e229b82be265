"""Changing owners, modes and times for root, inside the grant only. The broker runs this.

Landlock checks none of these, so a command has no capability for them. The broker has, and never lets the
kernel continue such a call: it changes the very file that it has judged.
"""

import errno
import os
import stat
import struct
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

from ralx_workers.sandbox.broker import paths, terminals
from ralx_workers.sandbox.broker.call import Answer, Call, failure
from ralx_workers.sandbox.linux import capabilities
from ralx_workers.sandbox.linux.syscalls import AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW
from ralx_workers.sandbox.paths import inside
from ralx_workers.system import call_libc, descriptor_fields, descriptor_path

_TIMES = struct.Struct("4q")
_FLAGS_AT = {"fchownat": 4, "fchmodat2": 3, "utimensat": 3}
_WITH_FOLDER = ("fchmodat", "futimesat", *_FLAGS_AT)


def change(writable: tuple[str, ...], call: Call) -> Answer:
    first = 2 if call.name in _WITH_FOLDER else 1
    act = (_mode if "chmod" in call.name else _owner if "chown" in call.name else _times)(call, first)
    file = _target(call)
    path, shown = paths.place(call, file) or (None, file)
    if path == os.devnull and "time" in call.name:
        return 0  # Scripts `touch` a log that may be /dev/null, whose times mean nothing.
    if not (_is_nameless(file) if path is None else _is_own(call, path, writable)):
        raise failure(errno.EPERM)
    is_nested = call.is_nested
    call.confirm()
    with capabilities.only(~capabilities.FOR_METADATA) if is_nested else nullcontext():
        act(descriptor_path(shown))
    return 0


def _is_own(call: Call, path: str, writable: tuple[str, ...]) -> bool:
    return inside(path, writable) or terminals.master_of(call, path) is not None


def _is_nameless(file: int) -> bool:
    """A memfd, a removed file, a pipe or a socket."""
    name = os.readlink(descriptor_path(file))
    return name.startswith(("pipe:", "socket:")) or (
        name.endswith(" (deleted)") and not os.fstat(file).st_nlink
    )


def _target(call: Call) -> int:
    if call.name in ("fchmod", "fchown"):
        return _opened(call)
    if call.name not in _WITH_FOLDER:
        return paths.find(call, call.path(0), follow=call.name != "lchown")
    folder, flags = call.integer(0), call.integer(_FLAGS_AT[call.name]) if call.name in _FLAGS_AT else 0
    is_by_descriptor = "time" in call.name and not call.arguments[1] and folder != AT_FDCWD
    if flags & ~(0 if is_by_descriptor else AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH):
        raise failure(errno.EINVAL)
    if is_by_descriptor:
        return _opened(call)
    if not (path := call.path(1)) and flags & AT_EMPTY_PATH:
        return paths.held(call, folder)
    return paths.find(call, path, folder, follow=not flags & AT_SYMLINK_NOFOLLOW)


def _opened(call: Call) -> int:
    """The file of the first argument, which must be more than an `O_PATH` descriptor."""
    if (fd := call.integer(0)) < 0:
        raise failure(errno.EBADF)
    file = paths.held(call, fd)
    if int(descriptor_fields(call.thread, fd)[b"flags"], 8) & os.O_PATH:
        raise failure(errno.EBADF)
    return file


def _mode(call: Call, first: int) -> Callable[[str], object]:
    mode = stat.S_IMODE(call.arguments[first] & 0xFFFF)

    def act(path: str) -> None:
        kind = os.stat(path).st_mode
        if stat.S_ISLNK(kind):
            raise failure(errno.EOPNOTSUPP)
        # On a folder, the setgid bit only hands its group down.
        if mode & (stat.S_ISUID if stat.S_ISDIR(kind) else stat.S_ISUID | stat.S_ISGID):
            raise failure(errno.EPERM)
        os.chmod(path, mode)

    return act


def _owner(call: Call, first: int) -> Callable[[str], object]:
    """The kernel takes the setuid and setgid bits from a program whose owner changes, even for root."""
    user, group = (call.arguments[index] & 0xFFFFFFFF for index in (first, first + 1))
    return partial(os.chown, uid=user, gid=group)


def _times(call: Call, first: int) -> Callable[[str], object]:
    times: bytes | None
    if not call.arguments[first]:
        times = None
    elif call.name == "utimensat":
        times = call.read(first, _TIMES.size)
    elif call.name == "utime":
        accessed, modified = struct.unpack("2q", call.read(first, 16))
        times = _TIMES.pack(accessed, 0, modified, 0)
    else:
        accessed, accessed_us, modified, modified_us = _TIMES.unpack(call.read(first, _TIMES.size))
        if not (0 <= accessed_us < 10**6 and 0 <= modified_us < 10**6):
            raise failure(errno.EINVAL)
        times = _TIMES.pack(accessed, accessed_us * 1000, modified, modified_us * 1000)
    return lambda path: call_libc("utimensat", AT_FDCWD, path.encode(), times, 0)
