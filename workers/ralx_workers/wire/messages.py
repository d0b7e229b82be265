"""The messages between the host and a worker. Both processes use this.

On the wire a message is its name and fields as plain data, and then any opaque bytes, called its tail.
A worker gives each request a number, `ask`, and the host's answer carries the same number.
"""

import marshal
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from ralx_workers.data import Data
from ralx_workers.options import InputMode, SpawnOptions, Team
from ralx_workers.port import Refused
from ralx_workers.results import Delivery, NewOutput, Outcome, Progress, TeamNews, WorkerInfo
from ralx_workers.wire.codec import Bytes, decode_record, encode, encode_record
from ralx_workers.wire.frames import CONTROL, HEADER, READ_SIZE

# From a worker to the host


class Spawn(NamedTuple):
    """The tail is the pickled task. The answer is `Spawned`."""

    ask: int
    options: SpawnOptions
    path: list[str]
    handles: list[int]
    needs: Sequence[int] = ()


class Withdraw(NamedTuple):
    """Give up a `Spawn` that waits for a seat. It is answered all the same."""

    ask: int


class Join(NamedTuple):
    """The answer is `Reported`. However it goes, `Leave` must follow."""

    ask: int
    ids: list[int]


class Attend(NamedTuple):
    """Wait at the worker's own boundary. The answer is `Described`, and `Leave` must follow."""

    ask: int


class WaitReady(NamedTuple):
    """The answer is `Described`, and `Leave` must follow."""

    ask: int
    id: int


class Follow(NamedTuple):
    """The answer is `Followed`, and `Leave` must follow."""

    ask: int
    team: Team
    wants_room: bool


class Leave(NamedTuple):
    ask: int
    adopt: bool = False
    """The worker has won the flag, so the batch is to join its own."""


class Poll(NamedTuple):
    """The answer is `Reported`."""

    ask: int
    id: int


class ReadLog(NamedTuple):
    """The answer is `LogRead`."""

    ask: int
    id: int
    only_new: bool


class WaitOutput(NamedTuple):
    """The answer is `OutputCame`, and `Leave` must follow."""

    ask: int
    id: int
    offset: int | None


class TakeOutput(NamedTuple):
    """The answer is `Taken`."""

    ask: int
    id: int
    given: int
    end: int


class SendInput(NamedTuple):
    """The tail is the input. The answer is `Taken`."""

    ask: int
    id: int
    closes: bool


class Describe(NamedTuple):
    """One worker or, with no id, all that run below the asker's own boundary. The answer is `Described`."""

    ask: int
    id: int | None


class Borrow(NamedTuple):
    """Begin a hand-over at the worker's own boundary. The answer is `Lent`, and `Acknowledge` must follow."""

    ask: int
    newest: int
    most: int


class Acknowledge(NamedTuple):
    ask: int
    taken: int
    values_shown: int = 0
    """Of the first delivery that was not taken."""


class Cancel(NamedTuple):
    id: int


class Release(NamedTuple):
    id: int


class Drop(NamedTuple):
    """The worker has let go of one handle for each of these."""

    ids: list[int]


class Readiness(NamedTuple):
    complaint: str
    """Empty if the worker is ready."""


class Counts(NamedTuple):
    counts: list[int]


class Importing(NamedTuple):
    """The task has begun to import an installed package. `Imported` follows."""

    name: str


class Imported(NamedTuple):
    name: str
    seconds: float
    is_shareable: bool
    came_too_early: bool = False
    """The launcher had imported it, and the task then changed what that may have depended on."""


class PacedNotify(NamedTuple):
    """The tail is the encoded value."""


class Fetch(NamedTuple):
    """Ask, once, for one of the task's attachments. The answer is not a frame: see `attachments`."""

    number: int


class FetchInput(NamedTuple):
    """Ask, once, for the worker's end of its input. The answer is one byte, with the descriptor."""


class Finished(NamedTuple):
    """The tail is the return value: a pickle, or plain data if the worker is confined."""

    outcome: Outcome
    handles: list[int]


