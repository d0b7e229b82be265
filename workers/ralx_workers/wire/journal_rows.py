"""The rows of a named session's journal, format 1. The server writes them, and front ends read some.

They are plain data, so a forged row runs nothing. A new field goes last, and has a default.
"""

from typing import NamedTuple, TypeAlias

from ralx_workers.results import Delivery, Outcome, WorkerInfo
from ralx_workers.wire.codec import Malformed, decode_record, encode_record

Key: TypeAlias = tuple[str, int, int]
"""A row's kind, the number of what it describes, and which part of that it is."""

Changes: TypeAlias = dict[Key, bytes | None]
"""None deletes a row."""

LAST_ID: Key = "last id", 0, 0
MAX_WORKERS: Key = "max workers", 0, 0
"""These two hold ASCII digits."""

JOB = "job"
"""A `SavedJob`, by its id."""
VALUES = "values"
"""`SavedValues` of a job that has not settled, by its id, in parts that count from 0. Part -1 has none."""
DELIVERY = "delivery"
"""A `SavedDelivery`, by its place in the order of completion."""
BEGUN = "begun"
"""Empty. The hand-over of the delivery with this number has begun."""


class SavedJob(NamedTuple):
    label: str
    is_settled: bool
    is_member: bool
    """Of a team."""
    info: bytes
    """From `pack_info`. A server starts sooner for not reading this and the recipe."""
    recipe: bytes


class SavedValue(NamedTuple):
    author: int | None
    body: bytes
    io: bool


class SavedValues(NamedTuple):
    values: list[SavedValue]
    lost: int
    """How many the cap has cost the job so far."""


class SavedDelivery(NamedTuple):
    delivery: Delivery
    values: list[SavedValue]


def without_detail(outcome: Outcome | None) -> Outcome | None:
    """A detail may hold a pickle, which is neither stored nor taken from a journal."""
    return outcome and outcome._replace(detail=outcome.detail if isinstance(outcome.detail, str) else None)


def pack_info(info: WorkerInfo, epoch: float) -> bytes:
    """`epoch` is the time of day at which the supervisor's clock was 0, since a reboot resets that clock."""
    return encode_record(_shifted(info, epoch))


def unpack_info(packed: bytes, epoch: float) -> WorkerInfo:
    """Raises `Malformed`."""
    info = decode_record(WorkerInfo, packed, printable=True)[0]
    check_times(info.born, info.ended)
    return _shifted(info, -epoch)


def check_times(*seconds: float) -> None:
    if not all(abs(each) < 1e11 for each in seconds):
        raise Malformed("a time is out of range")


def _shifted(info: WorkerInfo, seconds: float) -> WorkerInfo:
    return info._replace(
        born=info.born + seconds,
        ended=info.ended + seconds,
        deadline=None,
        outcome=without_detail(info.outcome),
    )
