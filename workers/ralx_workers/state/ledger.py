"""The ledger: each worker's life, from its spawn up to its ending. Host, no I/O, and one thread at a time.

It owns the other parts of the state. Where a method takes a `Record | None` for who asks, None is the host.
"""

from collections.abc import Sequence
from signal import SIGKILL
from typing import Protocol

from ralx_workers.cancellation import Cause
from ralx_workers.events import Born, Cleared, Event, Progressed, Queued, Ready
from ralx_workers.limits import Rules
from ralx_workers.port import Refused
from ralx_workers.results import Delivery, Outcome, Progress, WorkerInfo
from ralx_workers.state import outcome as outcomes
from ralx_workers.state.endings import Endings
from ralx_workers.state.entries import Boundary, Entry, FrontEnd
from ralx_workers.state.history import History
from ralx_workers.state.inbox import Flags, Inbox
from ralx_workers.state.line import Line
from ralx_workers.state.reaper import Reaper
from ralx_workers.state.record import Record, SpawnRequest
from ralx_workers.state.references import Holder, References
from ralx_workers.state.seats import Seats
from ralx_workers.state.spawners import Spawners
from ralx_workers.state.teams import Teams
from ralx_workers.state.waits import Waits
from ralx_workers.wire.codec import Bytes
from ralx_workers.wire.messages import Imported, Importing

_CLOSED = "the session is closed, so it starts no more workers"


class Effects(Protocol):
    """What the ledger asks of the world. `start` is answered later, with `born` or `refuse`."""

    def start(self, record: Record) -> None: ...

    def signal(self, record: Record, number: int) -> None: ...

    def observe(self, event: Event) -> None: ...

    def catch_up(self, record: Record) -> None:
        """Read the output that a running worker has written so far."""

    def feed(self, record: Record) -> None:
        """There is more for a worker's input, or that has been closed."""

    def collects_lines(self, record: Record) -> bool:
        """Whether a worker's terminal holds back what is typed until the line ends, as it does at first."""

    def imports(self, record: Record, report: Importing | Imported) -> None: ...

    def follow(self, record: Record) -> None:
        """A remote worker may have begun or ended a wait, or been told to stop before it has a machine."""


