"""The words that announce how a worker ended."""

from ralx.host.cards import decode
from ralx.host.display import BoundaryTurn
from ralx_workers import Cause, Decoding, Delivery, Outcome, Variant, abridged, on_machine, show_duration

_LONGEST_HINT = 2000


def boundary_turn(delivery: Delivery) -> BoundaryTurn:
    """An agent is a worker with a boundary of its own, and its reply is the message of its outcome."""
    worker, label, outcome, values, elapsed, stderr_tail, stdout_tail, ceiling, is_agent, *_ = delivery
    kind = "agent" if is_agent else "spawn"
    text = f"[{kind} '{label}' is ready]" if delivery.is_ready else notice(label, outcome, ceiling, kind)
    text += afterword(outcome, delivery.is_repeat)
    reply = outcome.message if is_agent and outcome is not None and outcome.kind == "ok" else ""
    items = Decoding(decode, values)
    return BoundaryTurn(
        text, worker, label, outcome, items, elapsed, stderr_tail, reply, stdout_tail, delivery.is_retired
    )._replace(hint=_grants_hint(outcome))


def _grants_hint(outcome: Outcome | None) -> str:
    """Nobody may ever await the job, and see its hint that way. A command that ran has no other kind."""
    match outcome:
        case Outcome(detail=[_, Variant(reason), str(hint), *_], message=message):
            if reason in ("exited", "signaled") or ": denied by " in message or "--allow-" in hint:
                return abridged(hint, _LONGEST_HINT, lambda _: "…")
    return ""


def notice(label: str, outcome: Outcome | None, ceiling: float | None, kind: str = "spawn") -> str:
    """An outcome of None is a `notify`."""
    return f"[{kind} '{label}' {'notified' if outcome is None else ending(outcome, ceiling)}]"


def afterword(outcome: Outcome | None, is_repeat: bool) -> str:
    """What follows the ending, outside a notice's brackets. Only a failure names its machine."""
    if outcome is None or outcome.kind == "ok" or outcome.is_quiet:
        return " (repeat)" * is_repeat
    return on_machine(outcome.machine) + " (repeat)" * is_repeat


def ending(outcome: Outcome, ceiling: float | None) -> str:
    after = f" after {outcome.attempts} attempts" if outcome.attempts > 1 else ""
    if outcome.kind == "ok":
        return f"finished on attempt {outcome.attempts}" if after else "finished"
    if outcome.is_skipped:
        return outcome.message
    if outcome.is_lost:
        return f"was lost: {outcome.message}"
    if outcome.kind == "panic":
        return f"crashed{after}: {outcome.message}"
    if outcome.cause is Cause.TIMED_OUT:
        timed_out = f"timed out after {show_duration(ceiling or 0)}"
        return f"failed{after} (status {outcome.status}): {timed_out}" if after else timed_out
    if outcome.cause is not None:
        return "was cancelled"
    return f"failed{after} (status {outcome.status}): {outcome.message}"
