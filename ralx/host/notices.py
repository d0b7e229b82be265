"""The words that announce how a worker ended, and durations as people write them."""

import re

from ralx.host.cards import Card, Io
from ralx.host.display import BoundaryTurn
from ralx.runtime.process.commands import signal_name
from ralx_workers import Cause, Delivery, Outcome

_UNITS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_PART = r"(\d+(?:\.\d+)?|\.\d+)(ms|h|m|s)"


def boundary_turn(delivery: Delivery, items: list[Card | Io]) -> BoundaryTurn:
    """An agent is a worker with a boundary of its own, and its reply is its last word."""
    worker, label, outcome, _, elapsed, stderr_tail, ceiling, is_agent = delivery
    text = notice(label, outcome, ceiling or 0, "agent" if is_agent else "spawn")
    reply = outcome.message if is_agent and outcome is not None and outcome.kind == "ok" else ""
    return BoundaryTurn(text, worker, label, outcome, items, elapsed, stderr_tail, reply)


def notice(label: str, outcome: Outcome | None, ceiling: float, kind: str = "spawn") -> str:
    """An outcome of None is a `notify`."""
    if outcome is None:
        ending = "notified"
    elif outcome.kind == "ok":
        ending = "finished"
    elif outcome.kind == "panic":
        ending = (
            f"crashed: {f'killed by {signal_name(outcome.signal)}' if outcome.signal else outcome.message}"
        )
    elif outcome.cause is Cause.TIMED_OUT:
        ending = f"timed out after {show_duration(ceiling)}"
    elif outcome.cause is not None:
        ending = "was cancelled"
    else:
        ending = f"failed (status {outcome.status}): {outcome.message}"
    return f"[{kind} '{label}' {ending}]"


def show_duration(seconds: float) -> str:
    """In the largest unit that takes no fraction."""
    unit = next((unit for unit in ("h", "m") if seconds % _UNITS[unit] == 0), "s")
    return f"{seconds / _UNITS[unit]:.10g}{unit}"


def parse_duration(text: str) -> float:
    """Seconds from `90s`, `10m`, `1h30m`, `250ms` or a bare number of seconds. It raises `ValueError`."""
    spelled = text + "s" if text[-1:].isdigit() else text
    parts = re.findall(_PART, spelled)
    if not parts or "".join(map("".join, parts)) != spelled:
        raise ValueError(f"{text!r} is not a duration; write it like 90s, 10m or 1h")
    seconds = sum(float(amount) * _UNITS[unit] for amount, unit in parts)
    if not 0 < seconds <= 366 * 24 * 3600:
        raise ValueError(f"{text!r} is out of range; it must be above zero and at most a year")
    return seconds
