"""Needs: which jobs wait for which workers, and which jobs nothing has asked for yet (D17). Host, no I/O.

A job is in here until its first attempt starts. Each change costs as much as the needs that it touches.
"""

from collections.abc import Callable, Iterable

from ralx_workers.state.record import Record


class Needs:
    def __init__(self, on_wake: Callable[[Record], None]) -> None:
        self.dormant: dict[Record, None] = {}
        self._unmet: dict[Record, dict[Record, None]] = {}
        self._dependents: dict[Record, dict[Record, None]] = {}
        """A need that is ready stays in here, since it may yet fail before its dependent has a seat."""
        self._on_wake = on_wake

    def is_free(self, job: Record) -> bool:
        return not (self._unmet.get(job) or job.predecessor or job in self.dormant)

    def is_needed(self, need: Record) -> bool:
        return need in self._dependents

    def add(self, job: Record) -> None:
        for need in job.needs:
            if need.outcome is None:
                self._dependents.setdefault(need, {})[job] = None
                if not need.is_ready:
                    self._unmet.setdefault(job, {})[need] = None

    def remove(self, job: Record) -> None:
        self._unmet.pop(job, None)
        self.dormant.pop(job, None)
        for need in job.needs:
            if dependents := self._dependents.get(need):
                dependents.pop(job, None)
                if not dependents:
                    del self._dependents[need]

    def update(self, need: Record) -> list[Record]:
        """Note that a worker has settled, or that its readiness has changed. Returns its dependents."""
        dependents = [*self._dependents.get(need, ())]
        for job in dependents:
            if need.is_met:
                self._unmet.get(job, {}).pop(need, None)
            else:
                self._unmet.setdefault(job, {})[need] = None
        if need.outcome is not None:
            self._dependents.pop(need, None)
        return dependents

    def replace(self, old: Record, new: Record) -> list[Record]:
        """Make the jobs that need one worker need another. Returns them."""
        dependents = [*self._dependents.get(old, ())]
        for job in dependents:
            self.remove(job)
            job.needs = [new if need is old else need for need in job.needs]
            self.add(job)
        return dependents

    def wake(self, wanted: Iterable[Record]) -> None:
        """Something needs, awaits or polls these, and so also whatever they need."""
        woken, pending = [], [*wanted] if self.dormant else []
        while pending:
            if (job := pending.pop()) in self.dormant:
                del self.dormant[job]
                woken.append(job)
                pending += job.needs
        for job in sorted(woken, key=lambda job: job.id):
            self._on_wake(job)
