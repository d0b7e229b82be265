"""What the ledger holds of one worker, and of one wait for workers. Host, no I/O."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias

from ralx_workers.cancellation import Cause
from ralx_workers.cluster import Cluster
from ralx_workers.events import Stream
from ralx_workers.limits import Limits, Rules
from ralx_workers.options import SpawnOptions
from ralx_workers.port import Refused
from ralx_workers.results import LOG_BYTES, TAIL_BYTES, Delivery, Outcome, WorkerInfo
from ralx_workers.state.buffers import MAX_BYTES, Batch
from ralx_workers.state.entries import Boundary, Entry, FrontEnd, Sender
from ralx_workers.state.input import Input
from ralx_workers.text import HeadTail
from ralx_workers.wire.attachments import Parcel
from ralx_workers.wire.codec import Bytes

WorkerState: TypeAlias = Literal["waiting", "queued", "starting", "running", "settled", "refused"]

_MOVES: dict[WorkerState, tuple[WorkerState, ...]] = {
    "waiting": ("queued", "settled"),  # For its needs, for the end of a pause, or to be wanted.
    "queued": ("waiting", "starting", "settled", "refused"),  # For a place in its team, and then for a seat.
    "starting": ("running", "settled", "refused"),
    "running": ("waiting", "settled"),
    "settled": (),
    "refused": (),  # It never had a handle.
}

_MEMBER_LOG_BYTES = 32 << 10
_NEEDS_NAMED = 3


class SpawnRequest(NamedTuple):
    options: SpawnOptions
    generation: int | None
    path: list[str]
    handles: list[int]
    task: Bytes | Parcel | Callable[[], Bytes | Parcel | None]
    """The pickle, or a function that is asked for it once there is a seat. None withdraws the spawn."""
    answer: Callable[[int | Refused | None], None] | None
    """It is given the worker's id, of which the spawner now holds a reference, or None if withdrawn."""
    needs: Sequence[int] = ()
    front_end: FrontEnd | None = None
    """Who asks, unless that is the host or a worker."""


