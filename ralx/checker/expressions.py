"""The typing rules for literals, indexing and the operators of `$[…]`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ralx.checker import core
from ralx.checker import types as t
from ralx.checker.types import Type, find
from ralx.checker.unify import Mismatch

if TYPE_CHECKING:
    from ralx.checker.infer import Inference

_CONSTANTS = {type(None): t.UNIT, bool: t.BOOL, int: t.INT, float: t.FLOAT, str: t.STRING}
_OPERAND_TYPES = {"&&": t.BOOL, "||": t.BOOL, "%": t.INT}
_OPERAND_KINDS = {
    **dict.fromkeys(("+", "-", "*", "/"), t.NUMBER),
    **dict.fromkeys(("<", ">", "<=", ">="), t.COMPARABLE),
    **dict.fromkeys(("==", "!="), t.DATA),
}


def constant(inference: Inference, term: core.Const) -> Type:
    if term.spelling:
        inference.respelled.append(term)
    return _CONSTANTS[type(term.value)]


def list_of(inference: Inference, term: core.ListOf) -> Type:
    element = None
    for position, item in enumerate(term.items):
        if isinstance(item, core.Spread):
            found = spread_list(inference, item)
        else:
            term.items[position], found = inference.value(item)
        if element is None:
            element = found
        elif found is not element:
            inference.expect(element, found, item.span, "the items of a list have one type")
    return t.build(t.LIST, element or inference.fresh())


def spread_list(inference: Inference, spread: core.Spread) -> Type:
    """The type of the items that a `...list` contributes."""
    spread.value, found = inference.value(spread.value)
    hint = None
    if find(found).head in (t.RECORD, t.MAP):
        hint = (
            "only a literal that also has a key of its own spreads a record or map; `union` merges two maps"
        )
    return inference.inside(t.LIST, found, spread.span, "`...` spreads a list here", hint)


def record_of(inference: Inference, term: core.RecordOf) -> Type:
    if term.base is None:
        return t.build(t.RECORD, fields=_fields(inference, term))
    term.base, base = inference.value(term.base)
    fields, rest = _fields(inference, term), inference.fresh()
    base, hint = find(base), None
    if base.head == t.MAP:
        hint = f'to add to a map, double-quote the key: `[...$m, "{term.fields[0][0]}": …]`'
    elif base.head == t.RECORD and t.tail(base) is None:
        for label, value in term.fields:
            if label not in base.fields:
                message = (
                    f"a spread updates a record and never adds to it: {inference.show(base)} has no `{label}`"
                )
                hint = (
                    f"give the record `{label}` from the start, nest it (`[base: $r, {label}: …]`), "
                    f'or use a map (`[...$m, "{label}": …]`)'
                )
                inference.complaints.add("T0021", message, value.span, hint)
                return inference.fresh()
        if all(_plainly_same(base.fields[label], field) for label, field in fields.items()):
            return base
    replaced = t.build(t.RECORD, rest, fields={label: inference.fresh() for label in fields})
    if not inference.expect(replaced, base, term.base.span, "this literal updates a record", hint):
        return inference.fresh()
    return t.build(t.RECORD, rest, fields=fields)


def _plainly_same(old: Type, new: Type) -> bool:
    """Whether an update is seen at a glance to keep a field's type, so that the row needs no copy."""
    old, new = find(old), find(new)
    if old.head == new.head and old.head in (t.LIST, t.MAP):
        old, new = find(old.args[0]), find(new.args[0])
    return old is new or (old.head == new.head and new.head in t.SCALARS)


def _fields(inference: Inference, term: core.RecordOf) -> dict[str, Type]:
    fields = {}
    for position, (label, value) in enumerate(term.fields):
        value, fields[label] = inference.value(value)
        term.fields[position] = (label, value)
    return fields


