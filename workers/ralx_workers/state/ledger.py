"""The ledger: each worker's life, from its spawn until it settles. Host, no I/O, and one thread at a time.

It owns the other parts of the state. Where a method takes a `Record | None` for who asks, None is the host.
"""

from collections.abc import Iterable
from functools import partial
from signal import SIGKILL
from typing import Protocol

from ralx_workers.cancellation import Cause
from ralx_workers.events import Born, Cleared, Died, Event, Observed
from ralx_workers.limits import Rules
from ralx_workers.port import Delivery, Outcome, Refused, WorkerInfo
from ralx_workers.state import outcome as outcomes
from ralx_workers.state.inbox import Entry, Flags, Inbox, Sender
from ralx_workers.state.reaper import Reaper
from ralx_workers.state.record import Record, SpawnRequest
from ralx_workers.state.references import References
from ralx_workers.state.seats import Seats
from ralx_workers.state.teams import Roster, Teams
from ralx_workers.state.waits import Waits
from ralx_workers.wire.codec import Bytes
from ralx_workers.wire.untrusted import MAX_FAMILY

_CLOSED = "the session is closed, so it starts no more workers"
_TEAM_FAILED = "another worker of the same team has failed"


class Effects(Protocol):
    """What the ledger asks of the world. `start` is answered later, with `born` or `refuse`."""

    def start(self, record: Record) -> None: ...

    def signal(self, record: Record, number: int) -> None: ...

    def observe(self, event: Event) -> None: ...

    def catch_up(self, record: Record) -> None:
        """Read the output that a running worker has written so far."""


