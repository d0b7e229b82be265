"""Writes what GitHub Actions reads: workflow commands in the log, and the step summary."""

import html
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from ralx.ci.report.text import cards_text, case_name, failure_text, flaky_reason, flaky_text, last_output
from ralx.ci.results import ScriptResult
from ralx.syntax.source import Location
from ralx.ui.layout import elapsed_text, visible
from ralx_workers import abridged, on_machine

_SUMMARY_MOST = 2**20
"""GitHub drops a step's whole summary if it has more bytes."""
_BLOCK_MOST = 2**15
_MESSAGE_MOST = 4000
"""The runner cuts an annotation at 4,096 characters."""
_ROWS_IN_A_TABLE = 500
_FULL = b"\nThe rest did not fit in a step summary. The log has all of it.\n"

# The runner takes a line that starts with `::`, after any space, or that has `##[` anywhere. A lone CR ends
# a line too. `stop-commands` would not do: the log's viewer acts on `##[` in what the runner passed over.
_COMMAND = re.compile(r"(?<![^\r\n])[^\S\r\n]*+(?=::[^\r\n]*?::)|##(?=\[)")
_DATA = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY = _DATA | str.maketrans({":": "%3A", ",": "%2C"})


def is_active() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def escape_commands(lines: str) -> str:
    """Put a backslash into anything that would be a workflow command. The text must be whole lines."""
    return _COMMAND.sub(r"\g<0>\\", lines)


def group(title: str, lines: str) -> str:
    """The lines, escaped and folded under the title."""
    ending = "\n" if lines and not lines.endswith("\n") else ""
    return _command("group", visible(title)) + escape_commands(lines) + ending + _command("endgroup", "")


def annotations(result: ScriptResult) -> str:
    """A command for each static error and warning, each case that fails the script, and each flaky one."""
    commands = []
    for level, diagnostics in ("error", result.errors), ("warning", result.warnings):
        for found in diagnostics:
            message = found.message + (f"\nhint: {found.hint}" if found.hint else "")
            commands.append(_annotation(level, f"{level}[{found.code}]", message, result, found.location))
    for case in () if result.errors else result.failures:
        parts = (
            (case.message or case.verdict) + on_machine(case.machine),
            case.hint and f"hint: {case.hint}",
            last_output(case),
        )
        title = f"{case_name(case)} {case.verdict}"
        commands.append(_annotation("error", title, "\n".join(filter(None, parts)), result, case.location))
    for case in result.workers:
        if case.is_flaky:
            last = case.retried[-1]
            message = "\n".join(filter(None, [flaky_reason(case), last_output(last)]))
            title = f"{case_name(case)} is flaky"
            commands.append(_annotation("warning", title, message, result, last.location or case.location))
    return "".join(commands)


def write_summary(results: Sequence[ScriptResult]) -> None:
    """Adds to the step's summary, if it has one, as much as fits. Raises `OSError`."""
    if not (path := os.environ.get("GITHUB_STEP_SUMMARY")):
        return
    with open(path, "ab") as file:
        room = _SUMMARY_MOST - os.fstat(file.fileno()).st_size - len(_FULL)
        is_full = False
        for section in _sections(results):
            data = f"\n{section}\n".encode(errors="replace")
            if len(data) <= room:
                room -= file.write(data)
            else:
                is_full = True
        if is_full and room >= 0:
            file.write(_FULL)


def _command(name: str, message: str, **properties: str) -> str:
    listed = ",".join(
        f"{key}={escape_commands(value).translate(_PROPERTY)}" for key, value in properties.items()
    )
    return f"::{name}{' ' * bool(listed)}{listed}::{escape_commands(message).translate(_DATA)}\n"


def _annotation(level: str, title: str, message: str, result: ScriptResult, place: Location | None) -> str:
    # A step may run in any directory, and GitHub finds a file from the top of the checkout.
    file = os.path.realpath(place.script if place else result.path)
    file = file.removeprefix(os.path.join(os.path.realpath(os.environ.get("GITHUB_WORKSPACE", ".")), ""))
    position = {"line": str(place.line), "col": str(place.col)} if place else {}
    text = abridged("\n".join(map(visible, message.split("\n"))), _MESSAGE_MOST)
    return _command(level, text, file=visible(file), **position, title=title)


def _sections(results: Sequence[ScriptResult]) -> Iterator[str]:
    """Any section can be left out if it does not fit, so the most important come first.

    What a script wrote is only ever in a code fence or in an HTML block, where Markdown is not read.
    """
    counts = Counter(result.verdict for result in results)
    yield "## ralx ci: " + ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    failures = [(result, case) for result in results for case in result.failures]
    for result, case in sorted(failures, key=lambda failure: failure[1].ended):
        heading = f"<h3>{_code(result.path)}: {_code(case_name(case))} {case.verdict}</h3>"
        yield f"{heading}\n\n{_fenced(failure_text(result, case))}"
    notes = [
        f"{visible(result.path)}: {case_name(case)} "
        + (flaky_text(case) if case.is_flaky else f"skipped: {visible(case.message)}")
        for result in results
        for case in result.workers
        if case.is_flaky or (case.verdict == "skipped" and not case.is_unselected)
    ]
    if notes:
        yield "<h3>Flaky and skipped</h3>\n\n" + _fenced("\n".join(notes))
    for first in range(0, len(results), _ROWS_IN_A_TABLE):
        rows = "".join(map(_row, results[first : first + _ROWS_IN_A_TABLE]))
        yield f"<table>\n<tr><th>Script</th><th>Result</th><th>Workers</th><th>Time</th></tr>\n{rows}</table>"
    for result in results:
        for case in result.cases:
            if cards := cards_text(case):
                yield f"<h4>{_code(result.path)}: {_code(case_name(case))}</h4>\n\n{_fenced(cards)}"


def _row(result: ScriptResult) -> str:
    took = elapsed_text(result.elapsed, precise=True)
    cells = _code(result.path), result.verdict, len(result.workers), took
    return f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>\n"


def _code(text: str) -> str:
    """GitHub makes no links, mentions or emoji within `code`."""
    return f"<code>{html.escape(visible(text))}</code>"


def _fenced(text: str) -> str:
    text = abridged(text, _BLOCK_MOST)
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}text\n{text}\n{fence}"
