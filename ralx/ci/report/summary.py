"""Lays out a CI run for people to read: each script's block, what is still running, and the summary."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

from ralx.ci.masking import Mask
from ralx.ci.report.text import case_name, flaky_reason, flaky_text, output_lines, plain_text
from ralx.ci.results import FAILURES, Case, ScriptResult, Verdict
from ralx.ci.script_state import ScriptState
from ralx.host.cards import Card
from ralx.runtime.values.text import counted
from ralx.syntax.diagnostics import Diagnostic
from ralx.ui.cards import card_lines
from ralx.ui.diagnostics import diagnostic_lines
from ralx.ui.job_states import place_text
from ralx.ui.layout import Line, clipped, elapsed_text, visible
from ralx.ui.progress import progress_text
from ralx_workers import Progress

_NAMED = 5
"""How many workers a line names."""
_LISTED = 20
"""How many entries a list in the summary has. The blocks have them all."""
_LONGEST_ENTRY = 200
_ORDER: tuple[Verdict, ...] = (*FAILURES, "passed", "cancelled", "not run")

Detail: TypeAlias = Literal["all", "failures", "streamed"]
"""What a block shows: everything, only what failed, or all but the output, which has been shown already."""


def heading(result: ScriptResult) -> Line:
    facts = [elapsed_text(result.elapsed, precise=True)] if result.own.started else []
    facts += [counted(len(result.workers), "worker")] if result.workers else []
    notable = Counter("flaky" if case.is_flaky else case.verdict for case in result.workers)
    facts += [f"{notable[word]} {word}" for word in ("flaky", "skipped") if notable[word]]
    return [
        (_role(result.verdict), f"{result.verdict:9} "),
        ("strong", visible(result.path)),
        ("muted", f" ({', '.join(facts)})" if facts else ""),
    ]


def block(result: ScriptResult, mask: Mask, columns: int, detail: Detail) -> list[Line]:
    """What goes under the heading. Of workers with nothing to show, only the first few are named."""
    lines: list[Line] = []
    for warning in () if detail == "failures" else result.warnings:
        lines += diagnostic_lines(warning, is_warning=True, columns=columns - 2)
    for error in result.errors:
        lines += diagnostic_lines(error, columns=columns - 2)
    if not result.errors and (detail != "failures" or result.own.verdict != "passed"):
        lines += _contents(result.own, mask, columns - 2, has_output=detail != "streamed")
    silent: Counter[str] = Counter()
    for case in result.workers:
        if detail == "failures" and not case.has_failed:
            continue
        has_output = detail != "streamed" and (case.verdict != "retired" or bool(result.failures))
        contents = _contents(case, mask, columns - 4, has_output=has_output)
        if not contents and case.verdict in ("passed", "skipped"):
            silent[case.verdict] += 1
            if silent[case.verdict] > _LISTED:
                continue
        lines += [case_line(case), *_indented(contents)]
    for verdict, count in silent.items():
        if count > _LISTED:
            how = " with no output" if (verdict, detail) == ("passed", "all") else ""
            lines.append([("muted", f"{count - _LISTED} more {verdict}{how}")])
    # The items of any other par are all named above.
    pars = [par for par in result.pars if par.total > _LISTED or par.resumed or par.done < par.total]
    lines += [[("muted", _par_text(par))] for par in pars if detail != "failures" or par.failed][-_LISTED:]
    return _indented(lines)


def case_line(case: Case) -> Line:
    role, ending = _role(case.verdict), str(case.verdict)
    if case.is_flaky:
        role, ending = "warn", f"is flaky: it {flaky_text(case)}"
    elif case.verdict == "handled":
        ending = "went wrong, and the script handled it"
    elif case.verdict in ("skipped", "retired") and case.message:
        ending += f": {entry(case.message)}"
    elif case.has_failed and case.retried and not case.ended_in_pause:
        ending += f" on attempt {case.attempts}"
    return [("", f"{case_name(case)} "), (role, ending), _took(case), ("muted", place_text(case.machine))]


def attempt_line(attempt: Case, number: int) -> Line:
    return [
        ("warn", f"attempt {number}"),
        _took(attempt),
        ("muted", place_text(attempt.machine)),
        ("", f": {entry(attempt.message)}"),
    ]


def activity(state: ScriptState, now: float) -> Line:
    """One running script, with what it may be waiting for. That is never a service which is ready."""
    names: Counter[str] = Counter()
    for id, worker in state.unsettled.items():
        if not worker.attempt:
            continue
        name = visible(state.workers[id].name)
        if id not in state.running:
            names[f"{name} (before attempt {worker.attempt + 1})"] += 1
        elif not worker.in_service:
            names[f"{name} (attempt {worker.attempt})" if worker.attempt > 1 else name] += 1
        elif not worker.is_serving:
            names[f"{name} (not ready)"] += 1
    named = [_par_text(par) for par in state.pars.values() if not par.is_over]
    named += [name + (f" x{count}" if count > 1 else "") for name, count in names.items()]
    workers = ", ".join([*named[:_NAMED], *([f"{len(named) - _NAMED} more"] if named[_NAMED:] else [])])
    line = [("strong", visible(state.path)), ("muted", f" ({elapsed_text(max(now - state.own.started, 0))})")]
    if state.will_fail:
        line.append(("bad", " has failed"))
    if workers:
        link = " with " if state.own.verdict == "not run" else " waiting for "
        line += [("muted", f",{link}" if state.will_fail else link), ("code", workers)]
    return line


def summary(
    results: Sequence[ScriptResult], elapsed: float, unmatched: int, mask: Mask, columns: int
) -> list[Line]:
    """`unmatched` counts the labels of `--only` that matched nothing."""
    cases = [(result, case) for result in results for case in result.cases]
    failures = sorted((pair for pair in cases if pair[1].has_failed), key=lambda pair: pair[1].ended)
    lines: list[Line] = []
    if failures:
        result, first = failures[0]
        lines += [[], [("bad", "First failure: "), *_case_title(result, first), ("", f" {first.verdict}")]]
        lines += _indented(_reason(first, columns - 2))
        if last := first.last_lines():
            lines += _indented([[("muted", "its last lines:")], *_quoted("\n".join(last).encode(), mask)])
    lines += _list("Other failures", "bad", failures[1:])
    lines += _list("Flaky", "warn", [pair for pair in cases if pair[1].is_flaky])
    unselected = sum(case.is_unselected for _, case in cases)
    cases = [(result, case) for result, case in cases if not case.is_unselected]
    for title, verdict in ("Skipped", "skipped"), ("Cancelled", "cancelled"), ("Not run", "not run"):
        lines += _list(title, "warn", [pair for pair in cases if pair[1].verdict == verdict])
    if unselected:
        lines += [[], [("muted", f"--only left out {counted(unselected, 'job')}")]]
    counts = Counter(result.verdict for result in results)
    totals: Line = [("strong", f"{counted(len(results), 'script')}:")]
    for verdict in filter(counts.get, _ORDER):
        totals += [("", ", " if totals[1:] else " "), (_role(verdict), f"{counts[verdict]} {verdict}")]
    if unmatched:
        totals += [("", "; "), ("bad", f"the run failed: {counted(unmatched, 'label')} matched no job")]
    return [*lines, [], [*totals, ("muted", f" ({elapsed_text(elapsed, precise=True)})")]]


def _contents(case: Case, mask: Mask, columns: int, *, has_output: bool) -> list[Line]:
    lines: list[Line] = []
    for number, attempt in enumerate(case.retried, 1):
        lines.append(attempt_line(attempt, number))
        lines += _indented(_quoted(attempt.output, mask)) if has_output else []
    lines += _quoted(case.output, mask) if has_output else []
    lines += [line for card in _new_cards(case) for line in card_lines(card, columns)]
    if case.has_failed:
        return lines + _reason(case, columns)
    if case.verdict in ("stopped", "handled"):
        subject = "the script stopped: " if case.worker is None else ""
        lines.append([("muted", subject + entry(case.message))])
    return lines


def _new_cards(case: Case) -> Sequence[Card]:
    """A worker's warning from ralx is also a card, for the hosts that do not show standard error."""
    stderr = case.stderr.decode(errors="replace")
    if not (warnings := {line for line in stderr.split("\n") if line.startswith("ralx: ")}):
        return case.cards
    return [card for card in case.cards if plain_text(card_lines(card)).strip() not in warnings]


