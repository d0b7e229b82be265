"""The interfaces that spawning code and front ends talk to. Any process uses this.

In the host a port is a view of the supervisor. In a worker it is the connection to the host. This module
imports nothing heavy, so that a script which never spawns pays nothing for the executor.
"""

from collections.abc import Callable, Sequence
from typing import Literal, Protocol, TypeAlias

from ralx_workers.cancellation import Cancellation
from ralx_workers.data import Data
from ralx_workers.options import SpawnOptions, Team
from ralx_workers.results import Delivery, NewOutput, Outcome, Progress, Surfaced, TeamNews, WorkerInfo

Task: TypeAlias = Callable[["Port", Cancellation], object]
"""What a worker runs. It returns its value or raises `TaskFailed`. Any other exception is a panic."""

Via: TypeAlias = Literal["live", "await", "boundary"]
Show: TypeAlias = Callable[[Surfaced, Via], None]

MAX_INPUT = 16 << 20
"""How much may wait in the host for a worker to read it."""


class Refused(Exception):
    """A port could not do what was asked. The text names the cause, and the session goes on."""


class ExecutorFault(RuntimeError):
    """The collector met a bug of its own and has killed every worker. The session cannot go on."""


class WorkerRef(Protocol):
    """A reference to one worker. It may be captured by a task or returned from one."""

    @property
    def id(self) -> int: ...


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

    @property
    def cancelled(self) -> bool:
        """As in `WorkerInfo`. It may have succeeded all the same."""

    def value(self, *, takes_numpy: bool = False) -> object:
        """What an `ok` worker returned: unpickled, or decoded as plain data if it was confined.

        Plain data that holds numpy's scalars or arrays is `Refused`, unless the caller `takes_numpy`.
        """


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
