"""The audit trail: what ran, what was read and written, and how each ended."""

import time
from typing import Final

from ralx.runtime.calls import apply
from ralx.runtime.context import Context
from ralx.runtime.environment import lookup
from ralx.runtime.errors import here, recovered, site
from ralx.runtime.values import List, Map, Value, Variant, option

OUTPUT_KEPT: Final = 2**20
IMAGE_KEPT: Final = 2**16


def audit(cx: Context, depth: int, body: Value) -> Map:
    outer = cx.trail
    trail = cx.trail = []
    try:
        outcome = Variant("ok", apply(cx, depth, body))
    except Exception as error:
        outcome = Variant("err", recovered(error).record())
    finally:
        cx.trail = outer
        if outer is not None:
            outer += trail
    return report(outcome, trail)


def report(outcome: Variant, trail: list[Map]) -> Map:
    return {"outcome": outcome, "trail": List(trail)}


def now() -> int:
    return time.time_ns() // 1000


def check(cx: Context, resource: str, decision: str, **fields: str) -> None:
    """Record a capability decision, which takes no time."""
    observe(cx, None, "check", resource=Variant(resource), decision=Variant(decision), fields=fields)


def observe(cx: Context, start: int | None, tag: str, **fields: Value) -> None:
    """Record what has just ended, if a trail is open. `_` in a field's name stands for `-`."""
    if cx.trail is not None:
        end = now()
        cx.trail.append(
            {
                "site": site(here()),
                "start": end if start is None else start,
                "end": end,
                "principal": option(lookup(cx.env, "USER") or None),
                "what": Variant(tag, {name.replace("_", "-"): value for name, value in fields.items()}),
            }
        )
