"""Doing long work in pieces. Between two, other threads can run and a cancellation is noticed.

One call into C holds the GIL to its end, so none may be given a whole large value.
"""

import codecs
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, Final, Protocol, TypeVar

from ralx_workers import Cancellation

T = TypeVar("T", covariant=True)

ITEMS: Final = 2**12
RUN: Final = 2**16
CHARACTERS: Final = 2**20


class Items(Protocol[T]):
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[T]: ...


def polled(items: Items[T], scope: Cancellation) -> Iterable[T]:
    """The same items, for a loop or a function of C's that does little with each."""
    return items if len(items) <= ITEMS else chain.from_iterable(batches(items, scope))


def batches(items: Iterable[T], scope: Cancellation, size: int = ITEMS) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        scope.check()
        yield batch


def sections(length: int, scope: Cancellation) -> Iterator[slice]:
    """The slices that cover a text or bytes."""
    for start in range(0, length, CHARACTERS):
        scope.check()
        yield slice(start, start + CHARACTERS)


def encoded(text: str, scope: Cancellation) -> bytes:
    """UTF-8, extended to the surrogates that stand for the other bytes of a file's name."""
    if len(text) <= CHARACTERS:
        return text.encode("utf-8", "surrogatepass")
    return b"".join(
        [text[section].encode("utf-8", "surrogatepass") for section in sections(len(text), scope)]
    )


def decoded(data: bytes | bytearray, scope: Cancellation) -> str:
    """The reverse of `encoded`."""
    if len(data) <= CHARACTERS:
        return data.decode("utf-8", "surrogatepass")
    decode = codecs.getincrementaldecoder("utf-8")("surrogatepass").decode
    return "".join([decode(data[section]) for section in sections(len(data), scope)])


def cut_after(text: str, ends: str, scope: Cancellation) -> Iterator[str]:
    """The text in sections, each of which stops at one of the characters `ends`, or at its end."""
    held: list[str] = []
    for section in sections(len(text), scope):
        part = text[section]
        if stop := max(map(part.rfind, ends)) + 1:
            yield "".join([*held, part[:stop]])
            held.clear()
        held.append(part[stop:])
    yield "".join(held)


def joined(separator: str, texts: Iterable[str], scope: Cancellation) -> str:
    return separator.join([separator.join(batch) for batch in batches(texts, scope)])


def in_order(items: Items[Any], scope: Cancellation, key: Any = None) -> list[Any]:
    """`sorted`. A long list is sorted in runs, which are merged one range of keys at a time."""
    if len(items) <= RUN:
        return sorted(items, key=key)
    runs = [sorted(batch, key=key) for batch in batches(items, scope, RUN)]
    stride = int(RUN**0.5)
    samples = sorted(key(item) if key else item for run in runs for item in run[::stride])
    result: list[Any] = []
    starts = [0] * len(runs)
    for bound in samples[::stride]:
        lesser, same = [], []
        for index, run in enumerate(runs):
            low = bisect_left(run, bound, starts[index], key=key)
            lesser += run[starts[index] : low]
            starts[index] = bisect_right(run, bound, low, key=key)
            same.append(run[low : starts[index]])
            scope.check()
        result += sorted(lesser, key=key)
        for tied in same:
            scope.check()
            result += tied
    result += sorted((item for run, start in zip(runs, starts, strict=True) for item in run[start:]), key=key)
    return result
