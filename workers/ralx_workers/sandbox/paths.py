"""Comparing absolute paths, each of which stands for the tree under it. It does no I/O, in any process."""

import os
from collections.abc import Collection, Iterable, Iterator


def is_under(path: str, prefix: str) -> bool:
    return path == prefix or path.startswith(prefix.rstrip("/") + "/")


def ancestors(path: str) -> Iterator[str]:
    while path != "/":
        yield (path := os.path.dirname(path))


def inside(path: str, trees: Iterable[str]) -> bool:
    return any(is_under(path, tree) for tree in trees)


def within(paths: Iterable[str], trees: Collection[str]) -> list[str]:
    return [path for path in paths if inside(path, trees)]


def outside(paths: Iterable[str], trees: Collection[str]) -> list[str]:
    return [path for path in paths if not inside(path, trees)]


def outermost(paths: Iterable[str]) -> list[str]:
    kept: list[str] = []
    for path in sorted(set(paths), key=lambda path: path.split("/")):
        if not kept or not is_under(path, kept[-1]):
            kept.append(path)
    return kept


def common(layers: list[Collection[str]]) -> list[str]:
    """The trees that every layer holds."""
    return outermost(
        tree for trees in layers for tree in trees if all(inside(tree, other) for other in layers)
    )
