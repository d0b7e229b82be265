"""The `jobs` tool: a session's workers as a model sees them, whether or not it still has their handles."""

import json
from contextlib import suppress
from time import monotonic

from ralx.agent.clipping import ROOM, both_ends
from ralx.agent.conversation import Tool, ToolError, object_schema
from ralx.agent.ended_jobs import EndedJob, EndedJobs, short_label
from ralx.agent.notices import indented
from ralx.host.session import HostSession
from ralx.host.worker_names import find_workers
from ralx.runtime.values import HandleValue
from ralx.ui.job_states import state_text
from ralx.ui.layout import elapsed_text
from ralx_workers import Refused, WorkerInfo, abridged, last_lines

DESCRIPTION = (
    "List running and waiting workers, and the last to end, each with its last line of output. With `job`, "
    "say how that one ended, however long ago, and give its output. Never poll: a notice comes when one ends."
)
JOB = {"type": "string", "description": "Its number, or its label, which means the newest."}

_ENDED_SHOWN = 10
_LINE = 120
_END_SEARCHED = 8000


class Jobs:
    def __init__(self, session: HostSession) -> None:
        self._session = session
        self._ended = EndedJobs()
        session.observe(self._ended.observe)

    def tool(self) -> Tool:
        return Tool(
            "jobs", DESCRIPTION, object_schema(job=JOB), lambda given, _: self.describe(given.get("job"))
        )

    def describe(self, job: object) -> str:
        """One job, or all if `job` is empty."""
        if job is None or job == "":
            return "\n".join(filter(None, [self.running(), self.last_to_end()]))
        # The running ones are asked for first, so that one that ends meanwhile is not missed.
        known: list[WorkerInfo | EndedJob] = [*self._session.running(), *self._journalled()]
        given = _as_text(job)
        ids = [id for id, name in _names(self._session).items() if given == f"${name}"]
        for id in [int(given)] if given.isdecimal() and len(given) < 19 else ids:
            known += self._ended.with_id(id)
        found = self._find(given, [*known, *self._ended.with_label(given)], "worker")
        state = found.ending if isinstance(found, EndedJob) else f"has not ended: {_state(found)}"
        log = self._log(found)
        # A log that has been clipped once is a little longer than the room, and keeps its count.
        text = log.decode(errors="replace")
        text = text if len(text) < ROOM + 100 else both_ends(log)
        return f"{self.named(found)} {state}\n" + (f"  output:\n{indented(text)}" if text else "  no output")

    def find_running(self, job: object) -> WorkerInfo | EndedJob:
        return self._find(_as_text(job), [*self._session.running()], "running worker")

    def running(self) -> str:
        lines = [self._row(worker, _state(worker)) for worker in self._session.running()]
        return both_ends("\n".join(["Running:", *lines])) if lines else "No worker is running."

    def last_to_end(self, count: int = _ENDED_SHOWN) -> str:
        last = self._journalled()[-count:] or self._ended.last(count)
        return "\n".join(["Last to end:", *(self._row(job, job.status) for job in last)]) if last else ""

    def named(self, worker: WorkerInfo | EndedJob) -> str:
        name = _names(self._session).get(worker.id)
        return f"worker {worker.id} '{short_label(worker.label)}'" + (f" (${name})" if name else "")

    def way_to_log(self, id: int) -> str:
        """What gives an ended worker's log now, if anything does."""
        if way := way_by_handle(self._session, id):
            return way
        if self._session.named is not None or self._ended.with_id(id):
            return f'the `jobs` tool with {{"job": "{id}"}} gives its log'
        return ""

    def _journalled(self) -> list[EndedJob]:
        """A named session also knows the jobs that ended before this front end came."""
        finished = self._session.finished() if self._session.named is not None else []
        finished.sort(key=lambda worker: worker.ended)
        return [EndedJob.of(each, each.outcome) for each in finished if each.outcome and each.team is None]

    def _find(self, given: str, workers: list[WorkerInfo | EndedJob], what: str) -> WorkerInfo | EndedJob:
        by_id, bound = {worker.id: worker for worker in workers}, _names(self._session)
        names = {id: [short_label(worker.label)] for id, worker in by_id.items()}
        for id in names.keys() & bound:
            names[id].append(f"${bound[id]}")
        if not (found := find_workers(short_label(given), names)):
            raise ToolError(f"no {what} is called {json.dumps(given[:80])}\n{self.running()}")
        return by_id[found[0]]

    def _log(self, worker: WorkerInfo | EndedJob) -> bytes:
        with suppress(Refused):
            return self._session.read_log(worker.id)
        return self._ended.log(worker.id)

    def _row(self, worker: WorkerInfo | EndedJob, state: str) -> str:
        lines = last_lines(self._log(worker)[-_END_SEARCHED:])[-1:]
        last = "".join(f"\n    last line: {abridged(line, _LINE, lambda _: '…')}" for line in lines)
        return f"  {self.named(worker)}: {state}{last}"


def way_by_handle(session: HostSession, id: int) -> str:
    """What gives a worker's log, if a binding has its handle."""
    name = _names(session).get(id)
    return f"`job-output ${name}` writes its log" if name else ""


def _names(session: HostSession) -> dict[int, str]:
    """A run may be binding names on another thread, so each map is copied in one step."""
    bound: dict[str, object] = {}
    for values in reversed(session.bindings.values.maps):
        bound.update(values)
    return {value.worker.id: name for name, value in bound.items() if isinstance(value, HandleValue)}


def _as_text(job: object) -> str:
    if type(job) not in (int, str):
        raise ToolError('`job` must be a worker\'s number or label, as `jobs` lists them: {"job": "build"}')
    return str(job)


def _state(worker: WorkerInfo) -> str:
    parts = [
        elapsed_text(monotonic() - worker.born),
        "a service" * worker.is_service,
        "reports to another client or shell" * worker.reports_elsewhere,
        "being cancelled" if worker.cancelled else state_text(worker),
    ]
    return ", ".join(filter(None, parts))
