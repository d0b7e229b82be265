"""The session as a Python program sees it: runs and turns come back as values."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from threading import TIMEOUT_MAX, RLock, Timer
from typing import Any, Literal, Self, TypeVar

from ralx.api import convert, forward_output, handle
from ralx.api.handle import Handle, Profiles
from ralx.api.turn_thread import TurnThread
from ralx.host import session
from ralx.host.cards import Card, Io
from ralx.host.display import BoundaryTurn
from ralx.runtime.process.streams import CAPTURE_LIMIT, PrefixSink
from ralx.syntax.diagnostics import Diagnostic, StaticError
from ralx.syntax.source import Source
from ralx_workers import Born, Cancellation, Cause, Cleared, Died, Event, Limits, Output, Port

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
    """None for a `notify`."""
    cards: list[Any]


class Session:
    """A ral shell whose bindings and workers last from run to run. Close it, or use it in a `with`."""

    def __init__(
        self,
        *,
        ceiling: float = session.CEILING,
        events: str | os.PathLike[str] | None = None,
        max_workers: int | None = None,
        memory: int | str | None = None,
        max_processes: int | None = None,
        capabilities: Profiles = (),
        preload: Sequence[str] = (),
    ) -> None:
        """`memory`, in bytes or like "512M", and `max_processes` bound each worker's whole tree.

        `capabilities` names the profiles that confine every run and worker, as `--capabilities` does.
        `preload` names modules to import once, in the process that workers are forked from.
        """
        self._inbox = _Collected()
        self._turn = RLock()
        self._turn_thread = TurnThread()
        self._is_closed = False
        self._running: Cancellation | None = None
        self._pid = os.getpid()
        self._session = _Host(
            self._inbox,
            ceiling=ceiling,
            events=events,
            max_workers=max_workers,
            memory=handle.size_of(memory),
            max_processes=max_processes,
            grant=handle.grant_of(capabilities),
            preload=handle.modules_of(preload),
        )

    def run(self, code: str, *, timeout: float | None = None) -> Run:
        """Run ral code as one turn, with empty input. After `timeout` seconds it stops with status 124."""
        if not isinstance(code, str):
            raise TypeError(f"ral code must be a string, not a value of type {type(code).__name__}")
        with self._turn:
            self._check_open()
            return self._turn_thread.call(lambda scope: self._run(code, timeout, scope), unwinds=True)

    def bind(self, name: str, value: object) -> None:
        """Give later runs `$name`: a copy of a scalar, path or bytes, or of lists and dicts of them."""
        scheme, held = convert.binding(name, value)
        with self._turn:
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
    ) -> Handle[T]:
        """Call `function(*args)` in a process of its own, in the present directory and environment.

        `timeout`, `memory` and `max_processes` replace the session's ceiling and limits for this worker.
        `capabilities` can only narrow the session's.
        """
        limits = Limits(timeout, handle.size_of(memory), max_processes)
        grant = self._session.grant + handle.grant_of(capabilities)
        label = _CallableLabel(handle.label_of(function, label))
        return handle.start(self._connect, function, args, label, limits, grant)

    def boundary(self, timeout: float | None = 0) -> list[Turn]:
        """The turns that are due. If none is and a worker is live, wait up to `timeout` for the first."""
        inbox = self._inbox

        def gather(scope: Cancellation) -> None:
            if not self._is_closed:
                self._session.boundary(0 if inbox.turns else timeout, scope)

        self._turn_thread.call(gather, unwinds=False)
        turns: list[Turn] = []
        try:
            with inbox.lock:
                turns, inbox.turns = inbox.turns, []
            return turns
        except BaseException:
            inbox.turns[:0] = turns
            raise

    def clear(self, cancel: bool = True) -> None:
        """Forget the workers so far: none of their cards or notices will be shown. Bindings stay."""
        self._session.clear(cancel=cancel)
        self._inbox.turns.clear()

    def close(self) -> None:
        """Stop every worker, and a run on another thread. What is undelivered is logged as dropped."""
        self._is_closed = True
        try:
            if (running := self._running) is not None and os.getpid() == self._pid:
                running.cancel(Cause.TERMINATED)
                with self._turn:  # Its cleanups may still need workers and the log.
                    pass
        finally:
            self._turn_thread.close()
            self._session.close(deliver=False)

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
            timer = (
                None if timeout is None else Timer(min(timeout, TIMEOUT_MAX), scope.cancel, [Cause.TIMED_OUT])
            )
            cards = self._inbox.cards = []
            try:
                self._running = scope
                self._check_open()
                if timer is not None:
                    timer.start()
                result = self._session.run(program, session.Stdio(None, out, err), scope)
            finally:
                self._running = None
                if timer is not None and timer.is_alive():
                    timer.cancel()
                    timer.join()
        error = _described(result.failure.diagnostics()) if result.failure else None
        return Run(result.status, convert.to_python(result.value), _kept(out), _kept(err), error, cards)

    def _check_open(self) -> None:
        if self._is_closed:
            raise RuntimeError("this ralx session is closed")

    def _connect(self, cards: list[Any]) -> Port:
        return self._session.port(lambda item: cards.extend(_cards([item])))


class _CallableLabel(str):
    """Tells a callable from a block when it is born, which is before `spawn` has its id."""


class _Host(session.HostSession):
    """Passes on what callables print as it is, where a `watch`ed block's lines get its label."""

    def __init__(self, display: "_Collected", **settings: Any) -> None:
        self._callables: set[int] = set()
        super().__init__(display, **settings)

    def _observe(self, event: Event) -> None:
        match event:
            case Born() if isinstance(event.label, _CallableLabel) or event.parent in self._callables:
                self._callables.add(event.worker)
                event = event._replace(label=str(event.label))
            case Output(watched=True) if event.worker in self._callables:
                forward_output.write(event.stream, event.data)
                return
            case Died():
                self._callables.discard(event.worker)
            case Cleared():
                self._callables.clear()
        super()._observe(event)


class _Collected:
    """A display that keeps things until the program asks."""

    def __init__(self) -> None:
        self.cards: list[Any] = []
        self.turns: list[Turn] = []
        self.lock = RLock()

    def show(self, item: Card | Io) -> None:
        self.cards += _cards([item])

    def announce(self, turn: BoundaryTurn) -> None:
        outcome = turn.outcome.kind if turn.outcome else None
        with self.lock:
            self.turns.append(Turn(turn.notice, str(turn.label), outcome, _cards(turn.items)))

    def watched(self, lines: bytes) -> None:
        forward_output.write("stdout", lines)

    def warn(self, message: str) -> None:
        warnings.warn(message, RuntimeWarning, stacklevel=1)


def _cards(items: list[Card | Io]) -> list[Any]:
    return [convert.to_python(item.value) for item in items if isinstance(item, Card)]


def _kept(sink: PrefixSink) -> bytes:
    return sink.marked(b"\n[%d more bytes were lost]\n")


def _described(diagnostics: tuple[Diagnostic, ...]) -> str:
    lines = []
    for item in diagnostics:
        place = item.location
        lines.append(f"{place.script}:{place.line}:{place.col}: {item.message}" if place else item.message)
        lines += [f"hint: {item.hint}"] if item.hint else []
    return "\n".join(lines)
