"""The supervisor: a host's one way to its workers, its boundary and its port.

The machinery behind it is imported on first use, so that a script which never spawns pays nothing for it.
"""

import atexit
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from ralx_workers.cancellation import Cancellation
from ralx_workers.data import Data
from ralx_workers.events import Delivery, Event, WorkerInfo
from ralx_workers.limits import UNLIMITED, Limits
from ralx_workers.port import Port, Refused, Report, Surfaced, Task, Team, Via, WorkerRef
from ralx_workers.wire.codec import encode

if TYPE_CHECKING:
    from ralx_workers.host.collector import Collector
    from ralx_workers.host.task_queue import TaskQueue
    from ralx_workers.sandbox.policy import Grant
    from ralx_workers.state.record import Record

T = TypeVar("T")


class Supervisor:
    """Any thread may call any method. Nothing is started until the first spawn."""

    def __init__(
        self,
        *,
        observe: Callable[[Event], None],
        ceiling: float = 3600,
        memory: int | None = None,
        max_processes: int | None = None,
        grace: float = 2.0,
        max_workers: int | None = None,
        preload: Sequence[str] = (),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`observe` runs on the collector's thread, so it must be quick and may call only `running`.

        Watched `Output` alone is observed on a second thread, where it may take its time.
        `ceiling`, `memory` and `max_processes` are the `Limits` of a worker that is given no others.
        `grace` is how long a worker has for its cleanups between SIGTERM and the kill of its tree.
        `preload` names modules to import once, in the launcher.
        `clock` times workers. If it jumps, the next `join`, `poll` or `deliver` makes the reaper look again.
        """
        if max_workers is not None and max_workers < 1:
            raise ValueError(f"max_workers must be at least 1, not {max_workers}")
        if not (ceiling > 0 and grace >= 0):
            raise ValueError(
                f"the ceiling must be above 0 and the grace at least 0, not {ceiling} and {grace}"
            )
        self._observe = observe
        self._rules = Limits(float(ceiling), memory, max_processes).checked(), grace, max_workers
        self._preload = tuple(preload)
        self._clock = clock
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._collector: Collector | None = None
        self._closed = False

    def port(self, frame: Callable[[Surfaced, Via], None]) -> Port:
        """The host's port for one turn, in the current generation. `frame` runs on the calling thread."""
        return _HostPort(self, frame, self._collector.ledger.inbox.generation if self._collector else 0)

    def errands(self, seats: int) -> "TaskQueue":
        """A line of tasks, of which `seats` run at once. It needs a supervisor without `max_workers`."""
        from ralx_workers.host.task_queue import TaskQueue

        collector = self._start()
        collector.call(collector.start_echo)
        return TaskQueue(collector, seats)

    def deliver(
        self,
        receive: Callable[[Delivery], None],
        timeout: float | None = 0,
        scope: Cancellation | None = None,
    ) -> int:
        """The boundary: hand over each due delivery, in order of completion, and return how many there were.

        Waits up to `timeout` for the first, unless no worker is live and the inbox is empty, and raises
        `Cancelled` if `scope` is cancelled meanwhile. If `receive` raises, that delivery and the later ones
        stay in the inbox.
        """
        if self._collector is None:
            return 0
        from ralx_workers.host import port as host_side

        return host_side.deliver(self._open(), receive, timeout, scope)

    def wait(self, timeout: float | None, scope: Cancellation | None = None) -> bool:
        """Wait as `deliver` does, but hand nothing over. False means that nothing is left to wait for."""
        if self._collector is None:
            return False
        from ralx_workers.host import port as host_side

        return host_side.wait_for_due(self._collector, timeout, scope)

    def fileno(self) -> int:
        """A descriptor that is readable while a delivery may be due. Only wait on it; `close` closes it."""
        collector = self._open()
        return collector.call(collector.due_descriptor)

    def running(self) -> list[WorkerInfo]:
        records = self._collector.ledger.live.copy().values() if self._collector else ()
        return [record.info() for record in records if record.state == "running"]

    def cancel(self, worker: int) -> None:
        """Cancel by id, for a host that lists workers and holds no handles. One that has ended is left be."""
        collector = self._open()

        def job() -> None:
            if (record := collector.ledger.live.get(worker)) is not None:
                collector.ledger.cancel(record)

        collector.call(job)

    def clear(self, cancel: bool = True) -> None:
        """Start a generation: nothing from before, or from a port taken before, will be shown (D10)."""
        collector = self._open()
        collector.call(lambda: collector.ledger.clear(cancel))

    def close(self, receive: Callable[[Delivery], None] | None = None) -> None:
        """Refuse new spawns, stop every worker, then deliver each batch or report it as dropped (D16).

        If this is interrupted, workers lose the rest of their grace and undelivered batches are dropped.
        Handles still give their results afterwards.
        """
        with self._lock:
            self._closed = True
            collector = self._collector
        # A child that the program forked runs its exit handlers too, but owns none of this.
        if collector is None or os.getpid() != self._pid:
            return
        try:
            collector.call(collector.ledger.close)
            collector.until(lambda: not collector.ledger.live, lambda reply: reply.wait())
            if receive is not None:
                self.deliver(receive)
        finally:
            collector.shut()
            atexit.unregister(self.close)

    def _start(self) -> "Collector":
        collector = self._open()
        try:
            collector.start()
        except (OSError, RuntimeError) as fault:
            raise Refused(f"cannot start a worker: {getattr(fault, 'strerror', None) or fault}") from None
        return collector

    def _open(self) -> "Collector":
        if os.getpid() != self._pid:
            raise Refused("this session belongs to the process that made it: make a new one after a fork")
        with self._lock:
            if self._collector is None:
                try:
                    from ralx_workers.host import collector
                    from ralx_workers.state import ledger
                except OSError as fault:
                    raise Refused(f"cannot load the executor: {fault.strerror}") from None
                rules = ledger.Rules(*self._rules)
                self._collector = collector.Collector(self._observe, rules, self._preload, self._clock)
                if self._closed:
                    self._collector.shut()
                else:
                    atexit.register(self.close)
            return self._collector


class _HostPort:
    def __init__(self, supervisor: Supervisor, frame: Callable[[Surfaced, Via], None], generation: int):
        self._open = supervisor._open
        self._start = supervisor._start
        self._frame = frame
        self._generation = generation

    def spawn(
        self,
        task: Task,
        label: str,
        *,
        held: bool = False,
        watched: bool = False,
        team: Team | None = None,
        scope: Cancellation | None = None,
        limits: Limits = UNLIMITED,
        grant: "Grant" = (),
        own_boundary: bool = False,
    ) -> WorkerRef:
        if scope is not None:
            scope.check()
        collector = self._start()
        from ralx_workers.host import port as host_side

        terms = held, watched, team, scope, limits.checked(), grant, own_boundary
        return host_side.spawn(collector, self._generation, task, label, *terms)

    def join(self, handles: Sequence[WorkerRef], scope: Cancellation) -> tuple[int, Report]:
        scope.check()
        collector = self._open()
        from ralx_workers.host import port as host_side

        return host_side.join(collector, handles, scope, self._frame)

    def poll(self, handle: WorkerRef) -> Report:
        from ralx_workers.host import port as host_side

        return self._with_record(handle, host_side.snapshot)

    def cancel(self, handle: WorkerRef) -> None:
        self._with_record(handle, lambda collector, record: collector.ledger.cancel(record))

    def is_cancelled(self, handle: WorkerRef) -> bool:
        return self._with_record(handle, lambda _, record: record.cancelled)

    def has_settled(self, handle: WorkerRef) -> bool:
        return self._with_record(handle, lambda _, record: record.outcome is not None)

    def pid(self, handle: WorkerRef) -> int:
        return self._with_record(handle, lambda _, record: record.pid)

    def release(self, handle: WorkerRef) -> None:
        self._with_record(handle, lambda collector, record: collector.ledger.release(record))

    def surface(self, value: Data, *, io: bool = False) -> None:
        encode(value)  # Refuse here what a worker would be refused.
        self._frame(Surfaced(None, value, io), "live")

    def notify(self, value: Data) -> None:
        body, collector = encode(value), self._open()
        if collector.ledger.closed:
            raise Refused("the session is closed, so it has no boundary to notify")
        collector.call(lambda: collector.ledger.inbox.notify(collector.foreground, self._generation, body, 0))

    def _with_record(self, handle: WorkerRef, job: Callable[["Collector", "Record"], T]) -> T:
        from ralx_workers.wire.pickling import id_of

        collector = self._open()
        id = id_of(handle, collector.owner)
        return collector.call(lambda: job(collector, collector.ledger.find(id)))
