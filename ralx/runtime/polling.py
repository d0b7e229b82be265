"""Doing long work in pieces. Between two, other threads can run and a cancellation is noticed.

One call into C holds the GIL to its end, so none may be given a whole large value.
"""

import codecs
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from typing import Final, TypeVar

from ralx_workers import Cancellation

T = TypeVar("T")

ITEMS: Final = 2**12
CHARACTERS: Final = 2**20


def polled(items: Collection[T], scope: Cancellation) -> Iterable[T]:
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
