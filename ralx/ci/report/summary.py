"""Lays out a CI run for people to read: each script's block, what is still running, and the summary."""

from collections import Counter
from collections.abc import Iterable, Sequence

from ralx.ci.masking import Mask
from ralx.ci.report.text import case_name
from ralx.ci.results import FAILURES, Case, ScriptResult, Verdict
from ralx.ci.script_state import ScriptState
from ralx.runtime.values.text import counted
from ralx.syntax.diagnostics import Diagnostic
from ralx.ui.diagnostics import diagnostic_lines
from ralx.ui.layout import Line, card_lines, clipped, elapsed_text, visible
from ralx_workers import readable

_NAMED = 5
"""How many workers a line names."""
_LISTED = 20
"""How many entries a list in the summary has. The blocks have them all."""
_LONGEST_ENTRY = 200
_ORDER: tuple[Verdict, ...] = (*FAILURES, "passed", "cancelled", "not run")


def heading(result: ScriptResult) -> Line:
    facts = [elapsed_text(result.elapsed, precise=True)] if result.own.started else []
    facts += [counted(len(result.workers), "worker")] if result.workers else []
    return [
        (_role(result.verdict), f"{result.verdict:9} "),
        ("strong", visible(result.path)),
        ("muted", f" ({', '.join(facts)})" if facts else ""),
    ]


def block(result: ScriptResult, mask: Mask, columns: int) -> list[Line]:
    """What goes under the heading. Of workers that passed with no output, only the first few are named."""
    lines: list[Line] = []
    for diagnostics, is_warning in (result.warnings, True), (result.errors, False):
        for diagnostic in diagnostics:
            lines += diagnostic_lines(diagnostic, is_warning=is_warning, columns=columns - 2)
    if not result.errors:
        is_reraised = result.own.has_failed and result.own not in _causes(result)
        lines += _contents(
            result.own._replace(location=None, hint=None) if is_reraised else result.own, mask, columns - 2
        )
    silent = 0
    for case in result.workers:
        contents = _contents(case, mask, columns - 4)
        if not contents and case.verdict == "passed" and (silent := silent + 1) > _LISTED:
            continue
        ending = "went wrong, and the script handled it" if case.verdict == "handled" else case.verdict
        took = ("muted", f" ({elapsed_text(case.elapsed, precise=True)})")
        lines += [[("", f"{case_name(case)} "), (_role(case.verdict), ending), took], *_indented(contents)]
    if silent > _LISTED:
        lines.append([("muted", f"{silent - _LISTED} more passed with no output")])
    return _indented(lines)


def activity(state: ScriptState, now: float) -> Line:
    """One running script, with the workers that it still has."""
    names = Counter(state.workers[id].name for id in state.running)
    named = [visible(name) + (f" x{count}" if count > 1 else "") for name, count in names.items()]
    workers = ", ".join([*named[:_NAMED], *([f"{len(named) - _NAMED} more"] if named[_NAMED:] else [])])
    line = [("strong", visible(state.path)), ("muted", f" ({elapsed_text(max(now - state.own.started, 0))})")]
    if state.will_fail:
        line.append(("bad", " has failed"))
    if workers:
        link = " with " if state.own.verdict == "not run" else " waiting for "
        line += [("muted", link), ("code", workers)]
    return line


def summary(results: Sequence[ScriptResult], elapsed: float, mask: Mask, columns: int) -> list[Line]:
    failures = sorted(
        ((result, case) for result in results for case in _causes(result)), key=lambda pair: pair[1].ended
    )
    lines: list[Line] = []
    if failures:
        result, first = failures[0]
        lines += [[], [("bad", "First failure: "), *_case_title(result, first), ("", f" {first.verdict}")]]
        lines += _indented(_reason(first, columns - 2))
        if last := first.last_lines():
            lines += _indented([[("muted", "its last lines:")], *_quoted(last, mask)])
    lines += _list("Other failures", "bad", failures[1:])
    for title, verdict in ("Cancelled", "cancelled"), ("Not run", "not run"):
        cases = [(result, case) for result in results for case in result.cases if case.verdict == verdict]
        lines += _list(title, "warn", cases)
    counts = Counter(result.verdict for result in results)
    totals: Line = [("strong", f"{counted(len(results), 'script')}:")]
    for verdict in filter(counts.get, _ORDER):
        totals += [("", ", " if totals[1:] else " "), (_role(verdict), f"{counts[verdict]} {verdict}")]
    return [*lines, [], [*totals, ("muted", f" ({elapsed_text(elapsed, precise=True)})")]]


def _causes(result: ScriptResult) -> list[Case]:
    """The failures. The script's own is left out if it only raised a worker's failure again."""
    places = {case.location for case in result.workers if case.has_failed and case.location}
    return [case for case in result.failures if case.worker is not None or case.location not in places]


def _contents(case: Case, mask: Mask, columns: int) -> list[Line]:
    text = case.output.decode(errors="replace").removesuffix("\n")
    lines = _quoted(text.split("\n"), mask) if case.output else []
    lines += [line for card in case.cards for line in card_lines(card, columns)]
    if case.has_failed:
        return lines + _reason(case, columns)
    return [*lines, [("muted", _entry(case.message))]] if case.verdict == "handled" else lines


def _quoted(lines: Iterable[str], mask: Mask) -> list[Line]:
    """Put a bar before output, to tell it from ralx's own. Mask again: dropping escapes may join a secret."""
    text = mask("\n".join(readable(line.encode()) for line in lines))
    return [[("muted", "│ "), ("", line)] for line in text.split("\n")]


def _reason(case: Case, columns: int) -> list[Line]:
    lines = diagnostic_lines(Diagnostic("", case.message, case.location, case.hint), columns=columns)
    lines[0][0] = ("bad", "error: ")
    return lines


def _list(title: str, role: str, cases: Sequence[tuple[ScriptResult, Case]]) -> list[Line]:
    lines: list[Line] = [[], [(role, f"{title}:")]] if cases else []
    for result, case in cases[:_LISTED]:
        place = case.location if case.has_failed else None
        where = f" ({visible(place.script)}:{place.line})" if place else ""
        lines.append(
            [("", "  "), *_case_title(result, case), ("", f": {_entry(case.message)}"), ("muted", where)]
        )
    return [*lines, [("muted", f"  and {len(cases) - _LISTED} more")]] if cases[_LISTED:] else lines


def _case_title(result: ScriptResult, case: Case) -> Line:
    return [("strong", visible(result.path)), ("", "" if case.worker is None else f", {case_name(case)}")]


def _entry(message: str) -> str:
    return clipped(visible(message.partition("\n")[0]), _LONGEST_ENTRY)


def _indented(lines: Iterable[Line]) -> list[Line]:
    return [[("", "  "), *line] for line in lines]


def _role(verdict: Verdict) -> str:
    return "bad" if verdict in FAILURES else "ok" if verdict == "passed" else "warn"
