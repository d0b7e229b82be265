"""When each worker of a session ran, and how it ended, as a chart that fits the terminal."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import accumulate, groupby
from math import ceil

from ralx.host.log.reader import History, Life
from ralx.runtime.values.text import counted
from ralx.ui.layout import Line, clipped, elapsed_text, line_width, visible, width
from ralx_workers import Cause

FOLDED_ABOVE = 50
_HEIGHTS = " ▁▂▃▄▅▆▇█"
_LONGEST_NAME = 32


@dataclass
class _Row:
    """One worker, or several that are alike."""

    depth: int
    lives: list[Life] = field(default_factory=list)
    children: dict[object, "_Row"] = field(default_factory=dict)


def timeline(history: History, columns: int, *, fold: bool = True) -> list[Line]:
    lives = list(history.lives.values())
    if not lives:
        return [[("muted", "no workers")]]
    rows = _rows(history, fold and len(lives) > FOLDED_ABOVE)
    origin = lives[0].start
    span = max(max(_end(life, history) for life in lives) - origin, 0.001)
    room = min(_LONGEST_NAME, columns // 4 + 4)
    names = [_name(row, room) for row in rows]
    times = [_seconds(max(_end(life, history) - life.start for life in row.lives)) for row in rows]
    endings = [_ending(row.lives[0]) for row in rows]
    name_cells, time_cells = max(map(width, names)), max(map(len, times))
    cells = max(columns - name_cells - time_cells - max(len(text) for _, text in endings) - 4, 1)

    lines: list[Line] = []
    for row, name, time, (role, ending) in zip(rows, names, times, endings, strict=True):
        spans = [((life.start - origin) / span, (_end(life, history) - origin) / span) for life in row.lives]
        lines.append(
            [
                ("", name + " " * (name_cells - width(name) + 1)),
                *_bar(spans, cells, role),
                ("muted", f" {time:>{time_cells}} "),
                (role, ending),
            ]
        )
    lines.append([("muted", f"{'':{name_cells}} 0{_seconds(span):>{cells - 1}}")])
    return [*lines, *_summary(lives, columns)]


def _rows(history: History, fold: bool) -> list[_Row]:
    """Each under its parent. Folded, siblings share a row if they ended alike and have like labels."""
    root = _Row(-1)
    placed: dict[int | None, _Row] = {}
    for worker, life in history.lives.items():
        parent = placed.get(life.parent, root)
        ending = _ending(life)
        # A worker that went wrong keeps its whole label, to be found by.
        likeness = (life.label if ending[0] == "bad" else _without_numbers(life.label), ending)
        row = placed[worker] = parent.children.setdefault(
            likeness if fold else worker, _Row(parent.depth + 1)
        )
        row.lives.append(life)
    rows, waiting = [], [root]
    while waiting:
        rows.append(waiting.pop())
        waiting += reversed(rows[-1].children.values())
    return rows[1:]


def _name(row: _Row, room: int) -> str:
    labels = {life.label for life in row.lives}
    label = row.lives[0].label if len(labels) == 1 else _without_numbers(row.lives[0].label)
    indent = " " * min(2 * row.depth - 2, room // 3) + "└ " if row.depth else ""
    count = f" \N{MULTIPLICATION SIGN}{len(row.lives)}" if len(row.lives) > 1 else ""
    return indent + clipped(visible(label).replace("\t", " "), room - len(indent) - len(count)) + count


def _without_numbers(label: str) -> str:
    return re.sub(r"\d+", "#", label)


def _bar(spans: list[tuple[float, float]], cells: int, role: str) -> Line:
    """Spans are fractions of the chart. A cell is as high as the number of them that touch it."""
    changes = [0] * (cells + 1)
    for start, end in spans:
        first = min(int(start * cells), cells - 1)
        changes[first] += 1
        changes[max(ceil(end * cells), first + 1)] -= 1
    counts = list(accumulate(changes[:-1]))
    peak = max(counts)
    marks = [_HEIGHTS[ceil(count / peak * 8)] if count else "·" for count in counts]
    return [("muted" if is_idle else role, "".join(run)) for is_idle, run in groupby(marks, "·".__eq__)]


def _end(life: Life, history: History) -> float:
    return history.last if life.end is None else life.end


def _ending(life: Life) -> tuple[str, str]:
    if (outcome := life.outcome) is None:
        return "path", "unfinished"
    if outcome.kind == "ok":
        return "ok", "finished"
    if outcome.kind == "panic":
        return "bad", "crashed"
    if outcome.cause is Cause.TIMED_OUT:
        return "bad", "timed out"
    return ("bad", f"failed {outcome.status}") if outcome.cause is None else ("warn", "cancelled")


def _seconds(seconds: float) -> str:
    return f"{seconds * 1000:.0f}ms" if seconds < 1 else elapsed_text(seconds, precise=True)


def _summary(lives: list[Life], columns: int) -> list[Line]:
    tally = Counter((role, text.rstrip("-0123456789 ")) for role, text in map(_ending, lives))
    lines: list[Line] = [[("strong", f"{counted(len(lives), 'worker')}:")]]
    for (role, ending), count in tally.most_common():
        text = f"  {count} {ending}"
        if line_width(lines[-1]) + len(text) > columns:
            lines.append([])
        lines[-1].append((role, text))
    return lines
