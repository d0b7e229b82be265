"""The backend behind `joblib.parallel_config(backend="ralx")`. Each batch of calls is one task."""

import os
from collections.abc import Sequence
from concurrent.futures import Future
from functools import lru_cache, partial
from typing import Any

import joblib
from joblib.parallel import AutoBatchingMixin, ParallelBackendBase

from ralx.api.executor import Executor
from ralx.api.joblib_batch import TimedBatch, by_file
from ralx.api.options import label_of, modules_of
from ralx_workers import LOST_AFTER


@lru_cache(maxsize=4)
def _executor(pid: int, seats: int | None, **arguments: Any) -> Executor:
    """It outlives a `Parallel` call, so that the next one finds its imports warm."""
    return Executor(seats, **arguments)


class RalxBackend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """All the `Parallel` calls under one `parallel_config` share an instance, and may overlap."""

    default_n_jobs = -1
    supports_retrieve_callback = True
    supports_inner_max_num_threads = True

    def __init__(
        self,
        nesting_level: int | None = None,
        inner_max_num_threads: int | None = None,
        preload: Sequence[str] = (),
        warm: bool = True,
        cluster: Any = None,
        lost_after: float = LOST_AFTER,
        **options: Any,
    ) -> None:
        """`options` are those of `Executor.with_options`."""
        super().__init__(nesting_level=nesting_level, inner_max_num_threads=inner_max_num_threads)
        modules_of(preload)
        self._executor = partial(
            _executor, preload=tuple(preload), warm=bool(warm), cluster=cluster, lost_after=lost_after
        )
        self._options = options
        self._is_distant = cluster is not None and options.get("on") != "here"
        self._unfinished: dict[Future[Any], joblib.Parallel] = {}
        self._seconds_in_calls = 0.0
        """Of the batch that was retrieved last."""
        self._view = self._view_for(-1)  # A bad option is refused where it was written.

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        """Never 1, since joblib would then make the calls itself, with no isolation or time limit."""
        return max(self._seats(n_jobs), 2)

    def configure(self, n_jobs: int | None = 1, parallel: Any = None, **_: object) -> int:
        self.parallel, self._view = parallel, self._view_for(n_jobs)
        return self.effective_n_jobs(n_jobs)

    def compute_batch_size(self) -> int:
        """A time limit or a retry is meant for one call, not for as many as joblib may put together."""
        is_single = self._options.get("timeout") or self._options.get("retries")
        return 1 if is_single else int(super().compute_batch_size())

    def submit(self, func: Any, callback: Any = None) -> Future[Any]:
        send = partial(by_file, is_distant=self._is_distant)
        func.items = [
            (function, [*map(send, args)], {name: send(value) for name, value in kwargs.items()})
            for function, args, kwargs in func.items
        ]
        future: Future[Any] = self._view.submit(TimedBatch(func, label_of(func.items[0][0])))
        self._unfinished[future] = callback.parallel
        future.add_done_callback(self._unfinished.pop)
        future.add_done_callback(callback)
        return future

    apply_async = submit
    """Its name before joblib 1.5."""

    def retrieve_result_callback(self, future: Future[Any]) -> Any:
        results, self._seconds_in_calls = future.result()
        return results

    def batch_completed(self, batch_size: int, duration: float) -> None:
        """joblib's `duration` includes imports, so it would keep batches small when each costs most."""
        super().batch_completed(batch_size, self._seconds_in_calls)

    def abort_everything(self, ensure_ready: bool = True) -> None:
        """Stop the tasks of the call that failed, the queued ones first. The executor stays usable."""
        for future, parallel in reversed(self._unfinished.copy().items()):
            if parallel._aborting:
                self._view.kill(future)

    def terminate(self) -> None:
        self.reset_batch_stats()

    def _view_for(self, n_jobs: int | None) -> Executor:
        seats: int | None = self._seats(n_jobs)
        # This machine's CPUs and variables say nothing of how many threads suit another.
        has_threads = not self._is_distant or self.inner_max_num_threads
        env = self._prepare_worker_env(seats) if has_threads else None
        if self._is_distant and n_jobs in (None, -1):
            seats = None
        return self._executor(os.getpid(), seats).with_options(env=env).with_options(**self._options)

    def _seats(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        n_jobs = self.default_n_jobs if n_jobs is None else n_jobs
        if n_jobs > 0:
            return n_jobs
        every = self._executor(os.getpid(), None)._max_workers if self._is_distant else joblib.cpu_count()
        return max(int(every) + 1 + n_jobs, 1)
