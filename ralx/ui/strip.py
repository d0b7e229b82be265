"""The tabs as lines: the strip of workers, and the pane of the one that is open."""

import re
from collections import Counter
from collections.abc import Sequence

from rich.cells import chop_cells

from ralx.host.pars import Par
from ralx.ui.job_states import attempts_text, state_text
from ralx.ui.layout import Line, clipped, elapsed_text, fitted, line_width, outcome_role, visible, width
from ralx.ui.progress import foot_height, par_name, progress_line
from ralx.ui.tabs import Tab, Tabs

HUES = ("ansicyan", "ansimagenta", "ansiyellow", "ansibrightblue", "ansibrightcyan", "ansibrightmagenta")
"""The colours of the roles `hue0` and on. Green and red are left to outcomes."""

_STATES = {
    "running": ("strong", "●"),
    "failed": ("bad", "✗"),
    "waiting": ("muted", "○"),
    "finished": ("ok", "✓"),
    "skipped": ("warn", "-"),
    "cancelled": ("warn", "-"),
}
"""Each one's role and mark, in the order of the summary."""
_KEYS = ("Esc closes · PgUp PgDn scroll · Ctrl-F finds · Ctrl-T next", "Esc closes", "")
_SEARCH_KEYS = ("↑ older · ↓ newer · Esc ends", "")


def tab_lines(tabs: Tabs, columns: int, rows: int, pars: Sequence[Par] = ()) -> list[Line]:
    """All that stands above the prompt. The last column stays free, so that no terminal wraps a line."""
    columns = max(columns - 1, 2)
    lines = _strip(tabs, pars, columns, foot_height(rows))
    if tabs.opened is not None:
        lines = _pane(tabs, tabs.opened, columns, _pane_height(rows)) + lines
    return [fitted(line, columns) for line in lines]


def scroll(tabs: Tabs, pages: int, columns: int, rows: int) -> None:
    """Move the open tab one page back (-1) or on (1). At the end it follows the output again."""
    if (tab := tabs.opened) is None or not tab.numbers:
        return
    columns, height, numbers = max(columns - 1, 2), _pane_height(rows), tab.numbers
    bottom = _bottom(tabs, tab)

    def page(lines: range) -> int:
        return max(len(_filling(tab, lines, columns, height)) - 1, 1)

    if pages < 0:
        first_page_end = numbers.start + len(_filling(tab, numbers, columns, height)) - 1
        bottom = max(bottom - page(range(bottom, numbers.start - 1, -1)), first_page_end)
    else:
        bottom += page(range(bottom + 1, numbers.stop))
    tabs.bottom = None if bottom >= numbers[-1] else bottom


def _pane_height(rows: int) -> int:
    return max(rows - foot_height(rows) - 6, 1)


