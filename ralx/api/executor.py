"""`ralx.Executor`: the `concurrent.futures` interface, with a process for each task."""

import concurrent.futures
import copy
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Self, TypeVar

from ralx.api.futures import Pool, TaskFuture
from ralx.api.grants import Path
from ralx.api.mapping import map_in_order
from ralx.api.options import (
    Place,
    Profiles,
    Resources,
    check_process_arguments,
    grant_of,
    modules_of,
    packed_grant,
    placed,
    seats_of,
    size_of,
)
from ralx.api.overrides import Overrides, Variables
from ralx_workers import CEILING, LOST_AFTER, Limits, SpawnOptions
from ralx_workers.sandbox.policy import Grant

if TYPE_CHECKING:
    from multiprocessing.context import BaseContext

    from ralx.api.clusters import ClusterLike

P = ParamSpec("P")
T = TypeVar("T")


class Executor(concurrent.futures.Executor):
    """Runs each task in a process of its own, so a task that crashes fails only its own future."""

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: "BaseContext | None" = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        *,
        max_tasks_per_child: int | None = None,
        ceiling: float = CEILING,
        memory: int | str | None = None,
        max_processes: int | None = None,
        capabilities: Profiles = (),
        preload: Sequence[str] = (),
        warm: bool = True,
        cluster: "ClusterLike | None" = None,
        lost_after: float = LOST_AFTER,
    ) -> None:
        """The first five arguments are `ProcessPoolExecutor`'s. The rest are as in `Session`.

        `max_workers` tasks run at once, by default one for each CPU, or for each slot of the `cluster`.
        `initializer(*initargs)` runs in each task's process.
        `mp_context` and `max_tasks_per_child` are only checked, since no process is reused.
        If `warm`, the installed packages that tasks import are imported once, where a fork does them no harm.
        """
        seats, modules = seats_of(max_workers), modules_of(preload)
        self._has_cluster = cluster is not None
        check_process_arguments(mp_context, initializer, max_tasks_per_child)
        limits = Limits(ceiling, size_of(memory), max_processes)
        self._options = SpawnOptions("", output="redrawn", limits=limits, delivers=False).checked()
        self._overrides = Overrides()
        self._confine(grant_of(capabilities, self._has_cluster))
        setup = None if initializer is None else partial(initializer, *initargs)
        make_pool = partial(Pool, seats, modules, setup, bool(warm), grant=self._overrides.grant)
        if cluster is not None:
            from ralx.api.clusters import cluster_of

            # Tasks run no ral, and so its launchers need none of ral's modules.
            spec = cluster_of(cluster, lost_after, ())._replace(preload=modules)
            make_pool = partial(make_pool, spec, follows_cluster=max_workers is None, keeps=cluster)
        self._pools = _Pools(make_pool)
        # An asynchronous object's scheduler may be on the event loop that this wait would block.
        if cluster is not None and not getattr(cluster, "asynchronous", False):
            self._pool.reach_cluster()

    def with_options(
        self,
        *,
        timeout: float | None = None,
        memory: int | str | None = None,
        max_processes: int | None = None,
        capabilities: Profiles = (),
        retries: int | None = None,
        backoff: float | None = None,
        env: Variables | None = None,
        cwd: Path | None = None,
        on: Place | None = None,
        resources: Resources | None = None,
        capture: bool | None = None,
    ) -> Self:
        """A view of this executor that shares its queue and its `shutdown`, but gives tasks other options.

        The limits replace the executor's, and `timeout` counts from an attempt's start. `capabilities` can
        only narrow the executor's. `retries`, `backoff`, `on` and `resources` are as in `Session.spawn`.
        `env` is laid over the caller's environment, and a value of None removes a variable.
        With `capture`, what a task prints is not passed on, but kept as its future's `stdout` and `stderr`.
        """
        if not isinstance(capture, bool | None):
            raise TypeError(f"capture takes True or False, not {capture!r}")
        view, options = copy.copy(self), placed(self._options, on, resources)
        view._options = options._replace(
            limits=Limits(timeout, size_of(memory), max_processes).checked().over(options.limits),
            retries=options.retries if retries is None else retries,
            backoff=options.backoff if backoff is None else backoff,
            output=options.output if capture is None else "kept" if capture else "redrawn",
        ).checked()
        view._overrides = self._overrides.changed(env, cwd)
        view._confine(self._overrides.grant + grant_of(capabilities, self._has_cluster))
        return view

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> TaskFuture[T]:
        """Queue `fn(*args, **kwargs)`, with the arguments, directory and environment as they are now."""
        return self._pool.submit(fn, args, kwargs, self._options, self._overrides)

    async def run(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """`submit`, for asyncio. Cancelling it stops the task as `kill` does, and waits until it is gone."""
        import asyncio

        loop, ended = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: object) -> None:
            with suppress(RuntimeError):  # The loop is closed.
                loop.call_soon_threadsafe(ended.set)

        future = self.submit(fn, *args, **kwargs)
        try:
            future.add_done_callback(wake)
            await ended.wait()
        except BaseException as stop:
            self.kill(future)
            if isinstance(stop, asyncio.CancelledError):
                await ended.wait()
            raise
        if future.cancelled():
            raise asyncio.CancelledError
        return future.result()

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """The results in order. Each `chunksize` calls are one task, in one process, and fail together.

        With `buffersize`, the iterables are read only that many tasks ahead of the results.
        No future is given, so under `capture` the prints are dropped.
        """
        return map_in_order(self.submit, fn, iterables, timeout, chunksize, buffersize)

    def share(self, obj: object, /) -> Any:
        """Pickle `obj` once, and give a reference that a task receives as the object, as it is now.

        Its large arrays are mapped copy-on-write. They are freed with the reference and its last task.
        """
        return self._pool.share(obj)

    def kill(self, future: Future[Any]) -> None:
        """Cancel a queued task, or stop a running one and its tree. The latter fails with `WorkerError`."""
        self._pool.kill(future)

    def terminate_workers(self) -> None:
        """Shut down without waiting: cancel what is queued, and stop each running task as `kill` does."""
        self._pool.abort()

    def kill_workers(self) -> None:
        """As `terminate_workers`, but by SIGKILL at once, so that no `finally` block runs."""
        self._pool.abort(at_once=True)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more tasks. If the wait is interrupted, every task is stopped."""
        self._pool.shutdown(wait, cancel_futures)
        # It is loaded only if some profile has any.
        if wait and (placeholders := sys.modules.get("ralx_workers.sandbox.placeholders")):
            placeholders.release()

    def __exit__(
        self, kind: type[BaseException] | None, fault: BaseException | None, frames: TracebackType | None
    ) -> Literal[False]:
        if isinstance(fault, KeyboardInterrupt):
            # The terminal's Ctrl-C does not reach workers, each of which is in a session of its own.
            self._pool.abort()
        self.shutdown()
        return False

    @property
    def _pool(self) -> Pool:
        return self._pools.own()

    @property
    def _max_workers(self) -> int:
        """dask and others read this attribute of the standard library's executors."""
        return self._pool.width

    def _confine(self, grant: Grant) -> None:
        self._overrides = self._overrides._replace(grant=grant)
        self._options = self._options._replace(grant=packed_grant(grant, self._has_cluster))


