"""Each way that a worker ends: it is refused, stopped or skipped, or its process dies. Host, no I/O."""

from collections import OrderedDict
from collections.abc import Sequence
from math import inf
from typing import TYPE_CHECKING

from ralx_workers.cancellation import Cause
from ralx_workers.events import Died, Retrying
from ralx_workers.limits import LONGEST
from ralx_workers.port import Refused
from ralx_workers.results import Outcome
from ralx_workers.state import outcome as outcomes
from ralx_workers.state.entries import Entry
from ralx_workers.state.outcome import Loss
from ralx_workers.state.record import Record
from ralx_workers.state.spawners import TEAM_FAILED
from ralx_workers.state.teams import Roster

if TYPE_CHECKING:
    from ralx_workers.state.ledger import Ledger


class Endings:
    def __init__(self, ledger: "Ledger") -> None:
        self.nested_services: dict[Record, None] = {}
        """The unsettled services that workers have spawned."""
        self._ledger = ledger
        self._ending: OrderedDict[Record, Outcome] = OrderedDict()
        """Jobs with no process that are about to settle. The first is settling now."""

    # Stopping a worker, and ending one that has no process

    def withdraw(self, record: Record) -> None:
        """Give up a spawn, unless it has its seat already. Its spawner waits no more, so as to clean up."""
        self._ledger.spawners.release(record)
        if record.state == "queued" and not record.has_handle:
            self.refuse(record, None)

    def refuse(self, record: Record, why: str | None) -> None:
        """End a worker that cannot have a process. If it has its handle already, that is its failure."""
        ledger = self._ledger
        if record.has_handle:
            stopped = record.cause and outcomes.of_stop(record.cause)
            self.end_unstarted([(record, stopped or Outcome("err", 1, why or ""))])
            return
        record.move("refused")
        self._leave_line(record)
        self._vacate(record)
        ledger.line.expect(record, False)
        ledger.spawners.answer(record, None if why is None else Refused(why))
        self.drop_task(record)
        ledger.line.leave_team(record)
        ledger.references.forget(record)
        ledger.seats.fill()

    def stop(self, records: Sequence[Record], cause: Cause, why: str | None = None) -> None:
        """`why` is for the spawners of those that have neither a process nor a handle."""
        ledger = self._ledger
        records = [record for record in records if record.state not in ("settled", "refused")]
        unstarted = [record for record in records if record.state in ("waiting", "queued")]
        stopped = outcomes.of_stop(cause)
        endings = [
            (job, outcomes.UNSELECTED if ledger.is_closed and job in ledger.needs.dormant else stopped)
            for job in unstarted
            if job.has_handle
        ]
        # All leave the line first, since each ending may free a seat.
        for record in unstarted:
            self._leave_line(record)
        for record in records:
            record.cancelled |= cause is Cause.CANCELLED
            ledger.reaper.stop(record, cause)
            if record.cluster and record.state == "starting":
                ledger.effects.follow(record)
        self.end_unstarted(endings)
        for record in records:
            if record.state == "queued" and not record.has_handle:
                self.refuse(record, why)

    def end_unstarted(self, endings: Sequence[tuple[Record, Outcome]]) -> None:
        """Settle jobs that have no process. Each may skip more, to any depth, so this does not recurse."""
        is_outermost = not self._ending
        for job, outcome in endings:
            self._leave_line(job)
            self._ending.setdefault(job, outcome)
        while is_outermost and self._ending:
            self._settle(*next(iter(self._ending.items())))
            self._ending.popitem(last=False)

    def _leave_line(self, record: Record) -> None:
        self._ledger.line.leave(record)
        self._ledger.reaper.forget(record)

    # From a death to a batch

    def settle(self, record: Record, ending: int | Loss) -> None:
        """An attempt's process and tree are gone. That settles the worker, unless it is to be tried again."""
        ledger = self._ledger
        outcome = record.reported or outcomes.of_exit(ending, record.cause, record.limit_exceeded)
        if roster := ledger.teams.of(record):
            roster.born -= 1
        if outcome.kind != "ok":  # First, since the rest may free a seat for a dependent.
            self.end_readiness(record)
        is_stopped = record.cancelled or ledger.is_closed
        if outcome.kind == "ok" or record.attempt > record.options.retries or is_stopped:
            self._settle(record, outcome)
            return
        pause = min(record.options.backoff * 2.0 ** min(record.attempt - 1, 64), LONGEST)
        pause = max(pause, ending.dead_in) if isinstance(ending, Loss) else pause
        outcome = outcome._replace(attempts=record.attempt, machine=record.machine)
        ledger.effects.observe(Retrying(ledger.info(record), outcome, pause))
        record.await_next_attempt()
        ledger.reaper.pause(record, pause)
        self._vacate(record)
        ledger.line.pause(record)
        # The next attempt starts them again, and two copies of a server would clash.
        self.stop([each for each in self.nested_services if each.parent == record.id], Cause.CANCELLED)
        ledger.seats.fill()

    def _settle(self, record: Record, outcome: Outcome) -> None:
        ledger = self._ledger
        outcome = record.settle(outcome)
        record.ended = ledger.rules.clock() if ledger.rules.history else 0.0
        ledger.reaper.forget(record)
        ledger.live.pop(record.id, None)
        self.nested_services.pop(record, None)
        # Counted until the end, or a batch that is dropped at once would free the record half way through.
        record.references += 1
        if ledger.unsettled.pop(record.id, None):
            ledger.effects.observe(Died(ledger.info(record), outcome))
            delivery, items = record.delivery(ledger.rules.clock()), record.batch.seal()
            record.entry = Entry(record.sender, record.generation, delivery, items, record.slot)
            record.entry.is_wanted = record.held or bool(record.waiters)
            ledger.inbox.add(record.entry)
        else:
            record.is_observed = True
        ledger.spawners.answer(record, record.id)
        self._vacate(record)
        ledger.line.expect(record, False)
        if record.own_boundary is not None:
            ledger.inbox.pass_up(record.own_boundary)
        ledger.waits.settled(record)
        if roster := ledger.teams.of(record):
            self._member_settled(record, roster)
        self.tell_dependents(record)
        if (successor := record.latest()).predecessor is record:
            successor.predecessor = None
            ledger.line.review(successor)
        is_listed = record.is_announced and record.is_current and record.front_end.is_attached
        self.forget_task(ledger.history.add(record) if is_listed else record)
        ledger.references.drop(None, [record.id])
        ledger.seats.fill()

    def forget_task(self, record: Record | None) -> None:
        if record is not None:
            self.drop_task(record)
            if record.options.team:
                record.log = None
            self._ledger.references.review(record)

    def _vacate(self, record: Record) -> None:
        """Free what an attempt had, and undo what it was waiting for or holding back (D9)."""
        ledger = self._ledger
        ledger.live.pop(record.id, None)
        for spawned in record.queued:
            ledger.seats.queue.pop(spawned, None)
        unborn = [child for child in record.held_children if not child.is_announced]
        for wait in list(record.waits):
            ledger.waits.leave(wait)
        if unborn:
            self.stop(unborn, Cause.CANCELLED)
        for spawned in list(record.queued):
            self.withdraw(spawned)
        for child in list(record.held_children):
            ledger.references.release(child)
        ledger.seats.review(record)
        ledger.references.drop_all(record)

    def _member_settled(self, record: Record, roster: Roster) -> None:
        if record.options.held and record.options.is_job:
            roster.settled.append(record)
            roster.has_changed = True
        if roster.team.fail_fast and record.has_failed and record.id < (roster.oldest_failure or inf):
            roster.oldest_failure = record.id
            self.stop(roster.younger_than(record), Cause.CANCELLED, TEAM_FAILED)
        if roster.team.fail_fast or record.options.held or record.entry is None:
            self._ledger.line.leave_team(record)

    def batch_gone(self, id: int) -> None:
        ledger = self._ledger
        record = ledger.references.records[id]
        record.entry = None
        if record.options.team and not record.options.team.fail_fast:
            ledger.line.leave_team(record)
        ledger.references.review(record)

    def drop_task(self, record: Record) -> None:
        handles, record.task_handles, record.request, record.needs = record.task_handles, (), None, ()
        self._ledger.references.drop(None, handles)

    # The jobs that need it

    def end_readiness(self, record: Record) -> None:
        if record.is_ready:
            record.is_ready = False
            self.tell_dependents(record)

    def tell_dependents(self, need: Record) -> None:
        dependents = self._ledger.needs.update(need)
        if need.has_failed:
            skipped = outcomes.skipped_for(need)
            self.end_unstarted([(job, skipped) for job in dependents])
            return
        for job in dependents:
            self._ledger.line.review(job)
