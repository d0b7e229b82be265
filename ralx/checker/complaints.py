"""The errors and warnings of one check, gathered so that a user sees the independent ones together.

The functions word the choices that a hint offers.
"""

from collections.abc import Collection, Iterable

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


def listed(items: list[str], conjunction: str = "and", limit: int = 20) -> str:
    if len(items) > limit:
        items = [*items[:limit], f"{len(items) - limit} more"]
    return f"{', '.join(items[:-1])} {conjunction} {items[-1]}" if len(items) > 1 else "".join(items)


def nearest(word: str, candidates: Iterable[str]) -> list[str]:
    """The candidates that `word` may be a misspelling of, likeliest first."""
    from difflib import get_close_matches

    return get_close_matches(word, candidates, cutoff=0.65)


def cited(name: str, noun: str) -> str:
    return f"`{name}" if noun == "tag" else f"`{name}`"


def offer(word: str, choices: Collection[str], noun: str) -> str:
    """A hint that lists the choices, with the nearest to `word` first."""
    guess = "".join(f"did you mean {cited(near, noun)}? " for near in nearest(word, choices)[:1])
    names = listed([cited(choice, noun) for choice in choices])
    return f"{guess}the {noun}s are {names}" if len(choices) > 1 else f"the only {noun} is {names}"
