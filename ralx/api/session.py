"""The session as a Python program sees it: runs and turns come back as values."""

import atexit
import logging
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from threading import RLock
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from ralx.api import convert, forward_output
from ralx.api.handle import Handle, Needs, start
from ralx.api.options import Place, Profiles, Resources, grant_of, label_of, modules_of, placed, size_of
from ralx.api.packing import Packer
from ralx.api.turn_thread import TurnThread
from ralx.host.cards import Card, Io
from ralx.host.config import Attachment, SessionConfig, starting_shell
from ralx.host.display import BoundaryTurn
from ralx.host.session import HostSession, Result, Stdio
from ralx.runtime.process.streams import CAPTURE_LIMIT, PrefixSink
from ralx.syntax.diagnostics import Diagnostic, StaticError
from ralx.syntax.source import Source
from ralx_workers import (
    BACKOFF,
    CEILING,
    LOST_AFTER,
    Cancellation,
    Cancelled,
    Cause,
    Limits,
    Port,
    Refused,
    Rules,
    SpawnOptions,
)

if TYPE_CHECKING:
    from ralx.api.clusters import ClusterLike

T = TypeVar("T")


@dataclass(frozen=True)
class Run:
    """One finished run."""

    status: int
    value: Any
    stdout: bytes
    stderr: bytes
    error: str | None
    """Why the run was refused or failed, with the place."""
    cards: list[Any]
    """What it surfaced, and what its `await`s pulled forward."""


@dataclass(frozen=True)
class Turn:
    """A worker's delivery."""

    notice: str
    label: str
    outcome: Literal["ok", "err", "panic"] | None
    """None for a `notify`, and for the notice that a job is ready."""
    cards: list[Any]


class Session:
    """A ral shell whose bindings and workers last from run to run. Close it, or use it in a `with`."""

    def __init__(
        self,
        *,
        name: str | None = None,
        ceiling: float = CEILING,
        events: str | os.PathLike[str] | None = None,
        max_workers: int | None = None,
        memory: int | str | None = None,
        max_processes: int | None = None,
        capabilities: Profiles = (),
        preload: Sequence[str] = (),
        cluster: "ClusterLike | None" = None,
        lost_after: float = LOST_AFTER,
    ) -> None:
        """`memory`, in bytes or like "512M", and `max_processes` bound each worker's whole tree.

        `capabilities` are the profiles and `Grant`s that confine every run and worker.
        `preload` names modules to import once, in the process that workers are forked from.
        With a `name` it attaches to that named session, whose workers go on after the program has left.
        With a `cluster`, workers run on its machines. One that is silent for `lost_after` seconds is lost.
        """
        attachment = None if name is None else _attachment(name, preload)
        self._display = _BufferedDisplay(logs_warnings=cluster is not None)
        self._packer = Packer()
        self._turn_lock = RLock()
        self._turn_thread = TurnThread()
        self._is_closed = False
        self._running: Cancellation | None = None
        self._pid = os.getpid()
        limits = Limits(ceiling, size_of(memory), max_processes)
        # Only the default itself, and not an equal number, leaves services with no ceiling.
        rules = Rules(limits, max_workers, binds_services=ceiling is not CEILING).checked()
        modules = tuple(modules_of(preload))
        self._dask_object = cluster
        """A cluster object closes once it is garbage."""
        if cluster is not None:
            from ralx.api.clusters import cluster_of

            rules = rules._replace(cluster=cluster_of(cluster, lost_after, modules))
        shell = starting_shell(grant=grant_of(capabilities, cluster is not None))
        config = SessionConfig(shell, rules, events, modules, attachment)
        with _refusing():
            self._session = HostSession(self._display, config, [forward_output.observe])
        if self._session.named:
            atexit.register(self._say_what_stays)

    def run(self, code: str, *, timeout: float | None = None) -> Run:
        """Run ral code as one turn, with empty input. After `timeout` seconds it stops with status 124."""
        if not isinstance(code, str):
            raise TypeError(f"ral code must be a string, not a value of type {type(code).__name__}")
        with self._turn_lock:
            self._check_open()
            return self._turn_thread.call(lambda scope: self._run(code, timeout, scope), has_cleanups=True)

    def bind(self, name: str, value: object) -> None:
        """Give later runs `$name`: a copy of a scalar, path or bytes, or of lists and dicts of them."""
        scheme, held = convert.binding(name, value)
        with self._turn_lock:
            self._check_open()
            self._session.bindings.define(name, scheme, held)

    def spawn(
        self,
        function: Callable[..., T],
        /,
        *args: Any,
        label: str | None = None,
        timeout: float | None = None,
        memory: int | str | None = None,
        max_processes: int | None = None,
        capabilities: Profiles = (),
        retries: int = 0,
        backoff: float = BACKOFF,
        needs: Needs | None = None,
        on: Place | None = None,
        resources: Resources | None = None,
    ) -> Handle[T]:
        """Call `function(*args)` in a process of its own, in the present directory and environment.

        `timeout`, `memory` and `max_processes` replace the session's ceiling and limits for this worker.
        `capabilities` can only narrow the session's.
        After a failure, a crash or a timeout it is called again, up to `retries` times. The first pause is
        `backoff` seconds, and each later one twice as long. It starts once all of `needs` have succeeded.
        With a cluster it goes to a machine that has the `resources`, unless `on` is "here".
        """
        limits = Limits(timeout, size_of(memory), max_processes)
        options = SpawnOptions(label_of(function, label), limits=limits, retries=retries, backoff=backoff)
        grant = self._session.config.shell.grant + grant_of(capabilities, self._dask_object is not None)
        return start(
            self._connect, self._packer, function, args, placed(options, on, resources), grant, needs
        )

    def boundary(self, timeout: float | None = 0) -> list[Turn]:
        """The turns that are due. If none is and a worker is live, wait up to `timeout` for the first."""
        display = self._display

        def gather(scope: Cancellation) -> None:
            try:
                if not self._is_closed:
                    self._session.boundary(0 if display.turns else timeout, scope)
            except Refused as refusal:
                if not (self._is_closed or display.turns):  # Another thread may close it during the wait.
                    raise RuntimeError(str(refusal)) from None

        self._turn_thread.call(gather, has_cleanups=False)
        turns: list[Turn] = []
        try:
            with display.lock:
                turns, display.turns = display.turns, []
            return turns
        except BaseException:
            display.turns[:0] = turns
            raise

    def clear(self, cancel: bool = True) -> None:
        """Forget the workers so far: none of their cards or notices will be shown. Bindings stay."""
        with _refusing():
            self._session.clear(cancel=cancel)
        self._display.turns.clear()

    def close(self) -> None:
        """Stop every worker, and a run on another thread. What is undelivered is logged as dropped.

        In a named session no worker is stopped, and what is undelivered stays due.
        """
        self._is_closed = True
        try:
            if (running := self._running) is not None and os.getpid() == self._pid:
                running.cancel(Cause.TERMINATED)
                with self._turn_lock:  # Its cleanups may still need workers and the log.
                    pass
        finally:
            self._turn_thread.close()
            if self._session.named:
                atexit.unregister(self._say_what_stays)
                self._say_what_stays()
            self._session.close(deliver=False)
            self._packer.close()

    def _say_what_stays(self) -> None:
        from ralx.host.leaving import say_what_stays

        if os.getpid() == self._pid:
            say_what_stays(self._session, logging.getLogger("ralx").warning)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, code: str, timeout: float | None, scope: Cancellation) -> Run:
        out, err = PrefixSink(CAPTURE_LIMIT), PrefixSink(CAPTURE_LIMIT)
        with self._session.turn(code), scope:
            try:
                program = self._session.compile(Source(code, "<run>"))
            except StaticError as refusal:
                return Run(refusal.status, None, b"", b"", _described(refusal.diagnostics), [])
            cards = self._display.cards = []
            try:
                self._running = scope
                self._check_open()
                with scope.with_timeout(timeout) as timed:
                    result = self._session.run(program, Stdio(None, out, err), timed)
                    try:
                        value = None if result.value is None else convert.to_python(result.value, timed)
                    except Cancelled as stop:
                        result, value = Result.cancelled(stop.cause), None
            finally:
                self._running = None
        error = _described(result.failure.diagnostics()) if result.failure else None
        return Run(result.status, value, _kept(out), _kept(err), error, cards)

    def _check_open(self) -> None:
        if self._is_closed:
            raise RuntimeError("this ralx session is closed")

    def _connect(self, cards: list[Any]) -> Port:
        return self._session.port(lambda item: cards.extend(_cards([item])))


