"""Errands: tasks that wait in line for a seat, and whose results come back with no thread waiting for each.

They report to no boundary, so what they and their descendants surface is dropped as they settle.
"""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Protocol

from ralx_workers.host.collector import Collector
from ralx_workers.host.port import snapshot
from ralx_workers.limits import Limits
from ralx_workers.port import Refused
from ralx_workers.state.record import Record, SpawnRequest, Wait
from ralx_workers.wire.pickling import Pickled, WorkerReport

_NO_GENERATION = -1


class QueuedTask(Protocol):
    """Its methods are called on the collector's thread, so they must be quick."""

    label: str
    path: list[str]
    limits: Limits
    grant: bytes

    def begin(self) -> Pickled | None:
        """Its turn has come: give the task, or None if it is no longer wanted. It may raise `Refused`."""

    def end(self, report: WorkerReport | Refused) -> None: ...


class TaskQueue:
    """Any thread may call the public methods. None of them waits or takes a lock."""

    def __init__(self, collector: Collector, seats: int) -> None:
        self.owner = collector.owner
        self._collector = collector
        self._ledger = collector.ledger
        self._post = collector.loop.post
        self._seats = seats
        self._line: OrderedDict[QueuedTask, None] = OrderedDict()
        self._seated: dict[QueuedTask, Record] = {}
        self._finished: Callable[[], None] | None = None

    def add(self, errand: QueuedTask) -> None:
        self._line[errand] = None
        # Otherwise the errand that next gives up its seat will find this one.
        if len(self._seated) < self._seats:
            self._post(self._fill)

    def waiting(self) -> list[QueuedTask]:
        return list(self._line)

    def remove(self, errand: QueuedTask) -> bool:
        """Take one out of the line. If this is true, it will never be begun."""
        return self._line.pop(errand, self) is None

    def stop(self, errand: QueuedTask | None = None) -> None:
        """Cancel the worker of one that has begun, or of all."""
        self._post(self._stop, errand)

    def finish(self, then: Callable[[], None]) -> None:
        """Call `then` once every errand has ended. No more may be added."""
        self._finished = then
        self._post(self._fill)

    def _stop(self, only: QueuedTask | None) -> None:
        for errand, record in self._seated.items():
            if only is None or only is errand:
                self._ledger.cancel(record)

    def _fill(self) -> None:
        while len(self._seated) < self._seats:
            try:
                errand = self._line.popitem(last=False)[0]
            except KeyError:
                break
            try:
                if (task := errand.begin()) is not None:
                    self._seat(errand, task)
            except Refused as refusal:
                errand.end(refusal)
        if (then := self._finished) and not (self._seated or self._line):
            self._finished = None
            then()

    def _seat(self, errand: QueuedTask, task: Pickled) -> None:
        answer = partial(self._answered, errand)
        order = SpawnRequest(
            label=errand.label,
            held=False,
            watched=True,
            redraws=True,
            generation=_NO_GENERATION,
            path=errand.path,
            handles=[*task.handles],
            task=task.body,
            answer=answer,
            limits=errand.limits,
            grant=errand.grant,
        )
        self._seated[errand] = self._ledger.spawn(None, order)

    def _answered(self, errand: QueuedTask, answer: int | Refused | None) -> None:
        if not isinstance(answer, int):
            errand.end(answer or Refused("the task was withdrawn"))
            self._post(self._vacate, errand)
            return

        def settled(index: int, record: Record) -> None:
            errand.end(snapshot(self._collector, record))
            # The ledger is in the middle of settling it.
            self._post(self._vacate, errand)

        self._ledger.join(Wait(None, settled), [answer])

    def _vacate(self, errand: QueuedTask) -> None:
        record = self._seated.pop(errand)
        if record.outcome is not None:
            for wait in [wait for wait in record.waiters if wait.waiter is None]:
                self._ledger.leave(wait)
            self._ledger.drop(None, [record.id])
        self._fill()