def map_of(inference: Inference, term: core.MapOf) -> Type:
    element, why = inference.fresh(), "the values of a map have one type"
    for position, entry in enumerate(term.entries):
        if not isinstance(entry, core.Spread):
            key = inference.check(entry[0], t.STRING, "a map's keys are text")
            term.entries[position] = (key, inference.check(entry[1], element, why))
            continue
        entry.value, found = inference.value(entry.value)
        found = find(found)
        if found.head == t.RECORD and t.tail(found) is None:
            values = list(found.fields.values())
        else:
            values = [inference.inside(t.MAP, found, entry.span, "`...` spreads a map here")]
        for value in values:
            if not inference.expect(element, value, entry.span, why):
                break
    return t.build(t.MAP, element)


def tagged(inference: Inference, term: core.Tagged) -> Type:
    payload = t.UNIT
    if term.payload is not None:
        term.payload, payload = inference.value(term.payload)
    return t.build(t.VARIANT, inference.fresh(), fields={term.tag: payload})


def interpolate(inference: Inference, term: core.Interpolate) -> Type:
    for position, part in enumerate(term.parts):
        term.parts[position], found = inference.value(part)
        if found is not t.STRING:
            inference.expect_kind(t.SCALAR, found, part.span, "this cannot go into a string")
    return t.STRING


def index(inference: Inference, term: core.Index) -> Type:
    hint: str | None
    match term:
        case core.Index(target=core.Var(binder=binder), key=core.Const(value=str(label))):
            # Instantiating the field alone keeps a read of a large polymorphic record cheap.
            record = find(inference.types.get(binder, t.UNIT))
            if record.head == t.RECORD and label in record.fields:
                return inference.instance(record.fields[label], term.span)
    if isinstance(term.target, core.Const) and isinstance(term.target.value, str):
        written = inference.complaints.source.text[term.span.start : term.span.end]
        if not any(char in written for char in "'\"$!"):
            hint = (
                f"write `'{written}'` for one word, or `...!{{glob '{written}'}}` for the files that match it"
            )
            if term.target.value.replace("-", "_").isidentifier():
                hint += f"; a binding is read as `${written}`"
            inference.complaints.add(
                "T0074", "brackets after a word index it, and text has no parts", term.span, hint
            )
            return inference.fresh()
    term.target, target = inference.value(term.target)
    term.key, key = inference.value(term.key)
    if isinstance(term.key, core.Const):
        if isinstance(term.key.value, str):
            return inference.label(target, term.key.value, term.span)
        if key is t.INT:
            hint = None
            if find(target).head in (t.MAP, t.RECORD):
                hint = f"quote a key that looks like a number: `['{term.key.value}']`"
            elif find(target).head == "String":
                hint = "`slice $s START COUNT` takes part of a string"
            return inference.inside(t.LIST, target, term.span, "a number indexes a list", hint)
    inference.unifier.at = term.span
    try:
        return inference.unifier.index(target, key, term.span)
    except Mismatch as mismatch:
        why = "a computed key is an Int for a list, or text for a map"
        inference.report(mismatch, None, term.span, why)
        return inference.fresh()


def unary(inference: Inference, term: core.Unary) -> Type:
    if term.op == "not":
        term.operand = inference.check(term.operand, t.BOOL, "the operand of `not`")
        return t.BOOL
    term.operand, found = inference.value(term.operand)
    return (
        found
        if inference.expect_kind(t.NUMBER, found, term.span, "the operand of `-`")
        else inference.fresh()
    )


def binary(inference: Inference, term: core.Binary) -> Type:
    why = f"the operands of `{term.op}`"
    if fixed := _OPERAND_TYPES.get(term.op):
        term.left = inference.check(term.left, fixed, why)
        term.right = inference.check(term.right, fixed, why)
        inference.operators.append((term, fixed))
        return fixed
    term.left, left = inference.value(term.left)
    term.right, right = inference.value(term.right)
    kind = _OPERAND_KINDS[term.op]
    if not (
        inference.expect_kind(kind, left, term.left.span, why)
        and inference.expect_kind(kind, right, term.right.span, why)
        and inference.expect(left, right, term.span, f"{why} have one type")
    ):
        left = inference.fresh()
    inference.operators.append((term, left))
    return left if kind == t.NUMBER else t.BOOL
