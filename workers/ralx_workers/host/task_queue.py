"""Tasks that run as one team, and whose results come back with no thread waiting for each. Host."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Protocol

from ralx_workers.host.collector import Collector
from ralx_workers.host.port import report_of
from ralx_workers.port import ExecutorFault, Refused, Report, SpawnOptions, Team
from ralx_workers.state.record import Record, SpawnRequest, Wait
from ralx_workers.wire.codec import Bytes
from ralx_workers.wire.pickling import pack, search_path


class QueuedTask(Protocol):
    """Its methods are called on the collector's thread, so they must be quick."""

    def begin(self) -> object | None:
        """Its turn has come: give the `Task` to run, or None if it is no longer wanted."""

    def end(self, result: Report | Refused | ExecutorFault) -> None:
        """Called once, also for a task that never began."""


class TaskQueue:
    """Any thread may call the public methods. None of them waits or takes a lock."""

    def __init__(self, collector: Collector, size: int) -> None:
        self._collector = collector
        self._ledger = collector.ledger
        self._post = collector.loop.post
        self._team = Team.new(size, fail_fast=False)
        self._tasks: dict[QueuedTask, Record | None] = {}
        self._path: list[str] = []
        self._on_finish: list[Callable[[], None]] = []
        collector.on_fault[self._fail] = None

    def add(self, task: QueuedTask, options: SpawnOptions, handles: list[int]) -> None:
        """`handles` are those that the task holds."""
        if (path := search_path()) != self._path:  # So that the tasks in a long queue share one list.
            self._path = path
        self._tasks[task] = None
        self._post(self._spawn, task, options._replace(team=self._team), self._path, handles)
        if fault := self._collector.fault:
            self._fail(fault)

    def tasks(self) -> list[QueuedTask]:
        """Those that have not ended, oldest first."""
        return list(self._tasks)

    def stop(self, task: QueuedTask | None = None) -> None:
        """Withdraw one task, or all, or cancel the worker if it has begun."""
        self._post(self._stop, task)

    def finish(self, then: Callable[[], None]) -> None:
        """Call `then` once every task has ended. No more may be added."""
        self._on_finish.append(then)
        self._post(self._check_finished)
        if fault := self._collector.fault:
            self._fail(fault)

    def _spawn(self, task: QueuedTask, options: SpawnOptions, path: list[str], handles: list[int]) -> None:
        begin, answer = partial(self._begin, task), partial(self._answered, task)
        request = SpawnRequest(options, self._ledger.inbox.generation, path, handles, begin, answer)
        try:
            record = self._ledger.spawn(None, request)
        except Refused as refusal:
            self._end(task, refusal)
        else:
            if task in self._tasks:
                self._tasks[task] = record

    def _begin(self, task: QueuedTask) -> Bytes | None:
        work = task.begin()
        return None if work is None else pack(work, "the task", self._collector.owner).body

    def _answered(self, task: QueuedTask, answer: int | Refused | None) -> None:
        if not isinstance(answer, int):
            self._end(task, answer or Refused("the task was withdrawn"))
            return

        def settled(index: int, record: Record) -> None:
            self._end(task, report_of(self._collector, record))
            # Later, because the ledger is half way through settling it.
            self._post(self._ledger.waits.leave, wait)
            self._collector.owner(answer)

        self._ledger.waits.join(wait := Wait(None, settled), [answer])

    def _stop(self, only: QueuedTask | None) -> None:
        # From the back, so that no task gets the turn of one that was stopped before it.
        for task in [only] if only else reversed(self.tasks()):
            if record := self._tasks.get(task):
                (self._ledger.withdraw if record.state == "queued" else self._ledger.cancel)(record)

    def _end(self, task: QueuedTask, result: Report | Refused | ExecutorFault) -> None:
        # The pop decides, since two threads may be here after a fault.
        if self._tasks.pop(task, self) is not self:
            task.end(result)
        self._check_finished()

    def _check_finished(self) -> None:
        with suppress(IndexError):
            while not self._tasks:
                self._on_finish.pop()()

    def _fail(self, fault: ExecutorFault) -> None:
        for task in self.tasks():
            self._collector.has_raised_fault = True
            self._end(task, fault)
        self._check_finished()
