"""The port of a named session's front end. It asks as a worker does, and shows as the host does."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ralx_workers.cancellation import Cancellation
from ralx_workers.client.connection import ServerConnection
from ralx_workers.data import Data
from ralx_workers.events import Awaited, Progressed
from ralx_workers.options import SpawnOptions
from ralx_workers.port import BoundaryPort, Refused, Report, Show, Task, WorkerRef
from ralx_workers.results import Progress, Surfaced
from ralx_workers.wire import messages
from ralx_workers.wire import session_messages as session
from ralx_workers.wire.codec import encode
from ralx_workers.wire.frames import surfaced
from ralx_workers.worker.port import WorkerPort, report_of

if TYPE_CHECKING:
    from ralx_workers.client.named_session import NamedSession


class FrontEndPort(WorkerPort):
    def __init__(self, boundary: "NamedSession", server: ServerConnection, show: Show) -> None:
        super().__init__(server, None)
        self.has_cluster, self.network = boundary.has_cluster, boundary.network
        self._boundary = boundary
        self._server = server
        self._show = show
        self._generation = boundary.generation

    @property
    def _is_current(self) -> bool:
        return self._generation == self._boundary.generation

    def spawn(
        self,
        task: Task,
        options: SpawnOptions,
        scope: Cancellation | None = None,
        needs: Sequence[WorkerRef] = (),
    ) -> WorkerRef:
        return super().spawn(
            task, options if self._is_current else options._replace(delivers=False), scope, needs
        )

    def join(self, handles: Sequence[WorkerRef], scope: Cancellation) -> tuple[int, Report]:
        scope.check()
        ids = [self._id(handle) for handle in handles]
        request = session.Await(self._server.new_ask(), ids, takes_repeat=False)
        generation, taken, shown = self._boundary.generation, 0, 0

        def end() -> None:
            self._server.end(messages.Acknowledge(request.ask, taken, shown))

        # Ended on both ways out, so an interrupt that lands on the first `end` still leaves the second.
        try:
            received = self._server.ask(request).wait(scope)
            joined: session.Joined = received.message
            for values in joined.values:
                for item in values:
                    scope.check()
                    if generation != self._boundary.generation:
                        break
                    self._show(surfaced(item), "await")
                    shown += 1
                else:
                    taken = 1
                    self._boundary.observe(Awaited(joined.worker))
            end()
        except BaseException:
            end()
            raise
        return joined.report.winner, report_of(joined.report, received)

    def surface(self, value: Data, *, io: bool = False) -> None:
        encode(value)  # Refuse here what a worker would be refused.
        self._show(Surfaced(None, value, io), "live")

    def notify(self, value: Data, *, paced: bool = False) -> None:
        if self._is_current:
            self._server.see_to_server()
            super().notify(value)

    def report_readiness(self, complaint: str = "") -> None:
        raise Refused("only a worker can be ready")

    def report_counts(self, counts: Sequence[int]) -> None:
        raise Refused("only a worker has counts to report")

    def report_progress(self, progress: Progress) -> None:
        if self._is_current:
            self._boundary.observe(Progressed(None, progress))

    def boundary(self) -> BoundaryPort:
        return self._boundary
