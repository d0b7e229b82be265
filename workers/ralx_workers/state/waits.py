"""Waits: who awaits which workers, and who waits for the answer to some other question. Host, no I/O."""

from collections.abc import Callable
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from ralx_workers.port import Refused
from ralx_workers.state.inbox import Claim, Inbox
from ralx_workers.state.needs import Needs
from ralx_workers.state.record import Record, Wait
from ralx_workers.state.references import References
from ralx_workers.state.seats import Seats

T = TypeVar("T")


class Question(NamedTuple, Generic[T]):
    """Such as whether a boundary has news, or a job is ready. Waiting for the answer claims no batch."""

    is_decided: Callable[[], bool]
    answer: Callable[[], T]
    output: tuple[Record, int] | None = None
    """If it is about new output: whose, and past which offset."""


class Waits:
    def __init__(
        self,
        inbox: Inbox,
        references: References,
        seats: Seats,
        needs: Needs,
        catch_up: Callable[[Record], None],
    ) -> None:
        self._catch_up = catch_up
        self._needs = needs
        self._inbox = inbox
        self._references = references
        self._seats = seats
        self._undecided: dict[Wait, tuple[Callable[[], bool], Callable[[], None]]] = {}

    def join(self, wait: Wait, ids: list[int]) -> None:
        targets, waiter = [self._references.find(id) for id in ids], wait.waiter
        if not targets:
            raise Refused("there is no worker to wait for")
        self._needs.wake(targets)
        has_settled = any(target.outcome for target in targets)
        if waiter is not None and not has_settled:
            self._refuse_cycle(waiter, targets)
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

    def _refuse_cycle(self, waiter: Record, targets: list[Record]) -> None:
        if waiter.readers:  # What it wrote before it asked may end their waits.
            self._catch_up(waiter)
        if _closes_cycle(waiter, targets, self._needs.is_needed(waiter)):
            raise Refused(
                f"waiting for '{targets[0].options.label}' would never end, because it is waiting for "
                f"'{waiter.options.label}': workers cannot await each other in a cycle"
            )

    def settled(self, record: Record) -> None:
        """Answer those that await a worker."""
        for wait in list(record.waiters):
            self._seats.resume(wait, partial(self._resolve, wait))

    def adopt(self, wait: Wait) -> None:
        """Move the winner's batch into the waiting worker's own, if that worker has won the flag (D8)."""
        if not (wait.waiter and wait.claim and wait.winner and (entry := wait.winner.entry)):
            return
        if entry.delivery.is_repeat:  # Its cards would lose the mark, so it stays for a boundary (D18).
            return
        batch, claim = wait.waiter.batch, Claim(wait.claim)
        # A confined or remote worker has no flags. What a confined one has no room for stays due.
        if batch.reserve(entry.items) if wait.waiter.confined else wait.waiter.cluster:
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
        wait.targets, wait.winner, wait.has_question = [], None, False
        if wait.source is not None:
            del wait.source.readers[wait]
            wait.source = None
        self._seats.resuming.pop(wait, None)
        self._undecided.pop(wait, None)
        if wait.waiter is not None:
            wait.waiter.waits.pop(wait, None)
            self._seats.review(wait.waiter)
        for record in records:
            record.waiters.pop(wait, None)
            self._references.review(record)

    def attend(self, wait: Wait, question: Question[T], tell: Callable[[T], object]) -> None:
        """Wait until a question is decided. A worker gives up its seat meanwhile."""
        resume = partial(self._resume, wait, question, tell)
        if question.output is not None:
            if wait.waiter is not None and not question.is_decided():
                self._refuse_cycle(wait.waiter, [question.output[0]])
            wait.source, wait.offset = question.output
            wait.source.readers[wait] = None
        if wait.waiter is not None:
            wait.waiter.waits[wait] = None
        if question.is_decided():
            resume()
            return
        wait.has_question = True
        self._undecided[wait] = question.is_decided, resume
        if wait.waiter is not None:
            self._seats.review(wait.waiter)
            self._seats.fill()

    def advance(self) -> None:
        """Answer those waits. Call it between changes, since a boundary may look empty half way through."""
        while self._undecided and (decided := [wait for wait, (ask, _) in self._undecided.items() if ask()]):
            for wait in decided:
                self._seats.resume(wait, self._undecided.pop(wait)[1])
            self._seats.fill()

    def _resume(self, wait: Wait, question: Question[T], tell: Callable[[T], object]) -> None:
        wait.has_question = False
        if wait.waiter is not None:
            self._seats.review(wait.waiter)
        tell(question.answer())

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
            if winner.entry and waiter.is_current:
                wait.claim = self._inbox.new_claim()
        assert wait.answer is not None
        wait.answer(index, winner)


def _closes_cycle(waiter: Record, targets: list[Record], is_needed: bool) -> bool:
    """Whether no target can settle before `waiter` does. One target is enough to end a wait."""
    if not (waiter.waiters or waiter.readers or is_needed or waiter in targets):
        return False
    left: dict[Record, set[int]] = {}
    blocks: dict[Record, list[tuple[Record, int]]] = {}
    frontier = list(targets)
    while frontier:
        if (record := frontier.pop()) is not waiter and record not in left:
            left[record] = set()
            for index, any_of in enumerate(record.blockers()):
                left[record].add(index)
                frontier += any_of
                for blocker in any_of:
                    blocks.setdefault(blocker, []).append((record, index))
    # Work back from those that nothing blocks. Each edge is followed once, since a chain may be long.
    freed = [record for record, lists in left.items() if not lists]
    while freed:
        for record, index in blocks.pop(freed.pop(), ()):
            left[record].discard(index)
            if not left[record]:
                freed.append(record)
    return all(target is waiter or left[target] for target in targets)
