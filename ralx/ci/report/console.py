"""Prints a CI run: as a plain log, as GitHub's log with folding groups, or with live progress on a terminal.

A whole block is written at a time, so the output of parallel scripts is never mixed.
"""

import os
import shutil
import time
from collections.abc import Sequence
from functools import cache
from threading import Lock

from ralx.ci.masking import Mask
from ralx.ci.report import github, summary
from ralx.ci.report.summary import Detail
from ralx.ci.report.text import plain_text
from ralx.ci.results import ScriptResult
from ralx.ci.script_state import ScriptState
from ralx.ui.layout import Line, fitted, plain
from ralx.ui.terminal import STYLES, columns_now, write_all

_REDRAW_SECONDS = 0.1
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_ERASE_BELOW = "\r\x1b[J"


class CiOutput:
    """Plain output, with a heartbeat line after each long silence."""

    def __init__(self, mask: Mask, heartbeat: float, detail: Detail) -> None:
        self._mask = mask
        self._detail = detail
        self._lock = Lock()
        self._heartbeat = heartbeat
        self._last_write = time.monotonic()

    def finished(self, result: ScriptResult) -> None:
        if result.failures or self._detail != "failures":
            self._show(result, summary.block(result, self._mask, columns_now(1), self._detail))

    def _show(self, result: ScriptResult, block: list[Line]) -> None:
        self.paint([summary.heading(result), *block])

    def waiting(self, running: Sequence[ScriptState], queued: int) -> float:
        """The run is about to wait. Returns how long it may do so before calling this again."""
        if time.monotonic() - self._last_write >= self._heartbeat:
            line: Line = [("muted", "still running: ")]
            for state in running:
                line += [("muted", "; " if line[1:] else ""), *summary.activity(state, time.time())]
            self.paint([[*line, ("muted", f"; {queued} more to start" if queued else "")]])
        return min(self._last_write + self._heartbeat - time.monotonic(), 3600)

    def conclude(self, results: Sequence[ScriptResult], elapsed: float, unmatched: int) -> None:
        self.paint(summary.summary(results, elapsed, unmatched, self._mask, columns_now(1)))

    def paint(self, lines: list[Line]) -> None:
        self.write("".join(f"{_styled(line)}\n" for line in lines) if os.isatty(1) else plain(lines))

    def write(self, text: str) -> None:
        """If the reader has exited, the scripts go on, since the reports and the exit status still count."""
        with self._lock:
            write_all(1, text.encode(errors="backslashreplace"))
            self._last_write = time.monotonic()


class GitHubOutput(CiOutput):
    def _show(self, result: ScriptResult, block: list[Line]) -> None:
        title = " ".join(plain_text([summary.heading(result)]).split())
        self.write(github.group(title, plain_text(block)) + github.annotations(result))

    def paint(self, lines: list[Line]) -> None:
        self.write(github.escape_commands(plain_text(lines)) + "\n")


class LiveOutput(CiOutput):
    """The cursor stays at the top of the live lines, so that they can be erased even after a resize."""

    def __init__(self, mask: Mask, heartbeat: float) -> None:
        super().__init__(mask, heartbeat, "all")
        self._done = self._failed = 0
        self._next_redraw = 0.0

    def finished(self, result: ScriptResult) -> None:
        self._done += 1
        self._failed += bool(result.failures)
        super().finished(result)

    def waiting(self, running: Sequence[ScriptState], queued: int) -> float:
        if (now := time.monotonic()) >= self._next_redraw:
            columns, rows = shutil.get_terminal_size()
            spinner = ("path", _SPINNER[int(now / _REDRAW_SECONDS) % len(_SPINNER)] + " ")
            shown = running[: max(rows - 2, 0)]
            lines = [[spinner, *summary.activity(state, time.time())] for state in shown]
            total = self._done + len(running) + queued
            failed = ("bad", f", {self._failed} failed" if self._failed else "")
            lines.append([("muted", f"{self._done} of {total} done, {len(running)} running"), failed])
            text = "".join(_styled(fitted(line, columns - 1)) + "\n" for line in lines)
            self.write(f"{text}\x1b[{len(lines)}A")
            self._next_redraw = now + _REDRAW_SECONDS
        return self._next_redraw - now

    def write(self, text: str) -> None:
        super().write(_ERASE_BELOW + text)
        self._next_redraw = 0.0


def open_output(mask: Mask, heartbeat: float, detail: Detail) -> CiOutput:
    """Some runners give a job a terminal, and keep what it shows as a log. They all set `CI`."""
    if github.is_active():
        return GitHubOutput(mask, heartbeat, detail)
    is_live = os.isatty(1) and os.environ.get("TERM") != "dumb" and not os.environ.get("CI")
    return LiveOutput(mask, heartbeat) if is_live and detail == "all" else CiOutput(mask, heartbeat, detail)


def _styled(line: Line) -> str:
    """Colour each span by itself and do not wrap, because a block may have a great many lines."""
    return "".join(_template(role) % text for role, text in line if text)


@cache
def _template(role: str) -> str:
    from rich.console import Console

    if not role or os.environ.get("NO_COLOR") or (console := Console()).color_system is None:
        return "%s"
    return console.get_style(STYLES[role]).render("%s")
