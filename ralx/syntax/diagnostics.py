"""The one shape of a complaint about a program, whichever phase makes it."""

from collections.abc import Sequence
from typing import NamedTuple

from ralx.syntax.source import Location


class Diagnostic(NamedTuple):
    code: str
    """Starts with L (lexing), P (parsing and elaboration), T (types) or R (running)."""
    message: str
    location: Location | None = None
    hint: str | None = None
    related: tuple[tuple[Location, str], ...] = ()
    """Other places that explain it, each with a label."""
    unfinished: bool = False
    """The input is not wrong yet: more lines could complete it."""
    output: tuple[str, ...] = ()
    """The last lines that the worker which failed had written."""


class StaticError(Exception):
    """A program was refused before any of it ran."""

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__(diagnostics)
        self.diagnostics = tuple(diagnostics)

    @property
    def status(self) -> int:
        return 1 if self.diagnostics[0].code.startswith("T") else 2
