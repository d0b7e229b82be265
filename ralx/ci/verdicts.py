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
    """Records who observed each worker's failure. An observed failure need not fail the script."""

    def __init__(self) -> None:
        self.teams: dict[int, object] = {}
        self.messages: dict[int, str] = {}
        """For each failed worker, the message that an `await` of it raises."""
        self.seen: defaultdict[int | None, list[int]] = defaultdict(list)
        """For each observer, the workers that it observed, in order. None is the foreground."""

    def mark_handled(self, own: Case, workers: Mapping[int, Case]) -> list[Case]:
        """Return the workers, with the verdict `handled` for each one whose failure was observed.

        A failure is not handled if its observer goes on to fail the script with that same failure. The
        worker is then the cause, and its output is what a reader needs.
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
        """Find the worker whose failure `failed` raised again, and the other failures in the same `par`.

        It is the last one that matches, since the earlier tries of a `retry` match too.
        """
        seen = [id for id in self.seen[failed.worker] if id in handled]
        for id in reversed(seen):
            is_same = (workers[id].status, self.messages[id]) == (failed.status, failed.message)
            if is_same and workers[id].location in (None, failed.location):
                team = self.teams[id]
                return {mate for mate in seen if mate == id or (team and self.teams[mate] == team)}
        return set()
