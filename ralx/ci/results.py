"""How a script and each of its workers ended, as plain data. Secrets are masked before it is built."""

from typing import Literal, NamedTuple, TypeAlias

from ralx.host.cards import Card
from ralx.syntax.diagnostics import Diagnostic
from ralx.syntax.source import Location
from ralx_workers import Progress

Verdict: TypeAlias = Literal[
    "passed",
    "retired",
    "handled",
    "failed",
    "crashed",
    "timed out",
    "stopped",
    "skipped",
    "cancelled",
    "not run",
]
"""`retired` is a service that ran until it was no longer wanted. `handled` is a worker that went wrong and
whose outcome the script observed. `stopped` is whatever failed only by awaiting another's failure."""

FAILURES: tuple[Verdict, ...] = ("failed", "crashed", "timed out")

_LAST_LINES = 10
_LAST_BYTES = 4096


class Case(NamedTuple):
    """One worker, or the script's own foreground."""

    name: str
    """The worker's label, which others may share, or the script's path."""
    verdict: Verdict
    worker: int | None = None
    """None for the foreground."""
    started: float = 0.0
    """Unix seconds, or 0 if it never ran."""
    elapsed: float = 0.0
    status: int = 0
    message: str = ""
    """Why it did not pass, or was not run."""
    location: Location | None = None
    """Where it went wrong, or else where the worker was spawned."""
    hint: str | None = None
    stdout: bytes = b""
    stderr: bytes = b""
    output: bytes = b""
    """Both streams, in the order that they came. Each of the three says so where it was cut."""
    cards: tuple[Card, ...] = ()
    retried: tuple["Case", ...] = ()
    """The attempts that were followed by another, or would have been. Each has its own output."""
    attempts: int = 0
    """How many began."""
    machine: str = ""
    """Where it last ran, if that was on a cluster."""

    @property
    def has_failed(self) -> bool:
        return self.verdict in FAILURES

    @property
    def is_flaky(self) -> bool:
        return bool(self.retried) and self.verdict in ("passed", "retired")

    @property
    def ended_in_pause(self) -> bool:
        """Whether it was stopped while it waited for its next attempt."""
        return 0 < self.attempts == len(self.retried)

    @property
    def is_unselected(self) -> bool:
        return (self.verdict, self.message) == ("skipped", "it was not selected")

    @property
    def ended(self) -> float:
        return self.started + self.elapsed

    def last_lines(self) -> list[str]:
        """The end of `output`. Control characters are still in it."""
        text = self.output.rstrip()[-_LAST_BYTES:].decode(errors="replace")
        return [line.removesuffix("\r") for line in text.split("\n")[-_LAST_LINES:]] if text else []


class ScriptResult(NamedTuple):
    path: str
    """The path that the user gave. For a folder, the script's path below it is added."""
    own: Case
    """The foreground. It may have passed though a worker fails the script."""
    workers: tuple[Case, ...] = ()
    """In the order of their spawns."""
    elapsed: float = 0.0
    """Until its last worker settled."""
    errors: tuple[Diagnostic, ...] = ()
    """Every static error. If there is one, `own` has failed with the first, and nothing ran."""
    warnings: tuple[Diagnostic, ...] = ()
    pars: tuple[Progress, ...] = ()
    """How far each `par` got."""

    @property
    def cases(self) -> tuple[Case, ...]:
        return (self.own, *self.workers)

    @property
    def failures(self) -> list[Case]:
        """The cases that fail this script, earliest first."""
        return sorted((case for case in self.cases if case.has_failed), key=lambda case: case.ended)

    @property
    def verdict(self) -> Verdict:
        """One of `FAILURES`, `passed`, `cancelled` or `not run`."""
        return next((case.verdict for case in self.failures), self.own.verdict)
