"""The tabs as lines: the strip of workers, and the pane of the one that is open."""

from collections import Counter

from rich.cells import chop_cells

from ralx.ui.layout import Line, clipped, elapsed_text, fitted, line_width, outcome_role, visible, width
from ralx.ui.tabs import Tab, Tabs

HUES = ("ansicyan", "ansimagenta", "ansiyellow", "ansibrightblue", "ansibrightcyan", "ansibrightmagenta")
"""The colours of the roles `hue0` and on. Green and red are left to outcomes."""

_MOST_ROWS = 6
_ENDINGS = {"ok": ("✓", "finished"), "bad": ("✗", "failed"), "warn": ("-", "cancelled")}
_KEYS = ("Esc closes · PgUp PgDn scroll · Ctrl-T next", "Esc closes", "")


def tab_lines(tabs: Tabs, columns: int, rows: int) -> list[Line]:
    """All that stands above the prompt. The last column stays free, so that no terminal wraps a line."""
    columns = max(columns - 1, 2)
    lines = _strip(tabs, columns, _strip_height(rows))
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


def _strip_height(rows: int) -> int:
    return max(min(rows // 4, _MOST_ROWS), 1)


def _pane_height(rows: int) -> int:
    return max(rows - _strip_height(rows) - 6, 1)


def _strip(tabs: Tabs, columns: int, height: int) -> list[Line]:
    showing, summary = tabs.showing(), []
    if len(showing) > height:
        summary = [_summary(showing)]
        running = [tab for tab in showing if tab.outcome is None]
        # The oldest, since a choice by activity would never stand still.
        showing = running[: height - 1 if len(running) < height else min(height - 1, 2)]
    now = tabs.clock()
    names = [clipped(f"{tab.worker} {visible(tab.label)}", max(columns // 3, 8)) for tab in showing]
    ages = [elapsed_text(tab.elapsed(now)) for tab in showing]
    name_width, age_width = max(map(width, names), default=0), max([3, *map(len, ages)])
    lines: list[Line] = []
    for tab, name, age in zip(showing, names, ages, strict=True):
        lead: Line = [_mark(tab), (_hue(tab), name), ("muted", " " * (name_width - width(name) + 1))]
        latest = f"· {text}" if (text := tab.latest()) and tab.outcome else text
        lines.append([*lead, ("muted", f"{age:>{age_width}}  "), *_ending(tab), ("muted", latest)])
    return lines + summary


def _summary(showing: list[Tab]) -> Line:
    counts = Counter(outcome_role(tab.outcome) if tab.outcome else "" for tab in showing)
    line: Line = [("strong", f"● {counts['']} running  ")] if counts[""] else []
    for role in ("bad", "ok", "warn"):
        if counts[role]:
            mark, word = _ENDINGS[role]
            line.append((role, f"{mark} {counts[role]} {word}  "))
    return line


def _pane(tabs: Tabs, tab: Tab, columns: int, height: int) -> list[Line]:
    bottom = _bottom(tabs, tab)
    lines = _filling(tab, range(bottom, tab.numbers.start - 1, -1), columns, height)
    body: list[Line] = [[("", row)] for rows in reversed(lines) for row in rows][-height:]
    title: Line = [
        ("muted", "── "),
        (_hue(tab), clipped(f"{tab.worker} {visible(tab.label)}", columns // 2)),
        ("muted", f" {elapsed_text(tab.elapsed(tabs.clock()))} "),
        *_ending(tab),
    ]
    below = "" if tabs.bottom is None else f" ↓ {tab.numbers[-1] - bottom:,} more ──"
    keys = next((keys for keys in _KEYS if len(keys) + len(below) + 6 <= columns), "")
    footer: Line = [("muted", "──"), ("warn", below), ("muted", f" {keys} " if keys else "")]
    return [_ruled(title, columns), *(body or [[("muted", "no output")]]), _ruled(footer, columns)]


def _bottom(tabs: Tabs, tab: Tab) -> int:
    """A flood can carry off the lines in view, and then the oldest that are kept take their place."""
    last = tab.numbers.stop - 1
    if tabs.bottom is None:
        return last
    return min(max(tabs.bottom, tab.numbers.start), last)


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


def _mark(tab: Tab) -> tuple[str, str]:
    if tab.outcome is None:
        return _hue(tab), "● "
    role = outcome_role(tab.outcome)
    return role, f"{_ENDINGS[role][0]} "


def _ending(tab: Tab) -> Line:
    if tab.outcome is None:
        return []
    role = outcome_role(tab.outcome)
    return [(role, f"{_ENDINGS[role][1]} ")]
