"""What `to-json` loses of a value, kept beside it in the log so that a replay has the value back.

A shape names the true kind of one part, by that part's number in the order of the JSON text.
"""

import math
from collections.abc import Mapping
from itertools import count

from ralx_workers import BARE, Data, Variant


def shapes_of(value: Data) -> dict[str, str]:
    """Empty, unless it holds bytes, a float that JSON lacks, or a record that would pass for a variant."""
    shapes = {}
    numbers, waiting = count(), [value]
    while waiting:
        number, part = next(numbers), waiting.pop()
        if isinstance(part, Variant):
            waiting += [] if part.payload is BARE else [part.payload]
        elif isinstance(part, dict):
            if _looks_tagged(part):
                shapes[str(number)] = "record"
            waiting += [part[key] for key in sorted(part, reverse=True)]
        elif isinstance(part, list):
            waiting += reversed(part)
        elif isinstance(part, bytes):
            shapes[str(number)] = "bytes"
        elif isinstance(part, float) and not math.isfinite(part):
            shapes[str(number)] = repr(part)
    return shapes


def restored(document: Data, shapes: Mapping[str, str]) -> Data:
    """The value that was logged as `document`. It raises `ValueError` or `TypeError` if they disagree."""
    numbers = count()

    def restore(part: Data) -> Data:
        shape = shapes.get(str(next(numbers)))
        if isinstance(part, list):
            return bytes(part) if shape == "bytes" else [restore(item) for item in part]
        if isinstance(part, dict):
            if shape != "record" and _looks_tagged(part):
                return Variant(part["tag"], restore(part["payload"]) if "payload" in part else BARE)
            return {key: restore(part[key]) for key in sorted(part)}
        return float(shape) if shape in ("nan", "inf", "-inf") else part

    return restore(document)


def _looks_tagged(record: dict[str, Data]) -> bool:
    return isinstance(record.get("tag"), str) and record.keys() <= {"tag", "payload"}
