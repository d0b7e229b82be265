"""An executor's pool: its futures, the one thread that completes them, and its shutdown.

The collector starts each task as a seat comes free. Loading a result and running callbacks run the program's
own code, which may be slow. They have a thread of their own, so that they delay no task.
"""

import atexit
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar, cast

from ralx.api import handle, pool_errors, warming
from ralx.api.in_worker import CallableTask, CallerEnvironment
from ralx.api.large_pickles import LargePickles
from ralx.api.options import label_of
from ralx.api.overrides import Overrides
from ralx.api.packing import Packer
from ralx_workers import Cluster, ExecutorFault, Port, Refused, Report, Rules, SpawnOptions, Task, system
from ralx_workers.host.supervisor import Supervisor
from ralx_workers.host.task_queue import TaskQueue
from ralx_workers.sandbox.policy import Grant
from ralx_workers.wire.shared import Shared
from ralx_workers.wire.surroundings import Surroundings

T = TypeVar("T")


class TaskFuture(Future[T]):
    """A future that refers to its task until the task ends."""

    stdout: bytes | None = None
    """Under `capture`, what all its attempts printed. It is empty until the future is done."""
    stderr: bytes | None = None
    _task: "_Task | None" = None

    def cancel(self) -> bool:
        """As for any future, this succeeds only while the task is queued, or waits for a machine."""
        task = self._task
        if not super().cancel():
            return False
        # Notify the future's waiters now. Otherwise they would wait until the task's turn in the queue.
        if task is not None:
            task.begin()
            task.queue.stop(task)
        return True


def _future(options: SpawnOptions) -> TaskFuture[Any]:
    future: TaskFuture[Any] = TaskFuture()
    if options.output == "kept":
        future.stdout = future.stderr = b""
    return future


class _Task:
    """A queued task keeps its own pickle. Tasks in a row share one copy of the caller's environment."""

    __slots__ = ("_end_loans", "_is_running", "_results", "_unclaimed", "future", "queue")

    def __init__(
        self,
        queue: TaskQueue,
        results: "_Results",
        future: TaskFuture[Any],
        call: CallableTask,
        end_loans: Callable[[], None] | None,
    ) -> None:
        self.queue = queue
        self._end_loans = end_loans
        self._results = results
        self._unclaimed = [call]
        """Only the thread that pops this updates the future, so that happens once."""
        self._is_running = False
        self.future = future
        self.future._task = self

    def begin(self) -> Task | None:
        with suppress(IndexError):
            call = self._unclaimed.pop()
            # The program may have given it a result itself, as a watchdog does.
            is_answered = self.future.done() and not self.future.cancelled()
            self._is_running = not is_answered and self.future.set_running_or_notify_cancel()
            return call.to_send() if self._is_running else None
        return None

    def end(self, result: Report | Exception) -> None:
        self.future._task = None
        if self._end_loans is not None:
            self._end_loans()
        if self._is_running or self.begin():
            self._results.put((self.future, result))


_Results = SimpleQueue[tuple[TaskFuture[Any], Report | Exception] | None]


class _Caller(NamedTuple):
    here: CallerEnvironment
    is_distant: bool
    sent: CallerEnvironment
    surroundings: bytes


def _failed(fault: BaseException, options: SpawnOptions) -> TaskFuture[Any]:
    """If `submit` had it in a variable, the fault's traceback would keep it and the arguments in a cycle."""
    future = _future(options)
    future.set_exception(fault)
    return future


