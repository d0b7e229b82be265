"""The errors and warnings of a file and of the modules that it names, as the protocol has them."""

from lsprotocol import types as lsp

from ralx.host.checking import check_modules
from ralx.lsp.document import Document
from ralx.lsp.workspace import Workspace, uri_of
from ralx.syntax.diagnostics import Diagnostic
from ralx.syntax.source import Location, Span


def diagnostics(workspace: Workspace, document: Document) -> list[lsp.Diagnostic]:
    survey = document.survey
    errors, warnings = survey.errors, survey.warnings
    if survey.body and any(getattr(read, "name", "") == "use" for read in survey.reads):
        errors, of_modules = check_modules(workspace.session, document.source, survey.body)
        warnings = [*warnings, *of_modules]
    return [
        *(_convert(workspace, document, error, lsp.DiagnosticSeverity.Error) for error in errors),
        *(_convert(workspace, document, warning, lsp.DiagnosticSeverity.Warning) for warning in warnings),
    ]


def _convert(
    workspace: Workspace, document: Document, found: Diagnostic, severity: lsp.DiagnosticSeverity
) -> lsp.Diagnostic:
    place, related, span = found.location, found.related, Span(0, 0)
    message = f"{found.message}\nhint: {found.hint}" if found.hint else found.message
    if place and place.script == document.source.name:
        span = document.span(place)
    elif place:
        message, related = f"{place.script}:{place.line}: {message}", ((place, found.message), *related)
        span = _use_of(workspace, document, uri_of(place.script))
    others = [lsp.DiagnosticRelatedInformation(_location(document, at), label) for at, label in related]
    return lsp.Diagnostic(
        document.range(span), message, severity, found.code, source="ralx", related_information=others or None
    )


def _use_of(workspace: Workspace, document: Document, uri: str) -> Span:
    """The path that leads to a module, directly or through others. A module's errors are shown there."""
    seen = {document.uri}
    pending = [(path.span, document, path) for path in document.survey.modules]
    for span, loader, path in pending:
        module = workspace.module(loader, str(path.value))
        if module and module.uri == uri:
            return span
        if module and module.uri not in seen:
            seen.add(module.uri)
            pending += [(span, module, inner) for inner in module.survey.modules]
    return pending[0][0] if pending else Span(0, 0)


def _location(document: Document, place: Location) -> lsp.Location:
    if place.script == document.source.name:
        return lsp.Location(document.uri, document.range(document.span(place)))
    start, end = (
        lsp.Position(place.line - 1, document.units((place.text or "")[:column]))
        for column in (place.col - 1, place.col - 1 + place.width)
    )
    return lsp.Location(uri_of(place.script), lsp.Range(start, end))
