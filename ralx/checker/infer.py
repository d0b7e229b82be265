"""Type inference over core terms: its state, and the rules for blocks, bindings and sequences.

Inference inserts captures as it goes, so each rule gives back the term that replaces the one it was given.
After an error a rule carries on with a fresh variable, which agrees with any later use.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from typing import Any

from ralx.checker import commands, control, core, expressions, options
from ralx.checker import types as t
from ralx.checker.complaints import Complaints
from ralx.checker.notation import read_value
from ralx.checker.schemes import generalise, instantiate
from ralx.checker.signatures import Signature
from ralx.checker.types import Type, find
from ralx.checker.unify import Mismatch, Unifier, lower
from ralx.syntax.source import Span

Typed = tuple[core.Term, Type]

MAX_POLYMORPHIC_DEPTH = 300
"""Each use copies a polymorphic type, so one that deepens with every line costs quadratic time."""


class TooLarge(Exception):
    """Polymorphic types have grown out of all proportion to the program."""


class Inference:
    def __init__(
        self, library: Mapping[str, Signature], handled: Container[str], complaints: Complaints
    ) -> None:
        self.library, self.complaints = library, complaints
        self.handlers = commands.Handlers(handled)
        self.unifier = Unifier()
        self.level = t.TOP
        self.types: dict[core.Binder, Type] = {}
        self.checked_results: list[tuple[core.Builtin, Type]] = []
        self.operators: list[tuple[core.Binary, Type]] = []
        self.fuel = 200_000 + 20 * len(complaints.source.text)
        self.statement_at = Span(0, 0)
        self.foreseen: set[core.Pattern] = set()
        """Parameters whose types were known from the block's context before its body was read."""
        self.respelled: list[core.Const] = []
        """The numerals that would not print as they are written."""
        self.numeric: set[core.Term] = set()
        """The arguments of parameters that take only numbers, or lists of numbers."""
        self._declared: dict[str, Type] = {}

    def fresh(self) -> Type:
        return Type(t.VAR, self.level)

    def text(self, span: Span) -> str:
        return self.complaints.source.excerpt(span)

    def show(self, node: Type) -> str:
        from ralx.checker.printing import Printer

        return Printer().show(node)

    def report(
        self,
        mismatch: Mismatch,
        sides: tuple[Type, Type] | None,
        span: Span,
        why: str,
        hint: str | None = None,
    ) -> None:
        from ralx.checker.mismatches import explain

        self.complaints.record(explain(mismatch, sides, why, hint, span, self.complaints.source))

    def expect(self, expected: Type, found: Type, span: Span, why: str, hint: str | None = None) -> bool:
        self.unifier.at = span
        try:
            self.unifier.unify(expected, found)
        except Mismatch as mismatch:
            self.report(mismatch, (expected, found), span, why, hint)
            return False
        return True

    def expect_kind(self, kind: int, found: Type, span: Span, why: str) -> bool:
        self.unifier.at = span
        try:
            self.unifier.constrain(found, kind)
        except Mismatch as mismatch:
            self.report(mismatch, None, span, why)
            return False
        return True

    def inside(self, head: str, found: Type, span: Span, why: str, hint: str | None = None) -> Type:
        """The one part of what must be a list, a map or a block."""
        found = find(found)
        if found.head == head:
            return found.args[0]
        part = self.fresh()
        self.expect(t.build(head, part), found, span, why, hint)
        return part

    def label(self, target: Type, label: str, span: Span) -> Type:
        self.unifier.at = span
        try:
            return self.unifier.label(target, label)
        except Mismatch as mismatch:
            from ralx.checker.misreadings import misreading

            if known := misreading(target, label, self.complaints.source.text[span.start : span.end]):
                code = "T0020" if mismatch.what == "label" else "T0074"
                self.complaints.add(code, f"cannot read `{label}`: {known[0]}", span, known[1])
            else:
                self.report(mismatch, None, span, f"cannot read `{label}`")
            return self.fresh()

    def check(self, term: core.Term, expected: Type, why: str, hint: str | None = None) -> core.Term:
        """A value that must have a given type."""
        term, found = self.value(term, expected)
        self.expect(expected, found, term.span, why, hint)
        return term

    def value(self, term: core.Term, expected: Type | None = None) -> Typed:
        """The type of a term where a value is demanded: a command here is captured.

        `expected` only tells a literal block what its parameters will be.
        """
        if rule := _VALUES.get(type(term)):
            return term, rule(self, term)
        if isinstance(term, core.Block):
            return term, t.thunk(*self.parameters_and_result(term, expected))
        term, computation = self.computation(term)
        computation = find(computation)
        if computation.head == t.FUNCTION:
            return term, t.build(t.BLOCK, computation)
        if t.is_command(computation):
            return core.Capture(term.span, term), t.STRING
        grade, value = self.ready(computation, term).args
        self.unifier.unify(t.PURE, grade)
        return term, value

    def computation(self, term: core.Term) -> Typed:
        if rule := _COMPUTATIONS.get(type(term)):
            return term, rule(self, term)
        term, value = self.value(term.value if isinstance(term, core.Return) else term)
        return term, t.returns(value)

    def ready(self, computation: Type, term: core.Term, hint: str | None = None) -> Type:
        """The grade and value of a computation that is about to run, so must have all its arguments."""
        computation = find(computation)
        if computation.head == t.RESULT:
            return computation
        result = t.build(t.RESULT, self.fresh(), self.fresh())
        if computation.head == t.VAR:
            self.unifier.at = term.span
            self.unifier.unify(computation, result)
        else:
            message = (
                f"`{self.text(term.span)}` is still waiting for an argument: it is {self.show(computation)}"
            )
            if isinstance(term, core.Apply) and any(getattr(arg, "payload", None) for arg in term.args):
                hint = "a tag takes the value after it as its payload: to pass both, bind the tag with `let`"
            hint = hint or "give it the rest of its arguments, or bind it with `let` to call it later"
            self.complaints.add("T0050", message, term.span, hint)
        return result

    def instance(self, scheme: Type, span: Span) -> Type:
        if find(scheme).level != t.GENERIC:
            return scheme
        instance, size, layers = instantiate(scheme, self.level, span)
        self.fuel -= size
        if self.fuel < 0 or layers > MAX_POLYMORPHIC_DEPTH:
            raise TooLarge
        return instance

    def declared(self, notation: str, span: Span) -> Type:
        """A fresh instance of a value type written in the library's notation."""
        if notation not in self._declared:
            self._declared[notation] = read_value(notation)
        return find(self.instance(self._declared[notation], span))

    def variable(self, term: core.Var) -> Type:
        # A binder has no type only where elaboration has complained of this use already.
        scheme = self.types.get(term.binder)
        return self.instance(scheme, term.span) if scheme else self.fresh()

    def builtin(self, term: core.Builtin) -> Type:
        signature = self.library[term.name]
        block = self.declared(f"{{{signature.type}}}", term.span)
        if signature.checks_result and term.is_checked:
            result = find(block.args[0])
            while result.head == t.FUNCTION:
                result = find(result.args[1])
            lower(result.args[1], t.WEAK)
            self.checked_results.append((term, result.args[1]))
        return block

    def parameters_and_result(self, block: core.Block, expected: Type | None) -> tuple[list[Type], Type]:
        rest = find(expected) if expected else None
        rest = find(rest.args[0]) if rest and rest.head == t.BLOCK else None
        params = []
        for pattern in block.params:
            if rest and rest.head == t.FUNCTION:
                param, rest = rest.args[0], find(rest.args[1])
                if find(param).head != t.VAR:
                    self.foreseen.add(pattern)
            else:
                param = self.fresh()
            self.bind(pattern, param)
            params.append(param)
        block.body, result = self.computation(block.body)
        return params, result

    def bind(self, pattern: core.Pattern, value: Type) -> None:
        if isinstance(pattern, core.Binder):
            self.types[pattern] = value
        elif isinstance(pattern, core.RecordPattern):
            for label, field in pattern.fields:
                self.bind(field, self.label(value, label, pattern.span))
        else:
            element = self.inside(t.LIST, value, pattern.span, "this pattern takes a list apart")
            for item in pattern.items:
                self.bind(item, element)
            if pattern.rest:
                self.types[pattern.rest] = t.build(t.LIST, element)

    def let(self, let: core.Let) -> Type:
        self.level += 1
        let.value, value = self.value(let.value)
        self.bind(let.pattern, value)
        self.level -= 1
        for binder in core.binders(let.pattern):
            generalise(self.types[binder], self.level)
        return t.returns(t.UNIT)

    def let_rec(self, group: core.LetRec) -> Type:
        self.level += 1
        results = [self.fresh() for _ in group.bindings]
        for (binder, block), result in zip(group.bindings, results, strict=True):
            self.types[binder] = t.thunk([self.fresh() for _ in block.params], result)
        for (binder, block), used in zip(group.bindings, results, strict=True):
            _, defined = self.parameters_and_result(block, self.types[binder])
            self.tie(binder, used, find(defined))
        self.level -= 1
        for binder, _ in group.bindings:
            generalise(self.types[binder], self.level)
        return t.returns(t.UNIT)

    def tie(self, binder: core.Binder, used: Type, defined: Type) -> None:
        """Make a recursive block's result what its recursive uses took it for."""
        if t.is_command(used) and defined.head == t.RESULT and find(defined.args[1]).head == "Unit":
            return
        name, self.unifier.at = binder.name, binder.span
        try:
            self.unifier.unify(used, defined)
        except Mismatch as mismatch:
            hint = None
            if mismatch.what == "cycle":
                hint = (
                    f"inside this block `{name}` is the block itself; `^{name}` runs the command of that name"
                )
            why = f"the result of `{name}` does not agree with its recursive uses"
            self.report(mismatch, (used, defined), binder.span, why, hint)
            self.types[binder] = self.fresh()

    def sequence(self, sequence: core.Sequence) -> Type:
        statements, result = sequence.statements, None
        for position, statement in enumerate(statements):
            if result:
                self.ready(result, statements[position - 1])
            self.statement_at = statement.span
            statements[position], result = self.computation(statement)
        return result or t.returns(t.UNIT)


_VALUES: dict[type, Callable[[Inference, Any], Type]] = {
    core.Var: Inference.variable,
    core.Builtin: Inference.builtin,
    core.Const: expressions.constant,
    core.ListOf: expressions.list_of,
    core.RecordOf: expressions.record_of,
    core.MapOf: expressions.map_of,
    core.Tagged: expressions.tagged,
    core.Interpolate: expressions.interpolate,
    core.Index: expressions.index,
    core.Unary: expressions.unary,
    core.Binary: expressions.binary,
}
_COMPUTATIONS: dict[type, Callable[[Inference, Any], Type]] = {
    core.Let: Inference.let,
    core.LetRec: Inference.let_rec,
    core.Sequence: Inference.sequence,
    core.Force: commands.force,
    core.Apply: commands.apply,
    core.Exec: commands.execute,
    core.Redirect: commands.redirect,
    core.Pipeline: commands.pipeline,
    core.If: control.conditional,
    core.Case: control.case,
    core.Try: control.recovery,
    core.Fallback: control.fallback,
    core.Guard: control.guard,
    core.Audit: control.audit,
    core.Within: options.within,
    core.Grant: options.grant,
}
