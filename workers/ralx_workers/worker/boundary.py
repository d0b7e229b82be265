"""A sub-agent's own boundary, in its worker. It is to that worker what the supervisor is to the host."""

from collections.abc import Callable
from contextlib import suppress

from ralx_workers.cancellation import Cancellation
from ralx_workers.port import BoundaryPort, HandOver, Port, Refused, Show
from ralx_workers.results import Delivery, WorkerInfo
from ralx_workers.wire import messages
from ralx_workers.wire.frames import with_values
from ralx_workers.worker.connection import HostConnection


class RemoteBoundary(BoundaryPort):
    """A boundary whose inbox is in another process."""

    def __init__(self, host: HostConnection) -> None:
        self._host = host

    def hand_over(self) -> HandOver:
        return RemoteHandOver(self._host)

    def is_due(self) -> bool:
        return True

    def wait(self, timeout: float | None, scope: Cancellation | None = None) -> bool:
        """A worker gives up its seat meanwhile."""
        with suppress(TimeoutError):
            return bool(
                self._host.wait_for(messages.Attend(self._host.new_ask()), scope, timeout).outstanding
            )
        return bool(self._describe().outstanding)

    def running(self) -> list[WorkerInfo]:
        return self._describe().workers

    def cancel(self, worker: int) -> None:
        self._host.send(messages.Cancel(worker))

    def _describe(self) -> messages.Described:
        request = messages.Describe(self._host.new_ask(), None)
        described: messages.Described = self._host.ask(request).wait().message
        return described


class WorkerBoundary(RemoteBoundary):
    """It has the workers that descend from this one. The values of what is taken join this worker's batch.

    Unless the worker was spawned with `own_boundary`, asking anything of this raises `Refused`.
    """

    def __init__(self, port: Port, host: HostConnection) -> None:
        super().__init__(host)
        self._port = port

    def port(self, show: Show) -> Port:
        """`show` is never called: what would reach it joins this worker's batch (D2)."""
        return self._port

    def fileno(self, *, quiet: bool = True) -> int:
        raise Refused("a worker's boundary has no descriptor: wait on the boundary itself")

    def clear(self, cancel: bool = True) -> None:
        raise Refused("only the host can start a generation")

    def close(self, receive: Callable[[Delivery], None] | None = None) -> None:
        """Nothing is stopped or dropped: whatever is left passes up when this worker settles."""


class RemoteHandOver(HandOver):
    def __init__(self, host: HostConnection) -> None:
        self._host = host
        self._lent = messages.Lent(host.new_ask(), 0, [], [])

    def borrow(self, newest: int = 0, most: int = 0) -> int:
        lent: messages.Lent = self._host.ask(messages.Borrow(self._lent.ask, newest, most)).wait().message
        self._lent = lent
        return lent.newest

    def next(self) -> Delivery | None:
        if self.taken == len(self._lent.deliveries):
            return None
        return with_values(self._lent.deliveries[self.taken], self._lent.values[self.taken])

    def end(self) -> None:
        self._host.end(messages.Acknowledge(self._lent.ask, self.taken))
