"""The supervisor: a host's one way to its workers, its boundary and its port. Host, on any thread.

The collector behind it is imported on first use, so that a script which never spawns pays nothing for it.
"""

import atexit
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from ralx_workers.cancellation import GRACE, Cancellation
from ralx_workers.data import Data
from ralx_workers.events import Event
from ralx_workers.limits import Rules
from ralx_workers.options import SpawnOptions, Team
from ralx_workers.port import (
    BoundaryPort,
    ExecutorFault,
    HandOver,
    Port,
    Refused,
    Report,
    Show,
    Task,
    WorkerRef,
)
from ralx_workers.results import Delivery, NewOutput, Progress, Surfaced, TeamNews, WorkerInfo
from ralx_workers.wire.codec import encode

if TYPE_CHECKING:
    from ralx_workers.host.backend import MakeBackend
    from ralx_workers.host.collector import Collector
    from ralx_workers.host.port import HostRequests
    from ralx_workers.host.task_queue import TaskQueue
    from ralx_workers.sandbox.policy import Grant


class Supervisor(BoundaryPort):
    """Nothing starts before the first spawn. Once the collector has failed, calls raise `ExecutorFault`."""

    def __init__(
        self,
        observe: Callable[[Event], None],
        rules: Rules = Rules(),  # noqa: B008
        preload: Sequence[str] = (),
        backend: "MakeBackend | None" = None,
        warms: bool | None = None,
        grant: "Grant" = (),
    ) -> None:
        """`observe` must be quick and may call only `running`, since it runs on the collector's thread.

        There are two exceptions. `SlowImport`, `ClusterTrouble` and `Output` that is not `kept` have a second
        thread, where they may take their time. `Awaited` is observed on the thread that awaited.
        The local launcher imports the modules in `preload` once. Another `backend` takes its place.
        Unless `warms` is None, the supervisor follows the imports of tasks that have `surroundings`.
        `grant` is one that every task will have. The launcher starts without the variables that it hides.
        """
        self._observe = observe
        self._rules = rules.checked()._replace(network=rules.network or os.urandom(16).hex())
        self._preload = tuple(preload)
        self._backend = backend
        self._warms = warms
        self._grant = grant
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._requests: HostRequests | None = None
        self._collector: Collector | None = None
        self._is_closed = False

    def port(self, show: Show) -> Port:
        generation = self._collector.ledger.inbox.generation if self._collector else 0
        return _HostPort(self, self._open, show, generation, self._rules)

    def reach_cluster(self) -> None:
        """Wait until the scheduler of any `Rules.cluster` has answered, or raise `Refused`."""
        if cluster := self._rules.cluster:
            (collector := self._open().collector).prepare()
            with collector.expecting() as answer:
                collector.loop.submit(lambda: collector.cluster_backend(cluster).reach(answer.give))
                if why_not := answer.wait():
                    raise Refused(why_not)

    def task_queue(self, size: int, *, follows_cluster: bool = False) -> "TaskQueue":
        """A queue of tasks that are one `Team`. It needs a supervisor without `max_workers`."""
        from ralx_workers.host.task_queue import TaskQueue

        collector = self._open().collector
        collector.prepare()
        # Ahead of need, since tasks may begin at exit, when Python 3.12 starts no thread.
        with suppress(OSError):
            collector.watch_thread.start()
        team = Team.new(size, fail_fast=False, follows_cluster=follows_cluster)
        return TaskQueue(collector, team._replace(keeps_output=True))

    def hand_over(self) -> HandOver:
        if self._collector is None:
            return HandOver()
        from ralx_workers.host.port import HostHandOver

        return HostHandOver(self._open().collector)

    def is_due(self) -> bool:
        return self._collector is not None and self._collector.ledger.inbox.is_due()

    def wait(self, timeout: float | None, scope: Cancellation | None = None) -> bool:
        if (collector := self._collector) is None:
            return False
        ledger = collector.ledger
        with suppress(TimeoutError):
            collector.until(lambda: ledger.inbox.is_due() or ledger.is_idle, scope, timeout)
        return self.is_due() or not collector.call(lambda: ledger.is_idle)

    def fileno(self, *, quiet: bool = True) -> int:
        collector = self._open().collector
        return collector.call(partial(collector.due_descriptor, quiet))

    def running(self) -> list[WorkerInfo]:
        if self._collector is None or self._collector.fault is not None:
            return []
        ledger = self._collector.ledger
        return [ledger.info(record) for _, record in sorted(ledger.unsettled.copy().items())]

    def finished(self) -> list[WorkerInfo]:
        if (collector := self._collector) is None:
            return []
        return collector.call(lambda: [*map(collector.ledger.info, collector.ledger.history.records())])

    def read_log(self, worker: int) -> bytes:
        return self._open().read_listed_log(worker)

    def restart(self, worker: int) -> WorkerInfo:
        return self._open().restart(worker)

    def cancel(self, worker: int) -> None:
        ledger = (collector := self._open().collector).ledger
        collector.call(lambda: ledger.cancel(record) if (record := ledger.unsettled.get(worker)) else None)

    def clear(self, cancel: bool = True) -> None:
        collector = self._open().collector
        collector.call(partial(collector.ledger.clear, cancel))

    def close(self, receive: Callable[[Delivery], None] | None = None) -> None:
        """Refuse new spawns, stop every worker, then deliver each batch or report it as dropped (D16).

        If this is interrupted, workers lose the rest of their grace and undelivered batches are dropped.
        Handles still give their results afterwards. It raises a fault only if no other call has.
        """
        with self._lock:
            self._is_closed = True
            collector = self._collector
        # A child that the program forked runs its exit handlers too, but owns none of this.
        if collector is None or os.getpid() != self._pid:
            return
        was_raised = collector.has_raised_fault
        try:
            with suppress(ExecutorFault):
                collector.call(collector.ledger.close)
                # A worker that is still starting has no deadline, since the backend may be stuck.
                with suppress(TimeoutError):
                    collector.until(lambda: not collector.ledger.live, timeout=GRACE)
                collector.until(lambda: not any(r.state == "running" for r in collector.ledger.live.values()))
                if receive is not None:
                    self.deliver(receive)
        finally:
            collector.shut()
            atexit.unregister(self.close)
        if collector.fault is not None and not was_raised:
            collector.has_raised_fault = True
            raise ExecutorFault(*collector.fault.args)

    def _open(self) -> "HostRequests":
        if os.getpid() != self._pid:
            raise Refused("this session belongs to the process that made it: make a new one after a fork")
        with self._lock:
            if self._requests is None:
                try:
                    from ralx_workers.host import collector, local_backend, port

                    backend = self._backend or partial(
                        local_backend.LocalBackend, preload=self._preload, grant=self._grant
                    )
                    if self._warms is not None and not self._rules.cluster:
                        from ralx_workers.host.warming import WarmingBackend

                        backend = partial(
                            WarmingBackend, preload=self._preload, warms=self._warms, grant=self._grant
                        )
                except OSError as fault:
                    raise Refused(f"cannot load the executor: {fault.strerror}") from None
                made = collector.Collector(self._observe, self._rules, backend)
                self._collector, self._requests = made, port.HostRequests(made)
                if self._is_closed:
                    made.shut()
                else:
                    atexit.register(self.close)
            return self._requests


