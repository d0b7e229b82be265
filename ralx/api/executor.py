"""`ralx.Executor`: the `concurrent.futures` interface, with a process for each task."""

import concurrent.futures
import copy
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Self, TypeVar

from ralx.api.futures import Pool
from ralx.api.mapping import map_in_order
from ralx.api.options import (
    Profiles,
    check_process_arguments,
    grant_of,
    modules_of,
    packed_grant,
    seats_of,
    size_of,
)
from ralx_workers import CEILING, Limits, SpawnOptions
from ralx_workers.sandbox.policy import Grant

if TYPE_CHECKING:
    from multiprocessing.context import BaseContext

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
    ) -> None:
        """The first five arguments are `ProcessPoolExecutor`'s. The rest are as in `Session`.

        `max_workers` tasks run at once, by default one for each CPU. `initializer(*initargs)` runs in each
        task's process. `mp_context` and `max_tasks_per_child` are only checked, since no process is reused.
        """
        self._max_workers = seats_of(max_workers)
        """dask and others read this attribute of the standard library's executors."""
        check_process_arguments(mp_context, initializer, max_tasks_per_child)
        limits = Limits(ceiling, size_of(memory), max_processes)
        self._options = SpawnOptions("", output="redrawn", limits=limits, delivers=False).checked()
        self._confine(grant_of(capabilities))
        setup = None if initializer is None else partial(initializer, *initargs)
        self._pool = Pool(self._max_workers, modules_of(preload), setup)
        self._pool_user = _PoolUser()
        weakref.finalize(self._pool_user, self._pool.end_when_idle).atexit = False

    def with_options(
        self,
        *,
        timeout: float | None = None,
        memory: int | str | None = None,
        max_processes: int | None = None,
        capabilities: Profiles = (),
        retries: int | None = None,
        backoff: float | None = None,
    ) -> Self:
        """A view of this executor that shares its queue and its `shutdown`, but gives tasks other options.

        The limits replace the executor's, and `timeout` counts from an attempt's start. `capabilities` can
        only narrow the executor's. `retries` and `backoff` are as in `Session.spawn`.
        """
        view, options = copy.copy(self), self._options
        view._options = options._replace(
            limits=Limits(timeout, size_of(memory), max_processes).checked().over(options.limits),
            retries=options.retries if retries is None else retries,
            backoff=options.backoff if backoff is None else backoff,
        ).checked()
        view._confine(self._grant + grant_of(capabilities))
        return view

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Queue `fn(*args, **kwargs)`, with the arguments, directory and environment as they are now."""
        return self._pool.submit(fn, args, kwargs, self._options)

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

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more tasks. If the wait is interrupted, every task is stopped."""
        self._pool.shutdown(wait, cancel_futures)

    def __exit__(
        self, kind: type[BaseException] | None, fault: BaseException | None, frames: TracebackType | None
    ) -> Literal[False]:
        if isinstance(fault, KeyboardInterrupt):
            # The terminal's Ctrl-C does not reach workers, each of which is in a session of its own.
            self._pool.abort()
        self.shutdown()
        return False

    def _confine(self, grant: Grant) -> None:
        self._grant = grant
        self._options = self._options._replace(grant=packed_grant(grant))


class _PoolUser:
    """An executor and its views share one. Once it is garbage, the pool ends after its last task."""
