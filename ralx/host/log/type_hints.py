"""Type hints, which say what `to-json` loses of a value, so that a replay gets the same value back.

A hint gives the true kind of one part, by that part's number in the order of the JSON text. The log keeps
them in its `shapes` field.
"""

import math
from collections.abc import Mapping
from itertools import count

from ralx_workers import BARE, Data, Variant


def hints_for(value: Data) -> dict[str, str]:
    """A hint is needed for bytes, a float that JSON lacks, and a record that looks like a variant."""
    hints = {}
    numbers, waiting = count(), [value]
    while waiting:
        number, part = next(numbers), waiting.pop()
        if isinstance(part, Variant):
            waiting += [] if part.payload is BARE else [part.payload]
        elif isinstance(part, dict):
            if _looks_tagged(part):
                hints[str(number)] = "record"
            waiting += [part[key] for key in sorted(part, reverse=True)]
        elif isinstance(part, list):
            waiting += reversed(part)
        elif isinstance(part, bytes):
            hints[str(number)] = "bytes"
        elif isinstance(part, float) and not math.isfinite(part):
            hints[str(number)] = repr(part)
    return hints


def restored(document: Data, hints: Mapping[str, str]) -> Data:
    """The value that was logged as `document`. It raises `ValueError` or `TypeError` if they disagree."""
    numbers = count()

    def restore(part: Data) -> Data:
        hint = hints.get(str(next(numbers)))
        if isinstance(part, list):
            return bytes(part) if hint == "bytes" else [restore(item) for item in part]
        if isinstance(part, dict):
            if hint != "record" and _looks_tagged(part):
                return Variant(part["tag"], restore(part["payload"]) if "payload" in part else BARE)
            return {key: restore(part[key]) for key in sorted(part)}
        return float(hint) if hint in ("nan", "inf", "-inf") else part

    return restore(document)


def _looks_tagged(record: dict[str, Data]) -> bool:
    return isinstance(record.get("tag"), str) and record.keys() <= {"tag", "payload"}
