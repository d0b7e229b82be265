"""The interfaces that spawning code and front ends talk to, and the data that crosses them. Any process.

In the host a port is a view of the supervisor. In a worker it is the connection to the host. This module
imports nothing heavy, so that a script which never spawns pays nothing for the executor.

Journals hold `Outcome`, `WorkerInfo` and `Delivery`. So a new field goes last, and has a default.
"""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Literal, NamedTuple, Protocol, TypeAlias

from ralx_workers.cancellation import Cancellation, Cause
from ralx_workers.data import Data
from ralx_workers.limits import BACKOFF, LONGEST, Limits

Task: TypeAlias = Callable[["Port", Cancellation], object]
"""What a worker runs. It returns its value or raises `TaskFailed`. Any other exception is a panic."""

OutputMode: TypeAlias = Literal["kept", "watched", "printed", "redrawn"]
"""What becomes of a worker's output. `kept` output is buffered for its handle. The other modes pass whole
lines to the host as they are written: to be shown under the worker's label if `watched`, and otherwise as
they are. `redrawn` also passes on a line that ends in a carriage return, as a progress bar does."""

InputMode: TypeAlias = Literal["pipe", "terminal"]
"""An input that stays open for `Port.send_input`. A terminal is also both of the worker's outputs."""

Via: TypeAlias = Literal["live", "await", "boundary"]
Show: TypeAlias = Callable[["Surfaced", Via], None]

TAIL_BYTES = 4096
LOG_BYTES = 1 << 20
"""How much of a log's start is kept, and how much of its end."""
MAX_INPUT = 16 << 20
"""How much may wait in the host for a worker to read it."""

_team_ids = count(1)


class TaskFailed(Exception):
    """Raised by a task to settle as `err`. `cause` is set when it stopped because it was cancelled."""

    def __init__(self, status: int, message: str, detail: Data = None, cause: Cause | None = None) -> None:
        super().__init__(message)
        self.outcome = Outcome("err", status, message, cause, detail=detail)


class FinalMessage(NamedTuple):
    """Returned by a task in place of a value: the message of its `ok` outcome, which goes with its batch."""

    message: str


class Refused(Exception):
    """A port could not do what was asked. The text names the cause, and the session goes on."""


class ExecutorFault(RuntimeError):
    """The collector met a bug of its own and has killed every worker. The session cannot go on."""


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


class Report(Protocol):
    """A worker's output so far and, once it has settled, its outcome."""

    @property
    def outcome(self) -> Outcome | None: ...

    @property
    def stdout(self) -> bytes: ...

    @property
    def stderr(self) -> bytes: ...

    @property
    def last_output(self) -> bytes:
        """If it ended badly: the last `TAIL_BYTES` of both streams of that attempt, in order of arrival."""

    def value(self, *, takes_numpy: bool = False) -> object:
        """What an `ok` worker returned: unpickled, or decoded as plain data if it was confined.

        Plain data that holds numpy's scalars or arrays is `Refused`, unless the caller `takes_numpy`.
        """


class Surfaced(NamedTuple):
    """One value on its way to be shown, with the worker that surfaced it, or None for the foreground."""

    worker: int | None
    value: Data
    io: bool = False


class Team(NamedTuple):
    """Workers of one spawner that take turns. As a rule only their results matter, and not their output."""

    size: int
    """How many may run at once, or 0 for any number."""
    id: int
    fail_fast: bool
    """When one fails, younger ones are cancelled and new ones refused. Older ones go on, since their
    failure would be the one to report.
    Otherwise a member that is not `held` keeps its place until its batch is delivered, so its receiver can
    stop the rest."""
    follows_cluster: bool = False
    """For members that go to a cluster, `size` is replaced by one that keeps all its slots busy."""
    keeps_output: bool = False
    """A member's `kept` output is buffered after all, and that of all its attempts."""

    @staticmethod
    def new(size: int, *, fail_fast: bool = True, follows_cluster: bool = False) -> "Team":
        return Team(size, next(_team_ids), fail_fast, follows_cluster)


