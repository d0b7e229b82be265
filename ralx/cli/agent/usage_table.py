"""The table of `/usage`."""

from ralx.agent.usage import Meter
from ralx.ui.layout import Line

_HEADINGS = ["", "CALLS", "INPUT", "CACHED", "CACHE WRITE", "OUTPUT"]


def usage_table(meter: Meter, size: int, window: int) -> list[Line]:
    """`size` is that of the conversation, in tokens."""
    rows = [_HEADINGS]
    for name, usage in meter.parts().items():
        if usage.calls or name == "total":
            rows.append([name.replace("subagents", "sub-agents"), *(f"{count:,}" for count in usage)])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines: list[Line] = []
    for name, *cells in rows:
        role = {"": "muted", "total": "strong"}.get(name, "")
        lines.append([(role, "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]))])
    return [*lines, [("muted", f"context: about {size:,} of {window:,} tokens ({size / window:.0%})")]]
