"""Tasks that run as one team, and whose results come back with no thread waiting for each. Host."""

from collections.abc import Callable
from signal import SIGKILL
from threading import RLock
from typing import Protocol, TypeAlias

from ralx_workers.host.collector import Collector
from ralx_workers.host.port import report_of
from ralx_workers.options import SpawnOptions, Team
from ralx_workers.port import ExecutorFault, Refused, Report
from ralx_workers.state.record import Record, SpawnRequest, Wait
from ralx_workers.wire.attachments import Parcel, pack_task
from ralx_workers.wire.codec import Bytes
from ralx_workers.wire.pickling import search_path

Ending: TypeAlias = Report | Refused | ExecutorFault


class QueuedTask(Protocol):
    """Its methods are called on the collector's thread, so they must be quick."""

    def begin(self) -> object | None:
        """Its turn has come: give the `Task` to run, or None if it is no longer wanted."""

    def end(self, result: Ending) -> None:
        """Called once, also for a task that never began."""


class _Member:
    """One task in the queue. There may be very many, so it is small."""

    __slots__ = ("_collector", "_on_end", "record", "task")

    def __init__(self, collector: Collector, task: QueuedTask, on_end: Callable[[QueuedTask, Ending], None]):
        self._collector = collector
        self._on_end = on_end
        self.task = task
        self.record: Record | None = None

    def spawn(self, options: SpawnOptions, path: list[str], handles: list[int]) -> None:
        ledger = self._collector.ledger
        request = SpawnRequest(options, ledger.inbox.generation, path, handles, self._begin, self._answered)
        try:
            self.record = ledger.spawn(None, request)
        except Refused as refusal:
            self._on_end(self.task, refusal)

    def stop(self, at_once: bool) -> None:
        if (record := self.record) is not None:
            ledger = self._collector.ledger
            if at_once and record.state == "running":
                ledger.effects.signal(record, SIGKILL)
            ledger.cancel(record)

    def _begin(self) -> Bytes | Parcel | None:
        work = self.task.begin()
        return None if work is None else pack_task(work, self._collector.owner)

    def _answered(self, answer: int | Refused | None) -> None:
        if not isinstance(answer, int):
            self._on_end(self.task, answer or Refused("the task was withdrawn"))
            return
        collector, waits = self._collector, self._collector.ledger.waits

        def settled(index: int, record: Record) -> None:
            # The cycle would keep the task, and so its result, until a garbage collection.
            wait.answer = None
            self._on_end(self.task, report_of(collector, record))
            # Later, because the ledger is half way through settling it.
            collector.loop.post(waits.leave, wait)
            collector.owner(answer)

        waits.join(wait := Wait(None, settled), [answer])


class TaskQueue:
    """Any thread may call the public methods. None of them waits for the collector."""

    def __init__(self, collector: Collector, team: Team) -> None:
        self._collector = collector
        self._post = collector.loop.post
        self._team = team
        self._members: dict[QueuedTask, _Member] = {}
        self._path: list[str] = []
        self._on_finish: Callable[[], None] | None = None
        self._ending = RLock()
        """After a fault, any thread may end tasks. It is reentrant, for a finaliser that calls `finish`."""
        collector.on_fault[self._fail] = None

    def add(self, task: QueuedTask, options: SpawnOptions, handles: list[int]) -> None:
        """`handles` are those that the task holds. The negative ones are shared objects, and not workers."""
        handles = [id for id in handles if id > 0]
        if (path := search_path()) != self._path:  # So that the tasks in a long queue share one list.
            self._path = path
        self._members[task] = member = _Member(self._collector, task, self._end)
        self._post(member.spawn, options._replace(team=self._team), self._path, handles)
        if fault := self._collector.fault:
            self._fail(fault)

    @property
    def cluster_slots(self) -> int:
        """How many workers the cluster can run at once, as last heard."""
        return sum(self._collector.ledger.teams.slots.copy().values())

    def tasks(self) -> list[QueuedTask]:
        """Those that have not ended, oldest first."""
        return list(self._members)

    def stop(self, task: QueuedTask | None = None, *, at_once: bool = False) -> None:
        """Withdraw one task, or all, or cancel the worker if it has begun. `at_once` gives it no grace."""
        self._post(self._stop, task, at_once)

    def finish(self, then: Callable[[], None]) -> None:
        """Call `then` once every task has ended. No more may be added."""
        self._on_finish = then
        self._post(self._check_finished)
        if fault := self._collector.fault:
            self._fail(fault)

    def _stop(self, only: QueuedTask | None, at_once: bool) -> None:
        # From the back, so that no task gets the turn of one that was stopped before it.
        for task in [only] if only else reversed(self.tasks()):
            if member := self._members.get(task):
                member.stop(at_once)

    def _end(self, task: QueuedTask, result: Ending) -> None:
        with self._ending:
            if task in self._members:
                task.end(result)
                self._members.pop(task, None)
            self._check_finished()

    def _check_finished(self) -> None:
        if (then := self._on_finish) and not self._members:
            self._on_finish = None
            then()

    def _fail(self, fault: ExecutorFault) -> None:
        for task in self.tasks():
            self._collector.has_raised_fault = True
            self._end(task, fault)
        self._check_finished()
