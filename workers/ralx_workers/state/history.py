"""The latest workers to have settled, which keep their log and their task for a front end. Host, no I/O."""

from ralx_workers.state.entries import FrontEnd
from ralx_workers.state.record import Record


class History:
    def __init__(self, size: int) -> None:
        self._size = size
        self._alone: dict[int, Record] = {}
        self._members: dict[int, Record] = {}
        """Members of teams that failed. They are apart, so that a large team pushes out nobody else."""

    def records(self) -> list[Record]:
        return [record for _, record in sorted((self._alone | self._members).items())]

    def get(self, id: int) -> Record | None:
        return self._alone.get(id) or self._members.get(id)

    def add(self, record: Record) -> Record | None:
        """Returns the one that is not kept, if any: the oldest, or this one."""
        assert record.outcome is not None
        if record.options.team and (record.outcome.kind == "ok" or record.outcome.is_quiet):
            return record
        kept = self._members if record.options.team else self._alone
        kept[record.id] = record
        return kept.pop(next(iter(kept))) if len(kept) > self._size else None

    def clear(self, front_end: FrontEnd) -> list[Record]:
        records = [record for record in self.records() if record.front_end is front_end]
        for record in records:
            del (self._members if record.options.team else self._alone)[record.id]
        return records
