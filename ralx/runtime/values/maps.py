"""ral's map: a dict that nobody mutates or, once it is large, a version in a log of changes to one.

`[...$m, $k: $v]` is the only way that a script fills a map, so it takes amortised constant time.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any

_SMALL = 32


class GrownMap(Mapping[str, Any]):
    """`base` with the shared log's changes up to `version`. The log only grows, so reads need no lock."""

    __slots__ = ("_base", "_log", "_permit", "_size", "_version")

    def __init__(
        self, base: Mapping[str, Any], log: dict[str, list[tuple[int, Any]]], version: int, size: int
    ) -> None:
        self._base = base
        self._log = log
        self._version = version
        self._size = size
        self._permit = {"log": True}

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, key: str) -> Any:
        history = self._log.get(key)
        if history and (seen := bisect_right(history, self._version, key=itemgetter(0))):
            return history[seen - 1][1]
        return self._base[key]

    def __iter__(self) -> Iterator[str]:
        yield from self._base
        for key, history in self._log.copy().items():
            if history and history[0][0] <= self._version and key not in self._base:
                yield key

    def __reduce__(self) -> tuple[type[dict[str, Any]], tuple[dict[str, Any]]]:
        return dict, (dict(self),)


def updated(base: Mapping[str, Any], changes: dict[str, Any]) -> Mapping[str, Any]:
    """`base` with `changes` applied to it."""
    if len(base) < _SMALL:
        return {**base, **changes}
    if not isinstance(base, GrownMap):
        base = GrownMap(base, {}, 0, len(base))
    # Only the first update of a version may write to the log. A log that outgrows the map becomes a dict.
    if not base._permit.pop("log", False) or base._version > 2 * len(base):
        return {**base, **changes}
    version = base._version + len(changes)
    size = len(base) + sum(key not in base for key in changes)
    for key, value in changes.items():
        base._log.setdefault(key, []).append((version, value))
    return GrownMap(base._base, base._log, version, size)
