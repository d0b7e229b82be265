"""Lines of styled text, with those of notices and io events. Nothing that a script wrote is interpreted."""

import shlex
import sys
from collections.abc import Iterable
from typing import TypeAlias

from ralx.host.cards import Io
from ralx_workers import Outcome
from ralx_workers import visible as visible

Line: TypeAlias = list[tuple[str, str]]
"""Spans, each a role and text that is safe to print."""

UNBOUNDED = sys.maxsize
"""The columns of a file or a pipe."""

INDENT = ("", "  ")


def lines_of(spans: list[tuple[str, str]]) -> list[Line]:
    """Break spans at their newlines, and make them safe."""
    lines: list[Line] = [[]]
    for role, text in spans:
        first, *others = text.replace("\r\n", "\n").split("\n")
        lines[-1].append((role, visible(first)))
        lines += [[(role, visible(other))] for other in others]
    return lines[:-1] if len(lines) > 1 and not any(text for _, text in lines[-1]) else lines


def width(text: str) -> int:
    """How many terminal cells safe text takes."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def line_width(line: Line) -> int:
    return sum(width(text) for _, text in line)


def unstyled(line: Line) -> str:
    return "".join(text for _, text in line)


def plain(lines: Iterable[Line]) -> str:
    """The lines as they are written to a file: each with a newline, and no spaces before it."""
    return "".join(unstyled(line).rstrip(" ") + "\n" for line in lines)


def clipped(text: str, cells: int) -> str:
    """As much of the text's start as fits, with a mark if that is not all of it."""
    if width(text) <= cells:
        return text
    text = text[: max(cells, 0)]
    while text and width(text) >= cells:
        text = text[:-1]
    return text + "…"


def padded(text: str, cells: int, *, to_right: bool = False) -> str:
    padding = " " * (cells - width(text))
    return padding + text if to_right else text + padding


def fitted(line: Line, cells: int) -> Line:
    kept: Line = []
    for role, text in line:
        if cells > 0:
            kept.append((role, clipped(text, cells)))
        cells -= width(text)
    return kept


def elapsed_text(seconds: float, *, precise: bool = False) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s" if precise else f"{int(seconds)}s"
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def io_line(event: Io) -> Line:
    line = [INDENT, ("muted", f"{event.verb} "), ("code", visible(shlex.join(event.subject)))]
    return (
        [*line, ("muted" if event.is_ok else "bad", f" ({visible(event.result)})")] if event.result else line
    )


def notice_line(notice: str, outcome: Outcome | None) -> Line:
    return [("strong" if outcome is None else outcome_role(outcome), visible(notice))]


def quoted(output: Iterable[str]) -> list[Line]:
    """A worker's lines, under the notice or the error that they explain."""
    return [[("muted", "  │ "), ("", line)] for line in output]


def outcome_role(outcome: Outcome) -> str:
    """A failure is `bad`, and a cancellation or a skip only `warn`."""
    if outcome.kind == "ok":
        return "ok"
    return "warn" if outcome.is_quiet or outcome.is_skipped else "bad"
