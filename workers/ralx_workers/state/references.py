"""References: which workers can still be reached through a handle, and freeing the rest. Host, no I/O."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from ralx_workers.events import Abandoned, Event
from ralx_workers.limits import SLOTS
from ralx_workers.port import Refused
from ralx_workers.state.entries import FrontEnd
from ralx_workers.state.inbox import Inbox
from ralx_workers.state.record import Record
from ralx_workers.state.teams import Teams

Holder: TypeAlias = Record | FrontEnd | None
"""Who has a handle. None is the host."""


class References:
    def __init__(self, inbox: Inbox, teams: Teams, observe: Callable[[Event], None]) -> None:
        self.records: dict[int, Record] = {}
        """Every worker that is unsettled, undelivered or reachable through a handle."""
        self._inbox = inbox
        self._teams = teams
        self._observe = observe
        self._free_slots: list[int] = []
        self._slots_used = 0

    def find(self, id: int) -> Record:
        record = self.records.get(id)
        if record is None or not record.has_handle:
            raise Refused(f"this session has no worker {id}")
        return record

    def new_slot(self) -> int:
        """A place in the flags, which is free again once its record is forgotten."""
        if self._free_slots:
            return self._free_slots.pop()
        if self._slots_used == SLOTS:
            raise Refused(f"the session still holds {SLOTS} workers or results: let some handles go")
        self._slots_used += 1
        return self._slots_used - 1

    def forget(self, record: Record) -> None:
        del self.records[record.id]
        self._teams.forget(record)
        if record.slot is not None:
            self._free_slots.append(record.slot)

    def retain(self, holder: Holder, ids: Iterable[int]) -> list[int]:
        """Count one reference to each of these workers that exists, and return those."""
        known = [id for id in ids if id in self.records]
        for id in known:
            self.records[id].references += 1
            if holder is not None:
                holder.holds[id] = holder.holds.get(id, 0) + 1
        return known

    def drop(self, holder: Holder, ids: Iterable[int]) -> None:
        for id in ids:
            if holder is not None:
                if id not in holder.holds:
                    continue
                if left := holder.holds.pop(id) - 1:
                    holder.holds[id] = left
            if record := self.records.get(id):
                record.references -= 1
                self.review(record)

    def drop_all(self, holder: Record | FrontEnd) -> None:
        self.drop(holder, [id for id, count in holder.holds.items() for _ in range(count)])

    def release(self, record: Record) -> None:
        """Stop holding a worker's batch back from the boundary."""
        self._unhold(record)
        self.review(record)

    def review(self, record: Record) -> None:
        """Tell the inbox whether the batch is wanted, and free a result that nothing can reach."""
        # A result may hold handles, whose results hold more, to any depth. So this does not recurse.
        unsure = [record]
        while unsure:
            record = unsure.pop()
            if not record.references:
                self._unhold(record)
            if record.entry is not None:
                self._inbox.set_wanted(record.entry, record.held or bool(record.waiters))
            if record.outcome is None or record.references or record.waiters:
                continue
            if self.records.get(record.id) is not record:  # It is forgotten. A revived one may have its id.
                continue
            if record.entry is None:
                self.forget(record)
            if record.outcome.kind != "ok" and not record.is_observed:
                record.is_observed = True
                self._observe(Abandoned(record.id))
            handles, record.value_handles, record.value, record.output = record.value_handles, [], b"", {}
            if record.request is None:  # Otherwise the history has it.
                record.log = None
            for inner in filter(None, map(self.records.get, handles)):
                inner.references -= 1
                unsure.append(inner)

    def _unhold(self, record: Record) -> None:
        record.held = False
        if parent := self.records.get(record.parent or 0):
            parent.held_children.pop(record, None)
