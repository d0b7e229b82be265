"""Running a job's scripts. Each is a worker of the executor, which contains its crash and ends its tree."""

import os
import signal
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from ralx.ci.discovery import Script
from ralx.ci.masking import Mask
from ralx.ci.results import Case, ScriptResult
from ralx.ci.script_process import ScriptTask
from ralx.ci.script_state import CiContext, ScriptState, Stop
from ralx.host.notices import show_duration
from ralx.host.session import GRACE
from ralx.library.catalogue import FAMILIES
from ralx.runtime.process.streams import ready
from ralx_workers import Cancellation, Cause, Died, Event, Outcome, Output, Refused, Team
from ralx_workers.host.supervisor import Supervisor
from ralx_workers.system import Wakeup
from ralx_workers.wire.frames import READ_SIZE, FrameReader, read_control

SCRIPT_GRACE = 3 * GRACE
"""For the foreground's cleanups and then its workers', within the 7.5 s that GitHub gives a cancelled job."""

_NO_TIMEOUT = 366 * 24 * 3600.0
_PRELOAD = ("ralx.ci.script_process", "ralx.runtime.process.processes", "ralx_workers.host.port", *FAMILIES)


class Plan(NamedTuple):
    jobs: int
    timeout: float | None
    fail_fast: bool
    settings: Mapping[str, Any]
    """For each script's `Session`."""


class Audience(Protocol):
    def finished(self, result: ScriptResult) -> None: ...

    def waiting(self, running: Sequence[ScriptState], queued: int) -> float:
        """The job is about to wait. Returns how long it may do so before calling this again."""


class _Run:
    """One script's process, and the pipe that its news comes by."""

    def __init__(self, state: ScriptState) -> None:
        self.state = state
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self._frames = FrameReader()

    def read(self) -> bool:
        """Says whether there may be more."""
        try:
            data = os.read(self.reader, READ_SIZE)
        except BlockingIOError:
            return False
        for _, body in self._frames.feed(data):
            self.state.hear(read_control(body)[0])
        return True

    def close(self) -> None:
        os.close(self.reader)
        os.close(self.writer)


class CiRun:
    def __init__(self, plan: Plan, context: CiContext, audience: Audience) -> None:
        self._plan = plan
        self._context = context
        self._audience = audience
        self._wakeup = Wakeup()
        self._runs: dict[str, _Run] = {}
        """By the label of each one's worker."""
        self._labels: dict[int, str] = {}
        self._deaths: deque[Died] = deque()
        self._results: dict[str, ScriptResult] = {}
        self._stop: Stop | None = None
        self._supervisor = Supervisor(
            observe=self._observe, ceiling=plan.timeout or _NO_TIMEOUT, grace=SCRIPT_GRACE, preload=_PRELOAD
        )

    def run(self, scripts: Sequence[Script], scope: Cancellation, hurry: Cancellation) -> list[ScriptResult]:
        """One result a script, in order. `scope` stops them all, and `hurry` cuts their cleanups short."""
        queue = deque(enumerate(scripts))
        for signalled in (scope, hurry):
            signalled.subscribe(lambda _: self._wakeup.ring())
        try:
            while self._runs or (queue and self._stop is None):
                if scope.cause is not None:
                    self._halt(f"the job was {scope.cause.message}")
                if hurry.cause is not None:
                    self._kill()
                if queue and self._stop is None and len(self._runs) < self._plan.jobs:
                    index, script = queue.popleft()
                    self._start(str(index), script)
                elif self._runs:
                    self._wait(len(queue) if self._stop is None else 0)
        finally:
            for run in self._runs.values():
                run.close()
            self._supervisor.close()
        why = self._stop.message if self._stop else ""
        return [
            self._results.get(str(index)) or unrun(script, why, self._context.mask)
            for index, script in enumerate(scripts)
        ]

    def _start(self, label: str, script: Script) -> None:
        state = ScriptState(script, self._context)
        try:
            run = self._runs[label] = _Run(state)
            news = f"/proc/{os.getpid()}/fd/{run.writer}"
            wants_io = self._context.verbose or self._context.log is not None
            task = ScriptTask(script.path, script.text, dict(os.environ), self._plan.settings, news, wants_io)
            # In a team, a worker's output is passed on without being buffered as well.
            worker = self._supervisor.port(lambda *_: None).spawn(task, label, team=Team(0))
            self._labels[worker.id] = label
        except (OSError, Refused) as error:
            if unborn := self._runs.pop(label, None):
                unborn.close()
            self._finish(
                label, state.result(Outcome("panic", 1), Stop("crashed", f"it could not start: {error}"))
            )

    def _wait(self, queued: int) -> None:
        runs = {run.reader: run for run in self._runs.values()}
        patience = self._audience.waiting([run.state for run in runs.values()], queued)
        for fd in ready(self._wakeup.fd, *runs, timeout=patience):
            if fd not in runs:
                self._wakeup.silence()
            elif runs[fd].read() and runs[fd].state.is_doomed:
                self._failed(runs[fd].state.path)
        while self._deaths:
            self._collect(self._deaths.popleft())

    def _collect(self, death: Died) -> None:
        label = self._labels.pop(death.worker)
        run = self._runs.pop(label)
        while run.read():
            pass
        run.close()
        self._supervisor.deliver(lambda _: None)
        stop = self._stop if death.stopped is not None else None
        if Cause.TIMED_OUT in (death.stopped, death.outcome.cause):
            stop = Stop("timed out", f"timed out after {show_duration(self._plan.timeout or _NO_TIMEOUT)}")
        self._finish(label, run.state.result(death.outcome, stop))

    def _finish(self, label: str, result: ScriptResult) -> None:
        self._results[label] = result
        if result.failures:
            self._failed(result.path)
        self._audience.finished(result)

    def _failed(self, path: str) -> None:
        if self._plan.fail_fast:
            self._halt(f"--fail-fast, after {path} failed")

    def _halt(self, why: str) -> None:
        if self._stop is None:
            self._stop = Stop("cancelled", why)
            for worker in self._labels:
                self._supervisor.cancel(worker)

    def _kill(self) -> None:
        for worker in self._supervisor.running():
            with suppress(ProcessLookupError):
                os.kill(worker.pid, signal.SIGKILL)

    def _observe(self, event: Event) -> None:
        """On the collector's thread."""
        match event:
            case Output(_, label, stream, data):
                if run := self._runs.get(label):
                    run.state.output.add(stream, data)
            case Died():
                self._deaths.append(event)
                self._wakeup.ring()


def unrun(script: Script, why: str, mask: Mask) -> ScriptResult:
    """A script that never started: for its own static errors if it has any, and otherwise for `why`."""
    script = mask(script._replace(text=""))
    own = Case(script.path, "not run", message=why)
    if script.errors:
        first = script.errors[0]
        own = Case(
            script.path, "failed", status=1, message=first.message, location=first.location, hint=first.hint
        )
    return ScriptResult(script.path, own, errors=script.errors, warnings=script.warnings)