class Record:
    __slots__ = """
        answer attempt batch born cancelled cause cluster complaint deadline depth ended entry family
        generation grants has_handle held held_children holds id in_service is_expected is_observed is_ready
        last_output limit_exceeded limits log log_given log_of_attempt machine needs options outcome output
        own_boundary parent parent_attempt pid predecessor queued references reported request sender slot
        state successor tails task_handles value value_handles waiters waits was_ready host_environment
        input readers
    """.split()  # noqa: SIM905

    def __init__(
        self, id: int, request: SpawnRequest, parent: "Record | None", rules: Rules, host: FrontEnd
    ) -> None:
        self.id = id
        self.options = options = request.options
        self.request: SpawnRequest | None = request._replace(answer=None)
        """For as long as the task may be run again."""
        self.task_handles: Sequence[int] = ()
        """The handles in the task, which are kept alive for that long."""
        self.answer: Callable[[int | Refused | None], None] | None = request.answer
        """Until the spawner has been answered."""
        self.generation = request.generation if options.delivers else None
        """None if it reports to no boundary."""
        self.parent = parent.id if parent else None
        self.parent_attempt: int = parent.attempt if parent else 0
        self.in_service: bool = options.service or bool(parent and parent.in_service)
        front_end = parent.front_end if parent else request.front_end or host
        self.cluster: Cluster | None = None if options.stays_here else front_end.cluster
        self.machine = ""
        self.host_environment: bytes = options.host_environment or (
            parent.host_environment if parent else b""
        )
        self.depth: int = parent.depth + 1 if parent else 0
        self.limits: Limits = _limits(options, parent, front_end)
        self.grants: tuple[bytes, ...] = (*(parent.grants if parent else ()), *filter(None, [options.grant]))
        """Each is opened only once those before it are in force, since a confined worker may have made it."""
        self.deadline: float = parent.deadline if parent and parent.confined else math.inf
        """A confined worker cannot outlast its ceiling through its descendants."""
        self.family: list[int] = parent.family if parent and parent.confined else []
        """If it is confined: the first of its ancestors that was, and all that descend from that one."""
        self.state: WorkerState = "waiting"
        self.has_handle = False
        self.is_expected = False
        """Whether its boundary waits for it."""
        self.needs: Sequence[Record] = ()
        self.successor: Record | None = None
        """The job that took its place in a restart."""
        self.predecessor: Record | None = None
        """The worker whose place it took, for as long as it must wait for that one to settle."""
        self.attempt: int = 0
        self.is_ready = self.was_ready = False
        self.complaint = ""
        """Why it was not ready when it last looked."""
        self.slot: int | None = None
        self.pid = 0
        self.born, self.ended = rules.clock(), 0.0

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
        above = parent.own_boundary or parent.sender.boundary if parent else front_end.boundary
        self.sender: Sender = Sender(id, above, front_end)
        self.own_boundary: Boundary | None = Boundary(above) if options.own_boundary else None
        self.output: dict[Stream, HeadTail] = {}
        self.tails: dict[Stream, bytes] = {}
        self.log: HeadTail | None = None
        """Both streams of every attempt. `tails` has only the latest, as does `output` outside a team."""
        self.log_given = self.log_of_attempt = 0
        """Offsets in it."""
        self.last_output = b""
        self.input = Input() if options.input else None
        self.entry: Entry | None = None
        """Its batch, from when it settles until that is delivered or dropped."""

        self.held = options.held
        self.references = 0
        self.holds: dict[int, int] = {}
        """How many references this worker's process has to each other worker."""
        self.held_children: dict[Record, None] = {}
        self.waiters: dict[Wait, None] = {}
        self.readers: dict[Wait, None] = {}
        """The waits for its output."""
        self.waits: dict[Wait, None] = {}
        self.queued: dict[Record, None] = {}
        """Its spawns that had to queue, until it has both their answer and its seat again."""

    def move(self, state: WorkerState) -> None:
        if state not in _MOVES[self.state]:
            raise RuntimeError(f"worker {self.id} cannot go from {self.state} to {state}")
        self.state = state

    @property
    def front_end(self) -> FrontEnd:
        return self.sender.front_end

    @property
    def is_current(self) -> bool:
        return self.generation == self.sender.front_end.generation

    @property
    def confined(self) -> bool:
        return bool(self.grants)

    @property
    def is_blocked(self) -> bool:
        return bool(self.queued) or any(wait.targets or wait.has_question for wait in self.waits)

    @property
    def is_announced(self) -> bool:
        """Whether observers know of it. A member of a team that never starts has no events and no batch."""
        return self.attempt > 0 or (self.is_early and self.options.team is None)

    @property
    def is_early(self) -> bool:
        """Whether it has its handle before its process, which on a cluster may be long in coming."""
        return self.options.is_job or (self.cluster is not None and self.options.team is None)

    @property
    def is_met(self) -> bool:
        """Whether the jobs that need it may start."""
        return self.outcome.kind == "ok" if self.outcome else self.is_ready

    @property
    def has_failed(self) -> bool:
        """Whether it has settled in any way but `ok`, so that the jobs that need it never start."""
        return self.outcome is not None and self.outcome.kind != "ok"

    def is_decided(self) -> bool:
        return self.is_ready or self.outcome is not None

    def blockers(self) -> list[list["Record"]]:
        """It cannot settle before one worker in each of these lists has."""
        needs = [need for need in self.needs if not need.may_get_ready] if self.state == "waiting" else []
        needs += [wait.source for wait in self.waits if wait.source and not wait.source.has_news(wait.offset)]
        return [wait.targets for wait in self.waits if wait.targets] + [[need] for need in needs]

    def has_news(self, offset: int) -> bool:
        """Whether a wait for new output past this offset is over."""
        return self.outcome is not None or bool(self.log and self.log.total > max(offset, self.log_given))

    @property
    def may_get_ready(self) -> bool:
        """Whether it can meet a need before it settles, whatever it is waiting for."""
        return self.state != "waiting" and (self.options.service or self.options.ready_timeout is not None)

    def latest(self) -> "Record":
        """This one, or the job that has taken its place."""
        record = self
        while record.successor is not None:
            record = record.successor
        return record

    def info(self, is_dormant: bool) -> WorkerInfo:
        options = self.options
        return WorkerInfo(
            *(self.id, options.label, self.pid, self.parent, self.born, self.limits.ceiling),
            *(options.output, options.team and options.team.id, options.own_boundary),
            *(self.is_current, self.cancelled, self.outcome),
            attempt=self.attempt,
            is_job=options.is_job,
            is_service=options.service,
            in_service=self.in_service,
            is_ready=self.is_ready,
            is_dormant=is_dormant,
            waits_for="a job that needs it" if is_dormant else self._waits_for(),
            ended=self.ended,
            machine=self.machine,
            deadline=self.deadline if self.state == "running" and self.deadline < math.inf else None,
        )

    def delivery(self, now: float) -> Delivery:
        """With no values."""
        options, outcome, tails = self.options, self.outcome, self.tails if self.outcome else {}
        return Delivery(
            *(self.id, options.label, outcome, (), now - self.born if self.attempt else 0.0),
            *(tails.get("stderr", b""), tails.get("stdout", b""), self.limits.ceiling, options.own_boundary),
            is_retired=bool(self.in_service and outcome and outcome.stopped is Cause.TERMINATED),
        )

    def _waits_for(self) -> str:
        if self.state == "starting" and self.cluster:
            return "a machine"
        if self.state != "waiting":
            return "a seat" if self.state == "queued" else ""
        if self.attempt:
            return "its next attempt"
        if self.predecessor:
            return "its earlier run to end"
        unmet = [f"'{need.options.label}'" for need in self.needs if not need.is_met]
        more = len(unmet) - _NEEDS_NAMED
        return ", ".join(unmet[:_NEEDS_NAMED]) + (f" and {more} more" if more > 0 else "") or "its turn"

    def begin_attempt(self, pid: int, now: float) -> None:
        self.move("running")
        self.pid, self.attempt, self.tails = pid, self.attempt + 1, {}
        if self.options.team is None:
            self.output = {}
        self.born = now if self.attempt == 1 else self.born
        self.log_of_attempt = self.log.total if self.log else 0

    def settle(self, outcome: Outcome) -> Outcome:
        self.move("settled")
        self.outcome = outcome._replace(attempts=max(self.attempt, 1), machine=self.machine)
        self.is_ready = False
        if self.input:
            self.input.unwritten.clear()
        if self.log and outcome.kind != "ok":
            self.last_output = self.logged(max(self.log_of_attempt, self.log.total - TAIL_BYTES))
        return self.outcome

    def await_next_attempt(self) -> None:
        self.move("waiting")
        self.pid, self.deadline, self.complaint, self.machine = 0, math.inf, "", ""
        self.cause = self.limit_exceeded = self.reported = None
        self.input = self.input and Input()

    def wrote(self, stream: Stream, data: bytes) -> None:
        is_kept = self.options.output == "kept" and bool(data)
        team = self.options.team
        if is_kept and (team is None or team.keeps_output) and self.references:
            self.output.setdefault(stream, HeadTail(MAX_BYTES)).add(data)
        if is_kept or stream == "stderr":
            self.tails[stream] = (self.tails.get(stream, b"") + data[-TAIL_BYTES:])[-TAIL_BYTES:]
        if data and self.options.output in ("kept", "watched"):
            size = _MEMBER_LOG_BYTES if self.options.team else LOG_BYTES
            self.log = self.log or HeadTail(size, size)
            self.log.add(data)

    def logged(self, start: int) -> bytes:
        return self.log.marked(start=start) if self.log else b""

    def written(self, stream: Stream) -> bytes:
        return self.output[stream].marked() if stream in self.output else b""


def _limits(options: SpawnOptions, parent: Record | None, front_end: FrontEnd) -> Limits:
    if parent is None and not (any(options.limits) or options.service):
        return front_end.limits
    outer = parent.limits.over(front_end.limits) if parent else front_end.limits
    if options.service and not front_end.binds_services and outer.ceiling == front_end.limits.ceiling:
        outer = outer._replace(ceiling=None)
    return options.limits.within(outer) if parent or options.narrows else options.limits.over(outer)


class Wait:
    """A `join` has `targets`, and then a `winner` until its waiter leaves. Any other wait has a question."""

    __slots__ = ("answer", "claim", "has_question", "offset", "source", "targets", "waiter", "winner")

    def __init__(self, waiter: Record | None, answer: Callable[[int, Record], None] | None = None) -> None:
        self.waiter = waiter
        self.answer = answer
        self.targets: list[Record] = []
        self.winner: Record | None = None
        self.has_question = False
        self.source: Record | None = None
        """If the question is whether a worker has new output past `offset`, that worker."""
        self.offset = 0
        self.claim = 0
        """The number that a worker may put on the winner's flag, if there is still a batch to claim."""
