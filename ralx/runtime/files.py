"""The way to every file that ralx itself opens for a script. Without a grant, no sandbox module is loaded."""

import errno
import os
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from ralx.runtime.context import Context
from ralx.runtime.errors import Failure
from ralx_workers import system

if TYPE_CHECKING:
    from ralx.runtime.grants.file_access import FileAccess
    from ralx_workers.sandbox.judge import Access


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
    if follow and (given := _through_descriptor(cx, path)):
        return nullcontext(given)
    if not cx.grant:
        return nullcontext(path)
    real = _checked(cx, "read", path, os.path.realpath(path) if follow else unfollowed(path))
    return system.held_file(real) if follow else system.held_name(real)


def writable(cx: Context, path: str) -> AbstractContextManager[str]:
    """Like `readable`, to write or create. If it yields another path, no link may be followed there."""
    if _through_descriptor(cx, path) or not cx.grant:
        return nullcontext(path)
    return system.held_name(_checked(cx, "write", path, os.path.realpath(path)))


def _through_descriptor(cx: Context, path: str) -> str | None:
    """What to open if the path names a descriptor, which may have no other path, and no grant limits files.

    A script may name its streams and what ralx was given, but nothing that ralx opened for itself.
    """
    if (fd := system.descriptor_named(path)) is None:
        return None
    if fd > 2 and fd not in cx.inherited:
        why = "no such descriptor here: only the foreground has those that ralx was started with"
        raise OSError(errno.EBADF, why, path)
    if any(layer.fs is not None for layer in cx.grant):
        if fd > 2 and not os.path.exists(os.path.realpath(path)):
            raise OSError(errno.EACCES, "it has no path, so a grant that limits files cannot allow it", path)
        return None
    if fd == 0:
        return os.devnull if cx.stdin is None else system.descriptor_path(cx.stdin)
    return system.descriptor_path(fd)


def _checked(cx: Context, access: "Access", path: str, real: str) -> str:
    file_access(cx).check(access, real)
    if path.endswith(("/", "/..")) or "/../" in path:
        os.stat(path)  # Unlike the kernel, `realpath` passes over a part that is no directory.
    return real


def permits(cx: Context, access: "Access", real: str) -> bool:
    """Whether the grant allows this use of a resolved path. No denial is recorded."""
    return not cx.grant or file_access(cx).judge(access, real) is None


def unfollowed(path: str) -> str:
    """A path resolved in all but its last component."""
    directory, name = os.path.split(path)
    if name in ("", ".", ".."):
        return os.path.realpath(path)
    return os.path.join(os.path.realpath(directory), name)
