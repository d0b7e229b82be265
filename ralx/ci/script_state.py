"""The job's account of one running script: the news from its process in, its result out."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from ralx.ci import verdicts
from ralx.ci.capture import Budget, CapturedOutput, CardBuffer
from ralx.ci.discovery import Script
from ralx.ci.masking import Mask
from ralx.ci.results import Case, ScriptResult, Verdict
from ralx.host import cards
from ralx.host.dispatch import ending
from ralx.host.log.writer import Log
from ralx.runtime.spawning import failure_of
from ralx.syntax.source import Location
from ralx.ui.layout import io_line
from ralx_workers import Cause, Data, Outcome, Surfaced
from ralx_workers.wire.codec import decode
from ralx_workers.wire.frames import read_outcome

_SWEPT = Outcome("panic", 137, "killed with its script", signal=9)


class CiContext(NamedTuple):
    """What the scripts of one job share."""

    mask: Mask
    log: Log | None
    number: Callable[[], int]
    """The next worker's. The log is one session, so no two workers of the job have the same."""
    ceiling: float
    verbose: bool


class Stop(NamedTuple):
    """Why the job stopped a script."""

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
        """The foreground's. Another thread adds to it, until the script's process has settled."""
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
        self.is_doomed = False
        """It will fail, whatever its remaining workers do."""

    def hear(self, message: Data) -> None:
        mask = self._context.mask
        match message:
            case ["output", id, stream, data] if id in self.running:
                self.running[id].add(stream, data)
            case ["records", records]:
                for record in records:
                    self._record(*record)
            case ["born", at, id, label, parent, team]:
                self._parents[id], self._observed.teams[id] = parent, team
                self.workers[id] = Case(mask(label), "not run", id, at)
                self.running[id] = CapturedOutput(mask, self._budget)
            case ["died", at, id, fields, stopped]:
                self._settle(id, at, read_outcome(fields), stopped and Cause(stopped))
            case ["observed", id, by]:
                self._observed.seen[by].append(id)
            case ["abandoned", id]:
                self.is_doomed |= self.workers[id].has_failed
            case ["site", id, place]:
                self._sites[id] = mask(Location(*place))
            case ["ran", at, status, why, hint, place, is_stopped]:
                self.is_doomed |= why is not None and not is_stopped
                self.own = self.own._replace(
                    verdict="cancelled" if is_stopped else "passed" if why is None else "failed",
                    elapsed=max(at - self.own.started, 0),
                    status=status,
                    message=mask(why or ""),
                    hint=mask(hint),
                    location=mask(place and Location(*place)),
                )
            case ["finished"]:
                self._is_finished = True

    def result(self, outcome: Outcome, stop: Stop | None) -> ScriptResult:
        """Once the script's process has ended with `outcome`, and all its news has been heard."""
        now = time.time()
        elapsed = max(now - self.own.started, 0)
        for id in list(self.running):
            self._settle(id, now, _SWEPT, Cause.TERMINATED)
            self._record("died", {"worker": id, **ending(_SWEPT)}, None)
            self._record("dropped", {"worker": id, "why": "closed"}, None)
        own = self.own
        if not self._is_finished or (stop is None and outcome.kind != "ok"):
            why = outcome.message if outcome.kind != "ok" else "terminated by a signal"
            stop = stop or Stop("crashed", self._context.mask(f"the script's process ended early: {why}"))
            if own.verdict != "failed":
                own = own._replace(
                    verdict=stop.verdict,
                    message=stop.message,
                    status=outcome.status or own.status or Cause.TERMINATED.status,
                    elapsed=own.elapsed if own.verdict == "cancelled" else elapsed,
                )
            for id in self._cut_short:
                self.workers[id] = _with_script(self.workers[id], stop)
        workers = [
            self._placed(case)._replace(cards=self._cards[case.worker].cards())
            for case in self._observed.excused(own, self.workers)
        ]
        return ScriptResult(
            self.path,
            self.output.sealed(own)._replace(cards=self._cards[None].cards()),
            tuple(workers),
            elapsed,
            warnings=self._context.mask(self._script.warnings),
        )

    def _placed(self, case: Case) -> Case:
        """A crash has no place but its spawn, and only the foreground tells where it spawns."""
        if case.location is not None:
            return case
        root = case.worker
        while (parent := self._parents[root]) is not None:
            root = parent
        hint = None if root == case.worker else "it was spawned from within the worker that starts here"
        return case._replace(location=self._sites.get(root), hint=case.hint or hint)

    def _settle(self, id: int, at: float, outcome: Outcome, stopped: Cause | None) -> None:
        case, mask = self.workers[id], self._context.mask
        case = verdicts.settled(case, outcome, stopped, self._context.ceiling)._replace(
            elapsed=max(at - case.started, 0)
        )
        case = case._replace(message=mask(case.message), hint=mask(case.hint), location=mask(case.location))
        self.workers[id] = self.running.pop(id).sealed(case)
        if case.has_failed:
            self._observed.raises[id] = mask(failure_of(outcome).message)
        elif case.verdict == "cancelled" and stopped is Cause.TERMINATED:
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


def _with_script(case: Case, stop: Stop) -> Case:
    """A worker that its script's time ran out on is a likely cause. In any other stop it is a bystander."""
    if stop.verdict == "timed out":
        message = f"still running when the script {stop.message}"
        return case._replace(verdict=stop.verdict, status=Cause.TIMED_OUT.status, message=message)
    return case._replace(
        message="stopped when the script crashed" if stop.verdict == "crashed" else stop.message
    )
