"""The session: one shell's state, its workers, and the turns and boundaries that its front end calls for."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from threading import TIMEOUT_MAX, RLock
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

from ralx.host.cards import Card, Io, decode
from ralx.host.config import SessionConfig
from ralx.host.dispatch import Announced, Entered, EventDispatcher, Observer
from ralx.host.display import BoundaryTurn, Display, NotShown
from ralx.host.notices import boundary_turn
from ralx.host.preload import ON_DEMAND
from ralx.library.catalogue import NATIVES, SIGNATURES
from ralx.runtime.bindings import Bindings
from ralx.runtime.calls import apply
from ralx.runtime.compile.programs import CompiledProgram
from ralx.runtime.context import Context, ShellState
from ralx.runtime.errors import Exit, Failure, cancellation, caught
from ralx.runtime.process import orphans
from ralx.runtime.process.streams import PrefixSink, Sink
from ralx.runtime.values import Map, Value
from ralx.syntax.source import Source
from ralx_workers import (
    BoundaryPort,
    Cancellation,
    Cause,
    Data,
    Delivery,
    ExecutorFault,
    HandOver,
    Port,
    Refused,
    Surfaced,
    Via,
    WorkerInfo,
)
from ralx_workers.host.supervisor import Supervisor
from ralx_workers.system import Wakeup

if TYPE_CHECKING:
    from ralx.runtime.terminal.foreground import Foreground
    from ralx_workers.client.named_session import NamedSession


class Stdio(NamedTuple):
    stdin: int | None
    stdout: Sink
    stderr: Sink
    terminal: "Foreground | None" = None
    inherited: tuple[int, ...] = ()
    """Further descriptors that the run's unconfined commands get."""


class Result(NamedTuple):
    """How one run ended."""

    status: int
    value: Value = None
    failure: Failure | None = None
    exited: bool = False

    @staticmethod
    def cancelled(cause: Cause) -> "Result":
        return Result(cause.status, failure=cancellation(cause))


class Loan(NamedTuple):
    """A boundary turn that is still in the inbox. Ending the `hand_over` gives it back."""

    turn: BoundaryTurn
    delivery: Delivery
    hand_over: HandOver


