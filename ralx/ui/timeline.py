"""When each worker of a session waited and ran, and how it ended, as a chart that fits the terminal."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate, groupby
from math import ceil

from ralx.host.log.history import History, Life
from ralx.runtime.values.text import counted
from ralx.ui.job_states import attempts_text, ending_text
from ralx.ui.layout import Line, clipped, elapsed_text, line_width, outcome_role, padded, visible, width
from ralx_workers import Cause

FOLDED_ABOVE = 50
_HEIGHTS = " ▁▂▃▄▅▆▇█"
_LONGEST_NAME = 32
_NARROW = 60
_IDLE, _WAITING, _STARTING, _RETRIED, _RUNNING = "·", "─", "░", "x", "█"
_LEGEND = {_WAITING: "waiting", _STARTING: "not ready yet", _RETRIED: "failed attempt"}
_ROLES = {_IDLE: "muted", _WAITING: "muted", _RETRIED: "bad"}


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
    times = [_time(row, history) for row in rows]
    endings = [_ending(row.lives[0], with_attempts=columns >= _NARROW) for row in rows]
    name_cells, time_cells = max(map(width, names)), max(map(len, times))
    cells = max(columns - name_cells - time_cells - max(len(text) for _, text in endings) - 4, 1)

    def covered(start: float, end: float) -> range:
        first = min(int((start - origin) / span * cells), cells - 1)
        return range(first, max(ceil((end - origin) / span * cells), first + 1))

    lines: list[Line] = []
    used: set[str] = set()
    for row, name, time, (role, ending) in zip(rows, names, times, endings, strict=True):
        phases = [(mark, covered(*times)) for life in row.lives for mark, *times in _phases(life, history)]
        marks = (_single if len(row.lives) == 1 else _folded)(phases, cells)
        used.update(marks)
        lines.append(
            [
                ("", padded(name, name_cells + 1)),
                *[(_ROLES.get(mark, role), "".join(run)) for mark, run in groupby(marks)],
                ("muted", f" {time:>{time_cells}} "),
                (role, ending),
            ]
        )
    lines.append([("muted", f"{'':{name_cells}} 0{_seconds(span):>{cells - 1}}")])
    legend = [("muted", f"{mark} {meaning}") for mark, meaning in _LEGEND.items() if mark in used]
    return [*lines, *_flowed(legend, columns), *_summary(lives, columns)]


def _rows(history: History, fold: bool) -> list[_Row]:
    """Each under its parent. Folded, the items of a `par` share a row if they ended alike.

    If that is not enough, so do other siblings that have like labels.
    """
    root = _Row(-1)
    folds_jobs = fold and sum(life.par is None for life in history.lives.values()) > FOLDED_ABOVE
    placed: dict[int | None, _Row] = {}
    for worker, life in history.lives.items():
        parent = placed.get(life.parent, root)
        ending = _ending(life)
        # A worker that went wrong keeps its whole label, to be found by.
        kind = life.label if ending[0] == "bad" else life.par or _without_numbers(life.label)
        likeness = (kind, ending)
        row = placed[worker] = parent.children.setdefault(
            likeness if folds_jobs or (fold and life.par) else worker, _Row(parent.depth + 1)
        )
        row.lives.append(life)
    rows, waiting = [], [root]
    while waiting:
        rows.append(waiting.pop())
        waiting += reversed(rows[-1].children.values())
    return rows[1:]


def _name(row: _Row, room: int) -> str:
    labels = {life.label for life in row.lives}
    if len(labels) > 1:
        labels = {"items" if label.isdigit() else _without_numbers(label) for label in labels}
    label = labels.pop() if len(labels) == 1 else "items"
    indent = " " * min(2 * row.depth - 2, room // 3) + "└ " if row.depth else ""
    count = f" \N{MULTIPLICATION SIGN}{len(row.lives)}" if len(row.lives) > 1 else ""
    return indent + clipped(visible(label).replace("\t", " "), room - len(indent) - len(count)) + count


def _without_numbers(label: str) -> str:
    return re.sub(r"\d+", "#", label)


def _phases(life: Life, history: History) -> Iterator[tuple[str, float, float]]:
    """Each with its mark, its start and its end, in order."""
    since = life.start
    for attempt in life.attempts:
        end = history.last if attempt.end is None else attempt.end
        if attempt.start > since:
            yield _WAITING, since, attempt.start
        if attempt.was_retried:
            yield _RETRIED, attempt.start, end
        elif attempt.ready is not None:
            yield _STARTING, attempt.start, attempt.ready
            yield _RUNNING, attempt.ready, end
        else:
            yield _STARTING if life.is_service else _RUNNING, attempt.start, end
        since = end
    if not life.attempts or life.attempts[-1].was_retried:
        yield _WAITING, since, _end(life, history)


def _single(phases: list[tuple[str, range]], cells: int) -> list[str]:
    """Where phases share a cell the later one has it, except that a wait hides no attempt."""
    marks = [_IDLE] * cells
    for mark, covered in sorted(phases, key=lambda phase: phase[0] != _WAITING):
        marks[covered.start : covered.stop] = mark * len(covered)
    return marks


def _folded(phases: list[tuple[str, range]], cells: int) -> list[str]:
    """A cell is as high as the number of attempts that touch it."""
    changes = [0] * (cells + 1)
    for mark, covered in phases:
        if mark != _WAITING:
            changes[covered.start] += 1
            changes[covered.stop] -= 1
    counts = list(accumulate(changes[:-1]))
    peak, waits = max(counts), _single([phase for phase in phases if phase[0] == _WAITING], cells)
    return [
        _HEIGHTS[ceil(count / peak * 8)] if count else wait for count, wait in zip(counts, waits, strict=True)
    ]


def _time(row: _Row, history: History) -> str:
    """From the first attempt to the end, of the one that took longest."""
    times = [_end(life, history) - life.attempts[0].start for life in row.lives if life.attempts]
    return _seconds(max(times)) if times else ""


def _end(life: Life, history: History) -> float:
    return history.last if life.end is None else life.end


def _ending(life: Life, *, with_attempts: bool = True) -> tuple[str, str]:
    if (outcome := life.outcome) is None:
        return "path", "unfinished"
    role, text = outcome_role(outcome), ending_text(outcome)
    if life.is_service and outcome.cause is Cause.TERMINATED:  # The session had no more use for it.
        role, text = "ok", "stopped"
    return role, text + (attempts_text(outcome) if with_attempts else "")


def _seconds(seconds: float) -> str:
    return f"{seconds * 1000:.0f}ms" if seconds < 1 else elapsed_text(seconds, precise=True)


def _summary(lives: list[Life], columns: int) -> list[Line]:
    endings = (_ending(life, with_attempts=False) for life in lives)
    tally = Counter((role, text.rstrip("-0123456789 ")) for role, text in endings)
    counts = [(role, f"{count} {ending}") for (role, ending), count in tally.most_common()]
    return _flowed([("strong", f"{counted(len(lives), 'worker')}:"), *counts], columns)


def _flowed(phrases: Line, columns: int) -> list[Line]:
    lines: list[Line] = [phrases[:1]] if phrases else []
    for role, text in phrases[1:]:
        if line_width(lines[-1]) + len(text) + 2 > columns:
            lines.append([])
        lines[-1].append((role, f"  {text}"))
    return lines
