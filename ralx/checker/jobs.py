"""The typing rule for the record of options that is written in a call of `spawn`, `par` or `par-settled`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ralx.checker import core
from ralx.checker import types as t
from ralx.checker.captures import argument
from ralx.checker.complaints import offer
from ralx.checker.expressions import spread_list
from ralx.checker.job_options import INPUTS, PAR_OPTIONS, PLACES, RESOURCES, SPAWN_OPTIONS, read_option
from ralx.checker.types import Type, find

if TYPE_CHECKING:
    from ralx.checker.infer import Inference

_TYPES = {
    **dict.fromkeys(("label", "resume"), "String"),
    **dict.fromkeys(("retries", "jobs", "max-processes"), "Int"),
    "service": "Bool",
    "ready": "{graded a}",
}
_TAGS = {"on": ("<here>", PLACES), "input": ("<pipe, terminal>", INPUTS)}
_ELSEWHERE = {
    **dict.fromkeys(("after", "depends", "depends-on", "depends_on", "deps", "requires"), "needs"),
    **dict.fromkeys(("attempts", "tries"), "retries"),
    **dict.fromkeys(("delay", "pause", "retry-delay"), "backoff"),
    **dict.fromkeys(("j", "max-workers", "width", "workers"), "jobs"),
    **dict.fromkeys(("name", "title"), "label"),
    **dict.fromkeys(("host", "local", "machine", "runs-on", "where"), "on"),
    **dict.fromkeys(("gpu", "gpus", "gres"), "resources"),
    **dict.fromkeys(("interactive", "pty", "stdin", "terminal", "tty"), "input"),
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
            hint = offer(_ELSEWHERE.get(name, name), known, "option")
            complaints.add("T0076", f"`{owner}` has no option `{name}`", value.span, hint)
        elif name == "needs":
            value = _needs(inference, value)
        elif name in _TAGS:
            tags, advice = _TAGS[name]
            value = inference.check(value, inference.declared(tags, value.span), why, advice)
        elif name == "resources":
            value = _resources(inference, value, why)
        elif name in _TYPES:
            value = argument(inference, value, inference.declared(_TYPES[name], value.span), why)
        else:
            value, found = inference.value(value)
            example = "2G" if name == "memory" else "90s"
            inference.expect_kind(t.COMPARABLE, found, value.span, f"{why} is text, such as '{example}'")
        record.fields[position] = name, value
        if isinstance(value, core.Const) and len(complaints.errors) == errors:
            _read(inference, name, value.value, value)
    given = dict(record.fields)
    if "ready-timeout" in given and "ready" not in given and owner == "spawn":
        message = "`ready-timeout` has no `ready` block to wait for"
        complaints.add("T0077", message, given["ready-timeout"].span, "add one: ready: { pg_isready -q }")


def _read(inference: Inference, name: str, literal: object, term: core.Term) -> None:
    try:
        read_option(name, literal)
    except ValueError as error:
        message, _, hint = str(error).partition("; ")
        inference.complaints.add("T0077", message, term.span, hint or None)


def _resources(inference: Inference, term: core.Term, why: str) -> core.Term:
    """Each amount of a written map has its own type, so that whole numbers and fractions can be mixed."""

    def amount(name: object, value: core.Term) -> core.Term:
        value, found = inference.value(value)
        is_number = inference.expect_kind(t.NUMBER, found, value.span, f"{why} gives amounts")
        if is_number and isinstance(value, core.Const) and isinstance(name, str):
            _read(inference, "resources", {name: value.value}, value)
        return value

    if isinstance(term, core.RecordOf) and term.base is None:
        term.fields[:] = [(name, amount(name, value)) for name, value in term.fields]
    elif isinstance(term, core.MapOf) and not any(isinstance(entry, core.Spread) for entry in term.entries):
        for position, entry in enumerate(term.entries):
            assert not isinstance(entry, core.Spread)
            key = inference.check(entry[0], t.STRING, "a map's keys are text")
            term.entries[position] = key, amount(isinstance(key, core.Const) and key.value, entry[1])
    else:
        term, found = inference.value(term)
        if find(found).head != t.RECORD:
            each = inference.inside(t.MAP, found, term.span, why, RESOURCES)
            inference.expect_kind(t.NUMBER, each, term.span, f"{why} gives amounts")
    return term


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
