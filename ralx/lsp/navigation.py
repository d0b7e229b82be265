"""What a name means and where it is bound: hover, go to definition, and the list of symbols."""

from typing import NamedTuple

from lsprotocol import types as lsp

from ralx.checker import core
from ralx.checker import types as t
from ralx.checker.printing import show_type
from ralx.checker.survey import module_path
from ralx.library.discovery import topics
from ralx.lsp.document import Document
from ralx.lsp.workspace import Workspace
from ralx.syntax.source import Span
from ralx.ui.editing.roles import placed

_MOST_STEPS = 32
"""Modules may name each other in a circle."""


class Meaning(NamedTuple):
    """What is known of a value without a run."""

    document: Document
    span: Span | None
    """Where it is defined."""
    type: t.Type | None
    value: core.Term | None

    @property
    def shown(self) -> str:
        return show_type(self.type) if self.type else ""


def meaning_of(document: Document, binder: core.Binder) -> Meaning:
    binding, value = document.survey.bindings.get(binder), None
    if binding and binding.let:
        match binding.let.pattern:
            case core.Binder():
                value = binding.let.value
            case core.RecordPattern(fields=parts):
                for label in (label for label, part in parts if part is binder):
                    value = core.Index(binder.span, binding.let.value, core.Const(binder.span, label))
    return Meaning(document, binder.span, document.survey.types.get(binder), value)


def fields(workspace: Workspace, holder: Meaning, steps: int = 0) -> dict[str, Meaning]:
    """A module's public bindings, or a record's fields."""
    document, value = holder.document, holder.value
    if steps > _MOST_STEPS:
        return {}
    if value and (path := module_path(value)) and (module := workspace.module(document, str(path.value))):
        return {
            binder.name: meaning_of(module, binder)
            for binder, binding in module.survey.bindings.items()
            if binding.let and binding.scope is module.survey.whole and not binder.name.startswith("_")
        }
    found: dict[str, Meaning] = {}
    if holder.type and (record := t.find(holder.type)).head in (t.RECORD, t.VAR):
        t.tail(record)
        found = {label: Meaning(document, None, part, None) for label, part in record.fields.items()}
    if isinstance(value, core.RecordOf):
        for label, part in value.fields:
            found[label] = Meaning(document, part.span, found[label].type if label in found else None, part)
    elif isinstance(value, core.Var | core.Index):
        found |= fields(workspace, _of_term(workspace, document, value, steps + 1), steps + 1)
    return found


def _of_term(workspace: Workspace, document: Document, term: core.Term, steps: int = 0) -> Meaning:
    match term:
        case core.Var():
            return meaning_of(document, term.binder)
        case core.Index(key=core.Const(value=key)):
            holder = _of_term(workspace, document, term.target, steps)
            return part_of(workspace, holder, key, steps)
    return Meaning(document, None, None, None if isinstance(term, core.Index) else term)


def part_of(workspace: Workspace, holder: Meaning, key: object, steps: int = 0) -> Meaning:
    if holder.type and (container := t.find(holder.type)).head in (t.LIST, t.MAP):
        return Meaning(holder.document, None, container.args[0], None)
    return fields(workspace, holder, steps).get(str(key)) or Meaning(holder.document, None, None, None)


def _named_at(document: Document, at: int) -> tuple[Span, str, core.Term] | None:
    """The name under the cursor, or else the one that ends there."""
    survey = document.survey
    names: list[tuple[Span, str, core.Term]] = [
        *((binder.span, binder.name, core.Var(binder.span, binder)) for binder in survey.bindings),
        *((path.span, "", path) for path in survey.modules),
    ]
    for read in survey.reads:
        if not isinstance(read, core.Index):
            names.append((read.span, read.binder.name if isinstance(read, core.Var) else read.name, read))
        elif isinstance(read.key, core.Const):
            names.append((read.key.span, str(read.key.value), read))
    return max(
        (name for name in names if name[0].start <= at <= name[0].end), key=lambda n: n[0], default=None
    )


def hover(workspace: Workspace, document: Document, at: int) -> lsp.Hover | None:
    named = _named_at(document, at) or _token_at(document, at)
    if named is None:
        return None
    span, name, term = named
    if isinstance(term, core.Builtin) and (topic := topics().get(name)):
        text = f"```\n{topic.call}\n{name}: {topic.type}\n```\n\n{topic.summary}"
    elif shown := _of_term(workspace, document, term).shown:
        # Indented, no label of the user's can end the block of code.
        text = "    " + "\n    ".join(f"{name}: {shown}".splitlines())
    else:
        return None
    return lsp.Hover(lsp.MarkupContent(lsp.MarkupKind.Markdown, text), document.range(span))


def _token_at(document: Document, at: int) -> tuple[Span, str, core.Term] | None:
    """A name that the checker did not resolve: `echo`, or one in a statement that does not parse."""
    for token, role, _ in placed(document.source.text):
        is_head = token.kind == "word" and role in ("command", "keyword")
        is_head = is_head and not document.source.text.endswith("^", 0, token.start)
        if token.start <= at <= token.end and (is_head or token.kind in ("variable", "enclosed")):
            span, name = Span(token.start, token.end), token.value
            if binding := document.survey.visible_at(at).get(name):
                return span, name, core.Var(span, binding.binder)
            if name in topics():
                return span, name, core.Builtin(span, name)
    return None


def definition(workspace: Workspace, document: Document, at: int) -> lsp.Location | None:
    if (named := _named_at(document, at) or _token_at(document, at)) is None:
        return None
    term = named[2]
    if isinstance(term, core.Const):
        module = workspace.module(document, str(term.value))
        return lsp.Location(module.uri, module.range(Span(0, 0))) if module else None
    found = _of_term(workspace, document, term)
    if isinstance(found.value, core.Index):
        # A name that only takes a module's binding leads on to that.
        origin = _of_term(workspace, found.document, found.value)
        found = found if origin.document is found.document else origin
    return lsp.Location(found.document.uri, found.document.range(found.span)) if found.span else None


def symbols(document: Document) -> list[lsp.DocumentSymbol]:
    """Each `let`, with those in its value as its children."""
    top: list[lsp.DocumentSymbol] = []
    around: list[tuple[Span, list[lsp.DocumentSymbol]]] = []
    for binder, binding in document.survey.bindings.items():
        if binding.let is None:
            continue
        span = binding.let.span
        while around and (around[-1][0].end <= span.start or around[-1][0] == span):
            around.pop()
        kind = lsp.SymbolKind.Function if binding.is_block else lsp.SymbolKind.Variable
        children: list[lsp.DocumentSymbol] = []
        whole = document.range(Span(span.start, max(span.end, binder.span.end)))
        shown = meaning_of(document, binder).shown
        symbol = lsp.DocumentSymbol(
            binder.name, kind, whole, document.range(binder.span), shown, children=children
        )
        (around[-1][1] if around else top).append(symbol)
        around.append((span, children))
    return top