class SpawnOptions(NamedTuple):
    """All that a spawner says about a worker, besides its task."""

    label: str
    held: bool = False
    """The boundary passes over its batch until it is joined or released, its spawner dies or its last handle
    goes. At the cap on workers it waits for a seat, where any other spawn is refused."""
    output: OutputMode = "kept"
    team: Team | None = None
    limits: Limits = Limits()
    """For each attempt. From the host they replace the session's. From a worker they only narrow its own."""
    grant: bytes = b""
    """From `pack_grant`. A worker under a grant, or under its spawner's, returns only plain data."""
    own_boundary: bool = False
    """All that descend from it report to it until it settles, and then to the boundary above (D8)."""
    delivers: bool = True
    """If not, what it and its descendants surface or notify is dropped, and only their results are kept."""
    site: Data = None
    """Where it was spawned, in the spawner's terms. It comes back in `Queued` and `Born`."""
    narrows: bool = False
    """The `limits` only narrow the session's, even from the host."""
    is_job: bool = False
    """It has its handle at once, and a process when its needs are met and a seat is free (D17)."""
    retries: int = 0
    backoff: float = BACKOFF
    """Seconds before the second attempt. Each later pause is twice the one before."""
    service: bool = False
    """A job that runs until it is no longer wanted. It takes no seat, and nothing waits for its end."""
    ready_timeout: float | None = None
    """If set, each attempt has this many seconds to call `Port.report_readiness` with no complaint."""
    surroundings: bytes = b""
    """From `Surroundings.pack`: where the task will import. If set, the host hears of its imports."""
    recipe: Data = None
    """How to start it again, in its front end's terms. A named session writes this to its journal."""
    is_local: bool = False
    """It runs on the host's machine, even if there is a cluster."""
    resources: Data = None
    """For Dask: how much of each named resource an attempt holds. Without a cluster it has no effect."""
    host_environment: bytes = b""
    """It stays in the host, and is given to those of its descendants that run on the host's machine."""
    input: InputMode | None = None
    """Each attempt has a fresh one. With None, its input is empty."""

    @property
    def stays_here(self) -> bool:
        """Otherwise it goes to its front end's cluster, if that has one, and has its handle at once (D20)."""
        return self.is_local or self.service or self.own_boundary or self.input is not None

    def checked(self) -> "SpawnOptions":
        """Raises `ValueError`."""
        self.limits.checked()
        if type(self.retries) is not int or self.retries < 0:
            raise ValueError(f"retries must be a whole number from 0 up, not {self.retries!r}")
        if type(self.backoff) not in (int, float) or not 0 <= self.backoff <= LONGEST:
            raise ValueError(f"backoff must be a number of seconds from 0 to a year, not {self.backoff!r}")
        if self.resources is not None and not _are_resources(self.resources):
            raise ValueError(f"resources must map names to numbers above 0, not {self.resources!r}")
        return self


def _are_resources(given: Data) -> bool:
    return type(given) is dict and all(
        type(name) is str and name and type(amount) in (int, float) and 0 < amount < 1e18
        for name, amount in given.items()
    )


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


class Port(Protocol):
    """Any thread may call any method."""

    has_cluster: bool
    """Whether what is spawned here runs on a cluster, unless it `stays_here`."""
    network: str
    """The name of the session's private network, for commands under a grant with `hosts`."""
    host_environment: bytes
    """In a worker on the host's machine, the `SpawnOptions.host_environment` of its nearest ancestor."""

    def spawn(
        self,
        task: Task,
        options: SpawnOptions,
        scope: Cancellation | None = None,
        needs: Sequence[WorkerRef] = (),
    ) -> WorkerRef:
        """Start a worker, or raise `Refused`. A job starts once each of its `needs` is ready or is `ok`.

        If `scope` is cancelled while it waits for a seat, nothing starts and `Cancelled` is raised.
        """

    def join(self, handles: Sequence[WorkerRef], scope: Cancellation) -> tuple[int, Report]:
        """Wait for the first to settle, the earliest listed on a tie, and pull its batch forward (D6).

        Raises `Cancelled` if `scope` is cancelled first, and `Refused` if the wait would close a cycle.
        """

    def wait_ready(self, handle: WorkerRef, scope: Cancellation) -> WorkerInfo:
        """Wait until a worker is ready or has settled. This has no effect on delivery."""

    def follow(self, team: Team, scope: Cancellation, *, wants_room: bool) -> TeamNews:
        """Wait until an attempt of a `held` member has ended, a later one has begun, or there is room.

        This has no effect on delivery. The caller must hold the handle of some member.
        """

    def read_log(self, handle: WorkerRef, *, only_new: bool = False) -> bytes:
        """Both streams of every attempt so far, in order of arrival: the start and the latest part.

        With `only_new`, what no earlier such call has given.
        """

    def wait_output(self, handle: WorkerRef, offset: int | None, scope: Cancellation) -> NewOutput:
        """Wait until the log has new output past `offset`, or the worker has settled. It stays new.

        With no `offset` it does not wait. This has no effect on delivery, and raises as `join` does.
        """

    def take_output(self, handle: WorkerRef, given: int, end: int) -> bool:
        """Make the log's new output start at `end`, unless it no longer starts at `given`."""

    def send_input(self, handle: WorkerRef, data: bytes, *, closes: bool = False) -> None:
        """Add to the input of the attempt that is running, or else of the next. This never waits.

        Raises `Refused`, and then sends nothing. Closing it again, or after the worker's end, does nothing.
        """

    def poll(self, handle: WorkerRef) -> Report:
        """Look without waiting, and without touching the `joined` flag."""

    def info(self, handle: WorkerRef) -> WorkerInfo:
        """Unlike `poll`, this copies no output, and does not count as observing a failure."""

    def cancel(self, handle: WorkerRef) -> None:
        """Ask a worker to stop, without waiting. From now on it is `cancelled`, unless it had settled."""

    def release(self, handle: WorkerRef) -> None:
        """Stop holding a worker that was spawned `held`."""

    def surface(self, value: Data, *, io: bool = False) -> None:
        """Show now in the host, or add to this worker's batch. `io` events give way first on overflow."""

    def notify(self, value: Data, *, paced: bool = False) -> None:
        """Post one value to the boundary now.

        If a worker's value is `paced`, it is never lost to the cap: the worker waits for the boundary.
        """

    def report_readiness(self, complaint: str = "") -> None:
        """Say that this worker is ready, or why it is not yet."""

    def report_progress(self, progress: Progress) -> None:
        """Tell the observers. The last report of a team `is_over`."""

    def report_counts(self, counts: Sequence[int]) -> None:
        """Tell the observers what a sub-agent has just used. Only a worker with its own boundary is heard."""

    def boundary(self) -> "BoundaryPort":
        """The boundary of this process. A worker has one only if it was spawned with `own_boundary`."""


