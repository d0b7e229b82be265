"""How far a `par` has got, in words and as a bar."""

from collections.abc import Sequence
from math import ceil

from ralx.host.pars import Par
from ralx.ui.layout import Line, clipped, elapsed_text, fitted, line_width, padded, visible, width
from ralx_workers import Progress

_LONGEST_BAR = 30
_SHORTEST_BAR = 6
_MOST_ROWS = 6
_WIDE = 99


def progress_text(progress: Progress) -> str:
    """One plain line, without the label: `120/2,000 done, 3 failed, 4 running, 41/s, 46s left`."""
    return ", ".join(text for _, text in _figures(progress))


def foot_height(rows: int) -> int:
    """How much of a window the bars or the strip may take."""
    return max(min(rows // 4, _MOST_ROWS), 1)


def par_lines(pars: Sequence[Par], now: float, cells: int, rows: int) -> list[Line]:
    """A row for each `par`, in at most a quarter of the window."""
    height = foot_height(rows)
    shown = pars if len(pars) <= height else pars[: max(height - 1, 1)]
    names = [clipped(par_name(par, cells), max(cells // 5, 6)) for par in shown]
    lines = []
    for par, name in zip(shown, names, strict=True):
        name = padded(name, max(map(width, names)))
        lead: Line = [("path", f"● {name}"), ("muted", f" {elapsed_text(par.age(now)):>3}  ")]
        lines.append([*lead, *progress_line(par, now, cells - line_width(lead))])
    if len(shown) < min(len(pars), height):
        lines.append([("muted", f"  and {len(pars) - len(shown):,} more")])
    return [fitted(line, cells) for line in lines]


def par_name(par: Par, cells: int) -> str:
    """The start of a block says too little to be worth the bar's room, unless the window is wide."""
    return "par" if par.spawner is None and cells < _WIDE else visible(par.name).expandtabs(1)


def progress_line(par: Par, now: float, cells: int) -> Line:
    """Where room is short the bar goes first, then the rate, the running count and the time left."""
    progress = par.progress
    figures = _figures(progress, now - par.heard)
    for spare in ("/", "running", "left"):
        if line_width(figures) + 2 * (len(figures) - 1) > cells:
            figures[1:] = [(role, text) for role, text in figures[1:] if spare not in text]
    words = [span for figure in figures for span in (("muted", ", "), figure)][1:]
    # The bar leaves room for figures that are yet to come, so that its length seldom changes.
    usual = len(f"{progress.total:,}/{progress.total:,} done, 9 running, 9.9/s, 1m00s left")
    length = min(cells - max(line_width(words), usual) - 1, _LONGEST_BAR)
    return [*_bar(progress, length), *words] if length >= _SHORTEST_BAR else words


def _bar(progress: Progress, length: int) -> Line:
    share = min(progress.done + progress.failed, progress.total)
    cells, half = divmod(2 * length * share // progress.total if progress.total else 2 * length, 2)
    ended = "━" * cells + "╸" * half
    return [("warn" if progress.failed else "ok", ended), ("muted", "─" * (length - len(ended)) + " ")]


def _figures(progress: Progress, since: float = 0) -> Line:
    """There is no rate until an item of this run has ended. The time left runs down `since` the report."""
    figures: Line = [("strong", f"{progress.done:,}/{progress.total:,} done")]
    if progress.failed:
        figures.append(("bad", f"{progress.failed:,} failed"))
    if not progress.is_over:
        figures.append(("", f"{progress.running:,} running"))
    ended = progress.done + progress.failed
    if ended > progress.resumed and progress.elapsed > 0:
        rate = (ended - progress.resumed) / progress.elapsed
        figures.append(("muted", _rate_text(rate)))
        if (left := (progress.total - ended) / rate - since) > 0 and not progress.is_over:
            figures.append(("muted", f"{elapsed_text(ceil(left))} left"))
    return figures


def _rate_text(rate: float) -> str:
    count, unit = (rate, "s") if rate >= 1 else (rate * 60, "min") if rate * 60 >= 1 else (rate * 3600, "h")
    return f"{count:,.{0 if count >= 10 else 1}f}/{unit}"
