"""What workers may use, and sizes and durations as people write them. Any process uses this."""

from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

from ralx_workers.cancellation import GRACE
from ralx_workers.cluster import Cluster

_UNITS = {"T": 1 << 40, "G": 1 << 30, "M": 1 << 20, "K": 1 << 10}
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_PART = r"(\d+(?:\.\d+)?|\.\d+)(ms|h|m|s)"

CEILING = 3600.0
BACKOFF = 1.0
READY_TIMEOUT = 60.0
LONGEST = 366 * 24 * 3600.0
"""No duration is longer."""
SLOTS = 1 << 20
"""How many workers, running or with a result or batch still kept, a session can have."""


class Limits(NamedTuple):
    """None sets no limit."""

    ceiling: float | None = None
    """Seconds from birth."""
    memory: int | None = None
    """Bytes of proportional set size, over the whole tree."""
    processes: int | None = None
    """In the tree at once, the worker included."""

    def checked(self) -> "Limits":
        """Raises `ValueError` for a limit that no worker could keep to."""
        for name, value, kinds in (
            ("time", self.ceiling, (int, float)),
            ("memory", self.memory, (int,)),
            ("processes", self.processes, (int,)),
        ):
            if value is not None and not (type(value) in kinds and value > 0):
                what = "number" if float in kinds else "whole number"
                raise ValueError(f"the limit on {name} must be a {what} above 0, not {value!r}")
            if type(value) is int and value >> 63:
                raise ValueError(f"the limit on {name} is too large")
        return self

    def over(self, defaults: "Limits") -> "Limits":
        return Limits._make(own or default for own, default in zip(self, defaults, strict=True))

    def within(self, outer: "Limits") -> "Limits":
        return Limits._make(min(filter(None, pair), default=None) for pair in zip(self, outer, strict=True))


class Rules(NamedTuple):
    """What holds for all the workers of one supervisor."""

    limits: Limits = Limits(CEILING)
    """For a worker that the host spawns with none of its own."""
    max_workers: int | None = None
    grace: float = GRACE
    """How long a worker has for its cleanups, between SIGTERM and the kill of its tree."""
    clock: Callable[[], float] = monotonic
    """If it jumps, the reaper looks again at the next call on the supervisor."""
    binds_services: bool = False
    """Whether the ceiling holds for services too, as it does if the user chose it."""
    selects: Callable[[str], bool] | None = None
    """A job of the host's whose label this rejects is dormant until something needs, awaits or polls it.
    Members of teams are never dormant."""
    history: int = 0
    """How many settled workers keep their log and their task. As many failed members of teams do too."""
    cluster: Cluster | None = None
    """Where workers run, unless `SpawnOptions.stays_here` says otherwise."""
    network: str = ""
    """The name of the session's private network. A supervisor that is given none makes one up."""

    def checked(self) -> "Rules":
        """Raises `ValueError`."""
        if self.max_workers is not None and self.max_workers < 1:
            raise ValueError(f"max_workers must be at least 1, not {self.max_workers}")
        if (ceiling := self.limits.ceiling) is None or not ceiling > 0:
            raise ValueError(f"the ceiling must be above 0, not {ceiling}")
        return self._replace(limits=self.limits._replace(ceiling=float(ceiling)).checked())


def parse_size(text: str) -> int:
    """Bytes from `512M`, `1.5G`, `64MiB` or a bare number of bytes. It raises `ValueError`."""
    import re

    if not (match := re.fullmatch(r"(\d{1,19}(?:\.\d+)?) ?(?:([KMGT])(?:I?B)?|B)?", text.upper())):
        raise ValueError(f"{text!r} is not a size; write it like 512M or 2G")
    size = int(float(match[1]) * _UNITS.get(match[2], 1))
    if not 1 << 20 <= size <= 1 << 50:
        raise ValueError(f"{text!r} is out of range; it must be from 1M to 1024T, as in 512M")
    return size


def show_size(size: int) -> str:
    """In the largest unit that takes at most two decimals."""
    for unit, scale in _UNITS.items():
        if size >= scale and int((amount := round(size / scale, 2)) * scale) == size:
            return f"{amount:.10g}{unit}"
    return f"{size} bytes"


def show_duration(seconds: float) -> str:
    """In the largest unit that takes no fraction."""
    unit = next((unit for unit in ("h", "m") if seconds % _SECONDS[unit] == 0), "s")
    return f"{seconds / _SECONDS[unit]:.10g}{unit}"


def parse_duration(text: str, *, may_be_zero: bool = False) -> float:
    """Seconds from `90s`, `10m`, `1h30m`, `250ms` or a bare number of seconds. It raises `ValueError`."""
    import re

    spelled = text + "s" if text[-1:].isdigit() else text
    parts = re.findall(_PART, spelled)
    if not parts or "".join(map("".join, parts)) != spelled:
        raise ValueError(f"{text!r} is not a duration; write it {_respelled(text) or 'like 90s, 10m or 1h'}")
    seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in parts)
    if seconds > LONGEST or not (seconds or may_be_zero):
        least = "" if may_be_zero else "above zero and "
        raise ValueError(f"{text!r} is out of range; it must be {least}at most a year")
    return seconds


def _respelled(text: str) -> str:
    """`as '5m'` for `5 mins`, if that is all that is wrong."""
    import re

    words = (
        r"\s*(\d{1,9}(?:\.\d+)?)\s*(ms|milli|s|m|h|d)(?:(?:ec(?:ond)?|sec(?:ond)?|in(?:ute)?|r|our|ay)s?)?"
    )
    if not re.fullmatch(f"(?:{words}){{1,4}}\\s*", text.lower()):
        return ""
    parts = [
        f"{float(amount) * 24:g}h" if unit == "d" else amount + unit.replace("milli", "ms")
        for amount, unit in re.findall(words, text.lower())
    ]
    return f"as '{''.join(parts)}'"
