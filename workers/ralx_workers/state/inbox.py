"""The inbox: what has yet to be shown, in order of completion, and the claims that take it out. No I/O.

An entry is due, passed over (held or awaited), out with whoever claimed it, or gone. Only `_place` and
`_remove` move one, and an entry that is gone never returns, which is why nothing is shown twice.
It is due at one boundary: that of the nearest unsettled worker above its source that has one, or the host's.
"""

from collections import OrderedDict
from collections.abc import Callable
from itertools import count
from typing import Literal, Protocol

from ralx_workers.events import Delivery, Dropped, Event
from ralx_workers.port import Outcome
from ralx_workers.state.buffers import Allowance, Item, overflow, surfaced
from ralx_workers.wire.codec import Bytes


class Flags(Protocol):
    def claim(self, slot: int, claim: int) -> bool: ...

    def claimant(self, slot: int) -> int: ...

    def release(self, slot: int, claim: int) -> None: ...


class Boundary:
    """Where entries fall due. Once it is closed, the one above stands in for it (D8)."""

    __slots__ = ("above", "due", "is_closed", "is_sorted", "outstanding")

    def __init__(self, above: "Boundary | None") -> None:
        self.above = above
        self.due: OrderedDict[int, Entry] = OrderedDict()
        self.is_sorted = True
        self.is_closed = False
        self.outstanding = 0
        """How many unsettled workers, and entries that are not gone, it has yet to hear of."""

    @property
    def nearest_open(self) -> "Boundary":
        boundary = self
        while boundary.is_closed and boundary.above is not None:
            boundary = boundary.above
        return boundary

    @property
    def has_news(self) -> bool:
        """Something is due, or nothing ever will be."""
        return bool(self.due) or not self.outstanding

    def covers(self, other: "Boundary | None") -> bool:
        while other is not None and other is not self:
            other = other.above
        return other is self


class Sender:
    """One source of `notify`, with its share of the cap and its marker for what did not fit (D14)."""

    __slots__ = ("allowance", "boundary", "has_boundary", "label", "marker", "worker")

    def __init__(self, worker: int | None, label: str, boundary: Boundary, has_boundary: bool) -> None:
        """It reports to `boundary`, whether or not it has one of its own."""
        self.worker = worker
        self.label = label
        self.boundary = boundary
        self.has_boundary = has_boundary
        self.allowance = Allowance()
        self.marker: Entry | None = None


class Entry:
    """A settled worker's batch, which has a flag, or a notified value, which has none."""

    __slots__ = (
        *("ceiling", "elapsed", "generation", "items", "lost", "order", "outcome"),
        *("passed_over", "slot", "source", "state", "stderr_tail"),
    )

    def __init__(self, source: Sender, generation: int, items: list[Item], elapsed: float) -> None:
        self.source = source
        self.generation = generation
        self.items = items
        self.elapsed = elapsed
        self.outcome: Outcome | None = None
        self.stderr_tail = b""
        self.ceiling: float | None = None
        self.slot: int | None = None
        self.order = self.lost = 0
        self.passed_over = False
        self.state: Literal["in", "out", "gone"] = "in"

    @property
    def contents(self) -> list[Item]:
        return [overflow(self.source.worker, self.lost)] if self.lost else self.items

    def delivery(self) -> Delivery:
        source, values = self.source, [surfaced(item) for item in self.contents]
        rest = self.elapsed, self.stderr_tail, self.ceiling, source.has_boundary
        return Delivery(source.worker, source.label, self.outcome, values, *rest)


class Claim:
    """What a boundary or a thread of the host has taken out, and how far it has got with it."""

    __slots__ = ("entries", "number", "shown", "whole")

    def __init__(self) -> None:
        self.number = 0
        self.entries: list[Entry] = []
        self.whole = 0
        """How many entries were handed over entirely."""
        self.shown = 0
        """How many values of the next one were."""


