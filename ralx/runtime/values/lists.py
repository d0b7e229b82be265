"""ral's list: immutable, yet cheap to grow at either end and to take the tail of.

A script has no other way to build or walk a list step by step, so each takes amortised constant time.
"""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, TypeAlias

from ralx.runtime.polling import polled
from ralx_workers import Cancellation

_Link: TypeAlias = "tuple[Any, _Link] | None"

_NEAR = 8


class List:
    """A chain of prepended items, then a window on a buffer that lists share and only ever append to."""

    __slots__ = ("_buffer", "_chain", "_chained", "_flat", "_start", "_stop")

    def __init__(self, items: list[Any] | range) -> None:
        """Take `items` over: the caller must not use that list again. A range stays a range."""
        self._chain: _Link = None
        self._chained = 0
        self._buffer = items
        self._start = 0
        self._stop = len(items)
        self._flat: list[Any] | None = None

    def __len__(self) -> int:
        return self._chained + self._stop - self._start

    def __iter__(self) -> Iterator[Any]:
        if self._start:
            window: Iterator[Any] = map(self._buffer.__getitem__, range(self._start, self._stop))
        else:
            window = islice(self._buffer, self._stop)
        return chain(_walk(self._chain), window) if self._chained else window

    def __getitem__(self, index: int) -> Any:
        if index >= self._chained:
            position = self._start + index - self._chained
            if position >= self._stop:
                raise IndexError(index)
            return self._buffer[position]
        if index < 0:
            raise IndexError(index)
        if index < _NEAR:
            return next(islice(_walk(self._chain), index, None))
        if self._flat is None:
            self._flat = list(_walk(self._chain))
        return self._flat[index]

    def __repr__(self) -> str:
        return f"List({list(self)!r})"

    def __reduce__(self) -> tuple[type["List"], tuple[list[Any] | range]]:
        if isinstance(self._buffer, range) and not self._chained:
            return List, (self._buffer[self._start : self._stop],)
        return List, (list(self),)

    def dropped(self, count: int) -> "List":
        """All but the first `count` items, of which there must be that many."""
        link, chained = self._chain, self._chained
        while count and link:
            link, chained, count = link[1], chained - 1, count - 1
        return self._view(link, chained, self._start + count, self._stop)

    def prepended(self, items: list[Any], scope: Cancellation) -> "List":
        link = self._chain
        for item in polled(items[::-1], scope):
            link = (item, link)
        return self._view(link, self._chained + len(items), self._start, self._stop)

    def appended(self, items: list[Any], scope: Cancellation) -> "List":
        buffer, start, stop = self._buffer, self._start, self._stop
        # A window that starts past the middle of its buffer is copied, so that a queue frees old items.
        if isinstance(buffer, list) and len(buffer) == stop and start <= stop - start + _NEAR:
            buffer += items
            # Another thread may have extended the same buffer in between.
            if len(buffer) == stop + len(items):
                return self._view(self._chain, self._chained, start, stop + len(items))
        moved = List([*polled(buffer[start:stop], scope), *items])
        moved._chain, moved._chained = self._chain, self._chained
        return moved

    def _view(self, link: _Link, chained: int, start: int, stop: int) -> "List":
        view = List(self._buffer)
        view._chain, view._chained, view._start, view._stop = link, chained, start, stop
        return view


def _walk(link: _Link) -> Iterator[Any]:
    while link:
        item, link = link
        yield item
