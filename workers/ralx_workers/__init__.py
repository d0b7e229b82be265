"""The executor: runs a callable in a process of its own and delivers what it surfaces exactly once.

These are the words that every process shares. Programs import them from here, and the executor's own modules
from where they are defined.
"""

from ralx_workers.cancellation import Cancellation, Cancelled, Cause
from ralx_workers.data import BARE, Data, Variant
from ralx_workers.events import (
    Abandoned,
    Born,
    Cleared,
    Delivery,
    Died,
    Dropped,
    Event,
    Observed,
    Output,
    Stream,
    WorkerInfo,
)
from ralx_workers.limits import Limits, parse_size
from ralx_workers.port import (
    LastWord,
    Outcome,
    Port,
    Refused,
    Report,
    Surfaced,
    TaskFailed,
    Team,
    Via,
    WorkerRef,
)
from ralx_workers.text import HeadTail, abridged, one_line, visible

__all__ = [
    "BARE",
    "Abandoned",
    "Born",
    "Cancellation",
    "Cancelled",
    "Cause",
    "Cleared",
    "Data",
    "Delivery",
    "Died",
    "Dropped",
    "Event",
    "HeadTail",
    "LastWord",
    "Limits",
    "Observed",
    "Outcome",
    "Output",
    "Port",
    "Refused",
    "Report",
    "Stream",
    "Surfaced",
    "TaskFailed",
    "Team",
    "Variant",
    "Via",
    "WorkerInfo",
    "WorkerRef",
    "abridged",
    "one_line",
    "parse_size",
    "visible",
]