class Inbox:
    def __init__(
        self,
        flags: Flags,
        observe: Callable[[Event], None],
        on_due: Callable[[bool], None],
        on_gone: Callable[[int], None],
    ) -> None:
        """`on_due` hears each change in whether the host has anything due; `on_gone`, whose batch left."""
        self.generation = 0
        self.newest = 0
        self.claim_numbers = count(1)
        self._flags = flags
        self._observe = observe
        self._on_due = on_due
        self._on_gone = on_gone
        self._why: Literal["cleared", "closed"] = "cleared"
        self.host = Boundary(None)
        self._listed: dict[int, Entry] = {}
        """Those that are due anywhere, or passed over."""

    @property
    def due(self) -> bool:
        return bool(self.host.due)

    @property
    def empty(self) -> bool:
        return not self._listed

    def add(self, entry: Entry) -> None:
        entry.order = self.newest = self.newest + 1
        entry.source.boundary.nearest_open.outstanding += 1
        self._place(entry)

    def notify(self, source: Sender, generation: int, body: Bytes, elapsed: float) -> None:
        if source.allowance.take(len(body)):
            self.add(Entry(source, generation, [(source.worker, body, False)], elapsed))
        elif (marker := source.marker) and marker.state == "in" and marker.generation == generation:
            marker.lost += 1
        else:
            source.marker = marker = Entry(source, generation, [], elapsed)
            marker.lost = 1
            self.add(marker)

    def pass_over(self, entry: Entry, passed_over: bool) -> None:
        """Say whether anyone holds or awaits this batch."""
        changed = entry.passed_over != passed_over
        entry.passed_over = passed_over
        if changed and entry.state == "in":
            self._unlist(entry)
            self._place(entry)

    def pass_up(self, boundary: Boundary) -> None:
        """Close a worker's boundary. What was due there keeps its place in the order of completion."""
        entries = list(boundary.due.values())
        for entry in entries:
            self._unlist(entry)
        boundary.is_closed = True
        boundary.nearest_open.outstanding += boundary.outstanding
        for entry in entries:
            self._place(entry)

    def take_due(self, claim: Claim, newest: int, boundary: Boundary) -> None:
        """A boundary's claim: the first due batch, or run of notified values, no later than `newest`."""
        if not boundary.is_sorted:
            boundary.due = OrderedDict(sorted(boundary.due.items()))
            boundary.is_sorted = True
        while boundary.due:
            entry = next(iter(boundary.due.values()))
            if entry.order > newest or (claim.entries and entry.slot is not None):
                return
            if not self.take(claim, entry):
                # Only an awaiter touches a flag, and none is waiting, so a worker has scribbled on this one.
                self._lend(claim, entry)
            if entry.slot is not None:
                return

    def take(self, claim: Claim, entry: Entry) -> bool:
        """Race for the flag on behalf of a boundary or a thread of the host."""
        claim.number = claim.number or next(self.claim_numbers)
        if entry.state != "in" or (
            entry.slot is not None and not self._flags.claim(entry.slot, claim.number)
        ):
            return False
        self._lend(claim, entry)
        return True

    def end(self, claim: Claim) -> None:
        """What was handed over is gone, and the rest goes back to its place (D5, D9). May be repeated."""
        entries, claim.entries = claim.entries, []
        for entry in entries[: claim.whole]:
            self._remove(entry)
        for entry in entries[claim.whole :]:
            entry.items = entry.items[claim.shown :]
            entry.state = "in"
            self.release(entry, claim.number)
            self._place(entry)

    def claim_for_worker(self, entry: Entry, claim: int) -> None:
        """Race for the flag on behalf of a worker that cannot reach it."""
        if entry.state == "in" and entry.slot is not None:
            self._flags.claim(entry.slot, claim)

    def adopt(self, entry: Entry, claim: int) -> list[Item]:
        """Give a batch to the worker whose claim is on its flag."""
        if entry.state != "in" or entry.slot is None or self._flags.claimant(entry.slot) != claim:
            return []
        items = entry.items
        self._unlist(entry)
        self._remove(entry)
        return items

    def release(self, entry: Entry, claim: int) -> None:
        """Take a claim that came to nothing off the flag, if it got that far (D9)."""
        if entry.slot is not None and entry.state == "in" and entry.generation == self.generation:
            self._flags.release(entry.slot, claim)

    def clear(self, why: Literal["cleared", "closed"]) -> None:
        """Start a generation. What is out is dropped when it comes back (D10)."""
        self.generation += 1
        self._why = why
        for _, entry in sorted(self._listed.items()):
            self._unlist(entry)
            self._place(entry)

    def _lend(self, claim: Claim, entry: Entry) -> None:
        self._unlist(entry)
        entry.state = "out"
        claim.entries.append(entry)

    def _place(self, entry: Entry) -> None:
        if entry.generation != self.generation:
            self._observe(Dropped(entry.source.worker, self._why))
            self._remove(entry)
            return
        self._listed[entry.order] = entry
        if not entry.passed_over:
            boundary = entry.source.boundary.nearest_open
            boundary.is_sorted &= not boundary.due or next(reversed(boundary.due)) < entry.order
            boundary.due[entry.order] = entry
            if boundary is self.host and len(boundary.due) == 1:
                self._on_due(True)

    def _unlist(self, entry: Entry) -> None:
        del self._listed[entry.order]
        boundary = entry.source.boundary.nearest_open
        if boundary.due.pop(entry.order, None) and boundary is self.host and not boundary.due:
            self._on_due(False)

    def _remove(self, entry: Entry) -> None:
        source, items = entry.source, entry.items
        entry.state, entry.items = "gone", []
        source.boundary.nearest_open.outstanding -= 1
        if entry.slot is not None and source.worker is not None:
            self._on_gone(source.worker)
        elif entry is source.marker:
            source.marker = None
        elif items:
            source.allowance.give_back(len(items[0][1]))
