"""A case's name, failure and cards as plain text, for the reports that other programs show."""

from collections.abc import Iterable

from ralx.ci.masking import Mask
from ralx.ci.results import Case, ScriptResult
from ralx.syntax.diagnostics import Diagnostic
from ralx.ui.cards import card_lines
from ralx.ui.diagnostics import diagnostic_lines
from ralx.ui.layout import Line, unstyled, visible
from ralx_workers import on_machine, readable


def case_name(case: Case) -> str:
    return "script" if case.worker is None else f"spawn '{visible(case.name)}'"


def flaky_text(case: Case) -> str:
    if case.ended_in_pause:
        return f"failed, and was retired before attempt {case.attempts + 1}"
    ending = "passed" if case.verdict == "passed" else "was started again, and retired"
    return f"{ending} on attempt {case.attempts}"


def flaky_reason(case: Case) -> str:
    return f"{flaky_text(case)}; attempt {len(case.retried)}: {case.retried[-1].message}"


def output_lines(output: bytes, mask: Mask) -> list[str]:
    """They are masked again, since dropping an escape may join a secret."""
    return mask("\n".join(map(readable, output.removesuffix(b"\n").split(b"\n")))).split("\n")


def failure_text(result: ScriptResult, case: Case) -> str:
    """The message, the source line and the last lines of output; or every static error."""
    if result.errors:
        return plain_text(line for error in result.errors for line in diagnostic_lines(error))
    message = (case.message or case.verdict) + on_machine(case.machine)
    lines = diagnostic_lines(Diagnostic("", message, case.location, case.hint))
    lines[0][0] = ("", "")
    return "\n\n".join(filter(None, [plain_text(lines), last_output(case)]))


def last_output(case: Case) -> str:
    return "\n".join(readable(line.encode()) for line in case.last_lines())


def cards_text(case: Case) -> str:
    return plain_text(line for card in case.cards for line in card_lines(card))


def plain_text(lines: Iterable[Line]) -> str:
    return "\n".join(map(unstyled, lines))
