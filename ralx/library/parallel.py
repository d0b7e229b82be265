"""`par` and `par-settled`: a job for each item of a list, a few at a time.

The jobs are a team, so the host paces them, retries them and stops them. This feeds the team, and collects.
"""

from collections import deque
from contextlib import ExitStack, suppress
from time import monotonic
from typing import TYPE_CHECKING, Any

from ralx.checker.job_options import PAR_OPTIONS
from ralx.library.job_options import job_options, read_options
from ralx.library.registry import builtin, prelude
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure, recovered
from ralx.runtime.pickler import ValuePickler
from ralx.runtime.spawning import failure_from, item_label, start
from ralx.runtime.values import List, Map, Value, Variant
from ralx.runtime.values.text import block_opening
from ralx_workers import Progress, Refused, Report, Team, WorkerInfo, WorkerRef, system
from ralx_workers.wire.pickling import PickledOnce, WithPickler, pack

if TYPE_CHECKING:
    from ralx.checker.schemes import Site
    from ralx.library.resume import ResumeFile

_MAP = "{a -> b} -> [a] -> "
_SETTLED = "[<ok b, err Error>]"


@prelude(
    "par",
    f"{_MAP}Int -> [b]",
    "Map with one worker an item, at most `jobs` at a time; 0 sets no bound. Options can replace the count.",
)
def par(cx: Context, f: Value, items: List, jobs: int) -> List:
    return _Par(cx, "par", f, items, {"jobs": max(jobs, 0)}).run()


@builtin(
    "par-settled",
    f"{_MAP}Int -> {_SETTLED}",
    "Like `par`, but go on after a failure, and give each item's value or error.",
)
def par_settled(cx: Context, f: Value, items: List, jobs: int) -> List:
    return _Par(cx, "par-settled", f, items, {"jobs": max(jobs, 0)}).run()


@builtin("_par-options", f"{_MAP}[...] -> [b]", "What `par` with options stands for.")
def par_options(cx: Context, f: Value, items: List, written: Map, *, site: "Site") -> List:
    return _Par(cx, "par", f, items, read_options("par", written, PAR_OPTIONS)).run(site)


@builtin("_par-settled-options", f"{_MAP}[...] -> {_SETTLED}", "What `par-settled` with options stands for.")
def par_settled_options(cx: Context, f: Value, items: List, written: Map, *, site: "Site") -> List:
    return _Par(cx, "par-settled", f, items, read_options("par-settled", written, PAR_OPTIONS)).run(site)