class Pool:
    """Any thread may use it. Nothing is started until the first task."""

    def __init__(
        self,
        seats: int,
        preload: list[str],
        initializer: Callable[[], object] | None,
        warm: bool,
        cluster: Cluster | None = None,
        *,
        follows_cluster: bool = False,
        keeps: object = None,
        grant: Grant = (),
    ) -> None:
        """If it `follows_cluster`, the `seats` are only for tasks that stay here.

        It `keeps` the program's cluster object, which would close once it is garbage.
        """
        self._has_cluster, self._follows_cluster, self._kept = cluster is not None, follows_cluster, keeps
        self._seats = seats
        self._supervisor = Supervisor(
            warming.observe, Rules(cluster=cluster), preload=preload, warms=warm, grant=grant
        )
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._queues: list[TaskQueue] = []
        """The last takes the tasks that stay here, and the first the others. There may be only one."""
        self._results: _Results = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._ended = threading.Event()
        self.is_shut = False
        self._caller: _Caller | None = None
        self._packer = Packer(initializer, LargePickles().pack)

    def reach_cluster(self) -> None:
        try:
            self._open()
            self._supervisor.reach_cluster()
        except BaseException as fault:
            self.shutdown(wait=True, cancel_futures=False)
            if isinstance(fault, Refused):
                raise RuntimeError(str(fault)) from None
            raise

    @property
    def width(self) -> int:
        """How many tasks can run at once. While a cluster has no workers, it is as if there were none."""
        return (self._follows_cluster and self._queues and self._queues[0].cluster_slots) or self._seats

    def submit(
        self,
        function: Callable[..., T],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        options: SpawnOptions,
        overrides: Overrides,
    ) -> TaskFuture[T]:
        is_distant = self._has_cluster and not options.is_local
        queue = self._open()[0 if is_distant else -1]
        try:
            here = overrides.over(CallerEnvironment.here())
            call, loans = self._packer.pack(function, args, kwargs, options, bool(options.grant), is_distant)
        except (TypeError, FileNotFoundError) as fault:
            return _failed(pool_errors.of_submit(fault), options)
        caller = self._shared(here._replace(is_captured=options.output == "kept"), is_distant)
        options = options._replace(
            label=label_of(function),
            surroundings=caller.surroundings,
            host_environment=caller.here.environment if is_distant else b"",
        )
        work = CallableTask(call, caller.sent)
        task = _Task(queue, self._results, _future(options), work, loans.end if loans else None)
        with self._lock:
            self._open()
            queue.add(task, options, call.handles)
        return task.future

    def _shared(self, here: CallerEnvironment, is_distant: bool) -> _Caller:
        """Tasks in a row share one copy."""
        if (latest := self._caller) is None or (latest.here, latest.is_distant) != (here, is_distant):
            # Nothing is warmed with a cluster, and the surroundings would carry the host's variables to it.
            where = b"" if self._has_cluster else Surroundings.pack(*here[:4])
            sent = here.for_another_machine() if is_distant else here
            latest = self._caller = _Caller(here, is_distant, sent, where)
        return latest

    def share(self, value: object) -> Shared:
        if self.is_shut:
            raise RuntimeError("cannot share an object after shutdown")
        try:
            return Shared(value)
        except Refused as refusal:
            fault = TypeError(str(refusal))
            fault.__cause__ = refusal.__cause__
            raise pool_errors.of_submit(fault) from fault.__cause__

    @property
    def is_used(self) -> bool:
        return bool(self._queues)

    def kill(self, future: Future[Any]) -> None:
        if not isinstance(future, TaskFuture):
            raise TypeError(f"kill takes a future from a ralx.Executor's submit, not {future!r}")
        if not future.cancel() and (task := future._task) is not None:
            task.queue.stop(task)

    def shutdown(self, wait: bool, cancel_futures: bool) -> None:
        if os.getpid() != self._pid:
            return
        try:
            # Nothing is spared for a cluster, where a task may wait for a machine for ever.
            spared = 0 if self._has_cluster else self._seats
            self._shut(spared if cancel_futures else None)
            if wait:
                self._wait()
        except BaseException:
            self.abort()
            self._wait()
            raise

    def abort(self, *, at_once: bool = False) -> None:
        """Cancel what is queued, and stop what runs."""
        if os.getpid() == self._pid:
            self._shut(spared=0)
            for queue in self._queues:
                queue.stop(at_once=at_once)

    def end_when_idle(self) -> None:
        """End after the last task. A finaliser may call this."""
        if self._queues and os.getpid() == self._pid:
            then: Callable[[], None] = partial(self._results.put, None)
            for queue in self._queues:
                then = partial(queue.finish, then)
            then()

    def _shut(self, spared: int | None) -> None:
        """Cancel all but the first `spared` tasks. One with a seat may not have its process yet."""
        with self._lock:
            self.is_shut = True
        self.end_when_idle()
        if spared is not None:
            futures = (cast(_Task, task).future for queue in self._queues for task in queue.tasks())
            wanted = [future for future in futures if not future.cancelled()]
            # Cancel from the back, so that a seat which comes free meanwhile starts only one task.
            for future in reversed(wanted[spared:]):
                future.cancel()

    def _wait(self) -> None:
        # A callback cannot wait for its own thread.
        if self._queues and self._thread not in (None, threading.current_thread()):
            self._ended.wait()

    def _at_exit(self) -> None:
        """Tasks left to finish by `shutdown(wait=False)` do so, as `concurrent.futures` promises."""
        with suppress(KeyboardInterrupt):
            if not self.is_shut:
                self.abort()
            self.shutdown(wait=True, cancel_futures=False)

    def _open(self) -> list[TaskQueue]:
        if os.getpid() != self._pid:
            raise RuntimeError("this executor was used by another process: make a new one after a fork")
        with self._lock:
            if self.is_shut:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if not self._queues:
                try:
                    queues = [self._supervisor.task_queue(self._seats)]
                    if self._follows_cluster:
                        queues.insert(0, self._supervisor.task_queue(self._seats, follows_cluster=True))
                    thread = threading.Thread(target=self._serve, name="ralx-results", daemon=True)
                    # The thread exits unless it is `self._thread`, so an interrupt cannot leave two running.
                    system.start_thread(thread)
                except (Refused, OSError) as fault:
                    raise pool_errors.of_start(fault) from None
                self._thread, self._queues = thread, queues
                atexit.register(self._at_exit)
            return self._queues

    def _serve(self) -> None:
        with self._lock:
            if self._thread is not threading.current_thread():
                return
        try:
            while ending := self._results.get():
                try:
                    self._complete(*ending)
                except BaseException:  # A callback's `sys.exit` must not leave other futures unfinished.
                    system.report_exception()
                del ending
            with suppress(ExecutorFault):  # Every affected future has already reported it.
                self._supervisor.close()
        finally:
            self._packer.close()
            atexit.unregister(self._at_exit)
            self._ended.set()

    def _complete(self, future: TaskFuture[Any], report: Report | Exception) -> None:
        if isinstance(report, Exception):
            future.set_exception(pool_errors.of_start(report))
            return
        if future.stdout is not None:
            future.stdout, future.stderr = report.stdout, report.stderr
        try:
            value = handle.value_of(report, self._connect)
        except BaseException as fault:
            # Drop our frames, which would keep the future and its pickle in a cycle.
            future.set_exception(pool_errors.of_task(fault.with_traceback(None), report.outcome))
        else:
            future.set_result(value)

    def _connect(self, cards: list[Any]) -> Port:
        return self._supervisor.port(lambda surfaced, via: None)
