"""What a CI run knows of one running script. It turns the news from the script's process into a result."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from ralx.ci import verdicts
from ralx.ci.capture import Budget, CapturedOutput, CardBuffer
from ralx.ci.discovery import Script
from ralx.ci.masking import Mask
from ralx.ci.results import Case, ScriptResult, Verdict
from ralx.ci.script_process import AllSettled, ForegroundEnded, Logged, ScriptNews
from ralx.host import cards
from ralx.host.config import SessionConfig
from ralx.host.log.records import ending
from ralx.host.log.writer import EventLog
from ralx.runtime.spawning import failure_of
from ralx.syntax.source import Location
from ralx.ui.layout import io_line
from ralx_workers import Abandoned, Born, Cause, Data, Died, Observed, Outcome, Output, Surfaced
from ralx_workers.wire.codec import decode, decode_record

_KILLED = Outcome("panic", 137, "killed with its script", signal=9, stopped=Cause.TERMINATED)


class CiContext(NamedTuple):
    """What the scripts of one run share."""

    mask: Mask
    log: EventLog | None
    number: Callable[[], int]
    """Gives the next worker's number. The log is one session, so numbers are unique across the run."""
    session: SessionConfig
    verbose: bool


class Stop(NamedTuple):
    """Why the run stopped a script."""

    verdict: Verdict
    message: str


class ScriptState:
    def __init__(self, script: Script, context: CiContext) -> None:
        self._script = script
        self._context = context
        self._budget = Budget()
        self.path = context.mask(script.path)
        self.own = Case(self.path, "not run", started=time.time())
        self.output = CapturedOutput(context.mask, Budget())
        """The foreground's output. Another thread adds to it, until the script's process has settled."""
        self.workers: dict[int, Case] = {}
        self.running: dict[int, CapturedOutput] = {}
        self._cards: defaultdict[int | None, CardBuffer] = defaultdict(lambda: CardBuffer(self._budget))
        self._numbers: defaultdict[int, int] = defaultdict(context.number)
        self._observed = verdicts.ObservedFailures()
        self._cut_short: list[int] = []
        """The workers that ended only because the script did."""
        self._parents: dict[int | None, int | None] = {}
        self._sites: dict[int | None, Location | None] = {}
        self._is_finished = False
        self.will_fail = False
        """Whether the script will fail, whatever its remaining workers do."""

    def receive(self, at: float, news: bytes) -> None:
        mask = self._context.mask
        match decode_record(ScriptNews, news)[0]:
            case Output(worker, stream, data) if worker.id in self.running:
                self.running[worker.id].add(stream, data)
            case Logged(records):
                for record in records:
                    self._record(*record)
            case Born(worker, site):
                self._parents[worker.id] = worker.parent
                self._observed.teams[worker.id] = worker.team and (worker.parent, worker.team)
                self._sites[worker.id] = mask(site and Location(*site)) if worker.parent is None else None
                self.workers[worker.id] = Case(mask(worker.label), "not run", worker.id, at)
                self.running[worker.id] = CapturedOutput(mask, self._budget)
            case Died(worker, outcome):
                self._settle(worker.id, at, outcome)
            case Observed(id, by):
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
            case AllSettled():
                self._is_finished = True

    def result(self, outcome: Outcome, stop: Stop | None) -> ScriptResult:
        """Call this once the script's process has ended with `outcome` and all its news is received."""
        now = time.time()
        elapsed = max(now - self.own.started, 0)
        for id in list(self.running):
            self._settle(id, now, _KILLED)
            self._record("died", {"worker": id, **ending(_KILLED)}, None)
            self._record("dropped", {"worker": id, "why": "closed"}, None)
        own = self.own
        if not self._is_finished or (stop is None and outcome.kind != "ok"):
            stop = stop or Stop(
                "crashed", self._context.mask(f"the script's process ended early: {outcome.message}")
            )
            if own.verdict != "failed":
                own = own._replace(
                    verdict=stop.verdict,
                    message=stop.message,
                    status=outcome.status or own.status or Cause.TERMINATED.status,
                    elapsed=own.elapsed if own.verdict == "cancelled" else elapsed,
                )
            for id in self._cut_short:
                self.workers[id] = _stopped_with_script(self.workers[id], stop)
        workers = [
            self._with_location(case)._replace(cards=self._cards[case.worker].cards())
            for case in self._observed.mark_handled(own, self.workers)
        ]
        return ScriptResult(
            self.path,
            self.output.sealed(own)._replace(cards=self._cards[None].cards()),
            tuple(workers),
            elapsed,
            warnings=self._context.mask(self._script.warnings),
        )

    def _with_location(self, case: Case) -> Case:
        """A crash has no place of its own, so it is shown at the foreground's spawn that it descends from."""
        if case.location is not None:
            return case
        root = case.worker
        while (parent := self._parents[root]) is not None:
            root = parent
        hint = None if root == case.worker else "it was spawned from within the worker that starts here"
        return case._replace(location=self._sites.get(root), hint=case.hint or hint)

    def _settle(self, id: int, at: float, outcome: Outcome) -> None:
        case, mask = self.workers[id], self._context.mask
        case = verdicts.settled(case, outcome, self._context.session.rules.limits.ceiling or 0)._replace(
            elapsed=max(at - case.started, 0)
        )
        case = case._replace(message=mask(case.message), hint=mask(case.hint), location=mask(case.location))
        self.workers[id] = self.running.pop(id).sealed(case)
        if case.has_failed:
            self._observed.messages[id] = mask(failure_of(outcome).message)
        elif case.verdict == "cancelled" and outcome.stopped is Cause.TERMINATED:
            self._cut_short.append(id)

    def _record(self, kind: str, fields: dict[str, Data], body: bytes | None) -> None:
        mask, log, worker = self._context.mask, self._context.log, fields.get("worker")
        is_wanted = body is not None and (kind == "card" or self._context.verbose)
        is_kept = is_wanted and self._cards[worker].has_room(len(body or b""))
        if body is not None and (is_kept or log is not None):
            fields["value"] = mask(decode(body)[0])
        if is_kept:
            item = cards.decode(Surfaced(worker, fields["value"], kind == "io"))
            if isinstance(item, cards.Io):
                item = cards.Card([cards.Text(io_line(item)[1:])], fields["value"])
            self._cards[worker].add(item)
        if log is None:
            return
        for name, field in fields.items():
            if name in ("worker", "parent") and field is not None:
                fields[name] = self._numbers[field]
            elif name in ("text", "label", "notice"):
                fields[name] = mask(field)
            elif name == "stderr":
                fields[name] = mask.tail(field)
        log.write(kind, **fields, script=self.path)


def _stopped_with_script(case: Case, stop: Stop) -> Case:
    """A worker that still ran when its script timed out is a likely cause. In any other stop it is not."""
    if stop.verdict == "timed out":
        message = f"still running when the script {stop.message}"
        return case._replace(verdict=stop.verdict, status=Cause.TIMED_OUT.status, message=message)
    return case._replace(
        message="stopped when the script crashed" if stop.verdict == "crashed" else stop.message
    )
