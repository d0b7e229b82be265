"""The boundary of a worker that has its own. It is to that worker what the supervisor is to the host."""

from collections.abc import Callable

from ralx_workers.cancellation import Cancellation
from ralx_workers.data import Data
from ralx_workers.events import Delivery, WorkerInfo
from ralx_workers.port import Port, Refused, Surfaced, Via
from ralx_workers.state.buffers import surfaced
from ralx_workers.wire.frames import read_outcome
from ralx_workers.worker.port import WorkerPort


class WorkerBoundary:
    """Unless the worker was spawned with `own_boundary`, asking anything of this raises `Refused`."""

    def __init__(self, port: Port) -> None:
        assert isinstance(port, WorkerPort), "only a task is given a worker's port"
        self._port = port
        self._host = port._host

    def port(self, frame: Callable[[Surfaced, Via], None]) -> Port:
        """The frame is never called: what would reach it joins this worker's batch (D2)."""
        return self._port

    def deliver(self, receive: Callable[[Delivery], None]) -> int:
        """Hand over what is due, in order of completion, and count it. Its values join this worker's batch.

        If `receive` raises, that delivery and the later ones stay in the inbox.
        """
        handed = newest = 0
        while True:
            ask, reply = self._host.ask("take", newest)
            taken = 0
            try:
                newest, entries = reply.wait().value
                for fields in entries:
                    receive(_delivery(fields))
                    taken += 1
            finally:
                self._host.forget(ask)
                self._host.send(["taken", ask, taken])
            if not taken:
                return handed
            handed += taken

    def wait(self, timeout: float | None, scope: Cancellation | None = None) -> bool:
        """Wait, with no seat, until a delivery is due. False means that nothing is left to wait for."""
        ask, reply = self._host.ask("attend")
        try:
            return bool(reply.wait(scope, timeout).value)
        except TimeoutError:
            pass
        finally:
            self._host.forget(ask)
            self._host.send(["leave", ask])
        return bool(self._host.ask("outstanding")[1].wait().value)

    def running(self) -> list[WorkerInfo]:
        """Those that descend from this worker."""
        return [WorkerInfo(*fields) for fields in self._host.ask("running")[1].wait().value]

    def cancel(self, worker: int) -> None:
        self._host.send(["cancel", worker])

    def close(self, receive: Callable[[Delivery], None] | None = None) -> None:
        """Nothing is stopped or dropped: whatever is left passes up when this worker settles."""

    def clear(self, cancel: bool = True) -> None:
        raise Refused("only the host can start a generation")

    def fileno(self) -> int:
        raise Refused("a worker's boundary has no descriptor: wait on the boundary itself")


def _delivery(fields: Data) -> Delivery:
    worker, label, items, elapsed, stderr_tail, ceiling, has_boundary, *ending = fields
    outcome = read_outcome(ending) if ending else None
    values = [surfaced(item) for item in items]
    return Delivery(worker, label, outcome, values, elapsed, stderr_tail, ceiling, has_boundary)
