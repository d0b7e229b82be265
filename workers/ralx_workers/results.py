"""What comes back from a worker, and what the ledger says of it. Any process uses this.

Journals hold `Outcome`, `WorkerInfo` and `Delivery`. So a new field goes last, and has a default.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from ralx_workers.cancellation import Cause
from ralx_workers.data import Data
from ralx_workers.options import OutputMode

T = TypeVar("T")

TAIL_BYTES = 4096
LOG_BYTES = 1 << 20
"""How much of a log's start is kept, and how much of its end."""


class Outcome(NamedTuple):
    """How a worker settled."""

    kind: Literal["ok", "err", "panic"]
    status: int
    message: str = ""
    cause: Cause | None = None
    """Set when the worker ended by obeying the session's order to stop, or was killed for ignoring it."""
    signal: int | None = None
    detail: Data = None
    """The task's own account of its failure, from `TaskFailed`."""
    stopped: Cause | None = None
    """Why the session had told it to stop, however it then failed. Only the ledger sets this and the rest."""
    attempts: int = 1
    """Which attempt ended so. It is 1 for a job that never started, too."""
    is_skipped: bool = False
    """It never started, since a need did not succeed or nothing asked for it (D17)."""
    is_lost: bool = False
    """What ran it has failed, so nobody knows how it would have ended (D19, D20)."""
    machine: str = ""
    """Where its last attempt ran, if that was on a cluster."""

    @property
    def is_quiet(self) -> bool:
        """Whether the session itself cancelled it. Such an ending fails no run and wakes no model (D12)."""
        return self.stopped not in (None, Cause.TIMED_OUT)


class TaskFailed(Exception):
    """Raised by a task to settle as `err`. `cause` is set when it stopped because it was cancelled."""

    def __init__(self, status: int, message: str, detail: Data = None, cause: Cause | None = None) -> None:
        super().__init__(message)
        self.outcome = Outcome("err", status, message, cause, detail=detail)


class FinalMessage(NamedTuple):
    """Returned by a task in place of a value: the message of its `ok` outcome, which goes with its batch."""

    message: str


class Surfaced(NamedTuple):
    """One value on its way to be shown, with the worker that surfaced it, or None for the foreground."""

    worker: int | None
    value: Data
    io: bool = False


class Decoding(Sequence[T]):
    """A list whose items are made each time that they are read.

    A flood of values is then never held in each of its forms at once, for the garbage collector to walk.
    """

    def __init__(self, make: Callable[[Any], T], sources: Sequence[Any]) -> None:
        self._make = make
        self._sources = sources

    def __len__(self) -> int:
        return len(self._sources)

    def __iter__(self) -> Iterator[T]:
        return map(self._make, self._sources)

    def __getitem__(self, at: Any) -> Any:
        found = self._sources[at]
        return [*map(self._make, found)] if isinstance(at, slice) else self._make(found)

    def __eq__(self, other: object) -> bool:
        return [*self] == other

    def __repr__(self) -> str:
        return repr([*self])


class WorkerInfo(NamedTuple):
    """What the ledger says of a worker at one moment. Events carry it, so nobody need keep a table."""

    id: int
    label: str
    pid: int
    """Of its latest attempt. It is 0 while a job has no process."""
    parent: int | None
    born: float
    """By the supervisor's clock: when its first attempt began or, until then, when it was spawned."""
    ceiling: float | None
    output: OutputMode
    team: int | None
    has_boundary: bool
    is_current: bool
    """False once a clear has ended its generation (D10)."""
    cancelled: bool
    outcome: Outcome | None
    attempt: int = 1
    """How many have begun."""
    is_job: bool = False
    is_service: bool = False
    in_service: bool = False
    """It is a service or descends from one, so nothing waits for its end."""
    is_ready: bool = False
    is_dormant: bool = False
    """See `Rules.selects`."""
    waits_for: str = ""
    """Why a job has no process, in words: `'lint'`, `a seat`, `a machine` or `its next attempt`."""
    ended: float = 0.0
    """When it settled, by the supervisor's clock. This is noted only for `Rules.history`."""
    deadline: float | None = None
    """When the attempt that is running will be stopped, by the same clock."""
    is_own: bool = True
    """False if it descends from another front end of a named session (D18)."""
    reports_elsewhere: bool = False
    """That other front end is still attached, so the notice will be its own."""
    machine: str = ""
    """Where its latest attempt has run, if that is on a cluster. Its `pid` is then that machine's."""

    @property
    def is_serving(self) -> bool:
        """Whether it is `in_service`, with no readiness left to wait for."""
        return self.is_ready if self.is_service else self.in_service


class TeamNews(NamedTuple):
    settled: list[WorkerInfo]
    """The `held` members that have settled since the last news."""
    running: int
    has_room: bool
    """Whether few enough members are waiting to start that the spawner should add the next."""


class NewOutput(NamedTuple):
    """A part of a log, with no gap in it."""

    given: int
    """The offset at which the log's new output starts."""
    start: int
    """The offset of `data`. It is further on than was asked for if the log has dropped what lay between."""
    data: bytes
    is_settled: bool
    """No more will come."""
    has_open_line: bool
    """The last that was sent to the worker's input did not end a line."""


class Progress(NamedTuple):
    """How far a spawner has got with the items that it gives to a team."""

    team: int
    label: str
    total: int
    done: int = 0
    """Those that succeeded, with the `resumed` ones."""
    failed: int = 0
    running: int = 0
    resumed: int = 0
    """Those that an earlier run did. They do not count towards the rate."""
    elapsed: float = 0.0
    is_over: bool = False


class Delivery(NamedTuple):
    """One boundary turn: a worker's batch, one value that it posted with `notify`, or that it is ready."""

    worker: int | None
    """None, with an empty label, for a `notify` from the foreground."""
    label: str
    outcome: Outcome | None
    """None unless it is a batch."""
    values: Sequence[Surfaced]
    """Where values were lost to the cap, one `Variant("overflow", count)` stands for them."""
    elapsed: float
    stderr_tail: bytes = b""
    """The last `TAIL_BYTES`."""
    stdout_tail: bytes = b""
    """Likewise, unless the lines were passed on as they were written."""
    ceiling: float | None = None
    has_boundary: bool = False
    is_ready: bool = False
    """It says only that a job has become ready."""
    is_retired: bool = False
    """It is `in_service`, and was stopped only because the session closed."""
    is_repeat: bool = False
    """A receiver or the server died while it was being handed over, so it may have been shown (D18, D19)."""
