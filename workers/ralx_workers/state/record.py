"""What the ledger holds of one worker, and of one wait for workers. Host, no I/O."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from ralx_workers.cancellation import Cause
from ralx_workers.events import Stream
from ralx_workers.limits import Limits
from ralx_workers.port import TAIL_BYTES, Outcome, Refused, SpawnOptions
from ralx_workers.state.buffers import MAX_BYTES, Batch
from ralx_workers.state.inbox import Boundary, Entry, Sender
from ralx_workers.text import HeadTail
from ralx_workers.wire.codec import Bytes

WorkerState: TypeAlias = Literal["queued", "starting", "running", "settled", "refused"]

_MOVES: dict[WorkerState, tuple[WorkerState, ...]] = {
    "queued": ("starting", "refused"),
    "starting": ("running", "refused"),
    "running": ("settled",),
    "settled": (),
    "refused": (),
}


class SpawnRequest(NamedTuple):
    options: SpawnOptions
    generation: int | None
    path: list[str]
    handles: list[int]
    task: Bytes | Callable[[], Bytes | None]
    """The pickle, or a function that is asked for it once there is a seat. None withdraws the spawn."""
    answer: Callable[[int | Refused | None], None]
    """It is given the worker's id, of which the spawner now holds a reference, or None if withdrawn."""


class Record:
    __slots__ = (
        *(
            "batch",
            "born",
            "cancelled",
            "cause",
            "deadline",
            "entry",
            "family",
            "generation",
            "grants",
            "held",
        ),
        *("held_children", "holds", "id", "is_observed", "limit_exceeded", "limits", "options", "outcome"),
        *("output", "own_boundary", "parent", "pid", "queued", "references", "reported", "request", "sender"),
        *("slot", "state", "tails", "value", "value_handles", "waiters", "waits"),
    )

    def __init__(
        self, id: int, request: SpawnRequest, parent: "Record | None", defaults: Limits, host: Boundary
    ) -> None:
        self.id = id
        self.options = options = request.options
        self.request: SpawnRequest | None = request
        """Until the spawner has its answer."""
        self.generation = request.generation if options.delivers else None
        """None if it reports to no boundary."""
        self.parent = parent.id if parent else None
        self.limits: Limits = (
            options.limits.within(parent.limits) if parent else options.limits.over(defaults)
        )
        self.grants: tuple[bytes, ...] = (*(parent.grants if parent else ()), *filter(None, [options.grant]))
        """Each is opened only once those before it are in force, since a confined worker may have made it."""
        self.deadline: float = parent.deadline if parent and parent.confined else math.inf
        """A confined worker cannot outlast its ceiling through its descendants."""
        self.family: list[int] = parent.family if parent and parent.confined else []
        """If it is confined: the first of its ancestors that was, and all that descend from that one."""
        self.state: WorkerState = "queued"
        self.slot: int | None = None
        self.pid = 0
        self.born = 0.0

        self.cause: Cause | None = None
        """Why it was told to stop. The first cause stands, so that a second cannot cut its cleanups short."""
        self.cancelled = False
        self.limit_exceeded: str | None = None
        self.reported: Outcome | None = None
        self.outcome: Outcome | None = None
        self.is_observed = False
        self.value: Bytes = b""
        self.value_handles: list[int] = []

        self.batch = Batch(id)
        above = parent.own_boundary or parent.sender.boundary if parent else host
        self.sender: Sender = Sender(id, above)
        self.own_boundary: Boundary | None = Boundary(above) if options.own_boundary else None
        self.output: dict[Stream, HeadTail] = {}
        self.tails: dict[Stream, bytes] = {}
        self.entry: Entry | None = None
        """Its batch, from when it settles until that is delivered or dropped."""

        self.held = options.held
        self.references = 0
        self.holds: dict[int, int] = {}
        """How many references this worker's process has to each other worker."""
        self.held_children: dict[Record, None] = {}
        self.waiters: dict[Wait, None] = {}
        self.waits: dict[Wait, None] = {}
        self.queued: dict[Record, None] = {}
        """Its spawns that had to queue, until it has both their answer and its seat again."""

    def move(self, state: WorkerState) -> None:
        if state not in _MOVES[self.state]:
            raise RuntimeError(f"worker {self.id} cannot go from {self.state} to {state}")
        self.state = state

    @property
    def confined(self) -> bool:
        return bool(self.grants)

    @property
    def is_blocked(self) -> bool:
        return bool(self.queued) or any(wait.targets or wait.boundary for wait in self.waits)

    def wrote(self, stream: Stream, data: bytes) -> None:
        is_kept = self.options.output == "kept" and bool(data)
        if is_kept and self.options.team is None:
            self.output.setdefault(stream, HeadTail(MAX_BYTES)).add(data)
        if is_kept or stream == "stderr":
            self.tails[stream] = (self.tails.get(stream, b"") + data[-TAIL_BYTES:])[-TAIL_BYTES:]

    def written(self, stream: Stream) -> bytes:
        return self.output[stream].marked() if stream in self.output else b""


class Wait:
    """A `join` has `targets`, and then a `winner` until its waiter leaves. Or it waits at a `boundary`."""

    __slots__ = ("answer", "boundary", "claim", "targets", "waiter", "winner")

    def __init__(self, waiter: Record | None, answer: Callable[[int, Record], None]) -> None:
        self.waiter = waiter
        self.answer = answer
        self.targets: list[Record] = []
        self.winner: Record | None = None
        self.boundary: Boundary | None = None
        self.claim = 0
        """The number that a worker may put on the winner's flag, if there is still a batch to claim."""
