"""`Executor.map`, as Python 3.14 defines it, on every Python."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from itertools import islice, starmap
from time import monotonic
from typing import Any, TypeVar

from ralx.api.in_worker import call_each

T = TypeVar("T")


def map_in_order(
    submit: Callable[..., Future[Any]],
    function: Callable[..., T],
    iterables: tuple[Iterable[Any], ...],
    timeout: float | None,
    chunksize: int,
    buffersize: int | None,
) -> Iterator[T]:
    """Submit the first `buffersize` tasks, or all, now. Each later one goes as a result is asked for."""
    if not hasattr(chunksize, "__index__") or chunksize < 1:
        raise ValueError(f"chunksize must be a whole number above 0, not {chunksize!r}")
    if buffersize is not None and not isinstance(buffersize, int):
        raise TypeError("buffersize must be an integer or None")
    if buffersize is not None and buffersize < 1:
        raise ValueError("buffersize must be None or > 0")
    deadline = None if timeout is None else monotonic() + timeout
    # Unlike `zip`, `map` keeps no reference to the items that it gave last.
    rows = map(lambda *row: row, *iterables) if iterables else iter(())
    unsent: Iterator[Future[Any]]
    if chunksize == 1:
        unsent = starmap(partial(submit, function), rows)
    else:
        chunks = iter(lambda: list(islice(rows, chunksize)), [])
        unsent = map(partial(submit, partial(call_each, function)), chunks)
    futures = deque(islice(unsent, buffersize))
    # While there is more to submit, the results keep the executor alive. It may be a view that nobody holds.
    results = _results(futures, unsent if len(futures) == buffersize else iter(()), deadline)
    return results if chunksize == 1 else _flattened(results)


def _results(
    futures: deque[Future[T]], unsent: Iterator[Future[T]], deadline: float | None
) -> Generator[T, None, None]:
    try:
        while futures:
            count = len(futures)
            futures.extend(islice(unsent, 1))
            if len(futures) == count:
                unsent = iter(())
            yield _take_first(futures, deadline)
    finally:
        # From the back, so that a seat which comes free meanwhile starts only one task.
        while futures:
            futures.pop().cancel()


def _take_first(futures: deque[Future[T]], deadline: float | None) -> T:
    """No variable holds the future, so its result is freed as soon as the caller lets go of it."""
    result = futures[0].result(None if deadline is None else deadline - monotonic())
    futures.popleft()
    return result


def _flattened(chunks: Generator[list[T], None, None]) -> Iterator[T]:
    with closing(chunks):
        for chunk in chunks:
            chunk.reverse()
            while chunk:
                yield chunk.pop()
