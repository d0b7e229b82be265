"""`--stream`: each line of output as it comes, under its label, and a line when a worker's state changes.

A line of output always starts with `[`, and ralx's own lines never do.
"""

from collections.abc import Callable

from ralx.ci.masking import Mask
from ralx.ci.report import summary
from ralx.ci.report.text import case_name, output_lines
from ralx.ci.results import Case
from ralx.ui.layout import Line, visible
from ralx_workers import show_duration


class LineStream:
    """It is told what happens in the script at `path`, already masked, and on more than one thread."""

    def __init__(self, paint: Callable[[list[Line]], None], mask: Mask, *, names_scripts: bool) -> None:
        self._paint = paint
        self._mask = mask
        self._names_scripts = names_scripts

    def wrote(self, path: str, case: Case, lines: bytes) -> None:
        label = f"{path}: {case.name}" if self._names_scripts and case.worker is not None else case.name
        prefix = ("path", f"[{visible(label)}] ")
        self._paint([[prefix, ("", line)] for line in output_lines(lines, self._mask)])

    def is_ready(self, path: str, case: Case) -> None:
        self._say(path, [("", f"{case_name(case)} "), ("ok", "is ready")])

    def retrying(self, path: str, attempt: Case, number: int, pause: float) -> None:
        again = ("muted", f"; again in {show_duration(pause)}" if pause else "")
        self._say(path, [("", f"{case_name(attempt)}: "), *summary.attempt_line(attempt, number), again])

    def settled(self, path: str, case: Case) -> None:
        if case.verdict != "retired" and not case.is_unselected:
            why = ("", f": {summary.entry(case.message)}" if case.verdict in ("failed", "crashed") else "")
            self._say(path, [*summary.case_line(case), why])

    def _say(self, path: str, line: Line) -> None:
        self._paint([[*line, ("muted", f" in {visible(path)}" if self._names_scripts else "")]])
