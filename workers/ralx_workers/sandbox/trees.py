"""Combining a grant's layers into the file trees that the kernel is given, as they are when a command starts.

The process that asks for a confined command runs this, and so does a confined worker.
"""

import os
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from ralx_workers.sandbox.policy import Grant, denied_paths, is_under, readable


class Trees(NamedTuple):
    read: list[str]
    write: list[str]
    denied: list[str]
    masked: list[str]
    """The denied paths that exist inside an allowed tree."""
    pinned: list[str]
    """Their ancestors that could be renamed, outermost first."""


def fold(grant: Grant) -> Trees | None:
    """The result is None if no layer restricts files."""
    if (allowed := _allowed(grant)) is None:
        return None
    denied = outermost(path for layer in grant if layer.fs for path in denied_paths(layer.fs))
    read, write = ([tree for tree in trees if not inside(tree, denied)] for trees in allowed)
    masked = [path for path in denied if inside(path, read + write) and _may_exist(path)]
    ancestors = {ancestor for path in masked for ancestor in _ancestors(path)}
    pinned = sorted(path for path in ancestors if inside(os.path.dirname(path), write))
    return Trees(read, write, denied, masked, pinned)


@lru_cache(maxsize=16)
def _allowed(grant: Grant) -> tuple[list[str], list[str]] | None:
    reads = [readable(layer) for layer in grant if layer.fs is not None]
    writes = [layer.fs.write for layer in grant if layer.fs is not None]
    return (common(reads), common(writes)) if reads else None


def may_change(grant: Grant, tree: str) -> bool:
    """Whether the grant lets anything in a tree be written."""
    allowed = _allowed(grant)
    return allowed is None or any(is_under(tree, path) or is_under(path, tree) for path in allowed[1])


def _may_exist(path: str) -> bool:
    """A link does not count. A path in an unsearchable folder does, since its owner can change the mode."""
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, PermissionError)
    return os.path.realpath(path) == path and not os.path.islink(path)


def _ancestors(path: str) -> Iterable[str]:
    while (path := os.path.dirname(path)) != "/":
        yield path


def inside(path: str, trees: Iterable[str]) -> bool:
    return any(is_under(path, tree) for tree in trees)


def outermost(paths: Iterable[str]) -> list[str]:
    kept: list[str] = []
    for path in sorted(set(paths), key=lambda path: path.split("/")):
        if not kept or not is_under(path, kept[-1]):
            kept.append(path)
    return kept


def common(layers: list[tuple[str, ...]]) -> list[str]:
    """The trees that every layer holds."""
    return outermost(
        tree for trees in layers for tree in trees if all(inside(tree, other) for other in layers)
    )