class HandOver:
    """Deliveries on loan to a receiver. Each stays in the inbox until the receiver acknowledges it (D5, D9).

    The receiver adds one to `taken` for each that it has, in order, and then calls `end`.
    This class itself has nothing to lend.
    """

    taken = 0

    def borrow(self, newest: int = 0, most: int = 0) -> int:
        """Claim the first due batch, or a run of `most` notified values. 0 sets no bound.

        Returns a mark. As `newest` in a later call, it passes over what has fallen due since.
        """
        return 0

    def next(self) -> Delivery | None:
        """The first that is not yet taken, unless a clear has come meanwhile."""
        return None

    def end(self) -> None:
        """Acknowledge what was taken, and give the rest back. A second call does nothing."""


class BoundaryPort(Protocol):
    """What a session needs of the executor: the supervisor in the host, or a sub-agent's own boundary."""

    def port(self, show: Show) -> Port:
        """A port for one turn, in the current generation. `show` runs on the calling thread."""

    def hand_over(self) -> HandOver: ...

    def is_due(self) -> bool:
        """Whether a hand-over may get anything. This does not wait, and may say so wrongly."""

    def wait(self, timeout: float | None, scope: Cancellation | None = None) -> bool:
        """Wait until a delivery is due. False means that the inbox is empty and no worker is left to end.

        Nothing waits for a service or its descendants, or for a job that is dormant (see `Rules.selects`).
        """

    def fileno(self, *, quiet: bool = True) -> int:
        """A descriptor that is readable while a delivery may be due. Only wait on it: `close` closes it.

        Without `quiet`, the batches of cancelled workers do not make it readable.
        """

    def running(self) -> list[WorkerInfo]:
        """The workers that have not settled, oldest first. Jobs that have no process now are among them."""

    def finished(self) -> list[WorkerInfo]:
        """The settled workers that are kept for `Rules.history`, oldest first."""
        return []

    def read_log(self, worker: int) -> bytes:
        """As `Port.read_log`, for one that is `running` or `finished`."""
        raise Refused("only the host can read a log by a worker's id")

    def restart(self, worker: int) -> WorkerInfo:
        """Spawn one that is `running` or `finished` again, as a new job that takes over its dependents.

        If it has not settled, it is cancelled first. This needs `Rules.history`, and no need that has failed.
        """
        raise Refused("only the host can restart a worker")

    def cancel(self, worker: int) -> None:
        """Cancel by id, for a front end that holds no handles. One that has ended is left alone."""

    def clear(self, cancel: bool = True) -> None:
        """Start a generation: nothing from before, or from a port taken before, will be shown (D10)."""

    def close(self, receive: Callable[[Delivery], None] | None = None) -> None: ...

    def deliver(self, receive: Callable[[Delivery], None]) -> int:
        """Hand over what is due by now, in order of completion, and count it.

        If `receive` raises, that delivery and the later ones stay in the inbox.
        """
        handed = newest = 0
        while True:
            hand_over = self.hand_over()
            # Ended on both ways out, so an interrupt that lands on the first `end` still leaves the second.
            try:
                newest = hand_over.borrow(newest)
                while delivery := hand_over.next():
                    receive(delivery)
                    hand_over.taken += 1
                hand_over.end()
            except BaseException:
                hand_over.end()
                raise
            handed += hand_over.taken
            if not (hand_over.taken and self.is_due()):
                return handed
