"""The mounts that hide paths, keep them read-only, and give commands folders of their own.

A forker or a confined worker makes them in its own namespace, before Landlock forbids mounting.
"""

import fcntl
import os
import stat
import struct
from collections.abc import Sequence
from contextlib import suppress

from ralx_workers.sandbox.linux.syscalls import AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW
from ralx_workers.sandbox.paths import inside
from ralx_workers.sandbox.policy import Unenforceable
from ralx_workers.sandbox.trees import SHARED_MEMORY, TERMINALS, Mounts
from ralx_workers.system import call_libc, closing_fd, is_mount_point

_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_CLONE, _FROM_DESCRIPTOR, _RECURSIVE = 1, 4, 0x8000
_READ_ONLY, _NO_SETUID, _NO_DEVICES, _NO_PROGRAMS = 1, 2, 4, 8
_INERT = _READ_ONLY | _NO_SETUID | _NO_DEVICES | _NO_PROGRAMS
_SOURCE = b"ralx-private"
_MOST_SHARED_FILES = 256
_SSH_SETTINGS = "/etc/ssh/ssh_config.d"

_shown: dict[str, int] = {}
"""The user's files that show in this process's private /dev/shm: a way to each, and its inode."""


def make(mounts: Mounts, terminal: str | None) -> None:
    """`terminal` is the owner's. A mount point cannot be renamed or removed."""
    cwd = os.getcwd()
    for path in mounts.pinned:
        _attach(_copy(path), path)
    for path in mounts.read_only:
        _attach(_copy(path, _READ_ONLY), path)
    for path in mounts.private:
        if path == TERMINALS:
            _own_terminals(terminal)
        elif path == SHARED_MEMORY and mounts.shows_shared_memory:
            _own_shared_memory()
        elif os.path.isdir(path):
            _empty_folder(path)
    if os.geteuid():
        _own_ssh_settings()
    for path in mounts.masked:
        if os.path.isdir(path):
            call_libc("mount", b"tmpfs", os.fsencode(path), b"tmpfs", _INERT, b"mode=000")
        else:
            _attach(_copy(os.devnull, _INERT), path)
    # The old working directory is beneath the new mounts, and would lead around them.
    os.chdir(cwd)


def are_in_place(mounts: Mounts) -> bool:
    """If a process outside replaces a file, as `git config` does, a mount on it goes; one of it is stale."""
    for path, inode in _shown.items():
        with suppress(OSError):
            if os.lstat(path).st_ino != inode:
                return False
    return all(map(is_mount_point, (*mounts.masked, *mounts.read_only, *mounts.pinned)))


def inherited(private: Sequence[str]) -> tuple[str, ...]:
    """Those of some folders that are private already, because this process is in another sandbox of ours."""
    if not private:
        return ()
    try:
        with open("/proc/self/mountinfo", "rb") as table:
            sources = {os.fsdecode(row.split()[4]): row.partition(b" - ")[2].split()[1] for row in table}
    except OSError:
        return ()
    return tuple(path for path in private if sources.get(path) == _SOURCE)


def bring_in(fd: int, mounts: Mounts) -> None:
    """Open a read-only file again if it is a stream. Otherwise it could be written as /dev/stdin."""
    try:
        status, flags = os.fstat(fd), fcntl.fcntl(fd, fcntl.F_GETFL)
    except OSError:
        return
    if flags & os.O_ACCMODE != os.O_RDONLY or not stat.S_ISREG(status.st_mode):
        return
    if inside(path := os.readlink(f"/proc/self/fd/{fd}"), mounts.read_only):
        with closing_fd(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as again:
            if not os.path.samestat(os.fstat(again), status):
                raise Unenforceable(f"{path} was replaced after it had been opened")
            os.lseek(again, os.lseek(fd, 0, os.SEEK_CUR), os.SEEK_SET)
            os.dup2(again, fd)


def _own_terminals(terminal: str | None) -> None:
    """`ttyname` looks in /dev for a terminal that is not in /dev/pts."""
    if terminal is not None and os.path.exists("/dev/console"):
        _attach(_copy(terminal), "/dev/console")
    options = b"newinstance,mode=620,ptmxmode=666"
    call_libc("mount", _SOURCE, TERMINALS.encode(), b"devpts", _NO_SETUID | _NO_PROGRAMS, options)
    if is_mount_point("/dev/ptmx"):  # Such a node does not find the /dev/pts beside it.
        _attach(_copy(f"{TERMINALS}/ptmx"), "/dev/ptmx")


def _own_shared_memory() -> None:
    """What the user has there stays readable."""
    users = f"/proc/self/fd/{os.open(SHARED_MEMORY, os.O_RDONLY)}"
    _empty_folder(SHARED_MEMORY)
    for name in os.listdir(users)[:_MOST_SHARED_FILES]:
        with suppress(OSError):  # It has gone.
            status, path = os.lstat(real := f"{users}/{name}"), f"{SHARED_MEMORY}/{name}"
            if stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode):
                copy = _copy(real, _READ_ONLY)
                (os.mkdir if stat.S_ISDIR(status.st_mode) else os.mknod)(path)
                _attach(copy, path)
                _shown[real] = status.st_ino


def _own_ssh_settings() -> None:
    """Here root's files seem to be nobody's, and ssh refuses to include such a file. It gets copies."""
    with suppress(OSError):
        texts = {}
        for entry in os.scandir(_SSH_SETTINGS):
            with suppress(OSError), open(entry, "rb") as file:
                texts[entry.path] = file.read()
        if texts:
            _empty_folder(_SSH_SETTINGS)
        for path, text in texts.items():
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o444), "wb") as copy:
                copy.write(text)


def _empty_folder(path: str) -> None:
    call_libc("mount", _SOURCE, os.fsencode(path), b"tmpfs", _NO_SETUID | _NO_DEVICES, b"mode=700")


def _copy(path: str, attributes: int = 0) -> int:
    """A mount of a path and all under it, attached nowhere yet. A link is mounted itself, not followed."""
    flags = _CLONE | os.O_CLOEXEC | _RECURSIVE | AT_SYMLINK_NOFOLLOW
    fd = call_libc("syscall", _OPEN_TREE, AT_FDCWD, os.fsencode(path), flags)
    change = struct.pack("QQQQ", attributes, 0, 0, 0)
    call_libc("syscall", _MOUNT_SETATTR, fd, b"", AT_EMPTY_PATH | _RECURSIVE, change, len(change))
    return fd


def _attach(mount: int, path: str) -> None:
    with closing_fd(mount):
        call_libc("syscall", _MOVE_MOUNT, mount, b"", AT_FDCWD, os.fsencode(path), _FROM_DESCRIPTOR)
