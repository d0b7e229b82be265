"""The port inside a worker. All that it has is the connection to the host, so it cannot draw (D2)."""

from collections.abc import Sequence

from ralx_workers.cancellation import Cancellation, Cancelled
from ralx_workers.data import Data
from ralx_workers.limits import show_size
from ralx_workers.options import SpawnOptions, Team
from ralx_workers.port import MAX_INPUT, BoundaryPort, Refused, Report, Task, WorkerRef
from ralx_workers.results import NewOutput, Progress, TeamNews, WorkerInfo
from ralx_workers.sandbox.policy import Grant
from ralx_workers.wire import messages
from ralx_workers.wire.codec import encode
from ralx_workers.wire.frames import CARD, IO, NOTIFY, value_frame
from ralx_workers.wire.handles import id_of
from ralx_workers.wire.joined_flags import JoinedFlags
from ralx_workers.wire.pickling import Pickled, WorkerReport, pack, search_path
from ralx_workers.wire.untrusted import MAX_PAYLOAD
from ralx_workers.worker.connection import HostConnection, Received


class WorkerPort:
    def __init__(self, host: HostConnection, flags: JoinedFlags | None) -> None:
        """A confined or remote worker has no `flags`, and the host claims for it."""
        self._host = host
        self.flags = flags
        self.confined = self.has_cluster = self.is_remote = False
        self.host_environment, self.network = b"", ""
        self.grant: Grant = ()
        """What confines this worker itself."""
        self.proxy_variables: dict[str, str] | None = None
        """In a worker that is in the session's private network, they replace any that name a proxy."""

    def spawn(
        self,
        task: Task,
        options: SpawnOptions,
        scope: Cancellation | None = None,
        needs: Sequence[WorkerRef] = (),
    ) -> WorkerRef:
        if scope is not None:
            scope.check()
        options.checked()
        body, handles = pack(task, "the task", self._host.owner, scope)
        if self.confined and len(body) > MAX_PAYLOAD:
            raise Refused(f"the task is too large: a confined worker may send {show_size(MAX_PAYLOAD)}")
        request = messages.Spawn(
            self._host.new_ask(), options, search_path(), [*handles], [*map(self._id, needs)]
        )
        answer = self._host.ask(request, body)
        try:
            spawned = answer.wait(scope).handles
        except Cancelled:
            self._host.send(messages.Withdraw(request.ask))
            if not (spawned := answer.wait_again().handles):
                raise
        return spawned.popitem()[1]

    def join(self, handles: Sequence[WorkerRef], scope: Cancellation) -> tuple[int, Report]:
        scope.check()
        request = messages.Join(self._host.new_ask(), [self._id(handle) for handle in handles])
        answer, has_won = self._host.ask(request), False
        try:
            received = answer.wait(scope)
            reported: messages.Reported = received.message
            if reported.claim:
                has_won = self.flags is None or self.flags.claim(reported.slot, reported.claim)
        finally:
            self._host.end(messages.Leave(request.ask, adopt=has_won))
        return reported.winner, report_of(reported, received)

    def wait_ready(self, handle: WorkerRef, scope: Cancellation) -> WorkerInfo:
        request = messages.WaitReady(self._host.new_ask(), self._id(handle))
        described: messages.Described = self._host.wait_for(request, scope)
        return described.workers[0]

    def follow(self, team: Team, scope: Cancellation, *, wants_room: bool) -> TeamNews:
        request = messages.Follow(self._host.new_ask(), team, wants_room)
        followed: messages.Followed = self._host.wait_for(request, scope)
        return followed.news

    def read_log(self, handle: WorkerRef, *, only_new: bool = False) -> bytes:
        request = messages.ReadLog(self._host.new_ask(), self._id(handle), only_new)
        return bytes(self._host.ask(request).wait().tail)

    def wait_output(self, handle: WorkerRef, offset: int | None, scope: Cancellation) -> NewOutput:
        request = messages.WaitOutput(self._host.new_ask(), self._id(handle), offset)
        came: messages.OutputCame = self._host.wait_for(request, scope)
        return came.output

    def take_output(self, handle: WorkerRef, given: int, end: int) -> bool:
        request = messages.TakeOutput(self._host.new_ask(), self._id(handle), given, end)
        taken: messages.Taken = self._host.ask(request).wait().message
        return taken.is_taken

    def send_input(self, handle: WorkerRef, data: bytes, *, closes: bool = False) -> None:
        request = messages.SendInput(self._host.new_ask(), self._id(handle), closes)
        # One byte too many is enough to be refused, and still fits in a confined worker's frame.
        self._host.ask(request, data[: MAX_INPUT + 1]).wait()

    def poll(self, handle: WorkerRef) -> Report:
        received = self._host.ask(messages.Poll(self._host.new_ask(), self._id(handle))).wait()
        return report_of(received.message, received)

    def info(self, handle: WorkerRef) -> WorkerInfo:
        request = messages.Describe(self._host.new_ask(), self._id(handle))
        described: messages.Described = self._host.ask(request).wait().message
        return described.workers[0]

    def cancel(self, handle: WorkerRef) -> None:
        self._host.send(messages.Cancel(self._id(handle)))

    def release(self, handle: WorkerRef) -> None:
        self._host.send(messages.Release(self._id(handle)))

    def surface(self, value: Data, *, io: bool = False) -> None:
        self._host.write(value_frame(IO if io else CARD, value))

    def notify(self, value: Data, *, paced: bool = False) -> None:
        if paced:
            self._host.send(messages.PacedNotify(), encode(value))
        else:
            self._host.write(value_frame(NOTIFY, value))

    def report_readiness(self, complaint: str = "") -> None:
        self._host.send(messages.Readiness(complaint))

    def report_progress(self, progress: Progress) -> None:
        self._host.send(progress)

    def report_counts(self, counts: Sequence[int]) -> None:
        self._host.send(messages.Counts([*counts]))

    def boundary(self) -> BoundaryPort:
        from ralx_workers.worker.boundary import WorkerBoundary

        return WorkerBoundary(self, self._host)

    def _id(self, handle: WorkerRef) -> int:
        return id_of(handle, self._host.owner)


def report_of(reported: messages.Reported, received: Received) -> WorkerReport:
    tail, stderr, value = received.tail, reported.stdout_size, reported.stdout_size + reported.stderr_size
    result = Pickled(tail[value:], received.handles)
    streams = bytes(tail[:stderr]), bytes(tail[stderr:value])
    return WorkerReport(
        reported.outcome, *streams, result, reported.confined, reported.last_output, reported.cancelled
    )
