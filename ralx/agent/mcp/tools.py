"""The tools. Runs take turns on a thread of their own, and all else happens on the event loop."""

import asyncio
import json
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from time import monotonic
from typing import Any, TypeAlias

from ralx.agent.clipping import Ends, both_ends
from ralx.agent.conversation import ToolError
from ralx.agent.mcp.notices import Cards, full_notice, indented, short_notice
from ralx.agent.mcp.replies import Paragraph, Replies
from ralx.agent.mcp.topics import AFTER_SPAWN, Topics
from ralx.agent.ral_tool import ral_tool, timeout_of
from ralx.host.cards import Card, Io
from ralx.host.dispatch import Observer, SessionEvent
from ralx.host.display import BoundaryTurn, Display
from ralx.host.leaving import say_what_stays
from ralx.host.notices import notice
from ralx.host.session import HostSession
from ralx.host.worker_names import find_workers
from ralx.runtime.process.streams import ready
from ralx.runtime.values import HandleValue
from ralx.ui.job_states import attempts_text, state_text
from ralx.ui.layout import elapsed_text
from ralx.ui.terminal import Terminal
from ralx_workers import (
    GRACE,
    Awaited,
    Cancellation,
    Cause,
    Died,
    ExecutorFault,
    Outcome,
    Ready,
    WorkerInfo,
    visible,
)

WAIT = 50

OpenSession: TypeAlias = Callable[[Display, Sequence[Observer]], HostSession]

_ENDED_SHOWN = 10
_WATCHED = 6000