class _Pools:
    """An executor and its views share one. Once it is garbage, the pool ends after its last task.

    After a fork, each process has a pool of its own. But one that was in use stays its parent's, and refuses:
    the child has none of its threads, and could wait for ever on its futures or locks.
    """

    def __init__(self, make: Callable[[], Pool]) -> None:
        self._make = make
        self._by_pid: dict[int, Pool] = {}
        self.own()

    def own(self) -> Pool:
        if (pool := self._by_pid.get(pid := os.getpid())) is None:
            for inherited in self._by_pid.copy().values():
                if inherited.is_used:
                    return inherited
            pool = self._make()
            pool.is_shut = any(inherited.is_shut for inherited in self._by_pid.copy().values())
            # No lock settles a race here, since a fork could have copied it while it was held.
            pool = self._by_pid.setdefault(pid, pool)
            weakref.finalize(self, pool.end_when_idle).atexit = False
        return pool


def register_joblib() -> None:
    """Let `joblib.parallel_config(backend="ralx")` run joblib's calls as tasks of an executor.

    Its further keywords are `preload`, `warm`, `cluster`, `lost_after` and those of `Executor.with_options`.
    """
    try:
        import joblib
    except ModuleNotFoundError:
        raise ModuleNotFoundError("register_joblib needs joblib: pip install joblib", name="joblib") from None
    from ralx.api.joblib_backend import RalxBackend

    joblib.register_parallel_backend("ralx", RalxBackend)
