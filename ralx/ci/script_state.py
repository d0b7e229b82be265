"""What a CI run knows of one running script. It turns the news from the script's process into a result."""

import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from ralx.ci import verdicts
from ralx.ci.capture import Budget, CapturedOutput, CardBuffer
from ralx.ci.discovery import Script
from ralx.ci.masking import Mask
from ralx.ci.merged_log import ScriptLog
from ralx.ci.results import Case, ScriptResult, Verdict
from ralx.ci.script_process import AllSettled, ForegroundEnded, Logged, ScriptNews, Unwanted, Warned
from ralx.ci.selection import Selection
from ralx.host import cards
from ralx.host.config import SessionConfig
from ralx.host.log.records import ending
from ralx.host.log.writer import EventLog
from ralx.runtime.spawning import failure_of
from ralx.syntax.source import Location
from ralx.ui.layout import io_line
from ralx_workers import (
    Abandoned,
    Born,
    Cause,
    Data,
    Died,
    Observed,
    Outcome,
    Output,
    Progress,
    Progressed,
    Queued,
    Ready,
    Retrying,
    Surfaced,
    WorkerInfo,
)
from ralx_workers.wire.codec import decode, decode_record

if TYPE_CHECKING:
    from ralx.ci.report.stream import LineStream

_NESTED = "it was spawned from within the worker that starts here"
_KILLED = Outcome("panic", 137, "killed with its script", signal=9, stopped=Cause.TERMINATED)


class CiContext(NamedTuple):
    """What the scripts of one run share."""

    mask: Mask
    log: EventLog | None
    number: Callable[[], int]
    """Gives the next worker's number. The log is one session, so numbers are unique across the run."""
    session: SessionConfig
    verbose: bool
    selection: Selection
    stream: "LineStream | None"
    warn: Callable[[str], None]


class Stop(NamedTuple):
    """Why the run stopped a script."""

    verdict: Verdict
    message: str


class _Attempt(NamedTuple):
    started: float
    output: CapturedOutput