class McpTools:
    """Each tool returns the text of its reply, and reserves the due notices for it in `replies`."""

    def __init__(self, open_session: OpenSession) -> None:
        self._loop = asyncio.get_running_loop()
        self._watched = Ends(_WATCHED)
        self._names: dict[int, str] = {}
        self._ended: deque[Died] = deque(maxlen=_ENDED_SHOWN)
        self._changed = asyncio.Event()
        self._runs: dict[asyncio.Task[str], Cancellation] = {}
        self._run_lock = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, "ral-run")
        self._cards = Cards()
        self._awaited: list[Paragraph] = []
        """The notices of the workers that the current run awaited. They are sent if it is cancelled."""
        self._is_closing = False
        self.fault: ExecutorFault | None = None
        self._session = open_session(self, [self._observe])
        self.is_named = self._session.named is not None
        self._news = self._session.fileno(quiet=False)
        self.ral_tool = ral_tool(self._session, after_spawn=AFTER_SPAWN, has_guide=True)
        self.topics = Topics()
        self.is_confined = bool(self._session.shell.grant)
        self.replies = Replies(
            self._session, self._watched, self._describe, self._wake, self._loop.call_later
        )

    async def ral(self, request: str, arguments: Mapping[str, Any]) -> str:
        scope = Cancellation()
        run = asyncio.create_task(self._run(request, arguments, scope))
        self._runs[run] = scope
        run.add_done_callback(self._run_ended)
        self._wake()
        try:
            return await asyncio.shield(run)
        except asyncio.CancelledError:
            if scope.cause is None:
                scope.cancel(Cause.CANCELLED)
            raise

    async def wait(self, request: str, arguments: Mapping[str, Any]) -> str:
        timeout, has_news = timeout_of(arguments, WAIT, may_be_zero=True), False

        def is_over() -> bool:
            nonlocal has_news
            running = self._session.running()  # Ask first, so that no ending is missed.
            is_idle = not self._runs and all(w.is_serving or w.reports_elsewhere for w in running)
            if is_idle or self.replies.has_waking_text or ready(self._news, timeout=0):
                if (has_news := self.replies.fill(request)) or is_idle:
                    return True
                self.replies.empty(request)
            if not self._runs:
                self._loop.add_reader(self._news, self._on_news)
            return False

        if await self._until(is_over, timeout):
            if has_news:
                return ""
            running = self._session.running()
            if not all(worker.is_serving for worker in running):
                return f"Nothing will report to you, so there is nothing to wait for.\n{self._running()}"
            what = "Only services are" if running else "No worker is"
            return f"{what} running, so there is nothing to wait for."
        self.replies.fill(request)
        return f"No worker has finished in {timeout:g} s. Call `wait` again.\n{self._running()}"

    async def jobs(self, request: str, arguments: Mapping[str, Any]) -> str:
        text = self._listing() if arguments.get("job") in (None, "") else self._output(arguments["job"])
        self.replies.fill(request)
        return text

    async def cancel(self, request: str, arguments: Mapping[str, Any]) -> str:
        found = self._find(arguments.get("job"), self._session.running(), "running worker")
        self._session.cancel(found.id)
        await self._until(lambda: all(w.id != found.id for w in self._session.running()), 2 * GRACE)
        self.replies.fill(request)
        return f"Stopped {self._named(found)}."

    async def guide(self, request: str, arguments: Mapping[str, Any]) -> str:
        text = self.topics.read(arguments.get("topic"))
        self.replies.fill(request)
        return text

    async def close(self) -> None:
        """The first cancellation stops a run, and the second its cleanups."""
        self._is_closing = True
        for timeout, spares_cleanups in ((GRACE, True), (GRACE / 2, False)):
            for scope in self._runs.values():
                if scope.cause is None or not spares_cleanups:
                    scope.cancel(Cause.TERMINATED)
            if self._runs:
                await asyncio.wait(self._runs, timeout=timeout)
        self._loop.remove_reader(self._news)
        self.replies.close()
        say_what_stays(self._session, self.warn)
        self._session.close(deliver=False)
        if self.fault is not None:
            raise self.fault

    def show(self, item: Card | Io) -> None:
        self._cards.show(item)

    def announce(self, turn: BoundaryTurn) -> None:
        raise AssertionError("each turn is borrowed for a reply")

    def watched(self, lines: bytes) -> None:
        self._watched.write(lines)

    def warn(self, message: str) -> None:
        Terminal().warn(message)

    async def _run(self, request: str, arguments: Mapping[str, Any], scope: Cancellation) -> str:
        def perform() -> str:
            with self._session.turn(str(arguments.get("cmd", ""))):
                text = self.ral_tool.perform(arguments, scope)
                bound = self._session.bindings.values.items()
                self._names = {
                    value.worker.id: name for name, value in bound if isinstance(value, HandleValue)
                }
                return text

        async with self._run_lock:
            if scope.cause is not None or self._is_closing or not self.replies.expects(request):
                return "The call was cancelled, and nothing was run."
            self._session.fileno(quiet=False)  # After a fault this raises, so that nothing is run in vain.
            self.replies.acknowledge_written()
            self._cards, self._awaited = Cards(), []
            text = await self._loop.run_in_executor(self._thread, perform)
            if shown := self._cards.text():
                text += f"\ncards:\n{shown}"
                self._awaited.append(
                    Paragraph(f"Cards from a `ral` call that was cancelled:\n{shown}", False)
                )
            self.replies.fill(request, if_cancelled=self._awaited)
        return text

    def _run_ended(self, run: "asyncio.Task[str]") -> None:
        del self._runs[run]
        if not run.cancelled():
            run.exception()  # Otherwise asyncio would report it, if the call was cancelled.
        self._wake()

    async def _until(self, is_over: Callable[[], bool], timeout: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not is_over():
                    await self._changed.wait()
                return True
        return is_over()

    def _on_news(self) -> None:
        """The descriptor stays readable until the news is taken, so a `wait` adds the reader each time."""
        self._loop.remove_reader(self._news)
        self._wake()

    def _wake(self) -> None:
        """Make every waiting call check its condition again."""
        self._changed.set()
        self._changed.clear()

    def _observe(self, event: SessionEvent) -> None:
        match event:
            case Awaited(worker) if worker.team is None and worker.outcome is not None:
                text = short_notice(notice(worker.label, worker.outcome, worker.ceiling))
                self._awaited.append(Paragraph(text, not worker.outcome.is_quiet))
            case Died(worker) | Ready(worker) if not self._is_closing:
                if worker.team is None and isinstance(event, Died):
                    self._ended.append(event)
                self._loop.call_soon_threadsafe(self._wake)

    def _describe(self, turn: BoundaryTurn) -> str:
        return full_notice(turn, self._names.get(turn.worker or 0), has_log=self.is_named)

    def _find(self, job: object, workers: Sequence[WorkerInfo], what: str) -> WorkerInfo:
        if type(job) not in (int, str):
            raise ToolError(
                '`job` must be a worker\'s number or label, as `jobs` lists them: {"job": "build"}'
            )
        by_id = {worker.id: worker for worker in workers}
        names = {id: [worker.label, f"${self._names.get(id)}"] for id, worker in by_id.items()}
        if not (found := find_workers(str(job), names)):
            raise ToolError(f"no {what} is called {json.dumps(job)[:80]}\n{self._running()}")
        return by_id[found[0]]

    def _output(self, job: object) -> str:
        found = self._find(job, [*self._session.running(), *self._session.finished()], "worker")
        log = Ends()
        log.write(self._session.read_log(found.id))
        so_far = "" if found.outcome else " so far"
        if not (text := log.text()):
            return f"There is no output{so_far} from {self._named(found)}."
        return f"The output{so_far} of {self._named(found)}:\n{indented(text)}"

    def _listing(self) -> str:
        running, last = self._running(), self._ended.copy()
        if self.is_named:
            finished = sorted(self._session.finished(), key=lambda worker: worker.ended)
            last = deque((Died(w, w.outcome) for w in finished if w.outcome and w.team is None), _ENDED_SHOWN)
        ended = [
            f"  {self._named(worker)}: {_ending(outcome)}{attempts_text(outcome)}" for worker, outcome in last
        ]
        return "\n".join([running, *(["Last to end:", *ended] if ended else [])])

    def _running(self) -> str:
        now = monotonic()
        lines = [
            f"  {self._named(worker)}: {elapsed_text(now - worker.born)}"
            + (", a service" if worker.is_service else "")
            + (", reports to another client or shell" if worker.reports_elsewhere else "")
            + (
                f", {state}"
                if (state := "being cancelled" if worker.cancelled else state_text(worker))
                else ""
            )
            for worker in self._session.running()
        ]
        return both_ends("\n".join(["Running:", *lines])) if lines else "No worker is running."

    def _named(self, worker: WorkerInfo) -> str:
        name = self._names.get(worker.id)
        return f"worker {worker.id} '{visible(worker.label[:80])}'" + (f" (${name})" if name else "")


def _ending(outcome: Outcome) -> str:
    if outcome.is_skipped:
        return visible(outcome.message)
    return "lost" if outcome.is_lost else f"status {outcome.status}"
