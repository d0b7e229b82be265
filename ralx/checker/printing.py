"""Types in ral's own notation, for diagnostics and `explain`."""

from __future__ import annotations

from ralx.checker import types as t
from ralx.checker.complaints import listed
from ralx.checker.notation import read_computation
from ralx.checker.schemes import Scheme, thaw
from ralx.checker.signatures import Signature
from ralx.checker.types import Type, find

_ALPHABETS = {"value": "αβγδεζηθ", "row": "ρστυ", "grade": "νξοπ"}
_KIND_NAMES = {
    t.NUMBER & t.HEADS: "number",
    t.COMPARABLE & t.HEADS: "comparable",
    t.SCALAR & t.HEADS: "scalar",
    t.SIZED & t.HEADS: "sized",
    t.DATA: "data",
}
_KIND_WORDS = {
    t.NUMBER & t.HEADS: "a number",
    t.COMPARABLE & t.HEADS: "a number or text",
    t.SCALAR & t.HEADS: "text, a number or a Bool",
    t.DATA: "data, with no block or handle in it",
}
HEAD_WORDS = {
    "Unit": "`()`",
    "Bool": "a Bool",
    "Int": "an Int",
    "Float": "a Float",
    "String": "text",
    "Bytes": "bytes",
    t.LIST: "a list",
    t.MAP: "a map",
    t.RECORD: "a record",
    t.VARIANT: "a variant",
    t.BLOCK: "a block",
    t.HANDLE: "a handle",
}
_MAX_DEPTH = 24


def show_scheme(scheme: Scheme) -> str:
    return show_type(thaw(scheme.shapes, scheme.root)[scheme.root])


def show_signature(signature: Signature) -> str:
    return show_type(read_computation(signature.type))


def describe_kind(kind: int) -> str:
    """What a kind allows, as it reads after "expected"."""
    if words := _KIND_WORDS.get(kind & t.HEADS):
        return words
    return listed([words for head, words in HEAD_WORDS.items() if kind & t.BIT[head]], "or")


def show_type(root: Type) -> str:
    printer = Printer(budget=2000)
    body = printer.show(root)
    binders = []
    for sort in _ALPHABETS:
        for variable, name in printer.names[sort].items():
            if variable.head == t.VAR and variable.level != t.WEAK:
                binders.append(name + _kind_suffix(variable.kind))
    return f"∀{' '.join(binders)}. {body}" if binders else body


def _kind_suffix(kind: int) -> str:
    if kind == t.ANY:
        return ""
    name = _KIND_NAMES.get(kind & t.HEADS) or "|".join([head for head, bit in t.BIT.items() if kind & bit])
    return f":{name}&data" if name == "sized" and not kind & t.SHALLOW else f":{name}"


class Printer:
    """Shows types that share their variables' names, each cut short after `budget` nodes."""

    def __init__(self, budget: int = 40) -> None:
        self.budget = self.remaining = budget
        self.names: dict[str, dict[Type, str]] = {sort: {} for sort in _ALPHABETS}
        self.enclosing: dict[Type, bool] = {}
        """The nodes being shown, and whether each has been met again inside itself."""

    def show(self, node: Type) -> str:
        self.remaining = self.budget
        return self._show(node)

    def _name(self, node: Type, sort: str) -> str:
        names, alphabet = self.names[sort], _ALPHABETS[sort]
        if node not in names:
            lap, letter = divmod(len(names), len(alphabet))
            weak = node.head == t.VAR and node.level == t.WEAK and sort != "grade"
            names[node] = f"{'_' * weak}{alphabet[letter]}{lap or ''}"
        return names[node]

    def _show(self, node: Type) -> str:
        node = find(node)
        if node.head in t.SCALARS:
            return "Integer" if node.head == "Int" else node.head
        if node in self.enclosing:
            self.enclosing[node] = True
            return self._name(node, "value")
        if node.head == t.VAR and not node.fields:
            return self._name(node, "value")
        self.remaining -= 1
        if self.remaining < 0 or len(self.enclosing) > _MAX_DEPTH:
            return "…"
        self.enclosing[node] = False
        text = self._structure(node)
        return f"μ{self._name(node, 'value')}. {text}" if self.enclosing.pop(node) else text

    def _operand(self, node: Type) -> str:
        text = self._show(node)
        return f"({text})" if text.startswith(("μ", "Map ", "Handle ")) else text

    def _computation(self, node: Type) -> str:
        node = find(node)
        if node.head == t.VAR:
            return f"{self._name(node, 'grade')} {self._name(node, 'value')}"
        return self._show(node)

    def _structure(self, node: Type) -> str:
        if node.head == t.LIST:
            return f"[{self._show(node.args[0])}]"
        if node.head in (t.MAP, t.HANDLE):
            return f"{node.head} {self._operand(node.args[0])}"
        if node.head == t.BLOCK:
            return f"{{{self._computation(node.args[0])}}}"
        if node.head == t.FUNCTION:
            param = self._show(node.args[0])
            return f"{f'({param})' if param.startswith('μ') else param} -> {self._computation(node.args[1])}"
        if node.head != t.RESULT:
            return self._row(node)
        if t.is_command(node):
            return "Command"
        grade = find(node.args[0])
        prefix = self._name(grade, "grade") if grade.head == t.VAR else "Returns"
        return f"{prefix} {self._operand(node.args[1])}"

    def _row(self, node: Type) -> str:
        rest = t.tail(node) if node.head != t.VAR else None
        items = []
        for label, field in list(node.fields.items()):
            self.remaining -= 1
            if self.remaining < 0:
                items.append("…")
                break
            if node.head != t.VARIANT:
                items.append(f"{label}: {self._show(field)}")
            else:
                items.append(
                    f"`{label}" if find(field).head == "Unit" else f"`{label} {self._operand(field)}"
                )
        if rest or node.head == t.VAR:
            items.append(f"...{self._name(rest, 'row') if rest else ''}")
        return f"<{' | '.join(items)}>" if node.head == t.VARIANT else f"[{', '.join(items)}]"
