"""The one interface that code which spawns or awaits talks to, and the data that crosses it.

In the host a port is a view of the supervisor; in a worker it is the pipe. This module imports nothing
heavy, so that a script which never spawns pays nothing for the executor.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, TypeAlias

from ralx_workers.cancellation import Cancellation, Cause
from ralx_workers.data import Data
from ralx_workers.limits import UNLIMITED, Limits

if TYPE_CHECKING:
    from ralx_workers.sandbox.policy import Grant

Task: TypeAlias = Callable[["Port", Cancellation], object]
"""What a worker runs. It returns its value or raises `TaskFailed`; any other exception is a panic."""

Via: TypeAlias = Literal["live", "await", "boundary"]


class TaskFailed(Exception):
    """Raised by a task to settle as `err`. `cause` is set when it stopped because it was cancelled."""

    def __init__(self, status: int, message: str, detail: Data = None, cause: Cause | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.detail = detail
        self.cause = cause


class LastWord(NamedTuple):
    """Returned by a task in place of a value: the message of its `ok` outcome, which goes with its batch."""

    message: str


class Refused(Exception):
    """A port could not do what was asked. The text names the cause, and the session goes on."""


class WorkerRef(Protocol):
    """A reference to one worker. It may be captured by a task or returned from one."""

    @property
    def id(self) -> int: ...


class Outcome(NamedTuple):
    """How a worker settled."""

    kind: Literal["ok", "err", "panic"]
    status: int
    message: str = ""
    cause: Cause | None = None
    """Set when cancellation, or the ceiling, ended the worker."""
    signal: int | None = None
    detail: Data = None
    """The task's own account of its failure, from `TaskFailed`."""


class Report(Protocol):
    """A worker's output so far and, once it has settled, its outcome."""

    @property
    def outcome(self) -> Outcome | None: ...

    @property
    def stdout(self) -> bytes: ...

    @property
    def stderr(self) -> bytes: ...

    def value(self) -> object:
        """What an `ok` worker returned: unpickled, or decoded as plain data if it was confined."""


class Surfaced(NamedTuple):
    """One value as it reaches a frame, with the worker that surfaced it, or None for the foreground."""

    worker: int | None
    value: Data
    io: bool = False


class Team(NamedTuple):
    """Workers with one job between them, of which only the results matter, not the output."""

    size: int
    """How many may be unsettled at once, or 0 for any number."""
    mate: int = 0
    """The id of an earlier member whose handle is still held, or 0 to found the team."""


class Port(Protocol):
    """Any thread may call any method."""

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
        grant: "Grant" = (),
        own_boundary: bool = False,
    ) -> WorkerRef:
        """Start a worker, or raise `Refused`.

        The boundary passes over a `held` worker's batch until it is joined or released, its spawner dies or
        its last handle goes. At the cap on workers it waits for a seat, where any other spawn is refused;
        if `scope` is cancelled first, nothing starts and `Cancelled` is raised.
        A `watched` worker's output goes to the host as it is written, and is not buffered.
        A member of a `team` waits for room in it. When one fails, younger ones are cancelled and new ones
        refused; older ones go on, since their failure would be the one to report.
        In the host, `limits` replace the session's; in a worker they can only narrow its own.
        Under a `grant`, or its spawner's, the worker's process is confined and returns only plain data.
        All that descend from a worker with its `own_boundary` report there until it settles, and then to the
        boundary above (D8). It takes their deliveries through a `WorkerBoundary`, and cannot be confined.
        """

    def join(self, handles: Sequence[WorkerRef], scope: Cancellation) -> tuple[int, Report]:
        """Wait for the first to settle, the earliest listed on a tie, and pull its batch into this frame.

        Raises `Cancelled` if `scope` is cancelled first, and `Refused` if the wait would close a cycle.
        """

    def poll(self, handle: WorkerRef) -> Report:
        """Look without waiting, and without touching the `joined` flag."""

    def cancel(self, handle: WorkerRef) -> None:
        """Ask a worker to stop, without waiting. From now on `is_cancelled` holds, unless it had settled."""

    def is_cancelled(self, handle: WorkerRef) -> bool: ...

    def has_settled(self, handle: WorkerRef) -> bool:
        """Unlike `poll`, this copies no output."""

    def pid(self, handle: WorkerRef) -> int: ...

    def release(self, handle: WorkerRef) -> None:
        """Stop holding a worker that was spawned `held`."""

    def surface(self, value: Data, *, io: bool = False) -> None:
        """Render now in the host, or add to this worker's batch. `io` events give way first on overflow."""

    def notify(self, value: Data) -> None:
        """Post one value to the boundary now."""
