"""What the host knows of one worker: its state, how it ended, and who waits for it. No I/O."""

import math
import signal
from collections import Counter
from collections.abc import Callable, Container
from typing import Literal, NamedTuple, TypeAlias

from ralx_workers.cancellation import Cause
from ralx_workers.events import Abandoned, Event, Observed, Stream, WorkerInfo
from ralx_workers.limits import UNLIMITED, Limits
from ralx_workers.port import Outcome, Refused, Team
from ralx_workers.state.buffers import TAIL_BYTES, Batch, OutputBuffer
from ralx_workers.state.inbox import Boundary, Entry, Sender
from ralx_workers.wire.codec import Bytes
from ralx_workers.wire.untrusted import MAX_FAMILY

State: TypeAlias = Literal["queued", "forking", "running", "settled", "unborn"]

_MOVES: dict[State, tuple[State, ...]] = {
    "queued": ("forking", "unborn"),
    "forking": ("running", "unborn"),
    "running": ("settled",),
    "settled": (),
    "unborn": (),
}


class SpawnRequest(NamedTuple):
    """A request for a worker."""

    label: str
    held: bool
    watched: bool
    generation: int
    path: list[str]
    handles: list[int]
    task: Bytes
    answer: Callable[[int | Refused | None], None]
    """Hears the worker's id, for which the asker now holds a reference; or None, if it was withdrawn."""
    team: Team | None = None
    limits: Limits = UNLIMITED
    grant: bytes = b""
    """Pickled, if it confines. The host never opens it."""
    redraws: bool = False
    """If it is watched, a line that it redraws with carriage returns is passed on before it ends."""
    own_boundary: bool = False


class Family:
    """A worker confined by someone who is not, and all that descend from it."""

    def __init__(self) -> None:
        self.members: set[int] = set()

    def make_room(self, kept: Container[int]) -> None:
        self.members = {id for id in self.members if id in kept}
        if len(self.members) > MAX_FAMILY:
            raise Refused(
                f"a confined worker may have {MAX_FAMILY} others at once: await some and drop their handles"
            )