# From the host to a worker


class Start(NamedTuple):
    """The first message. The tail is the pickled task.

    The worker trusts its host, and `parse` would have it copy many pages. So this one is in `marshal`'s form.
    """

    slot: int
    path: list[str]
    handles: list[int]
    grants: list[bytes]
    has_attachments: bool = False
    surroundings: bytes = b""
    process_settings: bytes = b""
    has_cluster: bool = False
    is_remote: bool = False
    host_environment: bytes = b""
    network: str = ""
    input: InputMode | None = None


class Spawned(NamedTuple):
    ask: int
    handles: list[int]
    """The new worker, unless the spawn was withdrawn."""


class Reported(NamedTuple):
    """The tail is stdout, stderr and the return value."""

    ask: int
    handles: list[int]
    outcome: Outcome | None
    stdout_size: int
    stderr_size: int
    confined: bool
    last_output: bytes
    winner: int = 0
    """For a `Join`, the place in its `ids` of the worker that settled."""
    slot: int = 0
    claim: int = 0
    """The number to put on the flag in `slot`, if there is still a batch to claim."""
    cancelled: bool = False


class Described(NamedTuple):
    ask: int
    workers: list[WorkerInfo]
    outstanding: int = 0
    """Running workers plus undelivered batches that will report to the asker's own boundary."""


class Followed(NamedTuple):
    ask: int
    news: TeamNews


class LogRead(NamedTuple):
    """The tail is the log."""

    ask: int


class OutputCame(NamedTuple):
    ask: int
    output: NewOutput


class Taken(NamedTuple):
    ask: int
    is_taken: bool


class Lent(NamedTuple):
    ask: int
    newest: int
    deliveries: list[Delivery]
    values: list[Data]
    """For each delivery, its values while they are still encoded."""


class Refusal(NamedTuple):
    ask: int
    why: str


Response: TypeAlias = (
    Spawned | Reported | Described | Followed | LogRead | OutputCame | Taken | Lent | Refusal
)
Request: TypeAlias = (
    Spawn
    | Join
    | Attend
    | WaitReady
    | Follow
    | Poll
    | ReadLog
    | WaitOutput
    | TakeOutput
    | SendInput
    | Describe
    | Borrow
)
Command: TypeAlias = (
    Withdraw | Leave | Acknowledge | Cancel | Release | Drop | Readiness | Progress | PacedNotify | Finished
)
Message: TypeAlias = Request | Command | Counts | Fetch | FetchInput | Importing | Imported | Response


SUCCEEDED = Finished(Outcome("ok", 0), [])
"""Most workers send only this, so its bytes are made once."""
_SUCCEEDED = encode_record(SUCCEEDED)


def control_frame(message: tuple[Any, ...], *tail: Bytes) -> list[Bytes]:
    """The frame in parts, so that a large tail is never copied."""
    if type(message) is Start:
        body = marshal.dumps((*message, sum(map(len, tail))))
    else:
        body = _SUCCEEDED if message is SUCCEEDED else encode_record(message)
    size = sum(map(len, tail))
    head = HEADER.pack(CONTROL, len(body) + size) + body
    return [b"".join((head, *tail))] if size < READ_SIZE else [head, *filter(None, tail)]


def parse(body: Bytes, longest: int | None = None) -> tuple[Message, memoryview]:
    """A message and its tail, or `Malformed`. `longest` bounds the message of an untrusted sender."""
    if body[: len(_SUCCEEDED)] == _SUCCEEDED:
        return SUCCEEDED, memoryview(body)[len(_SUCCEEDED) :]
    message, end = decode_record(Message, body[:longest], printable=longest is not None)
    return message, memoryview(body)[end:]


def sendable(outcome: Outcome) -> Outcome:
    """The outcome, less a detail that is not plain data or is too deep to fit in every message."""
    try:
        if outcome.detail is not None:
            encode([[[[[outcome.detail]]]]])  # As deep as in `Followed`.
    except Refused:
        return outcome._replace(detail=None)
    return outcome
