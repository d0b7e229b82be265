"""The inbox: what has yet to be shown, in order of completion, and the claims on it. Host, no I/O.

`_MOVES` has every step that an entry may take, and `_move` alone takes one. No step leads out of `delivered`
or `dropped`, which is why nothing is shown twice.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Literal, Protocol

from ralx_workers.events import Dropped, Event
from ralx_workers.results import Delivery
from ralx_workers.state.entries import Boundary, DeliveryState, Entry, FrontEnd, Sender
from ralx_workers.wire.codec import Bytes

_MOVES: dict[DeliveryState, tuple[DeliveryState, ...]] = {
    "new": ("due", "reserved", "dropped"),
    "due": ("reserved", "lent", "dropped"),  # The boundary may claim it.
    "reserved": ("due", "lent", "dropped"),  # It is held or awaited, so the boundary passes over it.
    "lent": ("delivered", "due", "reserved", "dropped"),  # A claim has it, and may still give it back.
    "delivered": (),
    "dropped": (),
}


class Flags(Protocol):
    """The `joined` flags, which workers can set too."""

    def reset(self, slot: int) -> None: ...

    def claim(self, slot: int, claim: int) -> bool: ...

    def claimant(self, slot: int) -> int: ...

    def release(self, slot: int, claim: int) -> None: ...


class Claim:
    """The entries that one receiver has borrowed."""

    __slots__ = ("entries", "number")

    def __init__(self, number: int = 0) -> None:
        self.number = number
        self.entries: list[Entry] = []


class Inbox:
    def __init__(
        self,
        flags: Flags,
        host: FrontEnd,
        observe: Callable[[Event], None],
        on_batch_gone: Callable[[int], None],
    ) -> None:
        self.newest = 0
        self.host = host.boundary
        self.on_change: Callable[[Entry], None] | None = None
        """It is told of each entry that has moved, or whose count of lost values has grown."""
        self._front_end = host
        self._last_claim = 0
        self._flags = flags
        self._observe = observe
        self._on_batch_gone = on_batch_gone
        self._why: Literal["cleared", "closed"] = "cleared"
        self._waiting: dict[int, Entry] = {}

    @property
    def is_empty(self) -> bool:
        """Nothing is due or reserved, at any boundary."""
        return not self._waiting

    @property
    def generation(self) -> int:
        """The host's."""
        return self._front_end.generation

    def is_due(self, *, quiet: bool = True) -> bool:
        return self.host.is_due(quiet=quiet)

    # What comes in

    def expect(self, sender: Sender, count: int) -> None:
        """Count a worker that will report (1), or stop counting it (-1)."""
        sender.boundary.nearest_open.outstanding += count

    def add(self, entry: Entry) -> None:
        entry.order = self.newest = self.newest + 1
        self.expect(entry.sender, 1)
        self._place(entry)

    def notify(self, sender: Sender, generation: int | None, delivery: Delivery, body: Bytes) -> None:
        if sender.allowance.take(len(body), past_cap=sender.paced):
            self.add(Entry(sender, generation, delivery, [(sender.worker, body, False)]))
        elif (marker := sender.marker) and marker.is_waiting and marker.generation == generation:
            marker.lost += 1
            if self.on_change is not None:
                self.on_change(marker)
        else:
            sender.marker = marker = Entry(sender, generation, delivery, [])
            marker.lost = 1
            self.add(marker)

    def set_wanted(self, entry: Entry, is_wanted: bool) -> None:
        was_wanted, entry.is_wanted = entry.is_wanted, is_wanted
        if is_wanted != was_wanted and entry.is_waiting:
            self._place(entry)

    def pass_up(self, boundary: Boundary) -> None:
        """Close a boundary. What was due there keeps its place in the order of completion."""
        boundary.is_closed = True
        boundary.nearest_open.outstanding += boundary.outstanding
        boundary.quiet.clear()
        while boundary.due:
            self._list(boundary.due.popitem(last=False)[1])

    def clear(self, why: Literal["cleared", "closed"], front_end: FrontEnd | None = None) -> None:
        """Start a generation of the host or of that front end. What is lent is dropped if it returns."""
        (front_end or self._front_end).generation += 1
        self._why = why
        for _, entry in sorted(self._waiting.items()):
            if not entry.is_current:
                self._move(entry, "dropped")

    # The hand-over

    def new_claim(self) -> int:
        self._last_claim += 1
        return self._last_claim

    def lend_due(self, claim: Claim, boundary: Boundary, newest: int, most: int, *others: Boundary) -> int:
        """A boundary's claim, as `HandOver.borrow` describes it. What is due at `others` is taken in turn."""
        newest = newest or self.newest
        while not 0 < most <= len(claim.entries):
            firsts = filter(None, map(Boundary.first_due, (boundary, *others)))
            entry = min(firsts, key=attrgetter("order"), default=None)
            if entry is None or entry.order > newest or (claim.entries and entry.slot is not None):
                break
            # Nobody awaits a due batch. If its flag is set, a worker wrote there by mistake, and loses.
            self.set_flag(claim, entry)
            self._lend(claim, entry)
            if entry.slot is not None:
                break
        return newest

    def set_flag(self, claim: Claim, entry: Entry) -> None:
        """Race for the flag on behalf of a claimant that does not reach it by itself."""
        claim.number = claim.number or self.new_claim()
        if entry.is_waiting and entry.slot is not None:
            self._flags.claim(entry.slot, claim.number)

    def lend_if_won(self, claim: Claim, entry: Entry) -> None:
        """An awaiter's claim. It gets the batch if the flag bears its number (D6)."""
        if entry.is_waiting and entry.slot is not None and self._flags.claimant(entry.slot) == claim.number:
            self._lend(claim, entry)

    def acknowledge(self, claim: Claim, taken: int, values_shown: int = 0) -> None:
        """End a claim. The first `taken` entries are delivered, and the rest go back (D5, D9).

        The next one goes back without its first `values_shown`. A second call does nothing.
        """
        entries, claim.entries = claim.entries, []
        for entry in entries[:taken]:
            self._move(entry, "delivered")
        for entry in entries[taken:]:
            entry.items, values_shown = entry.items[values_shown:], 0
            self.clear_flag(entry, claim.number)
            self._place(entry)

    def mark_as_repeats(self, claim: Claim) -> None:
        """Its receiver may have shown them (D18). They pass over any sub-agent, which would drop the mark."""
        for entry in claim.entries:
            entry.delivery, sender = entry.delivery._replace(is_repeat=True), entry.sender
            if entry.slot is not None:
                self.expect(sender, -1)
                entry.sender = Sender(sender.worker, sender.front_end.boundary, sender.front_end)
                self.expect(entry.sender, 1)

    def clear_flag(self, entry: Entry, claim: int) -> None:
        """Take a claim that came to nothing off the flag, if it got that far (D9)."""
        if entry.slot is not None and entry.is_current:
            self._flags.release(entry.slot, claim)

    def _lend(self, claim: Claim, entry: Entry) -> None:
        self._move(entry, "lent")
        claim.entries.append(entry)

    def _place(self, entry: Entry) -> None:
        if not entry.is_current:
            self._move(entry, "dropped")
        else:
            self._move(entry, "reserved" if entry.is_wanted else "due")

    def _move(self, entry: Entry, state: DeliveryState) -> None:
        if state not in _MOVES[entry.state]:
            raise RuntimeError(f"a delivery cannot go from {entry.state} to {state}")
        self._waiting.pop(entry.order, None)
        if (boundary := entry.sender.boundary.nearest_open).due.pop(entry.order, None):
            boundary.quiet.discard(entry.order)
        entry.state = state
        if entry.is_waiting:
            self._waiting[entry.order] = entry
        if state == "due":
            self._list(entry)
        if state == "dropped":
            self._observe(Dropped(entry.sender.worker, self._why))
        if self.on_change is not None:
            self.on_change(entry)
        if not _MOVES[state]:
            self._forget(entry)

    def _list(self, entry: Entry) -> None:
        boundary = entry.sender.boundary.nearest_open
        boundary.is_sorted &= not boundary.due or next(reversed(boundary.due)) < entry.order
        boundary.due[entry.order] = entry
        if (outcome := entry.delivery.outcome) and outcome.is_quiet:
            boundary.quiet.add(entry.order)

    def _forget(self, entry: Entry) -> None:
        sender, items, entry.items = entry.sender, entry.items, []
        self.expect(sender, -1)
        if entry.slot is not None and sender.worker is not None:
            self._on_batch_gone(sender.worker)
        elif entry is sender.marker:
            sender.marker = None
        elif items:
            sender.allowance.give_back(len(items[0][1]))
