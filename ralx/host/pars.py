"""The `par`s that are under way, for a display. Any thread may tell it news, and any may ask."""

from collections.abc import Callable
from threading import Lock
from time import monotonic
from typing import NamedTuple

from ralx.host.dispatch import SessionEvent
from ralx_workers import Born, Cleared, Died, Progress, Progressed, Retrying

BRIEF = 1.0
"""A `par` that ends within this many seconds is never shown."""


class Par(NamedTuple):
    spawner: int | None
    name: str
    """The label of the worker that runs it. In the foreground, the start of its block."""
    progress: Progress
    heard: float

    def age(self, now: float) -> float:
        return self.progress.elapsed + now - self.heard


class Pars:
    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self.clock = clock
        self._lock = Lock()
        self._labels: dict[int, str] = {}
        self._by_spawner: dict[int | None, dict[int, Par]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_spawner)

    def lasting(self) -> list[Par]:
        """Those that are worth showing by now, with the foreground's first."""
        with self._lock:
            pars = [par for pars in self._by_spawner.values() for par in pars.values()]
        now = self.clock()
        return sorted((par for par in pars if par.age(now) >= BRIEF), key=lambda par: par.spawner or 0)

    def observe(self, event: SessionEvent) -> None:
        with self._lock:
            match event:
                case Born(worker) if worker.is_current:
                    self._labels[worker.id] = worker.label
                case Progressed(spawner, progress) if spawner is None or spawner in self._labels:
                    pars = self._by_spawner.setdefault(spawner, {})
                    name = progress.label if spawner is None else self._labels[spawner]
                    pars[progress.team] = Par(spawner, name, progress, self.clock())
                    if progress.is_over:
                        del pars[progress.team]
                    if not pars:
                        del self._by_spawner[spawner]
                case Died(worker) | Retrying(worker):  # One that was killed made no last report.
                    self._labels.pop(worker.id, None)
                    self._by_spawner.pop(worker.id, None)
                case Cleared():
                    self._labels, self._by_spawner = {}, {}
