"""Turning a failed unification into a diagnostic: both sides, why they had to agree, and the likely fix."""

from __future__ import annotations

from ralx.checker import types as t
from ralx.checker.complaints import cited, offer
from ralx.checker.printing import Printer, describe_kind
from ralx.checker.types import Type, find
from ralx.checker.unify import Mismatch
from ralx.syntax.diagnostics import Diagnostic
from ralx.syntax.source import Source, Span

_NUMBER_AND_TEXT = '`!{int $x}` and `!{float $x}` read a number from text, and `"$n"` turns one into text'
_WEAK = "decoded data, a module's export and a computed index each have one type for the whole program"
_HINTS = {
    ("Float", "Int"): "numbers are never converted silently: write `2.0`, `!{float $n}` or `!{trunc $x}`",
    ("Int", "String"): _NUMBER_AND_TEXT,
    ("Float", "String"): _NUMBER_AND_TEXT,
    ("Bytes", "String"): "`!{bytes-to-string $b}` decodes bytes, and `| from-bytes` keeps output as bytes",
    (t.LIST, "String"): "`!{lines $s}` splits text into a list, and `!{intercalate ', ' $xs}` joins one",
    (t.MAP, t.RECORD): 'double-quoted keys make a map, `["a": 1]`, and bare ones a record, `[a: 1]`',
    (t.LIST, t.MAP): "`[]` is an empty list and `[:]` an empty map; `keys` and `values` list a map's parts",
    (t.BLOCK, "String"): "a bare word is text: `$name` passes a block, and `!$name` runs one for its value",
    ("String", t.VARIANT): "a tag starts with a backtick, and `case` takes a variant apart",
    (t.FUNCTION, t.RESULT): "the two take different numbers of arguments: count the block's parameters",
    ("pure", "writes"): "a command's value is its output: end it with `| from-line` to return that as text, "
    "or with `; return ()` to only print",
}


def explain(
    mismatch: Mismatch,
    sides: tuple[Type, Type] | None,
    why: str,
    hint: str | None,
    span: Span,
    source: Source,
) -> Diagnostic:
    """`sides` is what was expected and what was found, where two whole types were compared."""
    printer = Printer()
    left, right = mismatch.left, mismatch.right
    whole = ""
    if sides and {find(side) for side in sides} != {left, right}:
        expected, found = map(printer.show, sides)
        whole = f"expected {expected}, found {found}" if expected != found else ""
    if mismatch.what == "cycle":
        code, problem = "T0001", "its type would have to contain itself"
        advice: str | None = "a block cannot take or return itself, except inside a list, record or variant"
    elif mismatch.what == "kind":
        code, (problem, advice) = "T0074", _wrong_kind(left, right, printer)
    elif mismatch.what == "label":
        code, (problem, advice) = "T0020", _missing_label(right, mismatch.label, printer)
        if sides and not whole and right.head == t.VARIANT and right is find(sides[1]):
            problem += ", which is expected here"
    else:
        code = "T0010"
        problem = whole or f"expected {printer.show(left)}, found {printer.show(right)}"
        advice = _HINTS.get((min(left.head, right.head), max(left.head, right.head)))
        if left.head == t.RECORD and right.head == t.MAP and t.tail(left):
            advice = "a parameter that is only read by label is a record; `get $m KEY DEFAULT` reads a map"
    if whole and mismatch.what in ("kind", "label"):
        problem += f" ({whole})"
    if sides and any(side.use and side.head not in (t.VAR, *t.SCALARS) for side in map(find, sides)):
        advice = advice if mismatch.what == "label" else _WEAK
    uses = dict.fromkeys(node.use for node in (left, right) if node.use and node.use != span)
    related = tuple((source.locate(use), "this use decided the type") for use in uses)
    return Diagnostic(code, f"{why}: {problem}", source.locate(span), hint or advice, related)


def _wrong_kind(variable: Type, other: Type, printer: Printer) -> tuple[str, str | None]:
    wanted = describe_kind(variable.kind)
    if other.head == t.VAR:
        return f"one use needs {wanted}, and another {describe_kind(other.kind)}", None
    heads, hint = variable.kind & t.HEADS, None
    if other.head == t.BLOCK:
        hint = "`$name` is the block itself, and `!$name` runs it for its value"
    elif other.head == t.RECORD and heads & t.BIT[t.MAP]:
        hint = 'a record has fixed fields, read by label; for a map, double-quote the keys: `["a": 1]`'
    elif other.head == "String" and heads == t.NUMBER & t.HEADS:
        hint = '`!{int $x}` reads a number from text, and `"$a$b"` joins text'
    elif other.head == t.LIST and heads == t.LABELLED & t.HEADS:
        hint = "a list has no labels: its items are read as `$xs[0]` or `$xs[$i]`"
    elif other.head == "Unit" and heads == t.SCALAR & t.HEADS:
        hint = "`()` is nothing to print; the text is written `'()'`"
    elif heads == t.SCALAR & t.HEADS:
        hint = "select a field, or convert it: `!{str $x}`, `!{to-json $x}`, `!{intercalate ', ' $xs}`"
    return f"expected {wanted}, found {printer.show(other)}", hint


def _missing_label(row: Type, label: str, printer: Printer) -> tuple[str, str | None]:
    noun = "field" if row.head == t.RECORD else "tag"
    return f"{printer.show(row)} has no {noun} {cited(label, noun)}", offer(label, row.fields, noun)
