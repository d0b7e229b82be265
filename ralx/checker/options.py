"""The typing rules for `within` and `grant`, and the options that each takes."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from ralx.checker import core
from ralx.checker import types as t
from ralx.checker.captures import argument
from ralx.checker.complaints import offer
from ralx.checker.control import body
from ralx.checker.notation import read_value
from ralx.checker.types import Type, find
from ralx.syntax.source import Span

if TYPE_CHECKING:
    from ralx.checker.infer import Inference

_ANCHORS = "absolute cwd home tempdir gitdir xdg-config xdg-data xdg-cache xdg-state xdg-bin"
_PLACES = ", ".join(f"{anchor} String" for anchor in _ANCHORS.split())
_TARGETS = f"[<name String, dir <{_PLACES}, path, system>, {_PLACES}>]"
_GRANT: dict[str, str | dict[str, str]] = {
    "exec": dict.fromkeys(("allow", "deny"), _TARGETS),
    "fs": dict.fromkeys(("read", "write", "deny"), f"[<{_PLACES}>]"),
    "net": "<offline, loopback, hosts [String]>",
    "editor": "[<read, write, tui>]",
    "shell": "[<chdir, detach>]",
}
GRANT_OPTIONS = tuple(_GRANT)
WITHIN_OPTIONS = ("dir", "env", "handlers", "handler")


def _unknown(inference: Inference, owner: str, name: str, known: Collection[str], span: Span) -> None:
    inference.complaints.add("T0076", f"{owner} has no option `{name}`", span, offer(name, known, "option"))


def within(inference: Inference, term: core.Within) -> Type:
    handled: set[str | None] = set()
    for position, (name, value) in enumerate(term.options):
        if name == "handlers":
            assert isinstance(value, core.RecordOf)
            for place, (command, arm) in enumerate(value.fields):
                stands_for, why = read_value("{[String] -> Command}"), f"the handler for `{command}`"
                value.fields[place] = (command, argument(inference, arm, stands_for, why))
                handled.add(command)
        elif name == "handler":
            stands_for = read_value("{String -> [String] -> Command}")
            value = argument(inference, value, stands_for, "the catch-all handler")
            handled.add(None)
        else:
            value, found = inference.value(value)
            if name == "dir":
                inference.expect_kind(t.SCALAR, found, value.span, "`dir` is a directory's path")
            elif name == "env":
                inference.expect_kind(t.LABELLED, found, value.span, "`env` gives each variable a value")
            else:
                _unknown(inference, "`within`", name, WITHIN_OPTIONS, value.span)
        term.options[position] = (name, value)
    inference.handlers.scoped.append(handled)
    term.body, result = body(inference, term.body, "the body of `within`")
    inference.handlers.scoped.pop()
    return result


def grant(inference: Inference, term: core.Grant) -> Type:
    for position, (name, value) in enumerate(term.options):
        value, found = inference.value(value)
        term.options[position] = (name, value)
        _field(inference, "`grant`", name, found, value)
    term.body, result = body(inference, term.body, "the body of `grant`")
    return result


def profile(inference: Inference, last: core.Term, result: Type) -> None:
    """Hold what a profile returns to `grant`'s table. An undecided type is left to the run."""
    found = find(result.args[1])
    if found.head == t.RECORD:
        t.tail(found)
        written = dict(last.fields) if isinstance(last, core.RecordOf) else {}
        for name, field in list(found.fields.items()):
            _field(inference, "a profile", name, field, written.get(name, last))
    elif found.head not in (t.VAR, "Unit"):
        message = f"a profile ends in a record, but this is {inference.show(found)}"
        hint = "write the labels bare, as in: return [net: `offline]"
        inference.complaints.add("T0077", message, last.span, hint)


def _field(inference: Inference, owner: str, name: str, found: Type, value: core.Term) -> None:
    expected = _GRANT.get(name)
    if expected is None:
        _unknown(inference, owner, name, _GRANT, value.span)
    elif isinstance(expected, str):
        _ascribe(inference, expected, found, value, name)
    else:
        _table(inference, name, expected, find(found), value)


def _table(inference: Inference, name: str, table: dict[str, str], found: Type, value: core.Term) -> None:
    """Each field of a table is optional, which no row can say; so one of unknown type is left to the run."""
    if found.head == t.RECORD:
        t.tail(found)
    elif found.head != t.VAR:
        message = f"`{name}` in a grant is a record, but this is {inference.show(found)}"
        hint = f"write its fields out; the empty table is `{name}: [{next(iter(table))}: []]`"
        inference.complaints.add("T0077", message, value.span, hint)
        return
    written = dict(value.fields) if isinstance(value, core.RecordOf) else {}
    for label, field in list(found.fields.items()):
        term = written.get(label, value)
        if label in table:
            _ascribe(inference, table[label], field, term, f"{name}: {label}")
        else:
            _unknown(inference, f"a grant's `{name}`", label, table, term.span)


def _ascribe(inference: Inference, notation: str, found: Type, term: core.Term, option: str) -> None:
    """Hold a tag, or a list of tags, to its vocabulary. A value of undecided type is left to the run."""
    expected, found, why = read_value(notation), find(found), f"`{option}` in a grant"
    if expected.head == t.LIST and found.head != t.VAR:
        expected, found = expected.args[0], find(inference.inside(t.LIST, found, term.span, why))
    if found.head != t.VAR and _hold(inference, expected, found, term.span, why):
        for item in term.items if isinstance(term, core.ListOf) else [term]:
            _refuse_payload(inference, expected, item, why)


def _refuse_payload(inference: Inference, expected: Type, term: core.Term, why: str) -> None:
    """A tag has the same type with `()` as with nothing, so only the way it is written tells them apart."""
    if not isinstance(term, core.Tagged) or term.payload is None or term.tag not in expected.fields:
        return
    if (payload := find(expected.fields[term.tag])).head == "Unit":
        message = f"`{term.tag} in {why} takes nothing, but is given ()"
        inference.complaints.add("T0010", message, term.span, f"write `{term.tag} alone")
    elif payload.head == t.VARIANT:
        _refuse_payload(inference, payload, term.payload, why)


def _hold(inference: Inference, expected: Type, found: Type, span: Span, why: str) -> bool:
    """Go tag by tag, so that a complaint shows the one at fault and not the whole vocabulary."""
    if found.head == t.VAR or expected.head != t.VARIANT:
        is_word = expected.head == "String" and found.head in ("Bool", "Int", "Float")
        hint = "to make it text, quote it, as in `name 'true' or `cwd '2024'" if is_word else None
        return inference.expect(expected, found, span, why, hint)
    tags = expected.fields
    if found.head != t.VARIANT:
        message = f"{why}: expected a tag, found {inference.show(found)}"
        inference.complaints.add("T0010", message, span, offer("", tags, "tag"))
        return False
    t.tail(found)
    for tag, payload in list(found.fields.items()):
        if tag not in tags:
            inference.complaints.add("T0020", f"{why} has no tag `{tag}", span, offer(tag, tags, "tag"))
            return False
        if not _hold(inference, find(expected.fields[tag]), find(payload), span, f"`{tag} in {why}"):
            return False
    return inference.expect(expected, found, span, why)