class Ledger:
    def __init__(self, effects: Effects, flags: Flags, rules: Rules) -> None:
        self.effects = effects
        self.rules = rules
        self.host = FrontEnd(0, Boundary(None), rules.limits, rules.binds_services, rules.cluster)
        self.endings = Endings(self)
        self.inbox = Inbox(flags, self.host, effects.observe, self.endings.batch_gone)
        self.teams = Teams()
        self.history = History(rules.history)
        self.references = References(self.inbox, self.teams, effects.observe)
        self.seats = Seats(rules.max_workers, self._start, effects.follow)
        self.line = Line(self.inbox, self.teams, self.seats)
        self.needs = self.line.needs
        self.waits = Waits(self.inbox, self.references, self.seats, self.needs, effects.catch_up)
        self.reaper = Reaper(rules, effects.signal, self._retry, self.endings.end_readiness)
        self.live: dict[int, Record] = {}
        """The workers that are starting or running."""
        self.unsettled: dict[int, Record] = {}
        """Those that have been announced, whether or not they have a process now."""
        self.is_closed = False
        self.last_id = 0
        self.spawners = Spawners(self.live, self.references, self.teams, self.seats)
        self._flags = flags

    def advance(self) -> float | None:
        """Do what has become due since the last change. Returns how long it is until the next deadline."""
        self.seats.fill()
        self.waits.advance()
        return self.reaper.advance()

    @property
    def is_idle(self) -> bool:
        return not self.line.expected and self.inbox.is_empty

    def info(self, record: Record) -> WorkerInfo:
        """Any thread may ask this."""
        return record.info(record in self.needs.dormant)

    # From a spawn to a place in line

    def spawn(self, parent: Record | None, request: SpawnRequest, replaces: Record | None = None) -> Record:
        """A job that `replaces` a worker waits until its process is gone, and has its needs by default."""
        options = request.options
        if self.is_closed:
            raise Refused(_CLOSED)
        self.spawners.check(parent, request)
        needs = [*map(self.references.find, request.needs)] or (replaces.needs if replaces else [])
        record = Record(self.last_id + 1, request, parent, self.rules, self.host)
        if replaces is not None:
            record.predecessor = replaces if replaces.id in self.live else replaces.predecessor
        if record.is_early:
            self.give_slot(record)
        self.last_id += 1
        record.family.append(record.id)
        self.references.records[record.id] = record
        record.task_handles = self.references.retain(None, request.handles) or ()
        if options.team is not None:
            self.teams.add(record, options.team)
        if record.is_early:
            self._accept_job(record, needs)
        else:
            self.line.enter(record)
        self.seats.fill()
        # A job that starts at once is answered at its birth, so that its spawner can learn its pid.
        if record.is_early and (options.team or record.cluster or record.state != "starting"):
            self.spawners.answer(record, record.id)
        elif parent is not None and record.state == "queued":
            self.spawners.block(parent, record)
        return record

    def _accept_job(self, job: Record, needs: Sequence[Record]) -> None:
        job.needs, selects = list(dict.fromkeys(map(Record.latest, needs))), self.rules.selects
        self.spawners.give_handle(job)
        if job.options.service and job.parent is not None:
            self.endings.nested_services[job] = None
        self.needs.add(job)
        may_be_dormant = job.options.is_job and job.parent is None and job.options.team is None
        if selects and may_be_dormant and not selects(job.options.label):
            self.needs.dormant[job] = None
        if job.is_announced:
            self.unsettled[job.id] = job
            self.effects.observe(Queued(self.info(job), [need.id for need in job.needs], job.options.site))
        if failed := next((need for need in job.needs if need.has_failed), None):
            self.endings.end_unstarted([(job, outcomes.skipped_for(failed))])
        elif job not in self.needs.dormant:
            self.line.enter(job)
            self.needs.wake(job.needs)

    def give_slot(self, record: Record) -> None:
        record.slot = self.references.new_slot()
        if record.is_early:  # It may settle without ever being born.
            self._flags.reset(record.slot)

    # From there to a birth

    def _start(self, record: Record) -> None:
        self.needs.remove(record)
        # On a cluster the task is fetched at the claim, so its spawner can withdraw it until then.
        if not (record.cluster or self.fetch_task(record)):
            return
        try:
            if record.slot is None:
                self.give_slot(record)
        except Refused as refusal:
            self.endings.refuse(record, str(refusal))
            return
        record.move("starting")
        self.live[record.id] = record
        self.seats.review(record)
        self.effects.start(record)

    def fetch_task(self, record: Record) -> bool:
        """Ask for the pickle of a task that came as a function. If none is given, the worker is refused."""
        assert record.request is not None
        if not callable(fetch := record.request.task):
            return True
        try:
            task = fetch()
        except Refused as refusal:
            self.endings.refuse(record, str(refusal))
            return False
        if task is None:
            self.endings.refuse(record, None)
            return False
        record.request = record.request._replace(task=task)
        return True

    def _retry(self, record: Record) -> None:
        self.line.review(record)
        self.seats.fill()

    def born(self, record: Record, pid: int) -> None:
        assert record.slot is not None
        self._flags.reset(record.slot)
        record.begin_attempt(pid, self.rules.clock())
        self.unsettled[record.id] = record
        self.references.retain(record, record.task_handles)
        if record.attempt > record.options.retries and not self.rules.history:
            self.endings.drop_task(record)
        self.effects.observe(Born(self.info(record), record.options.site))
        self.reaper.watch(record)
        if not record.has_handle:
            self.spawners.give_handle(record)
        self.spawners.answer(record, record.id)
        if roster := self.teams.of(record):
            roster.born += 1
            roster.has_changed |= record.attempt > 1 or record.cluster is not None
        if record.options.service and record.options.ready_timeout is None:
            self.report_readiness(record, "")
        self.seats.fill()

    # What a running worker says

    def notify(self, sender: Holder, generation: int | None, body: Bytes) -> None:
        if isinstance(sender, Record):
            self.inbox.notify(sender.sender, generation, sender.delivery(self.rules.clock()), body)
        else:
            foreground = (sender or self.host).foreground
            self.inbox.notify(foreground, generation, Delivery(None, "", None, (), 0), body)

    def progressed(self, record: Record | None, generation: int | None, progress: Progress) -> None:
        if generation == (record.front_end if record else self.host).generation:
            self.effects.observe(Progressed(record.id if record else None, progress))

    def report_readiness(self, record: Record, complaint: str) -> None:
        record.complaint = complaint
        if complaint or record.is_ready or record.cause or record.reported:
            return
        record.is_ready = True
        self.reaper.watch_ceiling(record)
        self.effects.observe(Ready(self.info(record)))
        if record.options.ready_timeout is not None and not record.was_ready:
            delivery = record.delivery(self.rules.clock())._replace(is_ready=True)
            self.inbox.add(Entry(record.sender, record.generation, delivery, []))
        record.was_ready = True
        self.endings.tell_dependents(record)
        self.seats.fill()

    def report(self, record: Record, outcome: Outcome, value: Bytes, handles: list[int]) -> None:
        """Note a worker's own account of its end. It settles when its process and its tree are gone."""
        if record.reported is None:
            record.reported = outcomes.of_report(outcome, record.cause, record.options.service)
            if record.reported.kind == "ok":
                record.value, record.value_handles = value, self.references.retain(None, handles)
            else:
                self.endings.end_readiness(record)

    def out_of_memory(self, record: Record, what: str) -> None:
        """Fail the one worker whose result or output did not fit, whatever it has reported, and free that."""
        handles, record.value_handles, record.value, record.output = record.value_handles, [], b"", {}
        record.log, record.log_given, record.log_of_attempt = None, 0, 0
        self.references.drop(None, handles)
        record.reported = Outcome("err", 1, f"ralx ran out of memory while it received this worker's {what}")
        self.endings.end_readiness(record)
        self.effects.signal(record, SIGKILL)

    # Stopping

    def cancel(self, record: Record) -> None:
        self.endings.stop([record], Cause.CANCELLED)

    def clear(self, cancel: bool, front_end: FrontEnd | None = None) -> None:
        """It touches only what descends from the host, or from that front end."""
        front_end = front_end or self.host
        self.inbox.clear("cleared", front_end)
        self.effects.observe(Cleared(front_end.generation))
        for record in self.history.clear(front_end):
            self.endings.forget_task(record)
        if cancel:
            own = [each for each in self.references.records.values() if each.front_end is front_end]
            self.endings.stop([job for job in own if job.has_handle or job.id in self.live], Cause.CANCELLED)

    def detach(self, front_end: FrontEnd) -> None:
        """Its workers go on, and report to whoever asks (D18). The items that a `par` has queued do not."""
        front_end.is_attached = False
        held = [each for each in map(self.references.find, front_end.holds) if each.held]
        held = [each for each in held if each.parent is None and each.front_end is front_end]
        self.endings.stop([each for each in held if not each.is_announced], Cause.CANCELLED)
        for record in held:
            self.references.release(record)
        self.references.drop_all(front_end)
        for record in self.history.clear(front_end):
            self.endings.forget_task(record)
        self.inbox.pass_up(front_end.boundary)

    def close(self) -> None:
        """Refuse new spawns, tell every worker to stop, and hold nothing back from the boundary."""
        self.is_closed = True
        self.endings.stop(list(self.references.records.values()), Cause.TERMINATED, _CLOSED)
        for record in list(self.references.records.values()):
            self.references.release(record)
