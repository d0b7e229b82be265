"""An executor's pool: its futures, the one thread that completes them, and its shutdown.

The collector starts each task as a seat comes free. Loading a result and running callbacks run the program's
own code, which may be slow. They have a thread of their own, so that they delay no task.
"""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar, cast

from ralx.api import handle, pool_errors, warming
from ralx.api.in_worker import CallableTask, CallerEnvironment
from ralx.api.large_pickles import LargePickles
from ralx.api.options import label_of
from ralx.api.overrides import Overrides
from ralx.api.packing import Packer
from ralx_workers import ExecutorFault, Port, Refused, Report, SpawnOptions, system
from ralx_workers.host.supervisor import Supervisor
from ralx_workers.host.task_queue import TaskQueue
from ralx_workers.wire.shared import Shared
from ralx_workers.wire.surroundings import Surroundings

T = TypeVar("T")


class _Future(Future[T]):
    """A future that refers to its task until the task ends."""

    _task: "_Task | None" = None

    def cancel(self) -> bool:
        """As for any future, this succeeds only while the task is queued."""
        task = self._task
        if not super().cancel():
            return False
        # Notify the future's waiters now. Otherwise they would wait until the task's turn in the queue.
        if task is not None:
            task.begin()
            task.queue.stop(task)
        return True


class _Task:
    """A queued task keeps its own pickle. Tasks in a row share one copy of the caller's environment."""

    __slots__ = ("_end_loans", "_is_running", "_results", "_unclaimed", "future", "queue")

    def __init__(
        self, queue: TaskQueue, results: "_Results", call: CallableTask, end_loans: Callable[[], None] | None
    ) -> None:
        self.queue = queue
        self._end_loans = end_loans
        self._results = results
        self._unclaimed = [call]
        """Only the thread that pops this updates the future, so that happens once."""
        self._is_running = False
        self.future: _Future[Any] = _Future()
        self.future._task = self

    def begin(self) -> CallableTask | None:
        with suppress(IndexError):
            call = self._unclaimed.pop()
            # The program may have given it a result itself, as a watchdog does.
            is_answered = self.future.done() and not self.future.cancelled()
            self._is_running = not is_answered and self.future.set_running_or_notify_cancel()
            return call if self._is_running else None
        return None

    def end(self, result: Report | Exception) -> None:
        self.future._task = None
        if self._end_loans is not None:
            self._end_loans()
        if self._is_running or self.begin():
            self._results.put((self.future, result))


_Results = SimpleQueue[tuple[Future[Any], Report | Exception] | None]


def _failed(fault: BaseException) -> Future[Any]:
    """If `submit` had it in a variable, the fault's traceback would keep it and the arguments in a cycle."""
    future: Future[Any] = _Future()
    future.set_exception(fault)
    return future


