"""The reaper: each worker's next deadline or attempt, and the signals that stop it (D11). Host, no I/O."""

import heapq
from collections.abc import Callable
from math import inf
from signal import SIGCONT, SIGKILL, SIGTERM, SIGURG
from typing import Literal, TypeAlias

from ralx_workers.cancellation import Cause
from ralx_workers.limits import Rules
from ralx_workers.state.outcome import never_ready
from ralx_workers.state.record import Record

_Step: TypeAlias = Literal["ready", "ceiling", "nudge", "kill", "retry"]

_NUDGE = 0.05
"""Python runs a handler only between bytecodes, so a SIGTERM that lands just before a blocking call goes
unheard until that call returns. A second, harmless signal this much later makes it return."""

_KILL_AGAIN = 1.0


class Reaper:
    def __init__(
        self,
        rules: Rules,
        send: Callable[[Record, int], None],
        retry: Callable[[Record], None],
        on_stop: Callable[[Record], None],
    ) -> None:
        self._grace = rules.grace
        self._clock = rules.clock
        self._send = send
        self._retry = retry
        self._on_stop = on_stop
        self._next: dict[int, tuple[float, _Step, Record]] = {}
        self._heap: list[tuple[float, int]] = []

    def watch(self, record: Record) -> None:
        """Start timing an attempt that was just born. It may have been told to stop before that."""
        if record.cause is not None:
            self._terminate(record)
            return
        now = self._clock()
        record.deadline = min(record.deadline, now + (record.limits.ceiling or inf))
        if (ready_by := now + (record.options.ready_timeout or inf)) < record.deadline:
            self._plan(record, ready_by, "ready")
        else:
            self.watch_ceiling(record)

    def watch_ceiling(self, record: Record) -> None:
        self.forget(record)
        if record.deadline < inf:
            self._plan(record, record.deadline, "ceiling")

    def pause(self, record: Record, seconds: float) -> None:
        self._plan(record, self._clock() + seconds, "retry")

    def forget(self, record: Record) -> None:
        self._next.pop(record.id, None)
        if len(self._heap) > 2 * len(self._next) + 64:
            self._heap = sorted((when, id) for id, (when, _, _) in self._next.items())

    def stop(self, record: Record, cause: Cause) -> None:
        if record.cause is None:
            record.cause = cause
            if record.state == "running":
                self._terminate(record)
                self._on_stop(record)

    def advance(self) -> float | None:
        """Take the steps that are due, and return how long it is until the next."""
        while self._heap:
            when, id = self._heap[0]
            planned = self._next.get(id)
            if planned is None or planned[0] != when:
                heapq.heappop(self._heap)
                continue
            if (left := when - self._clock()) > 0:
                return left
            heapq.heappop(self._heap)
            _, step, record = planned
            if step == "retry":
                del self._next[id]
                self._retry(record)
            elif step == "ready":
                record.reported = record.reported or never_ready(record)
                self.stop(record, Cause.TIMED_OUT)
            elif step == "ceiling":
                self.stop(record, Cause.TIMED_OUT)
            elif step == "nudge":
                self._plan(record, when + self._grace - min(_NUDGE, self._grace), "kill")
                self._send(record, SIGURG)
            else:
                self._plan(record, self._clock() + _KILL_AGAIN, "kill")
                self._send(record, SIGKILL)
        return None

    def _terminate(self, record: Record) -> None:
        self._plan(record, self._clock() + min(_NUDGE, self._grace), "nudge")
        self._send(record, SIGTERM)
        self._send(record, SIGCONT)

    def _plan(self, record: Record, when: float, step: _Step) -> None:
        self._next[record.id] = when, step, record
        heapq.heappush(self._heap, (when, record.id))
