"""Harmless files in the place of missing ones that Git would obey, since only what exists can be read-only.

Whichever process starts a confined command makes them, unconfined. Removing one also removes every mount on
it, so that is left to the last process that needs it. What a killed run leaves, the next one removes.
"""

import fcntl
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from ralx_workers import system
from ralx_workers.sandbox.policy import Grant, Unenforceable

_MARK = 1_000_000_002
"""A placeholder's modification time. Once the user has changed it, it is the user's."""
_LOCK_TRIES = 200

expected: set[str] = set()
"""The placeholders that this process or its workers may have made."""
_locks: dict[str, int] = {}
"""A shared lock on each folder in which this process has needed a placeholder."""


def is_placeholder(path: str) -> bool:
    try:
        if (found := os.lstat(path.rstrip("/"))).st_mtime != _MARK:
            return False
        # A command can give any folder that time.
        return not os.listdir(path) if stat.S_ISDIR(found.st_mode) else found.st_size <= 2
    except OSError:
        return False


@contextmanager
def held(grant: Grant) -> Iterator[None]:
    """Start a command inside this. It raises `Unenforceable`."""
    expected.update(wanted := [path for layer in grant for path in layer.placeholders])
    with ExitStack() as stack:
        for folder, paths in _by_folder(wanted).items():
            with suppress(OSError):
                stack.callback(os.close, fd := _opened(folder))
                _share(fd)
                if folder not in _locks and _locks.setdefault(folder, kept := os.dup(fd)) != kept:
                    os.close(kept)
                for path in paths:
                    if not os.path.lexists(path.rstrip("/")):
                        with suppress(FileExistsError):
                            _make(path, fd)
        for layer in grant:
            for path in (path.rstrip("/") for path in layer.placeholders):
                if path in layer.read_only and not os.path.lexists(path) and _could_be_made(path):
                    raise Unenforceable(
                        f"{path} is missing, and could not be made in order to be kept read-only: "
                        "see that its folder is writable and its disk is not full"
                    )
        yield


def hold_until_closed(grant: Grant) -> None:
    """For a worker that is about to mount them, and then to close all its descriptors."""
    with held(grant):
        _locks.clear()
        expected.clear()


def release() -> None:
    """Remove those placeholders that no other run holds, and that no process has mounted."""
    for folder, listed in _by_folder([*expected]).items():
        if (kept := _locks.pop(folder, None)) is not None:
            os.close(kept)
        if not (present := [path.rstrip("/") for path in listed if is_placeholder(path)]):
            continue
        with suppress(OSError), system.closing_fd(_opened(folder)) as fd:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for path in {*present} - system.mount_points_elsewhere():
                (os.rmdir if os.path.isdir(path) else os.unlink)(os.path.basename(path), dir_fd=fd)


def _could_be_made(path: str) -> bool:
    """By a command, which may change the mode of the user's own folder."""
    try:
        folder = os.path.dirname(path)
        is_mine = os.geteuid() in (0, os.stat(folder).st_uid) or os.access(folder, os.W_OK)
        return is_mine and not os.statvfs(folder).f_flag & os.ST_RDONLY
    except OSError:
        return False


def _by_folder(paths: Iterable[str]) -> dict[str, list[str]]:
    folders: dict[str, list[str]] = {}
    for path in paths:
        folders.setdefault(os.path.dirname(path.rstrip("/")), []).append(path)
    return folders


def _opened(folder: str) -> int:
    with system.held_file(folder) as path:
        return os.open(path, os.O_RDONLY | os.O_DIRECTORY)


def _share(fd: int) -> None:
    """`release` has the lock for an instant. A command may keep it for ever, so the wait is bounded."""
    for _ in range(_LOCK_TRIES):
        try:
            fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return
        except BlockingIOError:
            time.sleep(0.01)
        except OSError:  # Some file systems have no locks.
            return


def _make(path: str, folder: int) -> None:
    name = os.path.basename(path.rstrip("/"))
    if path.endswith("/"):
        os.mkdir(name, dir_fd=folder)
        os.utime(name, (_MARK, _MARK), dir_fd=folder, follow_symlinks=False)
        return
    # Git fails on an empty `commondir`, so the file appears whole. A dot names the directory that holds it.
    draft = f"{name}.{os.urandom(8).hex()}"
    fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder)
    try:
        os.fchmod(fd, 0o644)
        os.write(fd, b".\n" if name == "commondir" else b"")
        os.utime(fd, (_MARK, _MARK))
        try:
            os.link(draft, name, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
        except PermissionError:  # The file system has no hard links.
            os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        os.close(fd)
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)
