"""Where a job shows itself: a log with a heartbeat, GitHub's folding log, or a terminal with live progress.

One thread writes, a whole block at a time, so scripts that run together are never jumbled.
"""

import os
import select
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from ralx.ci.masking import Mask
from ralx.ci.report import github, summary
from ralx.ci.report.text import plain
from ralx.ci.results import ScriptResult
from ralx.ci.script_state import ScriptState
from ralx.runtime.process.streams import ready
from ralx.ui.layout import Line, fitted
from ralx.ui.terminal import STYLES, columns_now
from ralx_workers import Cancellation

if TYPE_CHECKING:
    from rich.console import Console

_PATIENCE = 1.0
_FRAME = 0.1
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_ERASE_BELOW = "\r\x1b[J"


class CiOutput:
    """Plain output, with a heartbeat line after each long silence."""

    def __init__(self, mask: Mask, heartbeat: float, scope: Cancellation) -> None:
        """Once `scope` is cancelled, a reader that has stalled is soon given up on."""
        self._mask = mask
        self._heartbeat = heartbeat
        self._scope = scope
        self._patience = _PATIENCE
        self._last_write = time.monotonic()

    def finished(self, result: ScriptResult) -> None:
        self.paint([summary.heading(result), *summary.block(result, self._mask, columns_now(1))])

    def waiting(self, running: Sequence[ScriptState], queued: int) -> float:
        if time.monotonic() - self._last_write >= self._heartbeat:
            line: Line = [("muted", "still running: ")]
            for state in running:
                line += [("muted", "; " if line[1:] else ""), *summary.activity(state, time.time())]
            self.paint([[*line, ("muted", f"; {queued} more to start" if queued else "")]])
        return min(self._last_write + self._heartbeat - time.monotonic(), 3600)

    def conclude(self, results: Sequence[ScriptResult], elapsed: float) -> None:
        self.paint(summary.summary(results, elapsed, self._mask, columns_now(1)))

    def paint(self, lines: list[Line]) -> None:
        is_terminal = os.isatty(1)
        self.write(
            "".join((_styled(line) if is_terminal else plain([line]).rstrip(" ")) + "\n" for line in lines)
        )

    def write(self, text: str) -> None:
        """A reader that has left stops no script: the reports and the exit status still count."""
        data, done = text.encode(errors="backslashreplace"), 0
        with suppress(OSError):
            while done < len(data) and self._has_room():
                done += os.write(1, data[done : done + select.PIPE_BUF])
        self._last_write = time.monotonic()

    def _has_room(self) -> bool:
        if 1 in ready(self._scope.fileno(), writable=1) or ready(writable=1, timeout=self._patience):
            return True
        self._patience = 0
        return False


class GitHubOutput(CiOutput):
    def finished(self, result: ScriptResult) -> None:
        title = " ".join(plain([summary.heading(result)]).split())
        lines = plain(summary.block(result, self._mask, columns_now(1)))
        self.write(github.group(title, lines) + github.annotations(result))

    def paint(self, lines: list[Line]) -> None:
        self.write(github.defused(plain(lines)) + "\n")


class LiveOutput(CiOutput):
    """The cursor rests at the top of the live lines, so a resized window cannot make erasing miss them."""

    def __init__(self, mask: Mask, heartbeat: float, scope: Cancellation) -> None:
        super().__init__(mask, heartbeat, scope)
        self._done = self._failed = 0
        self._next_frame = 0.0

    def finished(self, result: ScriptResult) -> None:
        self._done += 1
        self._failed += bool(result.failures)
        super().finished(result)

    def waiting(self, running: Sequence[ScriptState], queued: int) -> float:
        if (now := time.monotonic()) >= self._next_frame:
            columns, rows = shutil.get_terminal_size()
            spinner = ("path", _SPINNER[int(now / _FRAME) % len(_SPINNER)] + " ")
            lines = [
                [spinner, *summary.activity(state, time.time())] for state in running[: max(rows - 2, 0)]
            ]
            total = self._done + len(running) + queued
            lines.append(
                [
                    ("muted", f"{self._done} of {total} done, {len(running)} running"),
                    ("bad", f", {self._failed} failed" if self._failed else ""),
                ]
            )
            text = "".join(_styled(fitted(line, columns - 1)) + "\n" for line in lines)
            self.write(f"{text}\x1b[{len(lines)}A")
            self._next_frame = now + _FRAME
        return self._next_frame - now

    def write(self, text: str) -> None:
        super().write(_ERASE_BELOW + text)
        self._next_frame = 0.0


def open_output(mask: Mask, heartbeat: float, scope: Cancellation) -> CiOutput:
    """Some runners give a job a terminal, and keep what it shows as a log. They all set `CI`."""
    if github.is_active():
        return GitHubOutput(mask, heartbeat, scope)
    is_live = os.isatty(1) and os.environ.get("TERM") != "dumb" and not os.environ.get("CI")
    return (LiveOutput if is_live else CiOutput)(mask, heartbeat, scope)


def _styled(line: Line) -> str:
    """Colour each span by itself and do not wrap, because a block may have a great many lines."""
    if os.environ.get("NO_COLOR") or _rich().color_system is None:
        return plain([line])
    return "".join(_rich().get_style(STYLES[role]).render(text) if role else text for role, text in line)


@cache
def _rich() -> "Console":
    from rich.console import Console

    return Console()
