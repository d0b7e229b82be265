"""The tools. Runs take turns on a thread of their own, and all else happens on the event loop."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from typing import Any, NamedTuple, TypeAlias

from ralx.agent.clipping import Ends
from ralx.agent.jobs_tool import Jobs
from ralx.agent.mcp.replies import RELEASED, Paragraph, Replies
from ralx.agent.mcp.topics import AFTER_SPAWN, Topics
from ralx.agent.notices import Cards, notice_text, short_notice
from ralx.agent.ral_tool import ral_tool, timeout_of
from ralx.host.cards import Card, Io
from ralx.host.dispatch import Observer, SessionEvent
from ralx.host.display import BoundaryTurn, Display
from ralx.host.leaving import say_what_stays
from ralx.host.notices import notice
from ralx.host.session import HostSession
from ralx.runtime.process.streams import ready
from ralx.ui.terminal import Terminal
from ralx_workers import GRACE, Awaited, Cancellation, Cause, Died, ExecutorFault, Ready, one_line

OpenSession: TypeAlias = Callable[[Display, Sequence[Observer]], HostSession]

_WATCHED = 6000
_ENDED_RECALLED = 3
"""A `wait` that times out lists these, since a call that the client gave up may have taken their notices."""
_QUEUED_SHARE = 0.8
"""How much of its time a run may spend queued. With less left, it would only be stopped half way."""
_THE_RUN = "ral"
"""What `cancel` calls the run that is under way."""


class Pace(NamedTuple):
    """In seconds. Many clients give up on a call after 60, which the first two together stay under."""

    timeout: float = 50
    """The default of `ral` and of `wait`."""
    cleanup: float = 3 * GRACE
    """How long after its timeout a run's cleanups are stopped."""
    progress: float = 5
    """The interval of progress notifications."""


class _Run(NamedTuple):
    code: str
    scope: Cancellation


class McpTools:
    """Each tool returns the text of its reply, and reserves the due notices for it in `replies`."""

    def __init__(self, open_session: OpenSession, pace: Pace) -> None:
        self._loop = asyncio.get_running_loop()
        self._watched = Ends(_WATCHED)
        self._pace = pace
        self._current: _Run | None = None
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
        self._jobs = Jobs(self._session)
        self._ral_tool = ral_tool(self._session, after_spawn=AFTER_SPAWN, has_guide=True)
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
        timeout, has_news = timeout_of(arguments, self._pace.timeout, may_be_zero=True), False

        def is_over() -> bool:
            nonlocal has_news
            if not self.replies.is_last(request):
                return True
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
            if not self.replies.is_last(request):
                return RELEASED
            if has_news:
                return ""
            running = self._session.running()
            if not all(worker.is_serving for worker in running):
                return f"Nothing will report to you, so there is nothing to wait for.\n{self._jobs.running()}"
            what = "Only services are" if running else "No worker is"
            # A call that the client gave up may have taken the notice that the model is waiting for.
            return f"{what} running, so there is nothing to wait for.\n{self._jobs.last_to_end()}".rstrip()
        self.replies.fill(request)
        parts = self._jobs.running(), self._jobs.last_to_end(_ENDED_RECALLED), self._under_way()
        listing = "\n".join(filter(None, parts))
        return f"No worker has finished in {timeout:g} s. Call `wait` again.\n{listing}"

    async def jobs(self, request: str, arguments: Mapping[str, Any]) -> str:
        text = self._jobs.describe(job := arguments.get("job"))
        self.replies.fill(request)
        return "\n".join(filter(None, [text, "" if job else self._under_way()]))

    async def cancel(self, request: str, arguments: Mapping[str, Any]) -> str:
        if arguments.get("job") == _THE_RUN and (run := self._current):
            run.scope.cancel(Cause.CANCELLED)
            has_ended = await self._until(lambda: self._current is not run, 2 * GRACE)
            self.replies.fill(request)
            return "Stopped the `ral` call." if has_ended else "It is cleaning up. Cancel again to stop that."
        found = self._jobs.find_running(arguments.get("job"))
        self._session.cancel(found.id)
        await self._until(lambda: all(w.id != found.id for w in self._session.running()), 2 * GRACE)
        self.replies.fill(request)
        return f"Stopped {self._jobs.named(found)}."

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
        """The client's clock runs while a call is queued, so that time is taken from a long run's."""
        timeout = timeout_of(arguments, self._pace.timeout)
        limit = max(timeout, self._pace.timeout)
        deadline, code = self._loop.time() + limit, str(arguments.get("cmd", ""))

        def perform() -> str:
            with self._session.turn(code):
                return self._ral_tool.perform({**arguments, "timeout": timeout}, scope)

        async with AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(limit * _QUEUED_SHARE):
                    await stack.enter_async_context(self._run_lock)
            except TimeoutError:
                self.replies.fill(request)
                return f"Nothing was run, since an earlier call has not ended.\n{self._under_way()}"
            if scope.cause is not None or self._is_closing or not self.replies.expects(request):
                return "The call was cancelled, and nothing was run."
            self._session.fileno(quiet=False)  # After a fault this raises, so that nothing is run in vain.
            self.replies.acknowledge_written()
            self._cards, self._awaited = Cards(), []
            timeout = min(timeout, max(round(deadline - self._loop.time(), 1), 0.1))
            stack.callback(asyncio.create_task(_stop_cleanups(scope, timeout + self._pace.cleanup)).cancel)
            self._current = _Run(code, scope)
            stack.callback(setattr, self, "_current", None)
            text = await self._loop.run_in_executor(self._thread, perform)
            if shown := self._cards.text():
                text += f"\ncards:\n{shown}"
                kept = f"Cards from a `ral` call that was cancelled:\n{shown}"
                self._awaited.append(Paragraph(kept, False))
            self.replies.fill(request, if_cancelled=self._awaited)
        return text

    def _under_way(self) -> str:
        """If the client has given this call up, nothing else would tell the model that it goes on."""
        if self._current is None:
            return ""
        stop = f'`cancel` with {{"job": "{_THE_RUN}"}} stops it'
        return f"A `ral` call is under way ({stop}): {one_line(self._current.code, 80)}"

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
            case Died() | Ready() if not self._is_closing:
                self._loop.call_soon_threadsafe(self._wake)

    def _describe(self, turn: BoundaryTurn) -> str:
        return notice_text(turn, self._jobs.way_to_log, in_full=True)


async def _stop_cleanups(scope: Cancellation, delay: float) -> None:
    """Each cleanup has a grace of its own, and a script may have any number of them, one after another."""
    await asyncio.sleep(delay)
    while True:
        scope.cancel(Cause.TIMED_OUT)
        await asyncio.sleep(0.05)
