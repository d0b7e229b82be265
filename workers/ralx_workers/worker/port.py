"""The port inside a worker. All it has is the pipe, so it has no way to render (D2)."""

from collections.abc import Sequence

from ralx_workers.cancellation import Cancellation, Cancelled
from ralx_workers.data import Data
from ralx_workers.limits import UNLIMITED, Limits, show_size
from ralx_workers.port import Refused, Report, Task, Team, WorkerRef
from ralx_workers.sandbox.policy import Grant
from ralx_workers.wire.frames import CARD, IO, NOTIFY, read_outcome, value_frame
from ralx_workers.wire.joined_flags import JoinedFlags
from ralx_workers.wire.pickling import Pickled, WorkerReport, id_of, pack, pack_grant, search_path
from ralx_workers.wire.untrusted import MAX_PAYLOAD
from ralx_workers.worker.connection import Answer, HostConnection


class WorkerPort:
    def __init__(self, pipe: HostConnection, flags: JoinedFlags | None) -> None:
        """A confined worker has no `flags`, and the host claims for it."""
        self._host = pipe
        self._flags = flags
        self.confined = flags is None

    def spawn(
        self,
        task: Task,
        label: str,
        *,
        held: bool = False,
        watched: bool = False,
        team: Team | None = None,
        scope: Cancellation | None = None,
        limits: Limits = UNLIMITED,
        grant: Grant = (),
        own_boundary: bool = False,
    ) -> WorkerRef:
        if scope is not None:
            scope.check()
        body, handles = pack(task, "the task", self._host.owner)
        if self.confined and len(body) > MAX_PAYLOAD:
            raise Refused(f"the task is too large: a confined worker may send {show_size(MAX_PAYLOAD)}")
        fields = label, bool(held), bool(watched), search_path(), [*handles], team and [*team]
        name = "spawn-with-boundary" if own_boundary else "spawn"
        ask, reply = self._host.ask(name, *fields, [*limits.checked()], pack_grant(grant), tail=body)
        try:
            answer = reply.wait(scope)
        except Cancelled:
            self._host.send(["withdraw", ask])
            answer = reply.outlast()
            if answer.value is None:
                raise
        return answer.handles[answer.value]

    def join(self, handles: Sequence[WorkerRef], scope: Cancellation) -> tuple[int, Report]:
        scope.check()
        ask, reply = self._host.ask("join", [self._id(handle) for handle in handles])
        ending = "leave"
        try:
            answer = reply.wait(scope)
            index, slot, claim, report = answer.value
            if claim and (self._flags is None or self._flags.claim(slot, claim)):
                ending = "adopt"
        finally:
            self._host.forget(ask)
            self._host.send([ending, ask])
        return index, _snapshot(report, answer)

    def poll(self, handle: WorkerRef) -> Report:
        answer = self._host.ask("poll", self._id(handle))[1].wait()
        return _snapshot(answer.value, answer)

    def cancel(self, handle: WorkerRef) -> None:
        self._host.send(["cancel", self._id(handle)])

    def is_cancelled(self, handle: WorkerRef) -> bool:
        return bool(self._host.ask("is-cancelled", self._id(handle))[1].wait().value)

    def has_settled(self, handle: WorkerRef) -> bool:
        return bool(self._host.ask("has-settled", self._id(handle))[1].wait().value)

    def pid(self, handle: WorkerRef) -> int:
        return int(self._host.ask("pid", self._id(handle))[1].wait().value)

    def release(self, handle: WorkerRef) -> None:
        self._host.send(["release", self._id(handle)])

    def surface(self, value: Data, *, io: bool = False) -> None:
        self._host.write(value_frame(IO if io else CARD, value))

    def notify(self, value: Data) -> None:
        self._host.write(value_frame(NOTIFY, value))

    def _id(self, handle: WorkerRef) -> int:
        return id_of(handle, self._host.owner)


def _snapshot(report: Data, answer: Answer) -> WorkerReport:
    outcome, stdout, stderr, confined = report
    tail = answer.tail
    return WorkerReport(
        outcome and read_outcome(outcome),
        bytes(tail[:stdout]),
        bytes(tail[stdout : stdout + stderr]),
        Pickled(tail[stdout + stderr :], answer.handles),
        confined,
    )
