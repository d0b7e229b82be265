"""Finding a pattern's matches with the library. A process of its own may run this, so it imports no ralx."""

import _thread
import marshal
import os
import sys
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import rurex

DONE = b"\x80" * 8
"""Ends an answer. No position has these bytes."""


def find(
    compiled: Any,
    data: bytes,
    groups: Sequence[int],
    most: int | None,
    check: Callable[[], None],
    position: int = 0,
) -> "array[int]":
    """For each match from the left, where it and each of `groups` start and end: at -1 if one took no part.

    An empty match does not count if it touches the match before it, or is inside a character.
    """
    cuts = array("q")
    previous, count = -1, 0
    while count != most and position <= len(data) and (found := compiled.search(data, position)):
        check()
        start, end = found.span()
        if start < end or not (end == previous or (end < len(data) and data[end] & 0xC0 == 0x80)):
            count += 1
            cuts.append(start)
            cuts.append(end)
            for group in groups:
                cuts.fromlist([*found.span(group)])
        position, previous = end + (start == end), end
    return cuts


def serve() -> None:
    """Answer one request. Nothing more is sent, so a read returns only when the asker has died."""
    pattern, groups, most, length, position = marshal.load(sys.stdin.buffer)
    data = sys.stdin.buffer.read(length)
    _thread.start_new_thread(lambda: os.read(0, 1) or os._exit(1), ())
    sys.stdout.buffer.write(find(rurex.compile(pattern), data, groups, most, lambda: None, position))
    sys.stdout.buffer.write(DONE)
