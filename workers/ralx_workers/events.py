"""What a supervisor tells its observer, in the host, as it happens."""

from typing import Literal, NamedTuple, TypeAlias

from ralx_workers.data import Data
from ralx_workers.port import Outcome, WorkerInfo

Stream: TypeAlias = Literal["stdout", "stderr"]


class Born(NamedTuple):
    """This comes before every other event of its worker."""

    worker: WorkerInfo
    site: Data = None


class Output(NamedTuple):
    """Bytes as they were read, or whole lines if the output is not `kept`. It all comes before `Died`.

    A stream's last line may lack its newline. So may a piece of one that is redrawn or longer than 1 MiB.
    """

    worker: WorkerInfo
    stream: Stream
    data: bytes


class Died(NamedTuple):
    """This comes before the worker's delivery, and before any `join` on it returns."""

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


class Cleared(NamedTuple):
    """A generation begins. The first is 0."""

    generation: int


Event: TypeAlias = Born | Output | Died | Awaited | Observed | Abandoned | Dropped | Cleared