def _strip(tabs: Tabs, pars: Sequence[Par], columns: int, height: int) -> list[Line]:
    """A worker's `par` takes the place of its latest line. The foreground's has a row to itself, on top."""
    par_of = {par.spawner: par for par in reversed(pars)}
    own = par_of.get(None)
    showing, summary, height = tabs.showing(), [], height - bool(own)
    if len(showing) > height:
        summary = [_summary(showing)] if height else []
        # The oldest, since a choice by activity would never stand still.
        live = [tab for tab in showing if tab.outcome is None]
        live.sort(key=lambda tab: (tab.worker not in par_of, tab.is_waiting))
        showing = live[: max(height - 1 if len(live) < height else min(height - 1, 2), 0)]
    now = tabs.clock()
    names = [f"{tab.worker} {tab.label}" for tab in showing] + ([par_name(own, columns)] if own else [])
    names = [clipped(visible(name).expandtabs(1), max(columns // 3, 8)) for name in names]
    ages = [elapsed_text(tab.elapsed(now)) if tab.info.attempt or tab.is_waiting else "" for tab in showing]
    ages += [elapsed_text(own.age(now))] if own else []
    name_width, age_width = max(map(width, names), default=0), max([3, *map(len, ages)])
    lines: list[Line] = []
    for tab, name, age in zip([*showing, None], names, ages, strict=False):
        line: Line = [_mark(tab), (_hue(tab), name)] if tab else [("path", f"● {name}")]
        line.append(("muted", f"{' ' * (name_width - width(name))} {age:>{age_width}}  "))
        line += (state := _state(tab) if tab else [])
        lead = "· " if state else ""
        if par := par_of.get(tab.worker if tab else None):
            line += [("muted", lead), *progress_line(par, now, columns - line_width(line) - len(lead))]
        elif tab and (latest := tab.latest()):
            line.append(("muted", lead + latest))
        lines.insert(len(lines) if tab else 0, line)
    return lines + summary


def _summary(showing: list[Tab]) -> Line:
    counts = Counter(map(_word, showing))
    return [
        (role, f"{mark} {counts[word]} {word}  ") for word, (role, mark) in _STATES.items() if counts[word]
    ]


def _pane(tabs: Tabs, tab: Tab, columns: int, height: int) -> list[Line]:
    bottom = _bottom(tabs, tab)
    lines = _filling(tab, range(bottom, tab.numbers.start - 1, -1), columns, height)
    body = [row for rows in reversed(lines) for row in _marked(rows, tabs.pattern)][-height:]
    title: Line = [
        ("muted", "── "),
        (_hue(tab), clipped(f"{tab.worker} {visible(tab.label)}", columns // 2)),
        ("muted", f" {elapsed_text(tab.elapsed(tabs.clock()))} "),
        *_state(tab),
    ]
    below = "" if tabs.bottom is None else f" ↓ {tab.numbers[-1] - bottom:,} more ──"
    if tabs.query is not None:
        below = f" find: {tabs.query}{' (no match)' if tabs.query and tabs.match is None else ''} ──{below}"
    choices = _KEYS if tabs.query is None else _SEARCH_KEYS
    keys = next((keys for keys in choices if len(keys) + width(below) + 6 <= columns), "")
    footer: Line = [("muted", "──"), ("warn", below), ("muted", f" {keys} " if keys else "")]
    return [_ruled(title, columns), *(body or [[("muted", "no output")]]), _ruled(footer, columns)]


def _marked(rows: list[str], pattern: re.Pattern[str] | None) -> list[Line]:
    """The rows of one line, with its matches marked. A match may go on in the next row."""
    spans = [found.span() for found in pattern.finditer("".join(rows))] if pattern else []
    lines, offset = [], 0
    for row in rows:
        line: Line = []
        at = 0
        for start, end in spans:
            if (start := max(start - offset, 0)) < (end := min(end - offset, len(row))):
                line += [("", row[at:start]), ("found", row[start:end])]
                at = end
        lines.append([*line, ("", row[at:])])
        offset += len(row)
    return lines


def _bottom(tabs: Tabs, tab: Tab) -> int:
    """A flood can carry off the lines in view, and then the oldest that are kept take their place."""
    last = tab.numbers.stop - 1
    return last if tabs.bottom is None else min(max(tabs.bottom, tab.numbers.start), last)


def _filling(tab: Tab, numbers: range, columns: int, height: int) -> list[list[str]]:
    """These lines, each wrapped into rows, until the pane is full."""
    lines = []
    for number in numbers:
        if height <= 0:
            break
        lines.append(chop_cells(tab.line(number), columns) or [""])
        height -= len(lines[-1])
    return lines


def _ruled(line: Line, columns: int) -> Line:
    return [*line, ("muted", "─" * (columns - line_width(line)))]


def _hue(tab: Tab) -> str:
    return f"hue{(tab.worker - 1) % len(HUES)}"


def _word(tab: Tab) -> str:
    if tab.outcome is None:
        return "waiting" if tab.is_waiting else "running"
    if tab.outcome.is_skipped:
        return "skipped"
    return {"ok": "finished", "bad": "failed", "warn": "cancelled"}[outcome_role(tab.outcome)]


def _mark(tab: Tab) -> tuple[str, str]:
    role, mark = _STATES[_word(tab)]
    return role if tab.outcome else _hue(tab), f"{mark} "


def _state(tab: Tab) -> Line:
    if (outcome := tab.outcome) is not None:
        word = "lost" if outcome.is_lost else _word(tab)
        text = visible(outcome.message) if outcome.is_skipped else word + attempts_text(outcome)
    else:
        text = state_text(tab.info)
    role = outcome_role(outcome) if outcome else "ok" if tab.info.is_ready else ""
    return [(role, f"{text.expandtabs(1)} ")] if text else []
