"""The rules that say whether a worker fails its script."""

from collections import defaultdict
from collections.abc import Mapping, Set

from ralx.ci.results import Case, Verdict
from ralx.runtime.spawning import failure_of
from ralx_workers import Cause, Outcome, show_duration


def settled(case: Case, outcome: Outcome, ceiling: float) -> Case:
    """The verdict that a worker's own ending gives it."""
    if outcome.kind == "ok":
        return case._replace(verdict="passed")
    failure = failure_of(outcome)
    verdict: Verdict
    if outcome.stopped is Cause.TIMED_OUT:
        verdict, message = "timed out", f"timed out after {show_duration(ceiling)}, the ceiling"
    elif outcome.is_quiet:
        verdict, message = "cancelled", "cancelled by the script"
    elif outcome.kind == "panic":
        verdict, message = "crashed", outcome.message
    else:
        verdict, message = "failed", failure.message
    return case._replace(
        verdict=verdict, status=outcome.status, message=message, location=failure.location, hint=failure.hint
    )


class ObservedFailures:
    """Who has observed which failures, and what that excuses."""

    def __init__(self) -> None:
        self.teams: dict[int, object] = {}
        self.raises: dict[int, str] = {}
        """What awaiting each failed worker says."""
        self.seen: defaultdict[int | None, list[int]] = defaultdict(list)
        """The workers that each has observed, in order. None is the foreground."""

    def excused(self, own: Case, workers: Mapping[int, Case]) -> list[Case]:
        """The workers, with those whose failure was observed as `handled`.

        Observing excuses nothing if the observer goes on to fail the script with that same failure: there
        the worker is the cause, and its output is what a reader needs.
        """
        handled = {id for ids in self.seen.values() for id in ids if workers[id].has_failed}
        cases = dict(workers)
        blamed = [case for case in (own, *workers.values()) if case.has_failed and case.worker not in handled]
        for failed in blamed:
            for id in self._causes(failed, workers, handled):
                handled.discard(id)
                cases[id] = cases[id]._replace(location=cases[id].location or failed.location)
                blamed.append(cases[id])
        return [case._replace(verdict="handled") if id in handled else case for id, case in cases.items()]

    def _causes(self, failed: Case, workers: Mapping[int, Case], handled: Set[int]) -> set[int]:
        """The last that matches, since a retry's earlier tries do too, with the rest of its `par`."""
        seen = [id for id in self.seen[failed.worker] if id in handled]
        for id in reversed(seen):
            is_same = (workers[id].status, self.raises[id]) == (failed.status, failed.message)
            if is_same and workers[id].location in (None, failed.location):
                team = self.teams[id]
                return {mate for mate in seen if mate == id or (team and self.teams[mate] == team)}
        return set()
