"""The further messages between a named session's server and a front end. Both processes use this.

A front end also sends most of a worker's `messages`, and the server also sends it events.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from ralx_workers import events
from ralx_workers.cluster import Cluster
from ralx_workers.data import Data
from ralx_workers.limits import Limits
from ralx_workers.options import SpawnOptions
from ralx_workers.results import Delivery, WorkerInfo
from ralx_workers.wire import messages

# From a front end to the server


class Attach(NamedTuple):
    """The first message."""

    limits: Limits
    binds_services: bool
    max_workers: int | None = None
    process_settings: bytes = b""
    sees: Literal["none", "own", "all"] = "none"
    """Whose events it is sent."""
    waits_for_all: bool = False
    """Whether `Attend` also waits for the workers of front ends that have left."""
    last_seen: Sequence[int] = ()
    """The workers that an earlier server said were unsettled. It is told how they ended."""
    cluster: Cluster | None = None


class ReachCluster(NamedTuple):
    """The answer is `Done`, once the front end's cluster has been reached."""

    ask: int


class StartJob(NamedTuple):
    """As `Spawn`, but the answer is `Described`, which waits for no process and gives no handle."""

    ask: int
    options: SpawnOptions
    path: list[str]
    needs: Sequence[int]
    replaces: int | None


class Restart(NamedTuple):
    """The answer is `Described`."""

    ask: int
    id: int


class Await(NamedTuple):
    """The answer is `Joined`. However it goes, `Acknowledge` must follow."""

    ask: int
    ids: list[int]
    lends: bool = True
    """If not, there is no answer, and the batch is only kept from the boundaries."""
    takes_repeat: bool = True
    """An awaiter that shows only cards could not mark a repeat, so it leaves that to a boundary."""


class Find(NamedTuple):
    """A job by its id or label. The answer is `Found`."""

    ask: int
    name: str


class ListSettled(NamedTuple):
    """The answer is `Listed`."""

    ask: int


class ReadLogFile(NamedTuple):
    """The answer is `LogPart`. If it `waits` for more, `Leave` must follow."""

    ask: int
    id: int
    offset: int
    waits: bool


class Clear(NamedTuple):
    """The answer is `Done`, as for the next two."""

    ask: int
    cancel: bool


class Detach(NamedTuple):
    ask: int


class Stop(NamedTuple):
    ask: int


# From the server to a front end


class Joined(NamedTuple):
    """The tail is as for the report. The last two fields are as in `Lent`, with at most one delivery."""

    ask: int
    handles: list[int]
    report: messages.Reported
    worker: WorkerInfo
    deliveries: list[Delivery]
    values: list[Data]


class Found(NamedTuple):
    """The tail is the encoded recipe."""

    ask: int
    worker: WorkerInfo | None


class Listed(NamedTuple):
    ask: int
    own: list[bytes]
    """Each is from `pack_info`."""
    others: list[bytes]


class LogPart(NamedTuple):
    """The tail is some of the log."""

    ask: int
    next_offset: int
    size: int
    is_settled: bool


class Done(NamedTuple):
    ask: int
    jobs_stopped: int = 0


class Due(NamedTuple):
    """Sent whenever either changes."""

    is_due: bool
    is_loud: bool
    """Whether more than the batches of cancelled workers is."""


class Trouble(NamedTuple):
    """For the user. The session goes on."""

    text: str


class Stopping(NamedTuple):
    """The server is about to leave on purpose."""


SentEvent: TypeAlias = (
    events.Lifecycle | events.Output | events.Progressed | events.Counted | events.Dropped | events.Cleared
)

ToServer: TypeAlias = (
    messages.Request
    | messages.Command
    | Attach
    | ReachCluster
    | StartJob
    | Restart
    | Await
    | Find
    | ListSettled
    | ReadLogFile
    | Clear
    | Detach
    | Stop
)
ToFrontEnd: TypeAlias = (
    messages.Response | Joined | Found | Listed | LogPart | Done | Due | Trouble | Stopping | SentEvent
)
