"""Running the scripts of a CI run. Each is a worker, so the executor contains its crash and ends its tree."""

import os
import signal
from collections.abc import Sequence
from contextlib import suppress

from ralx.ci.discovery import Script
from ralx.ci.masking import Mask
from ralx.ci.report.console import CiOutput
from ralx.ci.results import Case, ScriptResult
from ralx.ci.script_process import ScriptTask
from ralx.ci.script_state import CiContext, ScriptState, Stop
from ralx.library.families import FAMILIES
from ralx.runtime.process.streams import ready
from ralx_workers import (
    GRACE,
    Cancellation,
    Cause,
    Delivery,
    Event,
    ExecutorFault,
    Limits,
    Outcome,
    Output,
    Refused,
    Rules,
    SpawnOptions,
    show_duration,
)
from ralx_workers.host.supervisor import Supervisor
from ralx_workers.system import Wakeup

SCRIPT_GRACE = 3 * GRACE
"""Time for the foreground's cleanups, and then its workers'. GitHub gives a cancelled job 7.5 s."""

_NO_TIMEOUT = 366 * 24 * 3600.0
_PRELOAD = (
    *("ralx.ci.script_process", "ralx.ci.selection", "ralx.runtime.process.processes", *FAMILIES),
    *("ralx_workers.host.port", "ralx_workers.host.local_backend"),
)


class _QueuedScript:
    """The task queue calls `begin` and `end` on the collector's thread."""

    def __init__(self, script: Script, context: CiContext, wakeup: Wakeup) -> None:
        self._script = script
        self._context = context
        self._wakeup = wakeup
        self.state: ScriptState | None = None
        self.refusal: Refused | None = None

    def begin(self) -> ScriptTask:
        self.state = ScriptState(self._script, context := self._context)
        wants_io = context.verbose or context.log is not None
        return ScriptTask(self._script.path, self._script.text, context.session, wants_io)

    def end(self, result: object) -> None:
        """This handles only a refusal. A script that ran is finished at the boundary, after all its news."""
        if isinstance(result, Refused):
            self.refusal = result
            self._wakeup.ring()


class CiRun:
    def __init__(
        self, context: CiContext, output: CiOutput, jobs: int, timeout: float | None, fail_fast: bool
    ) -> None:
        self._jobs, self._timeout, self._fail_fast = jobs, timeout or _NO_TIMEOUT, fail_fast
        self._context = context
        self._output = output
        self._wakeup = Wakeup()
        self._unfinished: dict[str, _QueuedScript] = {}
        """The key is the label of the script's worker."""
        self._results: dict[str, ScriptResult] = {}
        self._stop: Stop | None = None
        self.fault: ExecutorFault | None = None
        """For the caller to raise, once it has written the reports."""
        rules = Rules(Limits(self._timeout), grace=SCRIPT_GRACE)
        self._supervisor = Supervisor(self._observe, rules, _PRELOAD)

    def run(self, scripts: Sequence[Script], scope: Cancellation, kill: Cancellation) -> list[ScriptResult]:
        """Each script's result, in order. `scope` stops them all, and `kill` cuts their cleanups short."""
        for signalled in (scope, kill):
            signalled.subscribe(lambda _: self._wakeup.ring())
        try:
            self._queue = self._supervisor.task_queue(self._jobs)
            due = self._supervisor.fileno()
            for index, script in enumerate(() if scope.cause else scripts):
                self._add(str(index), script)
            while True:
                if scope.cause is not None:
                    self._stop_all(f"the job was {scope.cause.message}")
                if kill.cause is not None:
                    self._kill()
                if not self._unfinished:
                    break
                self._wait(due)
        except Refused as refusal:
            self._stop = Stop("not run", str(refusal))
        except ExecutorFault as fault:
            self.fault, self._stop = fault, Stop("crashed", "ralx itself has failed")
            for label in list(self._unfinished):
                self._finish(label, Outcome("panic", 70), self._stop)
        finally:
            self._supervisor.close()
        why = self._stop.message if self._stop else ""
        return [
            self._results.get(str(index)) or result_without_running(script, why, self._context.mask)
            for index, script in enumerate(scripts)
        ]

    def _add(self, label: str, script: Script) -> None:
        self._unfinished[label] = queued = _QueuedScript(script, self._context, self._wakeup)
        # Output that is printed is read no faster than it is shown, and not on the collector's thread.
        self._queue.add(queued, SpawnOptions(label, output="printed" if self._context.stream else "kept"), [])

    def _wait(self, due: int) -> None:
        running = [queued.state for queued in self._unfinished.values() if queued.state]
        timeout = self._output.waiting(running, 0 if self._stop else len(self._unfinished) - len(running))
        if self._wakeup.fd in ready(self._wakeup.fd, due, timeout=timeout):
            self._wakeup.silence()
        self._supervisor.deliver(self._receive)
        for label, queued in list(self._unfinished.items()):
            if why := queued.refusal:
                self._finish(label, Outcome("panic", 1), Stop("crashed", f"it could not start: {why}"))

    def _receive(self, delivery: Delivery) -> None:
        state, outcome = self._unfinished[delivery.label].state, delivery.outcome
        assert state is not None
        if outcome is None:
            state.receive(*delivery.values[0].value)
            if state.will_fail:
                self._on_failure(state.path)
        elif outcome.stopped is Cause.TIMED_OUT:
            why = f"timed out after {show_duration(self._timeout)}"
            self._finish(delivery.label, outcome, Stop("timed out", why))
        else:
            self._finish(delivery.label, outcome, self._stop if outcome.is_quiet else None)

    def _finish(self, label: str, outcome: Outcome, stop: Stop | None) -> None:
        if (state := self._unfinished.pop(label).state) is not None:
            self._results[label] = result = state.result(outcome, stop)
            if result.failures:
                self._on_failure(result.path)
            self._output.finished(result)

    def _on_failure(self, path: str) -> None:
        if self._fail_fast:
            self._stop_all(f"--fail-fast, after {path} failed")

    def _stop_all(self, why: str) -> None:
        if self._stop is None:
            self._stop = Stop("cancelled", why)
            self._queue.stop()

    def _kill(self) -> None:
        for worker in self._supervisor.running():
            if worker.pid:
                with suppress(ProcessLookupError):
                    os.kill(worker.pid, signal.SIGKILL)

    def _observe(self, event: Event) -> None:
        """The supervisor's threads call this."""
        if isinstance(event, Output):
            queued = self._unfinished.get(event.worker.label)
            if queued and queued.state:
                queued.state.output.add(event.stream, event.data)


def result_without_running(script: Script, why: str, mask: Mask) -> ScriptResult:
    """The result of a script that never started. It gives its static errors, or else the reason `why`."""
    script = mask(script._replace(text=""))
    own = Case(script.path, "not run", message=why)
    if script.errors:
        first = script.errors[0]
        own = Case(
            script.path, "failed", status=1, message=first.message, location=first.location, hint=first.hint
        )
    return ScriptResult(script.path, own, errors=script.errors, warnings=script.warnings)
