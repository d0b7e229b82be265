"""The errors and warnings of one check, gathered so that a user sees the independent ones together."""

from ralx.syntax.diagnostics import Diagnostic, StaticError
from ralx.syntax.source import Source, Span

MAX_ERRORS = 20


class Complaints:
    def __init__(self, source: Source, most_errors: int = MAX_ERRORS) -> None:
        self.source, self._most_errors = source, most_errors
        self.errors: list[Diagnostic] = []
        self.warnings: list[Diagnostic] = []

    def add(self, code: str, message: str, span: Span, hint: str | None, *related: tuple[Span, str]) -> None:
        places = tuple((self.source.locate(place), label) for place, label in related)
        self.record(Diagnostic(code, message, self.source.locate(span), hint, places))

    def record(self, error: Diagnostic) -> None:
        self.errors.append(error)
        if len(self.errors) >= self._most_errors:
            self.refuse_if_any()

    def warn(self, code: str, message: str, span: Span, hint: str) -> None:
        self.warnings.append(Diagnostic(code, message, self.source.locate(span), hint))

    def refuse_if_any(self) -> None:
        """Raise the errors in source order, elaboration's first, since the first decides the exit status."""
        if self.errors:
            raise StaticError(sorted(self.errors, key=lambda error: (error.code[0], error.location or ())))
