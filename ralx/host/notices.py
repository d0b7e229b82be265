"""The words that announce how a worker ended."""

from ralx.host.cards import decode
from ralx.host.display import BoundaryTurn
from ralx_workers import Cause, Delivery, Outcome, show_duration


def boundary_turn(delivery: Delivery) -> BoundaryTurn:
    """An agent is a worker with a boundary of its own, and its reply is the message of its outcome."""
    worker, label, outcome, values, elapsed, stderr_tail, stdout_tail, ceiling, is_agent = delivery
    text = notice(label, outcome, ceiling, "agent" if is_agent else "spawn")
    reply = outcome.message if is_agent and outcome is not None and outcome.kind == "ok" else ""
    items = [decode(surfaced) for surfaced in values]
    return BoundaryTurn(text, worker, label, outcome, items, elapsed, stderr_tail, reply, stdout_tail)


def notice(label: str, outcome: Outcome | None, ceiling: float | None, kind: str = "spawn") -> str:
    """An outcome of None is a `notify`."""
    if outcome is None:
        ending = "notified"
    elif outcome.kind == "ok":
        ending = "finished"
    elif outcome.kind == "panic":
        ending = f"crashed: {outcome.message}"
    elif outcome.cause is Cause.TIMED_OUT:
        ending = f"timed out after {show_duration(ceiling or 0)}"
    elif outcome.cause is not None:
        ending = "was cancelled"
    else:
        ending = f"failed (status {outcome.status}): {outcome.message}"
    return f"[{kind} '{label}' {ending}]"