class ScriptState:
    def __init__(self, script: Script, context: CiContext) -> None:
        self._script = script
        self._context = context
        self._budget = Budget()
        self.path = context.mask(script.path)
        self._log = ScriptLog(context.log, self.path, context.mask, context.number) if context.log else None
        self.own = Case(self.path, "not run", started=time.time())
        self.output = self._capture(self.own, Budget())
        """The foreground's output. Another thread adds to it, until the script's process has settled."""
        self.workers: dict[int, Case] = {}
        self.unsettled: dict[int, WorkerInfo] = {}
        """As of each one's latest event."""
        self.running: dict[int, _Attempt] = {}
        self.pars: dict[object, Progress] = {}
        self._cards: defaultdict[int | None, CardBuffer] = defaultdict(lambda: CardBuffer(self._budget))
        self._observed = verdicts.ObservedFailures()
        self._cut_short: dict[int, WorkerInfo] = {}
        """The workers that ended only because the script did, as they were until then."""
        self._needs: dict[int, list[int]] = {}
        self._sites: dict[int | None, tuple[Location | None, str | None]] = {}
        """For each worker, the foreground's spawn that it descends from, and a hint if that is another's."""
        self._is_finished = False
        self.will_fail = False
        """Whether the script will fail, whatever its remaining workers do."""

    def receive(self, at: float, news: bytes) -> None:
        mask, lines = self._context.mask, self._context.stream
        match decode_record(ScriptNews, news)[0]:
            case Output(worker, stream, data) if worker.id in self.running:
                self.running[worker.id].output.add(stream, data)
            case Logged(records):
                for record in records:
                    self._record(*record)
            case Queued(worker, needs, site):
                self._add(worker, site)
                self._needs[worker.id] = needs
            case Born(worker, site):
                case = self.workers.get(worker.id) or self._add(worker, site)
                self.workers[worker.id] = case._replace(started=case.started or at, attempts=worker.attempt)
                self.unsettled[worker.id] = worker
                self.running[worker.id] = _Attempt(at, self._capture(case, self._budget))
            case Ready(worker):
                self.unsettled[worker.id] = worker
                if lines:
                    lines.is_ready(self.path, self.workers[worker.id])
            case Retrying(worker, outcome, pause):
                case = self.workers[worker.id]
                attempt = case._replace(started=self.running[worker.id].started, retried=())
                attempt = self._ended(attempt, worker, at, outcome)
                self.workers[worker.id] = case._replace(retried=(*case.retried, attempt))
                self.unsettled[worker.id] = worker._replace(is_ready=False)
                if lines:
                    lines.retrying(self.path, attempt, worker.attempt, pause)
            case Died(worker, outcome):
                self._settle(worker.id, at, outcome)
            case Progressed(spawner, progress):
                self.pars[self._team(spawner, progress.team)] = progress._replace(label=mask(progress.label))
            case Observed(id, by) if id in self.workers:
                self._observed.seen[by].append(id)
            case Abandoned(id):
                self.will_fail |= self.workers[id].has_failed
            case ForegroundEnded(status, error, hint, location, was_stopped):
                self.will_fail |= error is not None and not was_stopped
                self.own = self.own._replace(
                    verdict="cancelled" if was_stopped else "passed" if error is None else "failed",
                    elapsed=max(at - self.own.started, 0),
                    status=status,
                    message=mask(error or ""),
                    hint=mask(hint),
                    location=mask(location),
                )
            case Unwanted(services):
                self._observed.unwanted.update(id for id in services if id in self.unsettled)
            case Warned(text):
                self._context.warn(text)
            case AllSettled():
                self._is_finished = True

    def result(self, outcome: Outcome, stop: Stop | None) -> ScriptResult:
        """Call this once the script's process has ended with `outcome` and all its news is received."""
        now = time.time()
        elapsed = max(now - self.own.started, 0)
        for id in list(self.unsettled):
            self._settle(id, now, _KILLED)
            self._record("died", {"worker": id, **ending(_KILLED)}, None)
            self._record("dropped", {"worker": id, "why": "closed"}, None)
        own = self.own
        if not self._is_finished or (stop is None and outcome.kind != "ok"):
            crash = self._context.mask(f"the script's process ended early: {outcome.message}")
            stop = stop or Stop("crashed", crash)
            if own.verdict != "failed":
                own = own._replace(
                    verdict=stop.verdict,
                    message=stop.message,
                    status=outcome.status or own.status or Cause.TERMINATED.status,
                    elapsed=own.elapsed if own.verdict == "cancelled" else elapsed,
                )
            for id, worker in self._cut_short.items():
                self.workers[id] = _stopped_with_script(self.workers[id], worker, stop)
        cases = self._observed.judged(self.output.sealed(own), self.workers)
        own, *workers = (case._replace(cards=self._cards[case.worker].cards()) for case in cases)
        return ScriptResult(
            self.path,
            own,
            tuple(map(self._with_location, workers)),
            elapsed,
            warnings=self._context.mask(self._script.warnings),
            pars=tuple(progress._replace(is_over=True) for progress in self.pars.values()),
        )

    def _capture(self, case: Case, budget: Budget) -> CapturedOutput:
        stream = self._context.stream
        on_lines = None if stream is None else partial(stream.wrote, self.path, case)
        return CapturedOutput(self._context.mask, budget, on_lines)

    def _add(self, worker: WorkerInfo, site: Data) -> Case:
        mask = self._context.mask
        self._context.selection.note(worker)
        self._observed.teams[worker.id] = worker.team and self._team(worker.parent, worker.team)
        if worker.parent is None:
            self._sites[worker.id] = mask(site and Location(*site)), None
        else:
            self._sites[worker.id] = self._sites[worker.parent][0], _NESTED
        self.unsettled[worker.id] = worker
        self.workers[worker.id] = case = Case(mask(worker.label), "not run", worker.id)
        return case

    def _team(self, spawner: int | None, team: int) -> object:
        """Each attempt of each spawner numbers its teams from the start."""
        return spawner, 0 if spawner is None else len(self.workers[spawner].retried), team

    def _with_location(self, case: Case) -> Case:
        """A crash has no place of its own, so it is shown at the foreground's spawn that it descends from."""
        site, hint = self._sites[case.worker]
        return case if case.location else case._replace(location=site, hint=case.hint or hint)

    def _ended(self, case: Case, worker: WorkerInfo, at: float, outcome: Outcome) -> Case:
        """The case with its verdict, and with the output of the attempt that was running, if one was."""
        mask = self._context.mask
        case = verdicts.settled(case, worker, outcome, self._context.session.rules.limits.ceiling)
        case = case._replace(
            elapsed=max(at - case.started, 0) if case.started else 0.0,
            message=mask(case.message),
            hint=mask(case.hint),
            machine=mask(outcome.machine or worker.machine),
            location=mask(case.location),
        )
        return attempt.output.sealed(case) if (attempt := self.running.pop(worker.id, None)) else case

    def _settle(self, id: int, at: float, outcome: Outcome) -> None:
        worker, observed = self.unsettled.pop(id), self._observed
        case = self._ended(self.workers[id], worker, at, outcome)
        is_cut_short = case.verdict == "cancelled" and outcome.stopped is Cause.TERMINATED
        if case.has_failed or case.verdict == "skipped":
            observed.messages[id] = self._context.mask(failure_of(outcome).message)
        if case.verdict == "skipped":
            case = self._traced(id, case)
        elif case.verdict == "cancelled" and id in observed.unwanted:
            case = _retired(case, "the script failed before it was ready")
        elif is_cut_short:
            self._cut_short[id] = worker
            if worker.in_service:
                case = _retired(case, "" if worker.is_serving else "the script ended before it was ready")
        self.workers[id] = case
        if (stream := self._context.stream) and not is_cut_short:
            stream.settled(self.path, case)

    def _traced(self, id: int, skipped: Case) -> Case:
        """Note which worker's ending a job was skipped for, through any number of other skipped jobs."""
        observed = self._observed
        for need in self._needs[id]:
            if need not in self.unsettled and self.workers[need].verdict != "passed":
                origin = observed.origins[id] = observed.origins.get(need, need)
                if origin in observed.unwanted and not self.workers[origin].has_failed:
                    why = f"the script failed before '{self.workers[origin].name}' was ready"
                    return skipped._replace(message=why)
                break
        return skipped

    def _record(self, kind: str, fields: dict[str, Data], body: bytes | None) -> None:
        worker = fields.get("worker")
        is_wanted = body is not None and (kind == "card" or self._context.verbose)
        is_kept = is_wanted and self._cards[worker].has_room(len(body or b""))
        if body is not None and (is_kept or self._log is not None):
            fields["value"] = self._context.mask(decode(body)[0])
        if is_kept:
            item = cards.decode(Surfaced(worker, fields["value"], kind == "io"))
            if isinstance(item, cards.Io):
                item = cards.text_card(io_line(item)[1:])
            self._cards[worker].add(item)
        if self._log is not None:
            self._log.write(kind, fields)


def _retired(service: Case, why: str) -> Case:
    return service._replace(verdict="retired" if service.started else "skipped", status=0, message=why)


def _stopped_with_script(case: Case, worker: WorkerInfo, stop: Stop) -> Case:
    """A worker that still ran when its script timed out is a likely cause. In any other stop it is not."""
    if not case.started:
        why = {"timed out": f"the script {stop.message}", "crashed": "the script crashed"}
        return case._replace(verdict="skipped", message=why.get(stop.verdict, stop.message))
    if worker.in_service and (worker.is_serving or stop.verdict != "timed out"):
        return case
    if stop.verdict == "timed out":
        state = "not ready" if worker.is_service else "running"
        state = f"waiting for attempt {case.attempts + 1}" if case.ended_in_pause else state
        message = f"still {state} when the script {stop.message}"
        return case._replace(verdict=stop.verdict, status=Cause.TIMED_OUT.status, message=message)
    message = "stopped when the script crashed" if stop.verdict == "crashed" else stop.message
    return case._replace(message=message)
