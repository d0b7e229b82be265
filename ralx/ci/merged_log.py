"""One script's part of the event log that all the scripts of a run share."""

from collections import defaultdict
from collections.abc import Callable

from ralx.ci.masking import Mask
from ralx.host.log.writer import EventLog
from ralx_workers import Data

_NOT_MASKED = ("value", "outcome", "cause", "source", "via", "why")
"""The caller masks `value`. The others are ralx's own words, which a secret such as `ok` must not change."""


class ScriptLog:
    def __init__(self, log: EventLog, path: str, mask: Mask, next_number: Callable[[], int]) -> None:
        self._log = log
        self._path = path
        self._mask = mask
        self._numbers: defaultdict[int, int] = defaultdict(next_number)

    def write(self, kind: str, fields: dict[str, Data]) -> None:
        for name, field in fields.items():
            if name in ("worker", "parent") and field is not None:
                fields[name] = self._numbers[field]
            elif name == "needs":
                fields[name] = [self._numbers[need] for need in field]
            elif name in ("stdout", "stderr"):
                fields[name] = self._mask.tail(field)
            elif isinstance(field, str) and name not in _NOT_MASKED:
                fields[name] = self._mask(field)
        self._log.write(kind, **fields, script=self._path)
