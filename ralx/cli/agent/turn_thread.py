"""The thread that runs an agent's turns and boundaries, so that the prompt and the tabs stay responsive."""

from collections import deque
from collections.abc import Callable
from threading import Thread

from ralx.cli.agent.display import AgentDisplay
from ralx.host.session import HostSession
from ralx.runtime.process.streams import ready
from ralx.ui.layout import Line, fitted
from ralx.ui.terminal import columns_now
from ralx_workers import Cancellation, Cause, ExecutorFault, system
from ralx_workers.system import Wakeup


class AgentThread:
    """It is the editor's `Activity`. Only the editor's thread calls it."""

    def __init__(
        self,
        session: HostSession,
        display: AgentDisplay,
        run_exchange: Callable[[str, Cancellation], None],
        leaving: Cancellation,
    ) -> None:
        """`run_exchange` delivers due notices, and calls the model if they or the given text need it.

        If the executor fails, this keeps the `fault` and cancels `leaving`.
        """
        self.fault: ExecutorFault | None = None
        self._leaving = leaving
        self._session = session
        self._display = display
        self._run_exchange = run_exchange
        self._queue: deque[str] = deque()
        self._wakeup = Wakeup()
        self._scope: Cancellation | None = None
        self.start()

    def start(self) -> None:
        self._thread_scope = Cancellation()
        self._thread = Thread(target=self._serve, name="ralx-agent", daemon=True)
        system.start_thread(self._thread)

    def stop(self, cause: Cause, grace: float) -> None:
        """Drop what is queued and end the thread. A cleanup that outlasts `grace` is stopped too."""
        self._queue.clear()
        while self._thread.is_alive():
            self._thread_scope.cancel(cause)
            self._thread.join(grace)

    def submit(self, text: str) -> None:
        self._queue.append(text)
        self._wakeup.ring()

    def is_busy(self) -> bool:
        """The queue is read first, because the thread opens its scope before it takes an entry."""
        return bool(self._queue) or self._scope is not None

    def interrupt(self) -> None:
        if (scope := self._scope) is not None:
            scope.cancel(Cause.INTERRUPTED)

    def lines(self) -> list[Line]:
        if not self.is_busy():
            return []
        queued = f" · {len(self._queue)} queued" if self._queue else ""
        status: Line = [("muted", f"… {self._display.doing}{queued} · Ctrl-C stops")]
        row = self._display.unfinished
        return [*([[("", row)]] if row else []), fitted(status, columns_now() - 1)]

    def _serve(self) -> None:
        try:
            self._run_exchanges()
        except ExecutorFault as fault:
            self.fault = fault
            self._leaving.cancel(Cause.TERMINATED)

    def _run_exchanges(self) -> None:
        while True:
            waits = self._wakeup.fd, self._session.fileno(), self._thread_scope.fileno()
            if self._wakeup.fd in ready(*waits, timeout=0 if self._queue else None):
                self._wakeup.silence()
            if self._thread_scope.cause is not None:
                return
            with self._thread_scope.child() as self._scope:
                text = self._next()
                self._display.redraw()
                self._run_exchange(text, self._scope)
            self._scope = None
            self._display.redraw()

    def _next(self) -> str:
        try:
            return self._queue.popleft()
        except IndexError:
            return ""
