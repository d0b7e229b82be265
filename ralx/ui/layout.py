"""Cards, notices and io events as lines of styled text. Nothing that a script wrote is interpreted."""

import shlex
import sys
from collections.abc import Iterable
from typing import TypeAlias

from ralx.host.cards import Card, Diff, Fields, Io, Mark, Measure, Raw, Text
from ralx.runtime.values.text import leaf_text
from ralx_workers import Outcome
from ralx_workers import visible as visible

Line: TypeAlias = list[tuple[str, str]]
"""Spans, each a role and text that is safe to print."""

UNBOUNDED = sys.maxsize
"""The columns of a file or a pipe."""

_BAR = 20
_SHORTEST_BAR = 4
_INDENT = ("", "  ")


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


def card_lines(card: Card, columns: int = UNBOUNDED) -> list[Line]:
    """Indented, so that no card can be mistaken for a notice."""
    room = columns - len(_INDENT[1])
    return [[_INDENT, *line] for mark in card.marks for line in _mark_lines(mark, room)]


def io_line(event: Io) -> Line:
    line = [_INDENT, ("muted", f"{event.verb} "), ("code", visible(shlex.join(event.subject)))]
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


def _mark_lines(mark: Mark, room: int) -> list[Line]:
    match mark:
        case Text(spans):
            return lines_of(spans)
        case Measure():
            return [_measure(mark, _bar([mark], room))]
        case Fields(rows):
            return _fields(rows, room)
        case Diff():
            return _diff(mark)
        case Raw(data):
            return lines_of([("", data.decode(errors="replace"))])


def _bar(marks: list[Measure], room: int) -> int:
    """One length for these measures' bars, which leaves room for their figures."""
    lines = [_measure(mark, 0) for mark in marks if mark.max is not None]
    taken = max(map(line_width, lines), default=0)
    return max(min(room - taken, _BAR), _SHORTEST_BAR)


def _measure(mark: Measure, bar: int) -> Line:
    line: Line = [("", f"{visible(mark.label)}  ")] if mark.label else []
    amount = leaf_text(mark.value)
    if mark.max is not None:
        filled = round(min(max(mark.value, 0), mark.max) / mark.max * bar) if mark.max > 0 else 0
        line += [("path", "█" * filled), ("muted", "░" * (bar - filled) + " ")]
        amount += f"/{leaf_text(mark.max)}"
    return [*line, ("strong", amount), ("", f" {visible(mark.unit)}" if mark.unit else "")]


def _fields(rows: list[tuple[str, Text | Measure]], room: int) -> list[Line]:
    labels = [visible(label) for label, _ in rows]
    column = max(map(width, labels), default=0) + 2
    bar = _bar([mark for _, mark in rows if isinstance(mark, Measure)], room - column)
    lines = []
    for label, (_, mark) in zip(labels, rows, strict=True):
        first, *others = [_measure(mark, bar)] if isinstance(mark, Measure) else lines_of(mark.spans)
        lines.append([("muted", label + " " * (column - width(label))), *first])
        lines += [[("", " " * column), *other] for other in others]
    return lines


def _diff(mark: Diff) -> list[Line]:
    lines: list[Line] = [[("path", visible(mark.path))]]
    changed = mark.start + len(mark.before)
    hunks = [
        ("muted", " ", mark.start, mark.before),
        ("bad", "-", changed, mark.removed),
        ("ok", "+", changed, mark.added),
        ("muted", " ", changed + len(mark.added), mark.after),
    ]
    digits = max(len(str(start + len(rows))) for _, _, start, rows in hunks)
    for role, sign, start, rows in hunks:
        for number, row in enumerate(rows, start):
            lines.append([("muted", f"{number:>{digits}} "), (role, f"{sign} {visible(row)}")])
    return lines