class HostSession:
    """Any thread may use it. One turn runs at a time, and a boundary only between turns."""

    def __init__(
        self,
        display: Display,
        config: SessionConfig,
        observers: Sequence[Observer] = (),
        boundary: BoundaryPort | None = None,
    ) -> None:
        """It raises `OSError` if the event log cannot be opened, and `Refused` if it cannot connect.

        In a sub-agent's worker, `boundary` replaces the supervisor, and the host's rules and log apply. The
        display is then given only boundary turns, and their cards go into the worker's batch.
        """
        self.config = config
        self.shell = config.shell
        """What the next run starts from. A front end may replace it between runs."""
        self.trusted_env: Mapping[str, str] | None = None
        """If set, `shell.env` may come from a confined file, and a program outside the grant gets this."""
        self.bindings = Bindings()
        self._turn_lock = RLock()
        self._port: Port | None = None
        self._network = ""
        self._log = None
        if config.events is not None:
            from ralx.host.log.writer import EventLog

            self._log = EventLog(config.events, display.warn)
            observers = [self._log.observe, *observers]
        self._dispatcher = EventDispatcher(display, observers)
        self._never_due: Wakeup | None = None
        """Set while the display cannot write, so that a prompt is not woken for the same turn for ever."""
        try:
            self.named = None if boundary else self._attach(config, display.warn)
            """The named session, if it is attached to one. Any call may then raise `Refused`."""
            self._boundary: BoundaryPort = boundary or self.named or self._supervise(config)
        except BaseException:
            if self._log is not None:
                self._log.close()
            raise
        self._network = self._boundary.port(self._dispatcher.show).network

    def reopen(self, config: SessionConfig, warn: Callable[[str], None]) -> None:
        """Take other rules or another attachment, before any spawn. After `Refused`, nothing has changed."""
        named = self._attach(config, warn)
        old, self._boundary = self._boundary, named or self._supervise(config)
        self.config, self.named = config, named
        old.close(None)
        orphans.close_helpers(self._network)
        self._network = self._boundary.port(self._dispatcher.show).network

    def observe(self, observer: Observer) -> None:
        """Tell it of the events from now on."""
        self._dispatcher.add(observer)

    def compile(self, source: Source) -> CompiledProgram:
        """Check a program against the bindings so far. It raises `StaticError`."""
        return CompiledProgram(source, self.bindings, self.shell.handlers, SIGNATURES, NATIVES)

    @contextmanager
    def turn(self, text: str, wrap: Callable[[Port], Port] = lambda port: port) -> Iterator[None]:
        """A user's turn, of any number of runs, with the port that `wrap` makes. No boundary comes in it."""
        with self._turn_lock:
            self._dispatcher.publish(Entered(text))
            outer, self._port = self._port, wrap(self._boundary.port(self._dispatcher.show))
            try:
                yield
            finally:
                self._port = outer

    def run(
        self, program: CompiledProgram, stdio: Stdio, scope: Cancellation, trail: list[Map] | None = None
    ) -> Result:
        """One run of the current turn. What it observes for an audit is added to `trail`."""
        assert self._port is not None, "a run belongs to a turn"
        source = program.source
        # The program is first in the chain of loading modules. It is "" there if it is not in a file.
        loading = (os.path.realpath(source.name) if source.is_file else "",)
        shell = self.shell._replace(loading=loading, run=os.urandom(16).hex())
        with scope.child() as own:
            cx = Context(shell, self._port, own, stdio.stdin, stdio.stdout, stdio.stderr)
            cx.trail, cx.terminal, cx.inherited = trail, stdio.terminal, stdio.inherited
            if stdio.terminal is not None:
                stdio.terminal.run = own
            try:
                result = self._result(lambda: program.run(cx, 0))
            finally:
                self.shell = cx.shell()._replace(loading=())
        # Cancellation is sticky: recovering from it cannot make the run succeed.
        cause = scope.cause or own.cause
        if cause is not None and (result.failure is None or result.failure.cause is not cause):
            return Result.cancelled(cause)
        return result

    def run_hook(self, block: Value, stdio: Stdio, scope: Cancellation) -> Result:
        """Force a block of the front end's own, such as a prompt.

        This is not a turn. It leaves the shell's state unchanged, and its commands are not shown or logged.
        """

        def show_cards(surfaced: Surfaced, via: Via) -> None:
            if isinstance(decode(surfaced), Card):
                self._dispatcher.show(surfaced, via)

        shell = self.shell._replace(loading=("",), run=os.urandom(16).hex())
        with scope.child() as own:
            cx = Context(shell, self._boundary.port(show_cards), own, stdio.stdin, stdio.stdout, stdio.stderr)
            return self._result(lambda: apply(cx, 0, block))

    def port(self, show: Callable[[Card | Io], None]) -> Port:
        """A port for use outside any turn. What it pulls forward goes to `show`, and not to the display."""
        return self._boundary.port(partial(self._dispatcher.show, show=show))

    def context(self, shell: ShellState, scope: Cancellation) -> Context:
        """For finding and reading files outside any turn. It has no input, and its output is dropped."""
        return Context(shell, self.port(lambda _: None), scope, None, PrefixSink(0), PrefixSink(0))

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
                count, self._never_due = self._boundary.deliver(self._dispatcher.announce), None
                if count:
                    return count
            except NotShown:
                self._never_due = self._never_due or Wakeup()
                if timeout is None:
                    self._outlast_own_workers(scope or Cancellation())
                break
            finally:
                self._turn_lock.release()
            if left() == 0 or not self._boundary.wait(left(), scope):
                break
        return 0

    def borrow(self) -> Loan | None:
        """Lend the first due turn to a front end that learns only later whether it was shown."""
        if not self._turn_lock.acquire(blocking=False):
            return None
        hand_over, loan = self._boundary.hand_over(), None
        try:
            hand_over.borrow(most=1)
            if delivery := hand_over.next():
                loan = Loan(boundary_turn(delivery), delivery, hand_over)
            return loan
        finally:
            self._turn_lock.release()
            if loan is None:
                hand_over.end()

    def acknowledge(self, loan: Loan) -> None:
        self._dispatcher.publish(Announced(loan.turn, loan.delivery.values))
        loan.hand_over.taken = 1
        loan.hand_over.end()

    def fileno(self, *, quiet: bool = True) -> int:
        """Readable while a boundary turn may be due. Without `quiet`, a cancellation's does not count."""
        return self._never_due.fd if self._never_due else self._boundary.fileno(quiet=quiet)

    def running(self) -> list[WorkerInfo]:
        return self._boundary.running()

    def finished(self) -> list[WorkerInfo]:
        return self._boundary.finished()

    def mask_log(self, mask: Callable[[Data], Data]) -> None:
        """Pass the fields of the event log's later records through `mask`."""
        if self._log is not None:
            self._log.mask = mask

    def read_log(self, worker: int) -> bytes:
        return self._boundary.read_log(worker)

    def restart(self, worker: int) -> WorkerInfo:
        return self._boundary.restart(worker)

    def cancel(self, worker: int) -> None:
        self._boundary.cancel(worker)

    def clear(self, *, cancel: bool = True) -> None:
        self._boundary.clear(cancel)

    def close(self, *, deliver: bool) -> None:
        """Stop every worker. Their batches go to the display if `deliver`, and else are logged as dropped.

        In a named session it only leaves: the workers go on, and their batches are for whoever asks.
        """
        try:
            self._boundary.close(self._dispatcher.announce if deliver else None)
        finally:
            orphans.close_helpers(self._network)
            if self._log is not None:
                self._log.close()

    def _supervise(self, config: SessionConfig) -> BoundaryPort:
        preload = (*ON_DEMAND, *config.preload)
        supervisor = Supervisor(self._dispatcher.publish, config.rules, preload, grant=config.shell.grant)
        try:
            supervisor.reach_cluster()
        except BaseException:
            supervisor.close(None)
            raise
        return supervisor

    def _attach(self, config: SessionConfig, warn: Callable[[str], None]) -> "NamedSession | None":
        if config.attachment is None:
            return None
        from ralx.host.named import attach

        return attach(
            **config.attachment._asdict(), warn=warn, rules=config.rules, observe=self._dispatcher.publish
        )

    def _outlast_own_workers(self, scope: Cancellation) -> None:
        """A wait on the boundary would end at once, for the turn that cannot be shown."""
        assert self.named is not None
        while own := [worker for worker in self.running() if worker.is_own and not worker.in_service]:
            for worker in own:
                with suppress(Refused):  # It has ended, and is not kept.
                    self.named.follow_log(worker.id, lambda _: None, scope, to_its_end=True)

    def _result(self, evaluate: Callable[[], Value]) -> Result:
        try:
            return Result(0, evaluate())
        except Exit as escape:
            return Result(escape.status, exited=True)
        except ExecutorFault:
            raise
        except Exception as error:
            failure = self._with_hint(caught(error))
            return Result(failure.status, failure=failure)

    def _with_hint(self, failure: Failure) -> Failure:
        if failure.reason.tag == "not-found" and failure.cmd and not failure.hint:
            from ralx.host.not_found import missing_command

            known = ["echo", *NATIVES, *self.bindings.values]
            failure.hint = missing_command(
                failure.cmd, known, self.shell.env.get("PATH", ""), failure.location
            )
        if self.shell.grant:
            from ralx.runtime.grants.remedies import explain_removal

            explain_removal(failure, self.shell.grant, self.shell.env)
        return failure
