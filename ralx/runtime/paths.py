"""From a path as a script gives it to an absolute one, which means the file that a command would open."""

import errno
import os
import stat
from contextlib import nullcontext

from ralx.runtime import environment
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure
from ralx.runtime.files import permits, readable


def resolve(cx: Context, path: str, start: str | None = None) -> str:
    """An absolute path. It keeps a final slash, and a `..` that leads nowhere, so that using it fails."""
    whole = absolute(cx, path, start)
    slash = "/" if whole.endswith(("/", "/.")) else ""
    return followed(whole, cx).rstrip("/") + slash or "/"


def absolute(cx: Context, path: str, start: str | None = None) -> str:
    """The path joined to `start`, or to the working directory, with nothing folded away."""
    environment.refuse_nul(path)
    if names_place(path, start or cx.cwd):
        path = environment.expand(path, cx.env)
    if cx.is_remote and not start and not path.startswith("/"):
        require_directory(cx, path)
    return os.path.join(start or cx.cwd, path)


def require_directory(cx: Context, subject: str) -> None:
    """A cluster's machine may lack the working directory, and "no such file" would blame the wrong one."""
    if cx.is_remote and not os.path.isdir(cx.cwd):
        raise Failure(
            f"{subject}: the working directory {cx.cwd} does not exist on this machine",
            hint="ralx copies no files: share it with the cluster, `cd` elsewhere, or spawn with [on: `here]",
        )


def names_place(path: str, start: str) -> bool:
    """Whether a leading `~` or `xdg:NAME` stands for a place. An entry of that name in `start` wins."""
    return environment.has_prefix(path) and not os.path.lexists(os.path.join(start, path.partition("/")[0]))


def folded(path: str) -> str:
    """An absolute path without `.` and `..`, by its spelling alone."""
    return "/" + os.path.normpath(path).lstrip("/")


def followed(path: str, cx: Context | None = None) -> str:
    """Like `folded`, but a `..` after a link leaves the link's target. Other links stay as they are written.

    With `cx`, a `..` that the kernel cannot follow is kept, unless the grant hides whether it can.
    """
    if "/.." not in path:
        return folded(path)
    done, parts = "/", [part for part in path.split("/") if part not in ("", ".")]
    for at, part in enumerate(parts):
        if part != "..":
            done = os.path.join(done, part)
        elif (
            cx is not None
            and not os.path.exists(f"{done}/..")
            and permits(cx, "read", os.path.realpath(done))
        ):
            return os.path.join(done, *parts[at:])
        else:
            done = os.path.dirname(os.path.realpath(done) if os.path.islink(done) else done)
    return done


def directory_to_enter(cx: Context, path: str, who: str, *, is_read: bool = True) -> str:
    """Resolve a path that is to become the working directory.

    As in bash, `..` goes back through a link. Only if that leads nowhere does it leave the link's target.
    Unless it `is_read`, the grant is not asked. Every later use of a relative path is judged all the same.
    """
    if not path:
        raise Failure(f"{who}: the directory is an empty string")
    try:
        try:
            return _directory(cx, folded(absolute(cx, path)), is_read)
        except FileNotFoundError:
            return _directory(cx, resolve(cx, path), is_read)
    except OSError as error:
        raise Failure(f"{who}: {path}: {error.strerror}") from None


def _directory(cx: Context, path: str, is_read: bool) -> str:
    with readable(cx, path) if is_read or not cx.grant else nullcontext(path) as held:
        if not stat.S_ISDIR(os.stat(held).st_mode):
            raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
    return folded(path)


def find_program(cx: Context, name: str) -> str | None:
    """The file that a command names. One that cannot be run is taken only if nothing else is found."""
    if "/" in name:
        path = name if name[0] == "/" else os.path.join(cx.cwd, environment.expand(name, cx.env))
        return path if os.access(path, os.F_OK) else None
    unusable = None
    for directory in cx.env.get("PATH", os.defpath).split(":"):
        path = f"{directory}/{name}" if directory.startswith("/") else os.path.join(cx.cwd, directory, name)
        if os.access(path, os.F_OK) and not os.path.isdir(path):
            if os.access(path, os.X_OK):
                return path
            unusable = unusable or path
    return unusable
