"""The words for what a job is doing and for how it ended, which tabs, lists and timelines share."""

from ralx.ui.layout import visible
from ralx_workers import Cause, Outcome, WorkerInfo, machine_name


def state_text(worker: WorkerInfo) -> str:
    """What sets an unsettled worker apart from one that simply runs. It is empty if nothing does."""
    if worker.cancelled:
        return "stopping"
    if worker.waits_for:
        return f"waiting for {visible(worker.waits_for)}"
    readiness = "ready" if worker.is_ready else "starting" if worker.is_service else ""
    return ", ".join(filter(None, [readiness, f"attempt {worker.attempt}" if worker.attempt > 1 else ""]))


def ending_text(outcome: Outcome) -> str:
    if outcome.kind == "ok":
        return "finished"
    if outcome.is_skipped:
        return "skipped"
    if outcome.kind == "panic":
        return "lost" if outcome.is_lost else "crashed"
    if outcome.cause is Cause.TIMED_OUT:
        return "timed out"
    return f"failed {outcome.status}" if outcome.cause is None else "cancelled"


def attempts_text(outcome: Outcome) -> str:
    """What follows the ending of a job that was retried."""
    return f", attempt {outcome.attempts}" if outcome.attempts > 1 else ""


def place_text(machine: str) -> str:
    """What follows the state of a job on a cluster."""
    return f" on {machine_name(machine)}" if machine else ""