class Pool:
    """Any thread may use it. Nothing is started until the first task."""

    def __init__(
        self, seats: int, preload: list[str], initializer: Callable[[], object] | None, warm: bool
    ) -> None:
        self._seats = seats
        self._supervisor = Supervisor(warming.observe, preload=preload, warms=warm)
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._queue: TaskQueue | None = None
        self._results: _Results = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._ended = threading.Event()
        self.is_shut = False
        self._caller: tuple[CallerEnvironment, bytes] | None = None
        """The latest, with its packed surroundings. Tasks in a row share one copy of each."""
        self._packer = Packer(initializer, LargePickles().pack)

    def submit(
        self,
        function: Callable[..., T],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        options: SpawnOptions,
        overrides: Overrides,
    ) -> Future[T]:
        queue = self._open()
        try:
            here = overrides.over(CallerEnvironment.here())
            call, loans = self._packer.pack(function, args, kwargs, options, bool(options.grant))
        except (TypeError, FileNotFoundError) as fault:
            return _failed(pool_errors.of_submit(fault))
        if (latest := self._caller) is None or latest[0] != here:
            latest = self._caller = here, Surroundings.pack(*here)
        caller, where = latest
        task = _Task(queue, self._results, CallableTask(call, caller), loans.end if loans else None)
        with self._lock:
            self._open().add(
                task, options._replace(label=label_of(function), surroundings=where), call.handles
            )
        return task.future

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
        return self._queue is not None

    def kill(self, future: Future[Any]) -> None:
        if not isinstance(future, _Future):
            raise TypeError(f"kill takes a future from a ralx.Executor's submit, not {future!r}")
        if not future.cancel() and (task := future._task) is not None:
            task.queue.stop(task)

    def shutdown(self, wait: bool, cancel_futures: bool) -> None:
        if os.getpid() != self._pid:
            return
        try:
            self._shut(spared=self._seats if cancel_futures else None)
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
            if self._queue is not None:
                self._queue.stop(at_once=at_once)

    def end_when_idle(self) -> None:
        """End after the last task. A finaliser may call this."""
        if self._queue is not None and os.getpid() == self._pid:
            results = self._results
            self._queue.finish(lambda: results.put(None))

    def _shut(self, spared: int | None) -> None:
        """Cancel all but the first `spared` tasks. One with a seat may not have its process yet."""
        with self._lock:
            self.is_shut = True
        self.end_when_idle()
        if spared is not None and self._queue is not None:
            futures = (cast(_Task, task).future for task in self._queue.tasks())
            wanted = [future for future in futures if not future.cancelled()]
            # Cancel from the back, so that a seat which comes free meanwhile starts only one task.
            for future in reversed(wanted[spared:]):
                future.cancel()

    def _wait(self) -> None:
        # A callback cannot wait for its own thread.
        if self._queue is not None and self._thread not in (None, threading.current_thread()):
            self._ended.wait()

    def _at_exit(self) -> None:
        """Tasks left to finish by `shutdown(wait=False)` do so, as `concurrent.futures` promises."""
        with suppress(KeyboardInterrupt):
            if not self.is_shut:
                self.abort()
            self.shutdown(wait=True, cancel_futures=False)

    def _open(self) -> TaskQueue:
        if os.getpid() != self._pid:
            raise RuntimeError("this executor was used by another process: make a new one after a fork")
        with self._lock:
            if self.is_shut:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if self._queue is None:
                try:
                    queue = self._supervisor.task_queue(self._seats)
                    thread = threading.Thread(target=self._serve, name="ralx-results", daemon=True)
                    # The thread exits unless it is `self._thread`, so an interrupt cannot leave two running.
                    system.start_thread(thread)
                except (Refused, OSError) as fault:
                    raise pool_errors.of_start(fault) from None
                self._thread, self._queue = thread, queue
                atexit.register(self._at_exit)
            return self._queue

    def _serve(self) -> None:
        with self._lock:
            if self._thread is not threading.current_thread():
                return
        try:
            while ending := self._results.get():
                try:
                    self._complete(*ending)
                except BaseException:  # A callback's `sys.exit` must not leave other futures unfinished.
                    threading.excepthook(threading.ExceptHookArgs((*sys.exc_info(), self._thread)))
                del ending
            with suppress(ExecutorFault):  # Every affected future has already reported it.
                self._supervisor.close()
        finally:
            self._packer.close()
            atexit.unregister(self._at_exit)
            self._ended.set()

    def _complete(self, future: Future[Any], report: Report | Exception) -> None:
        if isinstance(report, Exception):
            future.set_exception(pool_errors.of_start(report))
            return
        try:
            value = handle.value_of(report, self._connect)
        except BaseException as fault:
            # Drop our frames, which would keep the future and its pickle in a cycle.
            future.set_exception(pool_errors.of_task(fault.with_traceback(None), report.outcome))
        else:
            future.set_result(value)

    def _connect(self, cards: list[Any]) -> Port:
        return self._supervisor.port(lambda surfaced, via: None)