class _Par:
    def __init__(self, cx: Context, who: str, f: Value, items: List, given: dict[str, Any]) -> None:
        self._cx, self._who, self._f, self._items, self._given = cx, who, f, items, given
        self._block: Value = None
        """`f`, on its way to every item."""
        self._keeps_going = who == "par-settled"
        width = given.get("jobs", system.cpu_count())
        self._team = Team.new(width, fail_fast=not self._keeps_going, follows_cluster="jobs" not in given)
        self._options = job_options("", given)._replace(held=True, team=self._team)
        self._file: ResumeFile | None = None
        self._results: dict[int, Value] = {}
        """By the item's place in the list."""
        self._failures: list[Failure] = []
        self._unsettled: dict[int, tuple[int, WorkerRef]] = {}
        """By the worker's id, with the item's place."""
        self._uncollected: deque[tuple[int, WorkerRef, str]] = deque()
        """In the order of the items, which is the order of their cards. Each has its label."""
        self._progress = Progress(self._team.id, block_opening(f), len(items))
        self._refusal: Refused | None = None

    def run(self, site: "Site | None" = None) -> List:
        with ExitStack() as stack:
            if "resume" in self._given:
                from ralx.library.resume import ResumeFile

                self._file = ResumeFile(self._cx, self._who, self._given["resume"], self._items)
                stack.callback(self._file.close)
                self._resume(self._file, site)
            if self._items:
                stack.callback(self._end)
                self._do(deque(at for at in range(len(self._items)) if at not in self._results))
            if self._refusal or (self._failures and not self._keeps_going):
                raise self._refusal or self._failures[0]
            if self._file is not None and not self._failures:
                self._file.finish()
        return List([self._results[at] for at in range(len(self._items))])

    def _resume(self, file: "ResumeFile", site: "Site | None") -> None:
        for at, value in file.open(self._f):
            self._results[at] = Variant("ok", value) if self._keeps_going else value
            if site is not None:
                file.admit(self._of_one_result(site), at, value)
        self._progress = self._progress._replace(done=len(self._results), resumed=len(self._results))

    def _of_one_result(self, site: "Site") -> "Site":
        """`site` has the type of the whole list."""
        item = site.shapes[site.root].args[0]
        return site._replace(root=site.shapes[item].fields["ok"] if self._keeps_going else item)

    def _do(self, todo: deque[int]) -> None:
        port, began, has_room = self._cx.port, monotonic(), True
        while todo or self._unsettled:
            if (is_adding := bool(todo) and has_room) and not self._start(todo.popleft()):
                todo.clear()
                continue
            # Asking for room after the last item too brings the news that it runs.
            news = port.follow(self._team, self._cx.scope, wants_room=is_adding or bool(todo))
            has_room = news.has_room
            self._collect(news.settled)
            if self._refusal or (self._progress.failed and not self._keeps_going):
                todo.clear()
            self._progress = self._progress._replace(running=news.running, elapsed=monotonic() - began)
            port.report_progress(self._progress)

    def _start(self, at: int) -> bool:
        """Whether the team has taken it."""
        cx, item = self._cx, self._items[at]
        label = item_label(item)
        try:
            if self._block is None:
                self._block = PickledOnce(
                    pack(WithPickler(self._f, ValuePickler), "the task", None, cx.scope)
                )
            worker = start(cx, self._options._replace(label=label), self._block, item).worker
        except Refused as refusal:
            outcomes = (cx.port.info(worker).outcome for _, worker in self._unsettled.values())
            if self._keeps_going or all(outcome is None or outcome.kind == "ok" for outcome in outcomes):
                self._give_up(refusal)  # No item has ended the team, so the refusal is itself the failure.
            return False
        self._unsettled[worker.id] = at, worker
        self._uncollected.append((at, worker, label))
        return True

    def _give_up(self, refusal: Refused) -> None:
        if self._refusal is None:
            self._refusal = refusal
            for _, worker in reversed(self._unsettled.values()):
                self._cx.port.cancel(worker)

    def _collect(self, settled: list[WorkerInfo]) -> None:
        """Take the batches whose turn has come. A success is recorded even if its turn has not."""
        port, succeeded, failed = self._cx.port, [], 0
        for worker in settled:
            assert worker.outcome is not None
            place = self._unsettled.pop(worker.id)
            if worker.outcome.kind == "ok":
                succeeded.append(place)
            elif not (worker.attempt or worker.outcome.is_quiet):  # It could not have a process.
                self._give_up(Refused(worker.outcome.message))
            else:
                failed += self._keeps_going or not (
                    worker.outcome.is_quiet and self._progress.failed + failed
                )
        done, failed = self._progress.done + len(succeeded), self._progress.failed + failed
        self._progress = self._progress._replace(done=done, failed=failed)
        while self._uncollected and self._uncollected[0][1].id not in self._unsettled:
            at, handle, label = self._uncollected[0]
            report = port.join([handle], self._cx.scope)[1]
            self._uncollected.popleft()
            if report.outcome and report.outcome.kind == "ok":
                self._succeed(at, report)
            else:
                self._fail(at, report, label)
        for at, handle in succeeded if self._file else ():
            if at not in self._results:
                self._succeed(at, port.poll(handle))

    def _succeed(self, at: int, report: Report) -> None:
        if at not in self._results:
            value = report.value()
            if self._file is not None:
                self._file.record(at, value)
            self._results[at] = Variant("ok", value) if self._keeps_going else value

    def _fail(self, at: int, report: Report, label: str) -> None:
        failure = recovered(failure_from(report, f"item '{label}'"))
        self._failures.append(failure)
        if not self._keeps_going:
            failure.reason, failure.cmd = Variant("raised"), None
            return
        self._results[at] = Variant("err", failure.record())
        if self._refusal is None:
            self._cx.warn(failure.described(f"{self._who}: "))

    def _end(self) -> None:
        """From the back, so that no item gets the place of one that was stopped before it."""
        port = self._cx.port
        with suppress(Refused):  # The session may be closing, and the reason for stopping matters more.
            for _, worker, _ in reversed(self._uncollected):
                port.cancel(worker)
            if self._file is not None:
                self._record_uncollected()
            for _, worker, _ in self._uncollected:
                port.release(worker)
            port.report_progress(self._progress._replace(running=0, is_over=True))

    def _record_uncollected(self) -> None:
        """An item that succeeded just before the `par` was stopped must not run again."""
        port = self._cx.port
        for at, worker, _ in self._uncollected:
            if at not in self._results and (outcome := port.info(worker).outcome) and outcome.kind == "ok":
                with suppress(Failure, Refused):  # The reason for stopping matters more.
                    self._succeed(at, port.poll(worker))
