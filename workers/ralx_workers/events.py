"""What a supervisor tells its observer, in the host, as it happens."""

from typing import Literal, NamedTuple, TypeAlias

from ralx_workers.cluster import Cluster
from ralx_workers.data import Data
from ralx_workers.results import Outcome, Progress, WorkerInfo

Stream: TypeAlias = Literal["stdout", "stderr"]


class Queued(NamedTuple):
    """A job has its handle. This is its first event. A member of a team has none before it is born."""

    worker: WorkerInfo
    needs: list[int]
    site: Data = None


class Born(NamedTuple):
    """An attempt has its process. This comes before every other event of its worker, except `Queued`."""

    worker: WorkerInfo
    site: Data = None


class Ready(NamedTuple):
    """This attempt of a job has become ready. It comes before any dependent is born."""

    worker: WorkerInfo


class Retrying(NamedTuple):
    """An attempt has ended badly. Unless the job is stopped, the next is due after `pause` seconds."""

    worker: WorkerInfo
    outcome: Outcome
    pause: float


class Progressed(NamedTuple):
    """Each spawner numbers its own teams. The last report of each `is_over`, unless a clear came first."""

    spawner: int | None
    progress: Progress


class Counted(NamedTuple):
    """A worker has called `report_counts`. This comes before its `Died`, even after a clear."""

    id: int
    counts: list[int]


class Output(NamedTuple):
    """Bytes as they were read, or whole lines if the output is not `kept`. It all comes before `Died`.

    A stream's last line may lack its newline. So may a piece of one that is redrawn or longer than 1 MiB.
    """

    worker: WorkerInfo
    stream: Stream
    data: bytes


class Died(NamedTuple):
    """A worker has settled, once for all its attempts, even if there were none.

    This comes before its delivery, and before any `join` on it returns.
    """

    worker: WorkerInfo
    outcome: Outcome


class Awaited(NamedTuple):
    """A `join` in the host has shown the whole batch, so the worker gets no turn at the boundary."""

    worker: WorkerInfo


class Observed(NamedTuple):
    """A `join` or a `poll` has told someone that a worker ended badly, whoever gets its batch."""

    id: int
    by: int | None
    """None for the host."""


class Abandoned(NamedTuple):
    """A worker ended badly, and its last handle has gone without anyone having observed that."""

    id: int


class Dropped(NamedTuple):
    """A batch or a notified value will never be shown."""

    id: int | None
    why: Literal["cleared", "closed"]


class SlowImport(NamedTuple):
    """Several tasks have each spent so long on this import. A supervisor says so at most once."""

    module: str
    seconds: float
    why_not_shared: str
    """Empty if that was never tried."""


class ClusterTrouble(NamedTuple):
    """One line for the user on why workers wait, or why a machine gets none."""

    cluster: Cluster
    text: str


class Cleared(NamedTuple):
    """A generation begins. The first is 0."""

    generation: int


Lifecycle: TypeAlias = Queued | Born | Ready | Retrying | Died
Event: TypeAlias = (
    Lifecycle
    | Output
    | Progressed
    | Counted
    | Awaited
    | Observed
    | Abandoned
    | Dropped
    | Cleared
    | SlowImport
    | ClusterTrouble
)
