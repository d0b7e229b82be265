"""What the checker learns of a file, with spans, beside its errors. Only an editor loads this."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ralx.checker import core
from ralx.checker.check import solve
from ralx.checker.complaints import Complaints
from ralx.checker.elaborate import Elaboration
from ralx.checker.infer import Inference
from ralx.checker.names import Names, Scope
from ralx.checker.signatures import Signature
from ralx.checker.types import Type
from ralx.syntax import tree
from ralx.syntax.diagnostics import Diagnostic, StaticError
from ralx.syntax.recovery import Hole, parse_all
from ralx.syntax.source import Source, Span

_MOST_ERRORS = 1000


class Binding(NamedTuple):
    binder: core.Binder
    scope: Span
    """The block that it is in, or the whole file."""
    let: core.Let | None
    """None for a parameter."""

    @property
    def is_block(self) -> bool:
        return self.let is not None and isinstance(self.let.value, core.Block)


class Survey(NamedTuple):
    errors: list[Diagnostic]
    warnings: list[Diagnostic]
    bindings: dict[core.Binder, Binding]
    """In the order written."""
    types: dict[core.Binder, Type]
    reads: list[core.Var | core.Builtin | core.Index]
    """Each name that was resolved, and each index."""
    modules: list[core.Const]
    """The paths that are written out after `use`."""
    whole: Span
    body: core.Sequence | None
    """The typed tree, if there are no errors."""

    def visible_at(self, at: int) -> dict[str, Binding]:
        near = [each for each in self.bindings.values() if each.scope.start <= at <= each.scope.end]
        in_named_block = {
            each.scope
            for each in near
            if each.is_block and each.let and each.let.span.start < at <= each.let.span.end
        }
        visible: dict[str, Binding] = {}
        for each in sorted(near, key=lambda each: (each.scope != self.whole, each.scope.start)):
            if each.let is None or each.let.span.end < at:
                visible[each.binder.name] = each
            elif each.is_block and each.scope in in_named_block:
                visible.setdefault(each.binder.name, each)
        return visible


def survey(source: Source, library: Mapping[str, Signature]) -> Survey:
    parsed, errors = parse_all(source)
    complaints = Complaints(source, _MOST_ERRORS)
    names, inference = _RecordingNames(library), Inference(library, (), complaints)
    elaboration = _RecordingElaboration(names, complaints, parsed.span)
    body = None
    try:
        body = solve(parsed, elaboration, inference).body
    except StaticError as refusal:
        # What decides an index may be in the text that did not parse.
        errors += [e for e in refusal.diagnostics if not (errors and e.code in ("T0075", "L0007"))]
    bindings = sorted(elaboration.bindings, key=lambda each: each.binder.span)
    return Survey(
        errors,
        complaints.warnings,
        {each.binder: each for each in bindings if each.binder.name != "_"},
        inference.types,
        [*names.reads, *elaboration.indexes],
        elaboration.modules,
        parsed.span,
        None if errors else body,
    )


def module_path(term: core.Term) -> core.Const | None:
    """The path in `use PATH`, if that is the term and the path is written out."""
    match term:
        case core.Force(value=core.Block(params=[], body=body)):
            return module_path(body)
        case core.Apply(function=core.Builtin(name="use"), args=[core.Const(value=str()) as path]):
            return path
    return None


class _RecordingNames(Names):
    def __init__(self, library: Mapping[str, Signature]) -> None:
        super().__init__(library, {})
        self.reads: list[core.Var | core.Builtin] = []

    def resolve(self, name: str, span: Span) -> core.Var | core.Builtin | None:
        if found := super().resolve(name, span):
            self.reads.append(found)
        return found


class _RecordingElaboration(Elaboration):
    def __init__(self, names: Names, complaints: Complaints, whole: Span) -> None:
        super().__init__(names, complaints)
        self.bindings: list[Binding] = []
        self.indexes: list[core.Index] = []
        self.modules: list[core.Const] = []
        self._scope = whole

    def term(self, term: tree.Term) -> core.Term:
        if isinstance(term, Hole):
            return core.Var(term.span, core.Binder("_", term.span))
        result = super().term(term)
        if isinstance(result, core.Index):
            self.indexes.append(result)
        elif isinstance(term, tree.Command) and (path := module_path(result)):
            self.modules.append(path)
        return result

    def let(self, let: tree.Let, named: core.Binder | None, scope: Scope, position: int) -> core.Let:
        result = super().let(let, named, scope, position)
        self.bindings += [Binding(binder, self._scope, result) for binder in core.binders(result.pattern)]
        return result

    def block(self, block: tree.Block) -> core.Block:
        outer, self._scope = self._scope, block.span
        result = super().block(block)
        self._scope = outer
        self.bindings += [
            Binding(b, block.span, None) for param in result.params for b in core.binders(param)
        ]
        return result
