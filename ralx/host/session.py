"""The session: one shell's state, its workers, and the turns and boundaries that its front end calls for."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import TIMEOUT_MAX, RLock
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

from ralx.host.cards import Card, Io, decode
from ralx.host.dispatch import EventDispatcher
from ralx.host.display import Display
from ralx.host.not_found import missing_command
from ralx.library.catalogue import FAMILIES, NATIVES, SIGNATURES
from ralx.runtime import environment
from ralx.runtime.bindings import Bindings
from ralx.runtime.calls import apply
from ralx.runtime.compile.programs import CompiledProgram
from ralx.runtime.context import RECURSION_LIMIT, Context, ShellState
from ralx.runtime.errors import Exit, Failure, cancellation, caught
from ralx.runtime.process import orphans
from ralx.runtime.process.streams import Sink
from ralx.runtime.values import Map, Value
from ralx.syntax.source import Source
from ralx_workers import Cancellation, Event, Port, Surfaced, Via, WorkerInfo
from ralx_workers.host.supervisor import Supervisor

if TYPE_CHECKING:
    from ralx.host.bus import Bus
    from ralx.host.log.writer import Log
    from ralx.runtime.terminal.foreground import Foreground
    from ralx_workers.sandbox.policy import Grant
    from ralx_workers.worker.boundary import WorkerBoundary

CEILING = 3600.0
GRACE = 2.0

_PRELOAD = tuple(
    f"ralx.runtime.{name}"
    for name in ("control", "values.operators", "process.pipelines", "process.processes")
)
"""What generated code calls besides builtins, so that no worker imports it for itself."""


class Stdio(NamedTuple):
    stdin: int | None
    stdout: Sink
    stderr: Sink
    terminal: "Foreground | None" = None


class Result(NamedTuple):
    """How one run ended."""

    status: int
    value: Value = None
    failure: Failure | None = None
    exited: bool = False


class HostSession:
    """Any thread may use it. One turn runs at a time, and a boundary only between turns."""

    def __init__(
        self,
        display: Display,
        *,
        ceiling: float = CEILING,
        events: str | os.PathLike[str] | None = None,
        max_workers: int | None = None,
        memory: int | None = None,
        max_processes: int | None = None,
        args: Sequence[str] = (),
        recursion_limit: int = RECURSION_LIMIT,
        grant: "Grant" = (),
        bus: "Bus | None" = None,
        preload: Sequence[str] = (),
        families: Sequence[str] = FAMILIES,
        grace: float = GRACE,
        clock: Callable[[], float] = monotonic,
        listen: Callable[[Event], None] | None = None,
        log: "Log | None" = None,
        shell: ShellState | None = None,
        boundary: "WorkerBoundary | None" = None,
    ) -> None:
        """Without a `bus`, the tabs' streams are muted. `grace` and `clock` are the supervisor's.

        `listen` hears each event once it is logged, on the terms of the supervisor's `observe`.
        `log` takes the records where there is no `events` file.
        `families` of builtins are imported once, in the launcher. A worker imports any other that it needs.
        `shell` takes the place of this process's directory and environment.
        In a worker, its `boundary` takes the place of a supervisor. The limits, the log and the bus are then
        the host's, and the display hears only of boundary turns, whose cards are in the worker's batch.
        """
        self._dispatcher = EventDispatcher(display, bus, log, listen)
        self.ceiling = ceiling
        self.grant = grant
        """What every run and worker of this session is confined by."""
        self.shell = shell or ShellState(
            _working_directory(), environment.seed(os.environ), tuple(args), recursion_limit, grant=grant
        )
        """What the next run starts from. A front end may replace it between runs."""
        self.bindings = Bindings()
        self._turn_lock = RLock()
        self._port: Port | None = None
        self._supervisor = boundary or Supervisor(
            observe=self._observe,
            ceiling=ceiling,
            memory=memory,
            max_processes=max_processes,
            grace=grace,
            max_workers=max_workers,
            preload=(*_PRELOAD, *families, *preload),
            clock=clock,
        )
        if events is not None:
            from ralx.host.log import writer

            self._dispatcher.log = writer.EventLog(events, display.warn)

    def compile(self, source: Source) -> CompiledProgram:
        """Check a program against the bindings so far. It raises `StaticError`."""
        return CompiledProgram(source, self.bindings, self.shell.handlers, SIGNATURES, NATIVES)

    @contextmanager
    def turn(self, text: str) -> Iterator[None]:
        """A user's turn, of any number of runs. No boundary comes until it ends."""
        with self._turn_lock:
            self._dispatcher.record("turn", source="user", text=text)
            outer, self._port = self._port, self._supervisor.port(self._dispatcher.show)
            try:
                yield
            finally:
                self._port = outer

    def run(
        self,
        program: CompiledProgram,
        streams: Stdio,
        scope: Cancellation,
        trail: list[Map] | None = None,
        port: Port | None = None,
    ) -> Result:
        """One run of the current turn. What it observes for an audit is added to `trail`.

        A `port` takes the place of the turn's own.
        """
        assert self._port is not None, "a run belongs to a turn"
        source = program.source
        # The program heads the chain of loads, as "" if it is in no file.
        shell = self.shell._replace(loading=(os.path.realpath(source.name) if source.is_file else "",))
        with scope.child() as own:
            cx = Context(shell, port or self._port, own, streams.stdin, streams.stdout, streams.stderr)
            cx.trail, cx.terminal = trail, streams.terminal
            if streams.terminal is not None:
                streams.terminal.run = own
            try:
                result = self._result(lambda: program.run(cx, 0))
            finally:
                self.shell = cx.shell()._replace(loading=())
        # Cancellation is sticky: recovering from it cannot make the run succeed.
        cause = scope.cause or own.cause
        if cause is not None and (result.failure is None or result.failure.cause is not cause):
            return Result(cause.status, failure=cancellation(cause))
        return result

    def run_hook(self, block: Value, streams: Stdio, scope: Cancellation) -> Result:
        """Force a block of the front end's own, such as a prompt.

        It is no turn, it leaves the shell's state as it was, and its commands are neither shown nor logged.
        """

        def frame(surfaced: Surfaced, via: Via) -> None:
            if isinstance(decode(surfaced), Card):
                self._dispatcher.show(surfaced, via)

        shell, port = self.shell._replace(loading=("",)), self._supervisor.port(frame)
        with scope.child() as own:
            cx = Context(shell, port, own, streams.stdin, streams.stdout, streams.stderr)
            return self._result(lambda: apply(cx, 0, block))

    def port(self, show: Callable[[Card | Io], None]) -> Port:
        """A port for use outside any turn. What it pulls forward goes to `show`, and not to the display."""

        def frame(surfaced: Surfaced, via: Via) -> None:
            show(item := decode(surfaced))
            self._dispatcher.record_shown(surfaced, item, via)

        return self._supervisor.port(frame)

    def boundary(self, timeout: float | None = 0, scope: Cancellation | None = None) -> int:
        """Give the display each turn that is due, and count them.

        If none is due and a worker is live, wait up to `timeout` for one. Raises `Cancelled` with `scope`.
        """
        deadline = None if timeout is None else monotonic() + timeout

        def left() -> float | None:
            return None if deadline is None else max(0, deadline - monotonic())

        while self._turn_lock.acquire(
            timeout=-1 if (seconds := left()) is None else min(seconds, TIMEOUT_MAX)
        ):
            try:
                assert self._port is None, "a boundary is no part of a turn"
                if count := self._supervisor.deliver(self._dispatcher.receive):
                    return count
            finally:
                self._turn_lock.release()
            if left() == 0 or not self._supervisor.wait(left(), scope):
                break
        return 0

    def fileno(self) -> int:
        """Readable while a boundary turn may be due, for an idle host to wait on beside input and bus."""
        return self._supervisor.fileno()

    def running(self) -> list[WorkerInfo]:
        return self._supervisor.running()

    def cancel(self, worker: int) -> None:
        self._supervisor.cancel(worker)

    def clear(self, *, cancel: bool = True) -> None:
        self._supervisor.clear(cancel)

    def close(self, *, deliver: bool) -> None:
        """Stop every worker. Their batches go to the display if `deliver`, and else are logged as dropped."""
        try:
            self._supervisor.close(self._dispatcher.receive if deliver else None)
        finally:
            orphans.close_helpers()
            if self._dispatcher.log is not None:
                self._dispatcher.log.close()

    def _observe(self, event: Event) -> None:
        self._dispatcher.observe(event)

    def _result(self, evaluate: Callable[[], Value]) -> Result:
        try:
            return Result(0, evaluate())
        except Exit as escape:
            return Result(escape.status, exited=True)
        except Exception as error:
            failure = self._explained(caught(error))
            return Result(failure.status, failure=failure)

    def _explained(self, failure: Failure) -> Failure:
        if failure.reason.tag == "not-found" and failure.cmd and not failure.hint:
            known = ["echo", *NATIVES, *self.bindings.values]
            failure.hint = missing_command(failure.cmd, known, self.shell.env.get("PATH", ""))
        return failure


def _working_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise FileNotFoundError(2, "it has been removed", "the working directory") from None