class Roster:
    """The unsettled members of one team."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.founder: int | None = None
        self.admitted: dict[Record, None] = {}
        self.waiting: dict[Record, None] = {}
        self.failed = False

    def admit(self) -> "Record | None":
        """The next in line, if there is room for it."""
        if self.failed or not self.waiting or 0 < self.size <= len(self.admitted):
            return None
        record = next(iter(self.waiting))
        self.admitted[record] = self.waiting.pop(record)
        return record

    def remove(self, record: "Record") -> None:
        self.admitted.pop(record, None)
        self.waiting.pop(record, None)


class Record:
    def __init__(
        self,
        id: int,
        order: SpawnRequest,
        parent: "Record | None",
        defaults: Limits,
        observe: Callable[[Event], None],
        host: Boundary,
    ) -> None:
        self.id = id
        self._observe = observe
        self._is_accounted_for = False
        self.label = order.label
        self.held = order.held
        self.watched = order.watched
        self.redraws = order.redraws
        self.generation = order.generation
        self.parent = parent.id if parent else None
        self.limits: Limits = order.limits.within(parent.limits) if parent else order.limits.over(defaults)
        self.grants: tuple[bytes, ...] = (*(parent.grants if parent else ()), *filter(None, [order.grant]))
        """Each is opened only once those before it are in force, since a confined worker may have made it."""
        self.deadline: float = parent.deadline if parent and parent.confined else math.inf
        """A confined worker cannot outlast its ceiling through its descendants."""
        self.family: Family | None = None
        if self.grants:
            self.family = (parent.family if parent else None) or Family()
            self.family.members.add(id)
        self.roster: Roster | None = None
        self.state: State = "queued"
        self.slot = self.pid = 0
        self.born = 0.0

        self.cause: Cause | None = None
        """Why it was told to stop. The first cause stands, so that a second cannot cut its cleanups short."""
        self.cancelled = False
        self.limit_exceeded: str | None = None
        """The limit for which it was killed."""
        self.reported: Outcome | None = None
        self.reported_unasked = False
        """It had ended by itself before anyone told it to stop."""
        self.outcome: Outcome | None = None
        self.value: Bytes = b""
        self.value_handles: list[int] = []

        self.batch = Batch(id)
        above = parent.own_boundary or parent.sender.boundary if parent else host
        self.sender: Sender = Sender(id, order.label, above, order.own_boundary)
        self.own_boundary: Boundary | None = Boundary(above) if order.own_boundary else None
        self.output = {"stdout": OutputBuffer(), "stderr": OutputBuffer()}
        self.stderr_tail = b""
        self.entry: Entry | None = None
        """Its batch, from when it settles until that is shown or dropped."""

        self.references = 0
        self.holds: Counter[int] = Counter()
        """The references that this worker's process has, by the worker they refer to."""
        self.held_children: set[Record] = set()
        """The workers that it spawned `held`, and holds still."""
        self.waiters: dict[Wait, None] = {}
        self.waits: dict[Wait, None] = {}
        self.queued: dict[Record, None] = {}
        """Its spawns that had to queue, until it has both their answer and its seat again."""

    def move(self, state: State) -> None:
        if state not in _MOVES[self.state]:
            raise RuntimeError(f"worker {self.id} cannot go from {self.state} to {state}")
        self.state = state

    def fix_deadline(self) -> float:
        self.deadline = min(self.deadline, self.born + (self.limits.ceiling or math.inf))
        return self.deadline

    @property
    def confined(self) -> bool:
        return bool(self.grants)

    @property
    def blocked(self) -> bool:
        return bool(self.queued) or any(wait.targets or wait.is_idle for wait in self.waits)

    @property
    def stopped(self) -> Cause | None:
        return None if self.reported_unasked or self.limit_exceeded else self.cause

    def info(self) -> WorkerInfo:
        has_boundary = self.own_boundary is not None
        return WorkerInfo(self.id, self.label, self.pid, self.parent, self.born, self.cancelled, has_boundary)

    def wrote(self, stream: Stream, data: bytes) -> None:
        if not self.watched and self.roster is None:
            self.output[stream].add(data)
        if stream == "stderr":
            self.stderr_tail = (self.stderr_tail + data[-TAIL_BYTES:])[-TAIL_BYTES:]

    def snapshot(self, asker: int | None = None) -> tuple[Outcome | None, bytes, bytes, Bytes, list[int]]:
        """Outcome, stdout, stderr, and the pickled value with its handles, as far as there are any yet.

        Every `join` and `poll`, from any process, is answered with this, so it is what observing means.
        """
        if self.outcome is not None and self.outcome.kind != "ok":
            self._is_accounted_for = True
            self._observe(Observed(self.id, asker))
        result = (self.value, self.value_handles) if self.outcome else (b"", [])
        return self.outcome, self.output["stdout"].snapshot(), self.output["stderr"].snapshot(), *result

    def discard_result(self) -> list[int]:
        """Keep only what the batch needs. Returns the workers to which the value referred."""
        if self.outcome is not None and self.outcome.kind != "ok" and not self._is_accounted_for:
            self._is_accounted_for = True
            self._observe(Abandoned(self.id))
        self.output = {stream: OutputBuffer() for stream in self.output}
        self.value, self.value_handles, handles = b"", [], self.value_handles
        return handles

    def judge(self, code: int) -> Outcome:
        """The outcome, given how the process ended: its exit status, or minus its signal."""
        if self.reported is not None:
            return self.reported
        if self.limit_exceeded is not None:
            return Outcome("err", 128 + signal.SIGKILL, self.limit_exceeded)
        if self.cause is not None and -code in (signal.SIGTERM, signal.SIGKILL):
            return Outcome("err", self.cause.status, self.cause.message, self.cause)
        if code >= 0:
            return Outcome("panic", code or 1, f"exited with status {code} before it gave a result")
        name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
        return Outcome("panic", 128 - code, f"killed by {name}", signal=-code)


class Wait:
    """One `join`. It waits on `targets`, then has a `winner` instead, until its waiter leaves.

    A worker's wait at its own boundary has neither, and `is_idle` until it is answered.
    """

    __slots__ = ("answer", "claim", "is_idle", "targets", "waiter", "winner")

    def __init__(self, waiter: Record | None, answer: Callable[[int, Record], None]) -> None:
        self.waiter = waiter
        self.answer = answer
        self.targets: list[Record] = []
        self.winner: Record | None = None
        self.is_idle = False
        self.claim = 0
        """The number that a worker may put on the winner's flag, if there is still a batch to claim."""


def closes_cycle(waiter: Record, targets: list[Record]) -> bool:
    """Whether no target can settle before `waiter` does. One target is enough to end a wait."""
    if not waiter.waiters and waiter not in targets:
        return False
    stuck, frontier = {waiter}, list(targets)
    while frontier:
        if (record := frontier.pop()) not in stuck and record.waits:
            stuck.add(record)
            frontier += [target for wait in record.waits for target in wait.targets]
    while freed := {
        record
        for record in stuck - {waiter}
        if not any(wait.targets and stuck.issuperset(wait.targets) for wait in record.waits)
    }:
        stuck -= freed
    return stuck.issuperset(targets)
