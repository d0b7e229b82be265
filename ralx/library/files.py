"""Questions about files. Changing them is left to commands such as `cp` and `rm`."""

import codecs
import os
import stat
from collections.abc import Callable

from ralx.library.paths import locate
from ralx.library.reading import not_utf8
from ralx.library.registry import builtin, prelude
from ralx.runtime.context import Context
from ralx.runtime.files import file_access, permits, readable, writable
from ralx.runtime.paths import resolve
from ralx.runtime.process.streams import chunks
from ralx.runtime.values import List, Map, Value, Variant, option
from ralx_workers import system

_ENTRY = "name: String, type: FileKind, size: Int, mtime: Int"
_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "dir", stat.S_IFLNK: "symlink"}


@builtin("exists", "String -> Bool", "Whether anything has this path, if only a broken link.")
def exists(cx: Context, path: str) -> bool:
    return _test(cx, path, os.path.lexists, follow=False)


@builtin("is-file", "String -> Bool", "Whether a path leads to a regular file.")
def is_file(cx: Context, path: str) -> bool:
    return _test(cx, path, os.path.isfile)


@builtin("is-dir", "String -> Bool", "Whether a path leads to a directory.")
def is_dir(cx: Context, path: str) -> bool:
    return _test(cx, path, os.path.isdir)


@builtin("is-link", "String -> Bool", "Whether a path is itself a symbolic link.")
def is_link(cx: Context, path: str) -> bool:
    return _test(cx, path, os.path.islink, follow=False)


@builtin("is-readable", "String -> Bool", "Whether this user may read what a path leads to.")
def is_readable(cx: Context, path: str) -> bool:
    return _test(cx, path, lambda file: os.access(file, os.R_OK))


@builtin("is-writable", "String -> Bool", "Whether this user may write to what a path leads to.")
def is_writable(cx: Context, path: str) -> bool:
    return _test(
        cx, path, lambda file: os.access(file, os.W_OK) and permits(cx, "write", os.path.realpath(file))
    )


@builtin(
    "list-dir",
    f"String -> [[{_ENTRY}]]",
    "A directory's entries by name, dotfiles included and links not followed.",
)
def list_dir(cx: Context, path: str) -> List:
    entries = []
    with readable(cx, locate(cx, path, "list-dir")) as directory:
        names = os.listdir(directory)
        if cx.grant:
            access, real = file_access(cx), os.readlink(directory)
            names = [name for name in names if not access.judge("read", os.path.join(real, name))]
        for name in sorted(names):
            cx.scope.check()
            try:
                entries.append(_entry(name, os.lstat(f"{directory}/{name}")))
            except FileNotFoundError:
                continue  # It went away after the listing.
    return List(entries)


@builtin(
    "file-info",
    f"String -> [{_ENTRY}, atime: Int, btime: Int, readonly: Bool, target: Option String]",
    "What is known of a file, or of a link itself. Times are Unix seconds, and 0 if unknown.",
)
def file_info(cx: Context, path: str) -> Map:
    file = locate(cx, path, "file-info")
    with readable(cx, file, follow=False) as held:
        status = os.lstat(held)
        return _entry(os.path.basename(file.rstrip("/")) or file, status) | {
            "atime": status[stat.ST_ATIME],
            "btime": system.birth_time(held),
            "readonly": not status.st_mode & 0o222,
            "target": option(os.readlink(held) if stat.S_ISLNK(status.st_mode) else None),
        }


@prelude(
    "file-empty",
    "String -> Bool",
    "Whether a file has no bytes, or a directory no entries; fails if it is missing.",
)
def file_empty(cx: Context, path: str) -> bool:
    with readable(cx, locate(cx, path, "file-empty")) as file:
        if not os.path.isdir(file):
            return not os.path.getsize(file)
        with os.scandir(file) as entries:
            return next(entries, None) is None


@prelude("line-count", "String -> Int", "How many lines a UTF-8 file has, with or without a final newline.")
def line_count(cx: Context, path: str) -> int:
    decoder = codecs.getincrementaldecoder("utf-8")()
    count, unfinished = 0, False
    # Opening a named pipe would otherwise wait where no cancellation reaches.
    with (
        readable(cx, locate(cx, path, "line-count")) as file,
        open(file, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as stream,
    ):
        try:
            for chunk in chunks(stream.fileno(), cx.scope):
                decoder.decode(chunk)
                count, unfinished = count + chunk.count(b"\n"), not chunk.endswith(b"\n")
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            raise not_utf8(error, f"line-count: {path}", count + 1) from None
    return count + unfinished


@builtin("temp-dir", "String", "Make a new, private directory under `TMPDIR` or `/tmp`. Nothing removes it.")
def temp_dir(cx: Context) -> str:
    return _temporary(cx, lambda path: os.mkdir(path, 0o700))


@builtin("temp-file", "String", "Make a new, empty file under `TMPDIR` or `/tmp`. Nothing removes it.")
def temp_file(cx: Context) -> str:
    return _temporary(cx, lambda path: os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)))


def _test(cx: Context, path: str, holds: Callable[[str], bool], *, follow: bool = True) -> bool:
    if not path:
        return False
    try:
        with readable(cx, resolve(cx, path), follow=follow) as file:
            return holds(file)
    except OSError:
        return False


def _entry(name: str, status: os.stat_result) -> dict[str, Value]:
    return {
        "name": name,
        "type": Variant(_KINDS.get(stat.S_IFMT(status.st_mode), "other")),
        "size": status.st_size,
        "mtime": status[stat.ST_MTIME],
    }


def _temporary(cx: Context, create: Callable[[str], None]) -> str:
    root = resolve(cx, cx.env.get("TMPDIR") or "/tmp")
    path = os.path.join(root, f"ral-tmp-{os.urandom(8).hex()}")
    # The root is judged first, so that a denial names something that a grant could list.
    with writable(cx, root), writable(cx, path) as held:
        create(held)
    return path
