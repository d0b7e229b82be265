"""The messages between a host, its Dask client and the machines of a cluster. All trust each other.

They travel in batches. What a worker itself sends or is sent is inside `Carry`, as the bytes of its streams.
"""

import marshal
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias, get_args
from zlib import crc32

from ralx_workers.wire.codec import Bytes, Malformed

# In parts of `Cluster.lost_after`. A machine's lease runs from when it sent the last ping that was answered.
# The host heard that ping later, and waits longer, so it gives up only on workers that are dead (D20).
PING, LEASE, SILENCE = 0.1, 0.6, 0.8

# From the host to its Dask client


class Submit(NamedTuple):
    """Have Dask find a slot. This replaces any earlier task for the ticket."""

    ticket: int
    key: tuple[str, ...]
    priority: int
    resources: dict[str, float]
    only_on: list[str]
    """The addresses of the Dask workers that may have it, or none for any."""


class Withdraw(NamedTuple):
    ticket: int


class Relay(NamedTuple):
    """A batch to or from the machine with this link. An empty one closes the link, or says that it has."""

    link: int
    batch: bytes


# From the Dask client to the host


class Machines(NamedTuple):
    """The first says that the scheduler is reached, and each later one that its workers have changed."""

    answering: dict[str, tuple[int, dict[str, float]]]
    """The slots and resources of each, by its address."""
    silent: list[str]
    """Those that the scheduler has not heard from of late, but would still give tasks to."""
    addresses: dict[str, str]
    """By each one's id. A Dask worker may not know under which address the scheduler has it."""
    paused: Sequence[str] = ()
    """Those that start no task for now, because Dask finds them short of memory."""


class TaskEnded(NamedTuple):
    ticket: int
    why: str
    """If it ended unclaimed."""
    unfit: str = ""
    """The id of the Dask worker, if `why` will hold for any task there."""


class Unreachable(NamedTuple):
    """The last message."""

    why: str


# From a machine to the host. Each run of a Dask task has a number of its own there, called `run`.


class Hello(NamedTuple):
    """The first message. The answer is `Welcome`."""

    name: str
    id: str
    """Its Dask worker's."""


class Ping(NamedTuple):
    """The host sends it back."""

    sent: float


class Claim(NamedTuple):
    """The answer is `Grant` or `Deny`."""

    run: int
    ticket: int


class Forked(NamedTuple):
    run: int
    pid: int


class NotForked(NamedTuple):
    run: int
    why: str


class Exceeded(NamedTuple):
    run: int
    why: str


class TimedOut(NamedTuple):
    run: int


class Exited(NamedTuple):
    """All that it wrote has been sent."""

    run: int
    code: int


# From the host to a machine


class Welcome(NamedTuple):
    preload: list[str]
    path: list[str]
    """Where the host imports from. The launcher looks there last."""
    grace: float


class Grant(NamedTuple):
    run: int
    slot: int
    ceiling: float | None
    memory: int | None
    processes: int | None


class Deny(NamedTuple):
    run: int


class Signal(NamedTuple):
    run: int
    number: int
    cause: int
    """With SIGTERM, the `Cause`."""


class Waiting(NamedTuple):
    """The worker has begun to wait for others, or its wait is over."""

    run: int
    is_waiting: bool
    patience: float = 0.0
    """For how many seconds the answer that ends the wait may be held back until there is a slot."""


# Both ways


class Carry(NamedTuple):
    run: int
    stream: int
    """0 is the worker's connection, and 1 and 2 are its output."""
    data: bytes


class Carried(NamedTuple):
    """So many bytes of the stream have been passed on, and a `window` of them may be sent beyond those."""

    run: int
    stream: int
    size: int
    window: int


ClusterMessage: TypeAlias = (
    Submit
    | Withdraw
    | Relay
    | Machines
    | TaskEnded
    | Unreachable
    | Hello
    | Ping
    | Claim
    | Forked
    | NotForked
    | Exceeded
    | TimedOut
    | Exited
    | Welcome
    | Grant
    | Deny
    | Signal
    | Waiting
    | Carry
    | Carried
)

_KINDS = get_args(ClusterMessage)
_NUMBERS = {kind: number for number, kind in enumerate(_KINDS)}
FORMAT = crc32(repr([(kind.__name__, kind._fields) for kind in _KINDS]).encode())
"""It tells apart two builds that have the same version number and different messages."""


def to_batch(messages: Iterable[ClusterMessage]) -> bytes:
    return marshal.dumps([(_NUMBERS[type(message)], *message) for message in messages])


def from_batch(batch: Bytes) -> list[ClusterMessage]:
    """Raises `Malformed`."""
    try:
        return [_KINDS[number](*fields) for number, *fields in marshal.loads(batch)]
    except (EOFError, IndexError, TypeError, ValueError) as fault:
        raise Malformed(str(fault)) from None
