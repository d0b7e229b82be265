"""Paths, and searching for them. A relative path starts from the script's working directory."""

import os

from ralx.library.registry import builtin, prelude
from ralx.runtime import environment
from ralx.runtime.context import Context
from ralx.runtime.environment import has_prefix
from ralx.runtime.errors import Failure
from ralx.runtime.files import readable
from ralx.runtime.paths import absolute, folded, followed, names_place, require_directory, resolve
from ralx.runtime.values import List, Variant, option


@builtin(
    "absolute-path",
    "String -> String",
    "A path from the root, with `~`, `xdg:`, `.` and `..` worked out; it need not exist.",
)
def absolute_path(cx: Context, path: str) -> str:
    # The path's own `..` go by spelling. Those that leave the working directory must agree with the kernel.
    leaves = (short := os.path.normpath(path)).startswith("..") and not has_prefix(path)
    return followed(absolute(cx, short)) if leaves else folded(absolute(cx, path))


@builtin(
    "resolve-path",
    "String -> String",
    "Where a path really leads, through every link; fails if it is missing.",
)
def resolve_path(cx: Context, path: str) -> str:
    with readable(cx, locate(cx, path, "resolve-path")) as held:
        os.stat(held)  # `realpath` would take `file/..` for a directory.
        return os.path.realpath(held, strict=True)


@builtin("abbreviate-home", "String -> String", "A path for display, with `~` for the home directory.")
def abbreviate_home(cx: Context, path: str) -> str:
    home = (environment.lookup(cx.env, "HOME") or "").rstrip("/")
    return "~" + path[len(home) :] if home and f"{path}/".startswith(f"{home}/") else path


@prelude(
    "extension",
    "String -> Option String",
    "What follows the last dot of a file's name; a leading dot does not count.",
)
def extension(cx: Context, path: str) -> Variant:
    name = path.rstrip("/").rpartition("/")[2]
    stem, _, suffix = name.rpartition(".")
    return option(suffix if stem and name != ".." else None)


@builtin(
    "glob",
    "String -> [String]",
    "The paths that match `?`, `*`, `**` and `[…]`, sorted; no wildcard matches a dotfile.",
)
def glob(cx: Context, pattern: str) -> List:
    from ralx.library.globbing import expand
    from ralx.library.listing import GrantedTree, Tree

    if not pattern:
        return List([])
    environment.refuse_nul(pattern)
    tree = GrantedTree(cx) if cx.grant else Tree()
    # What `~` or `xdg:` stands for is a place, and is no part of the pattern.
    head, slash, rest = pattern.partition("/")
    if names_place(pattern, cx.cwd) or not head:
        root = resolve(cx, head or "/")
        found = expand(tree, root, root, slash + rest, cx.scope.check)
    else:
        require_directory(cx, pattern)
        found = expand(tree, cx.cwd, "", pattern, cx.scope.check)
    # With `./`, no command takes a name for an option, and no builtin takes it for the home directory.
    return List(
        [f"./{path}" if path[0] == "-" or environment.has_prefix(path) else path for path in sorted(found)]
    )


def locate(cx: Context, path: str, who: str) -> str:
    """The absolute path of something that is to be read."""
    if not path:
        raise Failure(f"{who}: the path is an empty string")
    return resolve(cx, path)
