"""The typing rule for the record of options that is written in a call of `spawn`, `par` or `par-settled`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ralx.checker import core
from ralx.checker import types as t
from ralx.checker.captures import argument
from ralx.checker.expressions import spread_list
from ralx.checker.job_options import PAR_OPTIONS, SPAWN_OPTIONS, read_option
from ralx.checker.types import Type, find

if TYPE_CHECKING:
    from ralx.checker.infer import Inference

_TYPES = {
    **dict.fromkeys(("label", "resume"), "String"),
    **dict.fromkeys(("retries", "jobs", "max-processes"), "Int"),
    "service": "Bool",
    "ready": "{graded a}",
}
_ELSEWHERE = {
    **dict.fromkeys(("after", "depends", "depends-on", "depends_on", "deps", "requires"), "needs"),
    **dict.fromkeys(("attempts", "tries"), "retries"),
    **dict.fromkeys(("delay", "pause", "retry-delay"), "backoff"),
    **dict.fromkeys(("j", "max-workers", "width", "workers"), "jobs"),
    **dict.fromkeys(("name", "title"), "label"),
    "ceiling": "timeout",
    "healthcheck": "ready",
    "joblog": "resume",
}
"""What other tools call these options."""


def options(inference: Inference, owner: str, record: core.RecordOf) -> None:
    complaints, known = inference.complaints, SPAWN_OPTIONS if owner == "spawn" else PAR_OPTIONS
    if record.base is not None:
        message = f"the options of `{owner}` are written out, so no record can be spread into them"
        complaints.add(
            "T0077", message, record.base.span, "name each one, as in [retries: $settings[retries]]"
        )
    for position, (name, value) in enumerate(record.fields):
        errors, why = len(complaints.errors), f"option `{name}` of `{owner}`"
        if name not in known:
            from ralx.checker.mismatches import offer

            hint = offer(_ELSEWHERE.get(name, name), list(known), "option")
            complaints.add("T0076", f"`{owner}` has no option `{name}`", value.span, hint)
        elif name == "needs":
            value = _needs(inference, value)
        elif name in _TYPES:
            value = argument(inference, value, inference.declared(_TYPES[name], value.span), why)
        else:
            value, found = inference.value(value)
            inference.expect_kind(t.COMPARABLE, found, value.span, f"{why} is text, such as {_example(name)}")
        record.fields[position] = name, value
        if isinstance(value, core.Const) and len(complaints.errors) == errors:
            try:
                read_option(name, value.value)
            except ValueError as error:
                message, _, hint = str(error).partition("; ")
                complaints.add("T0077", message, value.span, hint or None)
    given = dict(record.fields)
    if "ready-timeout" in given and "ready" not in given and owner == "spawn":
        message, hint = (
            "`ready-timeout` has no `ready` block to wait for",
            "add one: ready: { pg_isready -q }",
        )
        complaints.add("T0077", message, given["ready-timeout"].span, hint)


def _example(name: str) -> str:
    return "'2G'" if name == "memory" else "'90s'"


def _needs(inference: Inference, term: core.Term) -> core.Term:
    """Each item of a written list has its own type, so that handles of any results can be mixed."""
    if isinstance(term, core.ListOf):
        term.items[:] = [_needs(inference, item) for item in term.items]
        return term
    if isinstance(term, core.Spread):
        found: Type = spread_list(inference, term)
    else:
        term, found = inference.value(term)
    if find(found).head == t.LIST:
        found = find(found).args[0]
    is_name = isinstance(term, core.Const) and isinstance(term.value, str)
    hint = (
        f"a need is the handle that `spawn` gave: ${inference.text(term.span).strip(chr(39))}"
        if is_name
        else None
    )
    inference.inside(t.HANDLE, found, term.span, "`needs` takes handles and lists of handles", hint)
    return term
