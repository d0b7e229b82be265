"""The rules that say whether a worker fails its script, and which of several failures is the cause."""

from collections import defaultdict
from collections.abc import Mapping

from ralx.ci.results import Case, Verdict
from ralx.runtime.spawning import failure_of
from ralx_workers import Cause, Outcome, WorkerInfo, show_duration


def settled(case: Case, worker: WorkerInfo, outcome: Outcome, ceiling: float | None) -> Case:
    """The verdict that a worker's own ending gives it. `ceiling` is the session's."""
    if outcome.kind == "ok":
        return case._replace(verdict="passed")
    if outcome.is_skipped:
        return case._replace(verdict="skipped", message=outcome.message.removeprefix("skipped: "))
    failure = failure_of(outcome)
    verdict: Verdict
    if outcome.stopped is Cause.TIMED_OUT:
        verdict, message = "timed out", f"timed out after {show_duration(worker.ceiling or 0)}"
        message += ", the ceiling" if worker.ceiling == ceiling else ""
    elif outcome.is_quiet:
        verdict, message = "cancelled", "cancelled with its par" if worker.team else "cancelled by the script"
    elif outcome.kind == "panic":
        verdict, message = "crashed", outcome.message
    else:
        verdict, message = "failed", failure.message
    return case._replace(
        verdict=verdict, status=outcome.status, message=message, location=failure.location, hint=failure.hint
    )


class ObservedFailures:
    """Records who observed each worker's failure. An observed failure need not fail the script."""

    def __init__(self) -> None:
        self.teams: dict[int, object] = {}
        self.messages: dict[int, str] = {}
        """For each failed or skipped worker, how the message ends that an `await` of it raises."""
        self.origins: dict[int, int] = {}
        """For each job that was skipped for a need, the worker at the start of that chain of needs."""
        self.unwanted: set[int] = set()
        """The services that were stopped before they were ready, because the foreground had failed."""
        self.seen: defaultdict[int | None, list[int]] = defaultdict(list)
        """For each observer, the workers that it observed, in order. None is the foreground."""

    def judged(self, own: Case, workers: Mapping[int, Case]) -> list[Case]:
        """Return the foreground and then the workers, with each failure counted once.

        A failure that was observed is `handled`, unless its observer went on to fail the script with that
        same failure. The worker is then the cause, and the observer is only `stopped`.
        """
        handled = {id for ids in self.seen.values() for id in ids if workers[id].has_failed}
        cases = {case.worker: case for case in (own, *workers.values())}
        blamed = [id for id, case in cases.items() if case.has_failed and id not in handled]
        for observer in blamed:
            if (awaited := self._awaited(failed := cases[observer], workers)) is None:
                continue
            why = f"it awaited '{workers[awaited].name}', which {self._ending(workers[awaited])}"
            cases[observer] = failed._replace(verdict="stopped", message=why, hint=None)
            for id in self._causes(observer, awaited) & handled:
                handled.discard(id)
                if awaited not in self.origins:
                    cases[id] = cases[id]._replace(location=cases[id].location or failed.location)
                blamed.append(id)
        return [case._replace(verdict="handled") if id in handled else case for id, case in cases.items()]

    def _awaited(self, failed: Case, workers: Mapping[int, Case]) -> int | None:
        """Find the worker whose failure `failed` raised again.

        It is the last one that matches, since the earlier tries of a `retry` match too.
        """
        seen = self.seen[failed.worker] if failed.verdict == "failed" else []
        if seen and seen[-1] in self.unwanted:
            return seen[-1]
        for id in reversed(seen):
            case = workers[id]
            if (origin := self.origins.get(id)) is not None:
                has_cause = workers[origin].has_failed or origin in self.unwanted
                if has_cause and failed.message.endswith(self.messages[id]):
                    return id
            is_same = (case.status, self.messages.get(id)) == (failed.status, failed.message)
            if is_same and case.has_failed and case.location in (None, failed.location):
                return id
        return None

    def _causes(self, observer: int | None, awaited: int) -> set[int]:
        """The worker that failed, with the others of the same `par`."""
        mates = [id for id in self.seen[observer] if self.teams[id] and self.teams[id] == self.teams[awaited]]
        return {self.origins.get(awaited, awaited), *mates}

    def _ending(self, case: Case) -> str:
        if case.worker in self.unwanted:
            return "was not ready when the script failed"
        return f"was skipped: {case.message}" if case.verdict == "skipped" else case.verdict