class _BufferedDisplay:
    """A display that keeps cards and turns until the program asks for them."""

    def __init__(self, *, logs_warnings: bool) -> None:
        """`warnings` would not say for a second time why workers wait for a cluster, but a logger does."""
        self._logs_warnings = logs_warnings
        self.cards: list[Any] = []
        self.turns: list[Turn] = []
        self.lock = RLock()

    def show(self, item: Card | Io) -> None:
        self.cards += _cards([item])

    def announce(self, turn: BoundaryTurn) -> None:
        outcome = turn.outcome.kind if turn.outcome else None
        with self.lock:
            self.turns.append(Turn(turn.notice, turn.label, outcome, _cards(turn.items)))

    def watched(self, lines: bytes) -> None:
        forward_output.write("stdout", lines)

    def warn(self, message: str) -> None:
        if self._logs_warnings:
            logging.getLogger("ralx").warning("ralx: %s", message)
        else:
            warnings.warn(message, RuntimeWarning, stacklevel=1)


def _attachment(name: str, preload: Sequence[str]) -> Attachment:
    from ralx_workers.wire.session_folder import SessionFolder

    if not isinstance(name, str):
        raise TypeError(f"a session's name must be a string, not a value of type {type(name).__name__}")
    if preload:
        raise ValueError("a named session takes no `preload`, since all its front ends share one launcher")
    with _refusing(ValueError):
        SessionFolder.named(name)
    return Attachment(name, waits_for_all=True)


@contextmanager
def _refusing(kind: type[Exception] = RuntimeError) -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        raise kind(str(refusal)) from None


def _cards(items: Sequence[Card | Io]) -> list[Any]:
    cards: list[Any] = convert.to_python(
        [item.value for item in items if isinstance(item, Card)], Cancellation()
    )
    return cards


def _kept(sink: PrefixSink) -> bytes:
    return sink.marked(b"\n[%d more bytes were lost]\n")


def _described(diagnostics: tuple[Diagnostic, ...]) -> str:
    lines = []
    for item in diagnostics:
        place = item.location
        lines.append(f"{place.script}:{place.line}:{place.col}: {item.message}" if place else item.message)
        lines += [f"  │ {line}" for line in item.output]
        lines += [f"hint: {item.hint}"] if item.hint else []
    return "\n".join(lines)
