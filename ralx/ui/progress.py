"""How far a `par` has got, in words."""

from math import ceil

from ralx.ui.layout import Line, elapsed_text
from ralx_workers import Progress


def progress_text(progress: Progress) -> str:
    """One plain line, without the label: `120/2,000 done, 3 failed, 4 running, 41/s, 46s left`."""
    return ", ".join(text for _, text in _figures(progress))


def _figures(progress: Progress) -> Line:
    """The most important comes first. There is no rate until an item of this run has ended."""
    figures: Line = [("strong", f"{progress.done:,}/{progress.total:,} done")]
    if progress.failed:
        figures.append(("bad", f"{progress.failed:,} failed"))
    if not progress.is_over:
        figures.append(("", f"{progress.running:,} running"))
    ended = progress.done + progress.failed
    if ended > progress.resumed and progress.elapsed > 0:
        rate = (ended - progress.resumed) / progress.elapsed
        figures.append(("muted", _rate_text(rate)))
        if ended < progress.total and not progress.is_over:
            figures.append(("muted", f"{elapsed_text(ceil((progress.total - ended) / rate))} left"))
    return figures


def _rate_text(rate: float) -> str:
    count, unit = (rate, "s") if rate >= 1 else (rate * 60, "min") if rate * 60 >= 1 else (rate * 3600, "h")
    return f"{count:,.{0 if count >= 10 else 1}f}/{unit}"
