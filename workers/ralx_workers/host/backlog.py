"""Attempts that Dask is not yet told of, so that a flood of spawns cannot swamp a scheduler. Host, no I/O."""

from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterator

from ralx_workers.state.record import Record


class Backlog:
    """Attempts of one kind could have the same slots in the same order, so only they wait for each other."""

    def __init__(self) -> None:
        self._lines: dict[Hashable, OrderedDict[Record, None]] = {}
        self._out = Counter[Hashable]()

    def __len__(self) -> int:
        return sum(map(len, self._lines.values()))

    def __iter__(self) -> Iterator[Record]:
        return (record for line in self._lines.values() for record in line)

    def add(self, record: Record) -> None:
        self._lines.setdefault(_kind(record), OrderedDict())[record] = None

    def remove(self, record: Record) -> bool:
        """Whether it was here."""
        if record not in (line := self._lines.get(kind := _kind(record), OrderedDict())):
            return False
        del line[record]
        if not line:
            del self._lines[kind]
        return True

    def due(self, most: int) -> Iterator[Record]:
        """Take out the oldest of each kind, while fewer than `most` of that kind are with Dask."""
        for kind, line in [*self._lines.items()]:
            while line and self._out[kind] < most:
                self.remove(record := next(iter(line)))
                yield record

    def count(self, record: Record, change: int) -> None:
        """It has gone to Dask, or is there no longer."""
        self._out[kind := _kind(record)] += change
        if not self._out[kind]:
            del self._out[kind]


def _kind(record: Record) -> Hashable:
    return record.depth, *(record.options.resources or {}).items()
