"""The way to every file that ralx itself opens for a script. Without a grant, no sandbox module is loaded."""

import errno
import os
import stat
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from ralx.runtime.context import Context
from ralx.runtime.errors import Failure
from ralx_workers import system

if TYPE_CHECKING:
    from ralx.runtime.grants.file_access import FileAccess
    from ralx_workers.sandbox.policy import Access


def file_access(cx: Context) -> "FileAccess":
    from ralx.runtime.grants.file_access import FileAccess

    try:
        system.require_proc()
    except system.Unsupported as lack:  # As an `OSError`, it would pass for a file that does not exist.
        raise Failure(f"files cannot be checked against the grant: {lack.strerror}") from None
    return FileAccess(cx)


def readable(cx: Context, path: str, *, follow: bool = True) -> AbstractContextManager[str]:
    """The path to read in place of an absolute one, if the grant allows that.

    Without `follow`, a final link is checked where it lies, and the caller must not follow it.
    """
    if not cx.grant:
        return nullcontext(path)
    real = file_access(cx).check("read", os.path.realpath(path) if follow else unfollowed(path))
    return system.held_file(real) if follow else system.held_name(real)


def writable(cx: Context, path: str) -> AbstractContextManager[str]:
    """Like `readable`, to write or create. If it yields another path, no link may be followed there."""
    if not cx.grant:
        return nullcontext(path)
    return system.held_name(file_access(cx).check("write", os.path.realpath(path)))


def permits(cx: Context, access: "Access", real: str) -> bool:
    """Whether the grant allows this use of a resolved path. No denial is recorded."""
    return not cx.grant or file_access(cx).judge(access, real) is None


def directory_to_enter(cx: Context, path: str, who: str) -> str:
    """Resolve a path that is to become the working directory."""
    if not path:
        raise Failure(f"{who}: the directory is an empty string")
    resolved = cx.resolve(path)
    try:
        with readable(cx, resolved) as held:
            if not stat.S_ISDIR(os.stat(held).st_mode):
                raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
    except OSError as error:
        raise Failure(f"{who}: {path}: {error.strerror}") from None
    return resolved


def unfollowed(path: str) -> str:
    """A path resolved in all but its last component."""
    directory, name = os.path.split(path)
    if name in ("", ".", ".."):
        return os.path.realpath(path)
    return os.path.join(os.path.realpath(directory), name)
