"""One answer, awaited by a thread that may be cancelled or interrupted meanwhile. Any process uses this."""

from _queue import Empty, SimpleQueue  # `queue` loads `threading`, whose hook slows every fork.
from _thread import TIMEOUT_MAX
from collections.abc import Callable
from typing import Generic, TypeVar

from ralx_workers.cancellation import Cancellation, Cancelled, Cause
from ralx_workers.port import ExecutorFault, Refused

T = TypeVar("T")


class OneShot(Generic[T]):
    """`SimpleQueue.put` is reentrant, so a signal handler may cancel the wait of its own thread."""

    __slots__ = ("_queue", "give")

    def __init__(self) -> None:
        self._queue: SimpleQueue[T | Refused | ExecutorFault | Cause] = SimpleQueue()
        self.give = self._queue.put

    def attempt(self, step: Callable[[], object]) -> None:
        """Take a step towards the answer. If it is refused, that is the answer."""
        try:
            step()
        except Refused as refusal:
            self.give(refusal)

    def wait(self, scope: Cancellation | None = None, timeout: float | None = None) -> T:
        """Raises `Cancelled`, `TimeoutError`, or a copy of the exception that was given as the answer."""
        try:
            if scope is not None:
                scope.subscribe(self.give)
            answer = self._queue.get(timeout=timeout and min(timeout, TIMEOUT_MAX / 2))
        except Empty:
            raise TimeoutError from None
        finally:
            if scope is not None:
                scope.unsubscribe(self.give)
        if isinstance(answer, Cause):
            raise Cancelled(answer)
        if isinstance(answer, Refused | ExecutorFault):
            raise type(answer)(*answer.args)
        return answer

    def wait_again(self, timeout: float | None = None) -> T:
        """After a cancelled `wait`, wait for the answer all the same."""
        while True:
            try:
                return self.wait(None, timeout)
            except Cancelled:
                continue
