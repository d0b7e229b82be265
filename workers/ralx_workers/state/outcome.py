"""The one rule for how a worker ended (D4, D12, D17). Host, no I/O."""

from signal import SIGKILL, SIGTERM
from typing import NamedTuple

from ralx_workers.cancellation import Cause
from ralx_workers.limits import show_duration
from ralx_workers.results import Outcome
from ralx_workers.state.record import Record
from ralx_workers.text import signal_name

UNSELECTED = Outcome("err", 1, "skipped: it was not selected", stopped=Cause.TERMINATED, is_skipped=True)
"""For a job that was still dormant when the session closed."""


class Loss(NamedTuple):
    """The machine of an attempt, or the way to it, has failed (D20)."""

    why: str
    dead_in: float
    """Seconds until the process is surely gone. No further attempt starts sooner."""


def of_report(reported: Outcome, stopped: Cause | None, is_service: bool) -> Outcome:
    """From the worker's own account. `stopped` is why the session had told it to stop by then, if it had."""
    if reported.kind == "ok" and is_service:
        return of_stop(stopped) if stopped else Outcome("err", 1, "the service ended by itself")
    if reported.kind == "ok":
        return reported._replace(stopped=None)
    if stopped is None and reported.cause is Cause.TERMINATED:
        # It obeyed a SIGTERM that nobody in the session sent.
        return _killed_by(SIGTERM)
    return reported._replace(cause=reported.cause and stopped, stopped=stopped)


def of_exit(code: int | Loss, stopped: Cause | None, limit_exceeded: str | None) -> Outcome:
    """For a worker that gave no account. `code` is its exit status, or minus the signal that killed it."""
    if limit_exceeded is not None:
        return Outcome("err", 128 + SIGKILL, limit_exceeded)
    if isinstance(code, Loss):
        return lost(code.why)._replace(stopped=stopped)
    if stopped is not None and -code in (SIGTERM, SIGKILL):
        return of_stop(stopped)
    if code < 0:
        return _killed_by(-code)._replace(stopped=stopped)
    return Outcome("panic", code or 1, f"exited with status {code} before it gave a result", stopped=stopped)


def of_stop(cause: Cause) -> Outcome:
    return Outcome("err", cause.status, cause.message, cause, stopped=cause)


def never_ready(record: Record) -> Outcome:
    why = record.complaint or "the first try of its `ready` block is still running"
    message = f"not ready after {show_duration(record.options.ready_timeout or 0)}"
    return Outcome("err", Cause.TIMED_OUT.status, f"{message}: {why}")


def lost(why: str) -> Outcome:
    """The status is the one by which `env` and `timeout` say that the fault is not the command's."""
    return Outcome("panic", 125, why, is_lost=True)


def skipped_for(need: Record) -> Outcome:
    """Down a chain of skipped jobs, each names its own need and the one that started it."""
    assert need.outcome is not None
    outcome = need.outcome
    first = outcome.detail if outcome.is_skipped else why_unmet(need)
    why = why_unmet(need) + (f" because {first}" if outcome.is_skipped and first else "")
    stopped = outcome.stopped if outcome.is_quiet else None
    return Outcome("err", 1, f"skipped: {why}", detail=first, stopped=stopped, is_skipped=True)


def why_unmet(need: Record) -> str:
    outcome = need.outcome
    assert outcome is not None
    if outcome.is_lost:
        return f"'{need.options.label}' was lost"
    ending = "was skipped" if outcome.is_skipped else "was cancelled" if outcome.is_quiet else "failed"
    return f"'{need.options.label}' {ending}"


def _killed_by(number: int) -> Outcome:
    return Outcome("panic", 128 + number, f"killed by {signal_name(number)}", signal=int(number))