def _quoted(output: bytes, mask: Mask) -> list[Line]:
    """Put a bar before output, to tell it from ralx's own."""
    return [[("muted", "│ "), ("", line)] for line in output_lines(output, mask)] if output else []


def _took(case: Case) -> tuple[str, str]:
    return "muted", f" ({elapsed_text(case.elapsed, precise=True)})" if case.started else ""


def _par_text(par: Progress) -> str:
    resumed = f", {par.resumed:,} from an earlier run" if par.resumed and par.is_over else ""
    return f"par {{ {visible(par.label)} }} ({progress_text(par)}{resumed})"


def _reason(case: Case, columns: int) -> list[Line]:
    lines = diagnostic_lines(Diagnostic("", case.message, case.location, case.hint), columns=columns)
    lines[0][0] = ("bad", "error: ")
    return lines


def _list(title: str, role: str, cases: Sequence[tuple[ScriptResult, Case]]) -> list[Line]:
    lines: list[Line] = [[], [(role, f"{title}:")]] if cases else []
    for result, case in cases[:_LISTED]:
        place = case.location if case.has_failed else None
        where = f" ({visible(place.script)}:{place.line})" if place else ""
        why = flaky_reason(case) if case.is_flaky else case.message
        lines.append([("", "  "), *_case_title(result, case), ("", f": {entry(why)}"), ("muted", where)])
    return [*lines, [("muted", f"  and {len(cases) - _LISTED} more")]] if cases[_LISTED:] else lines


def _case_title(result: ScriptResult, case: Case) -> Line:
    return [("strong", visible(result.path)), ("", "" if case.worker is None else f", {case_name(case)}")]


def entry(message: str) -> str:
    return clipped(visible(message.partition("\n")[0]), _LONGEST_ENTRY)


def _indented(lines: Iterable[Line]) -> list[Line]:
    return [[("", "  "), *line] for line in lines]


def _role(verdict: Verdict) -> str:
    return "bad" if verdict in FAILURES else "ok" if verdict in ("passed", "retired") else "warn"
