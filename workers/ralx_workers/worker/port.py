"""The port inside a worker. All it has is the pipe, so it has no way to render (D2)."""

from collections.abc import Sequence

from ralx_workers.cancellation import Cancellation, Cancelled
from ralx_workers.data import Data
from ralx_workers.limits import UNLIMITED, Limits, show_size
from ralx_workers.port import Handle, Refused, Report, Task, Team
from ralx_workers.sandbox.policy import Grant
from ralx_workers.wire.frames import CARD, IO, NOTIFY, read_outcome, value_frame
from ralx_workers.wire.joined_flags import Flags
from ralx_workers.wire.pickling import Parcel, Snapshot, id_of, pack, pack_grant, search_path
from ralx_workers.wire.untrusted import MAX_PAYLOAD
from ralx_workers.worker.connection import Answer, Pipe


class WorkerPort:
    def __init__(self, pipe: Pipe, flags: Flags | None) -> None:
        """A confined worker has no `flags`, and the host claims for it."""
        self._pipe = pipe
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
    ) -> Handle:
        if scope is not None:
            scope.check()
        body, handles = pack(task, "the task", self._pipe.owner)
        if self.confined and len(body) > MAX_PAYLOAD:
            raise Refused(f"the task is too large: a confined worker may send {show_size(MAX_PAYLOAD)}")
        fields = label, bool(held), bool(watched), search_path(), [*handles], team and [*team]
        name = "spawn-with-boundary" if own_boundary else "spawn"
        ask, reply = self._pipe.ask(name, *fields, [*limits.checked()], pack_grant(grant), tail=body)
        try:
            answer = reply.wait(scope)
        except Cancelled:
            self._pipe.send(["withdraw", ask])
            answer = reply.outlast()
            if answer.value is None:
                raise
        return answer.handles[answer.value]

    def join(self, handles: Sequence[Handle], scope: Cancellation) -> tuple[int, Report]:
        scope.check()
        ask, reply = self._pipe.ask("join", [self._id(handle) for handle in handles])
        ending = "leave"
        try:
            answer = reply.wait(scope)
            index, slot, claim, report = answer.value
            if claim and (self._flags is None or self._flags.claim(slot, claim)):
                ending = "adopt"
        finally:
            self._pipe.forget(ask)
            self._pipe.send([ending, ask])
        return index, _snapshot(report, answer)

    def poll(self, handle: Handle) -> Report:
        answer = self._pipe.ask("poll", self._id(handle))[1].wait()
        return _snapshot(answer.value, answer)

    def cancel(self, handle: Handle) -> None:
        self._pipe.send(["cancel", self._id(handle)])

    def is_cancelled(self, handle: Handle) -> bool:
        return bool(self._pipe.ask("is-cancelled", self._id(handle))[1].wait().value)

    def has_settled(self, handle: Handle) -> bool:
        return bool(self._pipe.ask("has-settled", self._id(handle))[1].wait().value)

    def pid(self, handle: Handle) -> int:
        return int(self._pipe.ask("pid", self._id(handle))[1].wait().value)

    def release(self, handle: Handle) -> None:
        self._pipe.send(["release", self._id(handle)])

    def surface(self, value: Data, *, io: bool = False) -> None:
        self._pipe.write(value_frame(IO if io else CARD, value))

    def notify(self, value: Data) -> None:
        self._pipe.write(value_frame(NOTIFY, value))

    def _id(self, handle: Handle) -> int:
        return id_of(handle, self._pipe.owner)


def _snapshot(report: Data, answer: Answer) -> Snapshot:
    outcome, stdout, stderr, confined = report
    tail = answer.tail
    return Snapshot(
        outcome and read_outcome(outcome),
        bytes(tail[:stdout]),
        bytes(tail[stdout : stdout + stderr]),
        Parcel(tail[stdout + stderr :], answer.handles),
        confined,
    )
