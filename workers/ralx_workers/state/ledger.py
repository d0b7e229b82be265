"""The ledger: every worker's lifecycle, seat, waiters and references. No I/O, and one thread at a time.

Where a method takes a `Record | None` for who is asking, None is the host.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from functools import partial
from itertools import count
from typing import NamedTuple, Protocol

from ralx_workers.cancellation import Cause
from ralx_workers.events import Born, Cleared, Died, Event
from ralx_workers.limits import Limits
from ralx_workers.port import Outcome, Refused, Team
from ralx_workers.state.inbox import Boundary, Entry, Flags, Inbox
from ralx_workers.state.reaper import Reaper
from ralx_workers.state.record import Record, Roster, SpawnRequest, Wait, closes_cycle
from ralx_workers.wire.codec import Bytes
from ralx_workers.wire.joined_flags import SLOTS

CLOSED = "the session is closed, so it starts no more workers"
_TEAM_FAILED = "another worker of the same team has failed"


class Rules(NamedTuple):
    limits: Limits
    """For a worker that the host spawns with none of its own."""
    grace: float
    max_workers: int | None


class Effects(Protocol):
    """What the ledger asks of the world. `fork` is answered later, with `born` or `refuse`."""

    def fork(self, record: Record) -> None: ...

    def signal(self, record: Record, number: int) -> None: ...

    def observe(self, event: Event) -> None: ...

    def announce(self, due: bool) -> None: ...


class Ledger:
    def __init__(self, effects: Effects, flags: Flags, rules: Rules, clock: Callable[[], float]):
        self.clock = clock
        self.inbox = Inbox(flags, effects.observe, effects.announce, self._batch_gone)
        self.reaper = Reaper(rules.grace, clock, effects.signal)
        self.records: dict[int, Record] = {}
        """Every worker that is unsettled, undelivered or reachable through a handle."""
        self.live: dict[int, Record] = {}
        """Those that are forking or running."""
        self.closed = False
        self._effects = effects
        self._cap = rules.max_workers
        self._limits = rules.limits
        self._ids = count(1)
        self._orders: dict[Record, SpawnRequest] = {}
        self._seated: set[Record] = set()
        self._queue: OrderedDict[Record, None] = OrderedDict()
        self._resuming: OrderedDict[Wait | Record, Callable[[], None]] = OrderedDict()
        """Answers to joins and spawns, kept until the worker that asked can have a seat again."""
        self._idle: dict[Wait, Boundary] = {}
        self._free_slots: list[int] = []
        self._new_slots = count()

    def find(self, id: int) -> Record:
        record = self.records.get(id)
        if record is None or record.state not in ("running", "settled"):
            raise Refused(f"this session has no worker {id}")
        return record

    # Birth and death

    def spawn(self, parent: Record | None, order: SpawnRequest) -> Record:
        if self.closed:
            raise Refused(CLOSED)
        if self._full and not order.held:
            raise Refused(
                f"the cap on live workers is reached (--max-workers {self._cap}): "
                "await or cancel one, or use par, which waits for a seat"
            )
        if len(self.records) >= SLOTS:
            raise Refused(f"the session still holds {SLOTS} workers or results: let some handles go")
        if order.own_boundary and (order.grant or (parent is not None and parent.confined)):
            raise Refused("a confined worker cannot have a boundary of its own")
        roster = self._roster(order.team) if order.team else None
        if parent is not None and parent.family is not None:
            parent.family.make_room(self.records)
        record = Record(next(self._ids), order, parent, self._limits, self._effects.observe, self.inbox.host)
        record.sender.boundary.nearest_open.outstanding += 1
        record.slot = self._free_slots.pop() if self._free_slots else next(self._new_slots)
        self.records[record.id] = record
        self._orders[record] = order
        self.retain(record, order.handles)
        if roster is None:
            self._queue[record] = None
        else:
            record.roster, roster.founder = roster, roster.founder or record.id
            roster.waiting[record] = None
            self._admit(roster)
        self._fill_seats()
        if parent is not None and record.state == "queued":
            parent.queued[record] = None
            self._review_seat(parent)
            self._fill_seats()
        return record

    def withdraw(self, record: Record) -> None:
        """Give up a spawn, unless it already has its seat. The spawner must clean up, so it waits no more."""
        self._unqueue(record)
        if resume := self._resuming.pop(record, None):
            resume()
        elif record.state == "queued":
            self.refuse(record, None)

    def refuse(self, record: Record, why: str | None) -> None:
        """End a worker that never ran."""
        record.move("unborn")
        self._queue.pop(record, None)
        self._vacate(record)
        del self.records[record.id]
        self._free_slots.append(record.slot)
        self._answer(record, None if why is None else Refused(why))
        self._leave_team(record, failed=False)
        self._fill_seats()

    def born(self, record: Record, pid: int) -> SpawnRequest:
        record.pid, record.born = pid, self.clock()
        record.move("running")
        team = record.roster.founder if record.roster else None
        self._effects.observe(Born(record.id, record.label, pid, record.parent, record.generation, team))
        self.reaper.watch(record)
        parent = self.live.get(record.parent or 0)
        if record.parent is not None and parent is None:
            record.held = False
        else:
            self.retain(parent, [record.id])
            if parent is not None and record.held:
                parent.held_children.add(record)
        order = self._orders[record]
        self._answer(record, record.id)
        self._fill_seats()
        return order

    def report(self, record: Record, outcome: Outcome, value: Bytes, handles: list[int]) -> None:
        """Note a worker's own account of its end. It settles when its process and its tree are gone."""
        if record.reported is None:
            record.reported, record.value = outcome, value
            record.reported_unasked = record.cause is None
            record.value_handles = self.retain(None, handles)

    def settle(self, record: Record, code: int) -> None:
        record.move("settled")
        record.outcome = outcome = record.judge(code)
        for buffer in record.output.values():
            buffer.seal()
        self.reaper.forget(record)
        entry = Entry(record.sender, record.generation, record.batch.seal(), self.clock() - record.born)
        entry.outcome, entry.stderr_tail, entry.slot = outcome, record.stderr_tail, record.slot
        entry.ceiling = record.limits.ceiling
        entry.passed_over = record.held or bool(record.waiters)
        record.entry = entry
        del self.live[record.id]
        self._effects.observe(Died(record.id, outcome, record.stopped))
        self.inbox.add(entry)
        for spawned in record.queued:
            self._queue.pop(spawned, None)
        for wait in list(record.waits):
            self.leave(wait)
        for spawned in list(record.queued):
            self.withdraw(spawned)
        for ward in list(record.held_children):
            self.release(ward)
        if record.own_boundary is not None:
            self.inbox.pass_up(record.own_boundary)
        self._vacate(record)
        for wait in list(record.waiters):
            if wait.waiter is None:
                self._resolve(wait)
            else:
                self._resuming[wait] = partial(self._resolve, wait)
        self._leave_team(record, failed=outcome.kind != "ok")
        self._review(record)
        self._fill_seats()

    def cancel(self, record: Record) -> None:
        if record.outcome is None:
            record.cancelled = True
            self.reaper.stop(record, Cause.CANCELLED)

    def clear(self, cancel: bool) -> None:
        self.inbox.clear("cleared")
        self._effects.observe(Cleared(self.inbox.generation))
        if cancel:
            for record in self.live.values():
                self.cancel(record)

    def close(self) -> None:
        """Refuse new spawns, tell every worker to stop, and hold nothing back from the boundary."""
        self.closed = True
        self._refuse_queued(self._orders, CLOSED)
        for record in self.live.values():
            self.reaper.stop(record, Cause.TERMINATED)
        for record in list(self.records.values()):
            self.release(record)

    # Waiting

    def join(self, wait: Wait, ids: list[int]) -> None:
        targets, waiter = [self.find(id) for id in ids], wait.waiter
        if not targets:
            raise Refused("there is no worker to wait for")
        settled = any(target.outcome for target in targets)
        if waiter is not None and not settled and closes_cycle(waiter, targets):
            raise Refused(
                f"waiting for '{targets[0].label}' would never end, because it is waiting for "
                f"'{waiter.label}': workers cannot await each other in a cycle"
            )
        wait.targets = targets
        for target in targets:
            target.waiters[wait] = None
        if waiter is not None:
            waiter.waits[wait] = None
        if settled:
            self._resolve(wait)
        elif waiter is not None:
            self._review_seat(waiter)
            self._fill_seats()

    def attend(self, wait: Wait, boundary: Boundary) -> None:
        """A worker waits until its own boundary has news."""
        assert wait.waiter is not None
        wait.waiter.waits[wait] = None
        if boundary.has_news:
            self._resume_idle(wait)
        else:
            wait.is_idle, self._idle[wait] = True, boundary
            self._review_seat(wait.waiter)
            self._fill_seats()

    def rouse(self) -> None:
        """Answer those waits. Call it between changes, since a boundary may look empty half way through."""
        while news := [wait for wait, boundary in self._idle.items() if boundary.has_news]:
            for wait in news:
                del self._idle[wait]
                self._resuming[wait] = partial(self._resume_idle, wait)
            self._fill_seats()

    def _resume_idle(self, wait: Wait) -> None:
        assert wait.waiter is not None
        wait.is_idle = False
        self._review_seat(wait.waiter)
        wait.answer(0, wait.waiter)

    def adopt(self, wait: Wait) -> None:
        if (waiter := wait.waiter) and wait.claim and wait.winner and (entry := wait.winner.entry):
            # A confined worker has no map of the flags. What it has no room for stays the boundary's.
            if waiter.confined and waiter.batch.reserve(entry.items):
                self.inbox.claim_for_worker(entry, wait.claim)
            waiter.batch.adopt(self.inbox.adopt(entry, wait.claim))

    def leave(self, wait: Wait) -> None:
        """End a wait at any stage. A batch that it did not take is the boundary's again. May be repeated."""
        records = [wait.winner] if wait.winner else wait.targets
        if wait.claim and wait.winner and wait.winner.entry:
            self.inbox.release(wait.winner.entry, wait.claim)
        wait.targets, wait.winner = [], None
        self._resuming.pop(wait, None)
        self._idle.pop(wait, None)
        if wait.waiter is not None:
            wait.waiter.waits.pop(wait, None)
            self._review_seat(wait.waiter)
        for record in records:
            record.waiters.pop(wait, None)
            self._review(record)

    def release(self, record: Record) -> None:
        self._unhold(record)
        self._review(record)

    def _resolve(self, wait: Wait) -> None:
        targets, wait.targets = wait.targets, []
        index = next(index for index, target in enumerate(targets) if target.outcome)
        wait.winner = winner = targets[index]
        for loser in targets:
            if loser is not winner:
                loser.waiters.pop(wait, None)
                self._review(loser)
        self.release(winner)
        if (waiter := wait.waiter) is not None:
            self._review_seat(waiter)
            # A cleared worker must not take a newer batch down with it.
            if winner.entry and waiter.generation == self.inbox.generation:
                wait.claim = next(self.inbox.claim_numbers)
        wait.answer(index, winner)

    # Teams

    def _roster(self, team: Team) -> Roster:
        roster = (self.find(team.mate).roster if team.mate else None) or Roster(team.size)
        if roster.failed:
            raise Refused(_TEAM_FAILED)
        return roster

    def _admit(self, roster: Roster) -> None:
        if not self.closed and (record := roster.admit()):
            self._queue[record] = None

    def _leave_team(self, record: Record, failed: bool) -> None:
        if (roster := record.roster) is None:
            return
        roster.remove(record)
        if failed:
            roster.failed = True
            self._refuse_queued([*roster.admitted, *roster.waiting], _TEAM_FAILED)
            for mate in roster.admitted:
                if mate.id > record.id:
                    self.cancel(mate)
        self._admit(roster)

    # Seats

    @property
    def _full(self) -> bool:
        return self._cap is not None and len(self._seated) >= self._cap

    def _review_seat(self, record: Record) -> None:
        """A worker that waits for others has no seat, so that nested `par` cannot deadlock."""
        if record.state == "running" and not record.blocked:
            self._seated.add(record)
        else:
            self._seated.discard(record)

    def _fill_seats(self) -> None:
        """Workers whose wait is over come before new ones."""
        while not self._full and (self._resuming or self._queue):
            if self._resuming:
                self._resuming.popitem(last=False)[1]()
            else:
                self._fork(self._queue.popitem(last=False)[0])

    def _fork(self, record: Record) -> None:
        record.move("forking")
        self.live[record.id] = record
        self._seated.add(record)
        self._effects.fork(record)

    def _refuse_queued(self, records: Iterable[Record], why: str) -> None:
        queued = [record for record in records if record.state == "queued"]
        # All leave the queue first, since a refusal may free a seat.
        for record in queued:
            self._queue.pop(record, None)
        for record in queued:
            self.refuse(record, why)

    def _answer(self, record: Record, answer: int | Refused | None) -> None:
        """Tell the spawner how it went: now, unless it gave up its seat to wait."""
        tell = self._orders.pop(record).answer

        def resume() -> None:
            self._unqueue(record)
            tell(answer)

        if (parent := self.live.get(record.parent or 0)) and record in parent.queued:
            self._resuming[record] = resume
        else:
            resume()

    def _unqueue(self, record: Record) -> None:
        if (parent := self.records.get(record.parent or 0)) and record in parent.queued:
            del parent.queued[record]
            self._review_seat(parent)

    def _vacate(self, record: Record) -> None:
        self.live.pop(record.id, None)
        record.sender.boundary.nearest_open.outstanding -= 1
        self._seated.discard(record)
        self.drop(record, list(record.holds.elements()))

    # References

    def retain(self, holder: Record | None, ids: Iterable[int]) -> list[int]:
        """Count one reference to each of these workers that exists, and return those."""
        known = [id for id in ids if id in self.records]
        for id in known:
            self.records[id].references += 1
            if holder is not None:
                holder.holds[id] += 1
        return known

    def drop(self, holder: Record | None, ids: list[int]) -> None:
        for id in ids:
            if holder is not None:
                if id not in holder.holds:
                    continue
                holder.holds[id] -= 1
                if not holder.holds[id]:
                    del holder.holds[id]
            if record := self.records.get(id):
                record.references -= 1
                self._review(record)

    def _batch_gone(self, id: int) -> None:
        record = self.records[id]
        record.entry = None
        self._review(record)

    def _review(self, record: Record) -> None:
        """Tell the inbox whether the batch is spoken for, and free a result that nothing can reach."""
        # A result may hold handles, whose results hold more, to any depth: hence no recursion.
        unsure = [record]
        while unsure:
            record = unsure.pop()
            if not record.references:
                self._unhold(record)
            if record.entry is not None:
                self.inbox.pass_over(record.entry, record.held or bool(record.waiters))
            if record.outcome and not (record.references or record.waiters) and record.id in self.records:
                if record.entry is None:
                    del self.records[record.id]
                    self._free_slots.append(record.slot)
                for inner in filter(None, map(self.records.get, record.discard_result())):
                    inner.references -= 1
                    unsure.append(inner)

    def _unhold(self, record: Record) -> None:
        record.held = False
        if parent := self.records.get(record.parent or 0):
            parent.held_children.discard(record)
