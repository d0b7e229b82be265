"""Waits: who awaits which workers, and sub-agents that wait at their own boundary. Host, no I/O."""

from functools import partial

from ralx_workers.port import Refused
from ralx_workers.state.inbox import Boundary, Claim, Inbox
from ralx_workers.state.record import Record, Wait
from ralx_workers.state.references import References
from ralx_workers.state.seats import Seats


class Waits:
    def __init__(self, inbox: Inbox, references: References, seats: Seats) -> None:
        self._inbox = inbox
        self._references = references
        self._seats = seats
        self._at_boundary: dict[Wait, Boundary] = {}

    def join(self, wait: Wait, ids: list[int]) -> None:
        targets, waiter = [self._references.find(id) for id in ids], wait.waiter
        if not targets:
            raise Refused("there is no worker to wait for")
        has_settled = any(target.outcome for target in targets)
        if waiter is not None and not has_settled and _closes_cycle(waiter, targets):
            raise Refused(
                f"waiting for '{targets[0].options.label}' would never end, because it is waiting for "
                f"'{waiter.options.label}': workers cannot await each other in a cycle"
            )
        wait.targets = targets
        for target in targets:
            target.waiters[wait] = None
        if waiter is not None:
            waiter.waits[wait] = None
        if has_settled:
            self._resolve(wait)
        elif waiter is not None:
            self._seats.review(waiter)
            self._seats.fill()

    def settled(self, record: Record) -> None:
        """Answer those that await a worker. The host hears at once, and a worker when it has a seat."""
        for wait in list(record.waiters):
            if wait.waiter is None:
                self._resolve(wait)
            else:
                self._seats.resuming[wait] = partial(self._resolve, wait)

    def adopt(self, wait: Wait) -> None:
        """Move the winner's batch into the waiting worker's own, if that worker has won the flag (D8)."""
        if not (wait.waiter and wait.claim and wait.winner and (entry := wait.winner.entry)):
            return
        batch, claim = wait.waiter.batch, Claim(wait.claim)
        # A confined worker cannot reach the flags. What it has no room for stays with the boundary.
        if wait.waiter.confined and batch.reserve(entry.items):
            self._inbox.set_flag(claim, entry)
        self._inbox.lend_if_won(claim, entry)
        if claim.entries:
            batch.adopt(entry.items)
            self._inbox.acknowledge(claim, 1)

    def leave(self, wait: Wait) -> None:
        """End a wait at any stage. A batch that it did not take is due again. A second call does nothing."""
        records = [wait.winner] if wait.winner else wait.targets
        if wait.claim and wait.winner and wait.winner.entry:
            self._inbox.clear_flag(wait.winner.entry, wait.claim)
        wait.targets, wait.winner, wait.boundary = [], None, None
        self._seats.resuming.pop(wait, None)
        self._at_boundary.pop(wait, None)
        if wait.waiter is not None:
            wait.waiter.waits.pop(wait, None)
            self._seats.review(wait.waiter)
        for record in records:
            record.waiters.pop(wait, None)
            self._references.review(record)

    def attend(self, wait: Wait, waiter: Record, boundary: Boundary) -> None:
        """A worker waits until its own boundary has news."""
        waiter.waits[wait] = None
        if boundary.has_news:
            self._resume(wait)
        else:
            wait.boundary = self._at_boundary[wait] = boundary
            self._seats.review(waiter)
            self._seats.fill()

    def advance(self) -> None:
        """Answer those waits. Call it between changes, since a boundary may look empty half way through."""
        while ready := [wait for wait, boundary in self._at_boundary.items() if boundary.has_news]:
            for wait in ready:
                del self._at_boundary[wait]
                self._seats.resuming[wait] = partial(self._resume, wait)
            self._seats.fill()

    def _resume(self, wait: Wait) -> None:
        assert wait.waiter is not None
        wait.boundary = None
        self._seats.review(wait.waiter)
        wait.answer(0, wait.waiter)

    def _resolve(self, wait: Wait) -> None:
        targets, wait.targets = wait.targets, []
        index = next(index for index, target in enumerate(targets) if target.outcome)
        wait.winner = winner = targets[index]
        for loser in targets:
            if loser is not winner:
                loser.waiters.pop(wait, None)
                self._references.review(loser)
        self._references.release(winner)
        if (waiter := wait.waiter) is not None:
            self._seats.review(waiter)
            # A cleared worker's batch is dropped, so a newer batch must not join it.
            if winner.entry and waiter.generation == self._inbox.generation:
                wait.claim = self._inbox.new_claim()
        wait.answer(index, winner)


def _closes_cycle(waiter: Record, targets: list[Record]) -> bool:
    """Whether no target can settle before `waiter` does. One target is enough to end a wait."""
    if not waiter.waiters and waiter not in targets:
        return False
    stuck, frontier = {waiter}, list(targets)
    while frontier:
        if (record := frontier.pop()) not in stuck and record.waits:
            stuck.add(record)
            frontier += [target for wait in record.waits for target in wait.targets]
    while freed := {
        record
        for record in stuck - {waiter}
        if not any(wait.targets and stuck.issuperset(wait.targets) for wait in record.waits)
    }:
        stuck -= freed
    return stuck.issuperset(targets)