class _HostPort:
    host_environment = b""

    def __init__(
        self,
        boundary: BoundaryPort,
        open: Callable[[], "HostRequests"],
        show: Show,
        generation: int,
        rules: Rules,
    ) -> None:
        self.has_cluster, self.network = rules.cluster is not None, rules.network
        self._boundary = boundary
        self._open = open
        self._show = show
        self._generation = generation

    def spawn(
        self,
        task: Task,
        options: SpawnOptions,
        scope: Cancellation | None = None,
        needs: Sequence[WorkerRef] = (),
    ) -> WorkerRef:
        if scope is not None:
            scope.check()
        return self._open().spawn(task, options.checked(), self._generation, scope, needs)

    def join(self, handles: Sequence[WorkerRef], scope: Cancellation) -> tuple[int, Report]:
        scope.check()
        return self._open().join(handles, scope, self._show)

    def wait_ready(self, handle: WorkerRef, scope: Cancellation) -> WorkerInfo:
        return self._open().wait_ready(handle, scope)

    def follow(self, team: Team, scope: Cancellation, *, wants_room: bool) -> TeamNews:
        return self._open().follow(team, scope, wants_room)

    def read_log(self, handle: WorkerRef, *, only_new: bool = False) -> bytes:
        return self._open().read_log(handle, only_new)

    def wait_output(self, handle: WorkerRef, offset: int | None, scope: Cancellation) -> NewOutput:
        return self._open().wait_output(handle, offset, scope)

    def take_output(self, handle: WorkerRef, given: int, end: int) -> bool:
        return self._open().take_output(handle, given, end)

    def send_input(self, handle: WorkerRef, data: bytes, *, closes: bool = False) -> None:
        self._open().send_input(handle, data, closes)

    def poll(self, handle: WorkerRef) -> Report:
        return self._open().poll(handle)

    def info(self, handle: WorkerRef) -> WorkerInfo:
        return (host := self._open()).with_record(handle, host.collector.ledger.info)

    def cancel(self, handle: WorkerRef) -> None:
        (host := self._open()).with_record(handle, host.collector.ledger.cancel)

    def release(self, handle: WorkerRef) -> None:
        (host := self._open()).with_record(handle, host.collector.ledger.references.release)

    def surface(self, value: Data, *, io: bool = False) -> None:
        encode(value)  # Refuse here what a worker would be refused.
        self._show(Surfaced(None, value, io), "live")

    def notify(self, value: Data, *, paced: bool = False) -> None:
        body, collector = encode(value), self._open().collector
        if collector.ledger.is_closed:
            raise Refused("the session is closed, so it has no boundary to notify")
        collector.call(partial(collector.ledger.notify, None, self._generation, body))

    def report_readiness(self, complaint: str = "") -> None:
        raise Refused("only a worker can be ready")

    def report_counts(self, counts: Sequence[int]) -> None:
        raise Refused("only a worker has counts to report")

    def report_progress(self, progress: Progress) -> None:
        collector = self._open().collector
        collector.loop.submit(collector.ledger.progressed, None, self._generation, progress)

    def boundary(self) -> BoundaryPort:
        return self._boundary
