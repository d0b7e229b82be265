"""The four tools. Runs take turns on a thread of their own, and all else happens on the event loop."""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from time import monotonic
from typing import Any, cast

from ralx.agent.clipping import Ends, both_ends
from ralx.agent.conversation import ToolError
from ralx.agent.mcp.jobs import Cards, Jobs
from ralx.agent.mcp.pending_notices import Item, PendingNotices
from ralx.agent.ral_tool import ral_tool, seconds
from ralx.host.cards import Card, Io
from ralx.host.display import BoundaryTurn
from ralx.host.session import GRACE, HostSession
from ralx.runtime.values import HandleValue
from ralx.ui.layout import elapsed_text, visible
from ralx.ui.terminal import Terminal
from ralx_workers import Cancellation, Cause, Died, Event, Port, Report, WorkerRef

WAIT = 50
THEN = "call `wait`"

_ENDED_SHOWN = 10
_WATCHED = 6000


class McpTools:
    """Each tool gives the text of its reply, and has the mail lend that reply what is due."""

    def __init__(self, open_session: Callable[..., HostSession], ceiling: float) -> None:
        self.mail = PendingNotices(self._stir)
        self._jobs = Jobs(ceiling)
        self._loop = asyncio.get_running_loop()
        self._watched = Ends(_WATCHED)
        self._names: dict[int, str] = {}
        self._changed = asyncio.Event()
        self._runs: dict[asyncio.Task[str], Cancellation] = {}
        self._turn = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, "ral-run")
        self._is_closing = False
        self.session = open_session(self, listen=self._hear)
        self._due = self.session.fileno()

    async def ral(self, request: str, arguments: Mapping[str, Any]) -> str:
        scope = Cancellation()
        run = asyncio.create_task(self._run(request, arguments, scope))
        self._runs[run] = scope
        run.add_done_callback(self._run_ended)
        self._stir()
        try:
            return await asyncio.shield(run)
        except asyncio.CancelledError:
            if scope.cause is None:
                scope.cancel(Cause.CANCELLED)
            raise

    async def wait(self, request: str, arguments: Mapping[str, Any]) -> str:
        timeout = seconds(arguments, WAIT, may_be_zero=True)

        def is_over() -> bool:
            is_idle = not (self._runs or self._jobs.live())  # First, so that no ending slips between.
            self._collect()
            if is_idle or self.mail.wakes:
                return True
            if not self._runs:
                self._loop.add_reader(self._due, self._ring)
            return False

        if not await self._until(is_over, timeout):
            text = f"No worker has finished in {timeout:g} s. Call `wait` again.\n{self._running()}"
        elif self.mail.wakes:
            text = ""
        else:
            text = "No worker is running, so there is nothing to wait for."
        self.lend(request)
        return text

    async def jobs(self, request: str, arguments: Mapping[str, Any]) -> str:
        ended = [
            f"  {self._named(worker, label)}: status {outcome.status}"
            for worker, label, outcome in self._jobs.ended(_ENDED_SHOWN)
        ]
        text = "\n".join([self._running(), *(["Last to end:", *ended] if ended else [])])
        self.lend(request)
        return text

    async def cancel(self, request: str, arguments: Mapping[str, Any]) -> str:
        job = arguments.get("job")
        if type(job) not in (int, str):
            raise ToolError(
                '`job` must be a worker\'s number or label, as `jobs` lists them: {"job": "build"}'
            )
        running = self.session.running()
        found = [worker for worker in running if str(worker.id) == str(job)] or [
            worker for worker in running if job in (worker.label, f"${self._names.get(worker.id)}")
        ]
        if len(found) != 1:
            problem = "give the number: several workers are" if found else "no running worker is"
            raise ToolError(f"{problem} called {json.dumps(job)[:80]}\n{self._running()}")
        worker = found[0]
        self.session.cancel(worker.id)
        await self._until(lambda: worker.id not in self._jobs.live(), 2 * GRACE)
        self.lend(request)
        return f"Stopped {self._named(worker.id, worker.label)}."

    def lend(self, request: str, unheard: Sequence[Item] = ()) -> None:
        self._collect()
        self._post_watched()
        self.mail.lend(request, unheard)

    async def close(self) -> None:
        """The first cancellation stops a run, and the second its cleanups."""
        self._is_closing = True
        for patience, spares_cleanups in ((GRACE, True), (GRACE / 2, False)):
            for scope in self._runs.values():
                if scope.cause is None or not spares_cleanups:
                    scope.cancel(Cause.TERMINATED)
            if self._runs:
                await asyncio.wait(self._runs, timeout=patience)
        self._loop.remove_reader(self._due)
        self.session.close(deliver=False)

    def show(self, item: Card | Io) -> None:
        raise AssertionError("each run has a port of its own")

    def announce(self, turn: BoundaryTurn) -> None:
        self._post_watched()
        self.mail.post(self._jobs.announced(turn, self._names.get(turn.worker or 0)))

    def watched(self, lines: bytes) -> None:
        self._watched.write(lines)

    def warn(self, message: str) -> None:
        Terminal().warn(message)

    async def _run(self, request: str, arguments: Mapping[str, Any], scope: Cancellation) -> str:
        cards = Cards()
        witness = _Witness(self.session.port(cards.show))
        tool = ral_tool(self.session, then=THEN, port=cast(Port, witness))

        def perform() -> str:
            with self.session.turn(str(arguments.get("cmd", ""))):
                text = tool.perform(arguments, scope)
                bound = self.session.bindings.values.items()
                self._names = {
                    value.worker.id: name for name, value in bound if isinstance(value, HandleValue)
                }
                return text

        async with self._turn:
            if scope.cause is not None or self._is_closing or not self.mail.expects(request):
                return "The call was cancelled, and nothing was run."
            text = await self._loop.run_in_executor(self._thread, perform)
            unheard = self._jobs.awaited(witness.awaited)
            if shown := cards.text():
                text += f"\ncards:\n{shown}"
                unheard.append(Item(f"Cards from a `ral` call that was cancelled:\n{shown}", False))
            self.lend(request, unheard)
        return text

    def _run_ended(self, run: "asyncio.Task[str]") -> None:
        del self._runs[run]
        if not run.cancelled():
            run.exception()  # A call that was cancelled is not there to take it.
        self._stir()

    def _collect(self) -> None:
        """A boundary, unless a run is under way. A backlog stays in the inbox, which has a cap (D14)."""
        if not self.mail.is_full:
            self.session.boundary()

    def _post_watched(self) -> None:
        if lines := self._watched.take():
            self.mail.post(Item(lines.removesuffix("\n"), False))

    async def _until(self, is_over: Callable[[], bool], timeout: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not is_over():
                    await self._changed.wait()
        return is_over()

    def _ring(self) -> None:
        """The descriptor stays readable until a boundary, so a `wait` asks for it anew each time."""
        self._loop.remove_reader(self._due)
        self._stir()

    def _stir(self) -> None:
        """Have whoever waits look again."""
        self._changed.set()
        self._changed.clear()

    def _hear(self, event: Event) -> None:
        self._jobs.hear(event)
        if isinstance(event, Died) and not self._is_closing:
            self._loop.call_soon_threadsafe(self._stir)

    def _running(self) -> str:
        now = monotonic()
        lines = [
            f"  {self._named(worker.id, worker.label)}: {elapsed_text(now - worker.born)}"
            + (", being cancelled" if worker.cancelled else "")
            for worker in self.session.running()
        ]
        return both_ends("\n".join(["Running:", *lines])) if lines else "No worker is running."

    def _named(self, worker: int, label: str) -> str:
        name = self._names.get(worker)
        return f"worker {worker} '{visible(label[:80])}'" + (f" (${name})" if name else "")


class _Witness:
    """A port that notes whose batches it has pulled forward."""

    def __init__(self, inner: Port) -> None:
        self._inner = inner
        self.awaited: dict[int, None] = {}

    def join(self, handles: Sequence[WorkerRef], scope: Cancellation) -> tuple[int, Report]:
        index, report = self._inner.join(handles, scope)
        self.awaited[handles[index].id] = None
        return index, report

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)