class Ledger:
    def __init__(self, effects: Effects, flags: Flags, rules: Rules) -> None:
        self.effects = effects
        self.rules = rules
        self.inbox = Inbox(flags, effects.observe, self._batch_gone)
        self.teams = Teams()
        self.references = References(self.inbox, self.teams, effects.observe)
        self.seats = Seats(rules.max_workers, self._start)
        self.waits = Waits(self.inbox, self.references, self.seats)
        self.reaper = Reaper(rules.grace, rules.clock, effects.signal)
        self.live: dict[int, Record] = {}
        """The workers that are starting or running."""
        self.is_closed = False
        self._foreground = Sender(None, self.inbox.host)
        self._last_id = 0

    def advance(self) -> float | None:
        """Do what has become due since the last change. Returns how long it is until the next deadline."""
        self.seats.fill()
        self.waits.advance()
        return self.reaper.advance()

    # Questions

    @property
    def is_idle(self) -> bool:
        return not self.live and self.inbox.is_empty

    def info(self, record: Record) -> WorkerInfo:
        """Any thread may ask this."""
        options = record.options
        return WorkerInfo(
            *(record.id, options.label, record.pid, record.parent, record.born, record.limits.ceiling),
            *(options.output, options.team and options.team.id, options.own_boundary),
            *(record.generation == self.inbox.generation, record.cancelled, record.outcome),
        )

    def look(self, record: Record, asker: Record | None) -> tuple[bytes, bytes, Bytes, list[int]]:
        """The answer to any `join` or `poll`: stdout, stderr, the value, and its handles, now the asker's."""
        if record.outcome is None:
            self.effects.catch_up(record)
        elif record.outcome.kind != "ok":
            record.is_observed = True
            self.effects.observe(Observed(record.id, asker.id if asker else None))
        try:
            streams = record.written("stdout"), record.written("stderr")
        except MemoryError:
            raise Refused("ralx ran out of memory while it copied this worker's output") from None
        value, handles = (record.value, record.value_handles) if record.outcome else (b"", [])
        return *streams, value, self.references.retain(asker, handles)

    # From a spawn to a birth

    def spawn(self, parent: Record | None, request: SpawnRequest) -> Record:
        self._check_allowed(parent, request)
        self._last_id += 1
        record = Record(self._last_id, request, parent, self.rules.limits, self.inbox.host)
        record.family.append(record.id)
        self.references.records[record.id] = record
        self.references.retain(record, request.handles)
        self.inbox.expect(record.sender, 1)
        if request.options.team is None:
            self.seats.queue[record] = None
        else:
            self._admit(self.teams.add(record, request.options.team))
        self.seats.fill()
        if parent is not None and record.state == "queued":
            parent.queued[record] = None
            self.seats.review(parent)
            self.seats.fill()
        return record

    def _check_allowed(self, parent: Record | None, request: SpawnRequest) -> None:
        options = request.options
        if self.is_closed:
            raise Refused(_CLOSED)
        if self.seats.are_full and not options.held:
            raise Refused(
                f"the cap on live workers is reached (--max-workers {self.seats.cap}): "
                "await or cancel one, or use par, which waits for a seat"
            )
        if options.own_boundary and (options.grant or (parent and parent.confined)):
            raise Refused("a confined worker cannot have a boundary of its own")
        if (roster := self.teams.find(parent.id if parent else None, options.team)) and roster.has_failed:
            raise Refused(_TEAM_FAILED)
        if parent is not None and parent.confined:
            parent.family[:] = [id for id in parent.family if id in self.references.records]
            if len(parent.family) > MAX_FAMILY:
                raise Refused(
                    f"a confined worker may have {MAX_FAMILY} others at once: "
                    "await some and drop their handles"
                )

    def _start(self, record: Record) -> None:
        assert record.request is not None
        try:
            task = record.request.task() if callable(record.request.task) else record.request.task
            record.slot = self.references.new_slot()
        except Refused as refusal:
            self.refuse(record, str(refusal))
            return
        if task is None:
            self.refuse(record, None)
            return
        record.request = record.request._replace(task=task)
        record.move("starting")
        self.live[record.id] = record
        self.seats.review(record)
        self.effects.start(record)

    def born(self, record: Record, pid: int) -> None:
        record.pid, record.born = pid, self.rules.clock()
        record.move("running")
        self.effects.observe(Born(self.info(record), record.options.site))
        self.reaper.watch(record)
        parent = self.live.get(record.parent or 0)
        if record.parent is not None and parent is None:
            record.held = False
        else:
            self.references.retain(parent, [record.id])
            if parent is not None and record.held:
                parent.held_children[record] = None
        self._answer(record, record.id)
        self.seats.fill()

    def withdraw(self, record: Record) -> None:
        """Give up a spawn, unless it has its seat already. Its spawner waits no more, so as to clean up."""
        self._unblock_spawner(record)
        if resume := self.seats.resuming.pop(record, None):
            resume()
        elif record.state == "queued":
            self.refuse(record, None)

    def refuse(self, record: Record, why: str | None) -> None:
        """End a worker that never ran."""
        record.move("refused")
        self.seats.queue.pop(record, None)
        self._vacate(record)
        self._answer(record, None if why is None else Refused(why))
        self._leave_team(record, has_failed=False)
        self.references.forget(record)
        self.seats.fill()

    def _refuse_queued(self, records: Iterable[Record], why: str) -> None:
        queued = [record for record in records if record.state == "queued"]
        # All leave the queue first, since a refusal may free a seat.
        for record in queued:
            self.seats.queue.pop(record, None)
        for record in queued:
            self.refuse(record, why)

    def _answer(self, record: Record, answer: int | Refused | None) -> None:
        """Tell the spawner how it went: now, unless it gave up its seat to wait."""
        assert record.request is not None
        resume, record.request = partial(self._tell, record, partial(record.request.answer, answer)), None
        if (parent := self.live.get(record.parent or 0)) and record in parent.queued:
            self.seats.resuming[record] = resume
        else:
            resume()

    def _tell(self, record: Record, tell: "partial[None]") -> None:
        self._unblock_spawner(record)
        tell()

    def _unblock_spawner(self, record: Record) -> None:
        if (parent := self.references.records.get(record.parent or 0)) and record in parent.queued:
            del parent.queued[record]
            self.seats.review(parent)

    # From a birth to a batch

    def notify(self, record: Record | None, generation: int | None, body: Bytes) -> None:
        if record is None:
            self.inbox.notify(self._foreground, generation, Delivery(None, "", None, (), 0), body)
        else:
            self.inbox.notify(record.sender, generation, self._delivery(record), body)

    def report(self, record: Record, outcome: Outcome, value: Bytes, handles: list[int]) -> None:
        """Note a worker's own account of its end. It settles when its process and its tree are gone."""
        if record.reported is None:
            record.reported, record.value = outcomes.of_report(outcome, record.cause), value
            record.value_handles = self.references.retain(None, handles)

    def out_of_memory(self, record: Record, what: str) -> None:
        """Fail the one worker whose result or output did not fit, whatever it has reported, and free that."""
        record.output, record.value = {}, b""
        record.reported = Outcome("err", 1, f"ralx ran out of memory while it received this worker's {what}")
        self.effects.signal(record, SIGKILL)

    def settle(self, record: Record, code: int) -> None:
        record.move("settled")
        record.outcome = record.reported or outcomes.of_exit(code, record.cause, record.limit_exceeded)
        self.reaper.forget(record)
        del self.live[record.id]
        self.effects.observe(Died(self.info(record), record.outcome))
        delivery, items = self._delivery(record), record.batch.seal()
        record.entry = Entry(record.sender, record.generation, delivery, items, record.slot)
        record.entry.is_wanted = record.held or bool(record.waiters)
        # Counted until the end, or a batch that is dropped at once would free the record half way through.
        record.references += 1
        self.inbox.add(record.entry)
        self._abandon_requests(record)
        if record.own_boundary is not None:
            self.inbox.pass_up(record.own_boundary)
        self._vacate(record)
        self.waits.settled(record)
        if record.options.team and record.options.team.fail_fast:
            self._leave_team(record, has_failed=record.outcome.kind != "ok")
        self.references.drop(None, [record.id])
        self.seats.fill()

    def _delivery(self, record: Record) -> Delivery:
        options, tails = record.options, record.tails if record.outcome else {}
        return Delivery(
            *(record.id, options.label, record.outcome, (), self.rules.clock() - record.born),
            *(
                tails.get("stderr", b""),
                tails.get("stdout", b""),
                record.limits.ceiling,
                options.own_boundary,
            ),
        )

    def _abandon_requests(self, record: Record) -> None:
        """Undo what a dead worker was waiting for or holding back (D9)."""
        for spawned in record.queued:
            self.seats.queue.pop(spawned, None)
        for wait in list(record.waits):
            self.waits.leave(wait)
        for spawned in list(record.queued):
            self.withdraw(spawned)
        for child in list(record.held_children):
            self.references.release(child)

    def _vacate(self, record: Record) -> None:
        self.live.pop(record.id, None)
        self.inbox.expect(record.sender, -1)
        self.seats.review(record)
        self.references.drop_all(record)

    def _batch_gone(self, id: int) -> None:
        record = self.references.records[id]
        record.entry = None
        if record.options.team and not record.options.team.fail_fast:
            self._leave_team(record, has_failed=False)
        self.references.review(record)

    def _admit(self, roster: Roster) -> None:
        if not self.is_closed and (record := roster.admit()):
            self.seats.queue[record] = None

    def _leave_team(self, record: Record, has_failed: bool) -> None:
        if (roster := self.teams.find(record.parent, record.options.team)) is None:
            return
        roster.leave(record)
        if has_failed:
            roster.has_failed = True
            self._refuse_queued([*roster.admitted, *roster.waiting], _TEAM_FAILED)
            for mate in roster.admitted:
                if mate.id > record.id:
                    self.cancel(mate)
        self._admit(roster)

    # Stopping

    def cancel(self, record: Record) -> None:
        if record.outcome is None:
            record.cancelled = True
            self.reaper.stop(record, Cause.CANCELLED)

    def clear(self, cancel: bool) -> None:
        self.inbox.clear("cleared")
        self.effects.observe(Cleared(self.inbox.generation))
        if cancel:
            for record in self.live.values():
                self.cancel(record)

    def close(self) -> None:
        """Refuse new spawns, tell every worker to stop, and hold nothing back from the boundary."""
        self.is_closed = True
        self._refuse_queued(self.references.records.values(), _CLOSED)
        for record in self.live.values():
            self.reaper.stop(record, Cause.TERMINATED)
        for record in list(self.references.records.values()):
            self.references.release(record)
