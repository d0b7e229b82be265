"""Runs one script as one turn, delivers what is due at the boundary, and closes the session."""

import os
import signal
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

from ralx.cli.messages import still_running
from ralx.cli.process import owning_children
from ralx.cli.session_flags import SessionFlags
from ralx.cli.signals import cancel_on_signals
from ralx.host.session import HostSession, Result, Stdio
from ralx.runtime.audit import report
from ralx.runtime.compile.programs import CompiledProgram
from ralx.runtime.errors import Failure
from ralx.runtime.process.streams import ready
from ralx.runtime.values import Map, Variant
from ralx.syntax.diagnostics import StaticError
from ralx.syntax.source import Source
from ralx.ui.bars import Bars
from ralx.ui.terminal import Terminal
from ralx_workers import Cancellation, Cancelled, Cause, system

if TYPE_CHECKING:
    from ralx.runtime.terminal.foreground import Foreground

_KEYS = (Cause.INTERRUPTED, Cause.ABORTED)


class ScriptRun(NamedTuple):
    session_flags: SessionFlags
    wait: bool
    check: bool
    dump_ast: bool
    dump_ir: bool
    audit: bool
    pretty: bool

    def run(self, source: Source, args: Sequence[str]) -> int:
        """The process's exit status."""
        terminal = Terminal(verbose=self.session_flags.verbose)
        bars = Bars(terminal)
        session = self.session_flags.open(terminal, bars.observers, args=tuple(args))
        if session.named is not None:
            terminal.insist_on_notices()
        scope = Cancellation()
        with owning_children(session, kill_if=lambda: scope.cause is not None):
            try:
                status = self._perform(session, source, terminal, bars, scope)
            except StaticError as refusal:
                terminal.diagnose(refusal.diagnostics)
                status = refusal.status
        return status if scope.cause is None else scope.cause.status

    def check_all(self, sources: Iterable[Source | None]) -> int:
        """The highest status of these scripts and their modules. None is a script that could not be read."""
        from ralx.host.checking import check_script

        terminal = Terminal()
        session, status, shown = self.session_flags.open(terminal), 0, set()
        with owning_children(session, kill_if=lambda: False):
            for source in sources:
                if source is None:
                    status = max(status, 1)
                    continue
                with _timed("compile", terminal):
                    errors, warnings = check_script(session, source)
                for found in (*warnings, *errors):
                    # Several scripts may load one module, which may be an argument too.
                    at = found.location
                    key = found.message, at and (os.path.realpath(at.script), at.line, at.col)
                    if key not in shown:
                        shown.add(key)
                        terminal.diagnose([found], is_warning=found in warnings)
                status = max([status, *(2 if error.code[0] in "LP" else 1 for error in errors)])
        return status

    def _perform(
        self, session: HostSession, source: Source, terminal: Terminal, bars: Bars, scope: Cancellation
    ) -> int:
        if self.dump_ast or self.dump_ir:
            from ralx.cli.dumps import dump

            terminal.verbatim(dump(source, elaborated=self.dump_ir))
            return 0
        with _timed("compile", terminal):
            program = session.compile(source)
        terminal.diagnose(program.warnings, is_warning=True)
        cancel_on_signals(scope)
        # Once it has freed a block this large, glibc reuses the memory of smaller ones. Until then, a long
        # string that is copied and extended gets new pages each time, at several times the cost of the copy.
        bytes(4 << 20)
        with _timed("run", terminal):
            result = self._turn(session, program, terminal, bars, scope)
        was_stopped = scope.cause is not None
        with _timed("deliver", terminal), suppress(Cancelled), bars.waiting():
            if session.named is not None:
                scope.check()  # The terminal may be closing, and the notices can wait for the next.
            while session.boundary(None if self.wait else 0, scope) and self.wait:
                scope.check()
        if scope.cause in _KEYS and not was_stopped:
            terminal.after_key()
        if scope.cause is None and (running := still_running(session)):
            terminal.warn(f"the script has ended: cancelling {running}; --wait lets workers finish")
        return min(max(result.status, 1 if result.failure else 0), 255)

    def _turn(
        self,
        session: HostSession,
        program: CompiledProgram,
        terminal: Terminal,
        bars: Bars,
        scope: Cancellation,
    ) -> Result:
        trail: list[Map] | None = [] if self.audit else None
        with session.turn(program.source.text, bars.port), _foreground() as lent:
            stdio = Stdio(0, bars.sink(1), bars.sink(2), lent, system.inherited_descriptors())
            result = session.run(program, stdio, scope, trail)
        if trail is not None:
            result, text = self._audited(result, trail, scope)
        if lent is not None and lent.key is not None:
            scope.cancel(lent.key)
        if scope.cause in _KEYS:
            terminal.after_key()
        if trail is not None:
            terminal.verbatim(text)
        elif result.failure is not None and not _is_closed_stdout(result.failure):
            terminal.diagnose(result.failure.diagnostics())
        return result

    def _audited(self, result: Result, trail: list[Map], scope: Cancellation) -> tuple[Result, str]:
        """The report. A cancellation while the run's value is written becomes the run's outcome."""
        from ralx.library.jsontext import encode

        indent = 2 if self.pretty else None
        if result.failure is not None:
            failed = report(Variant("err", result.failure.record()), trail)
            return result, encode(failed, Cancellation(), lossy=True, indent=indent)
        try:
            return result, encode(
                report(Variant("ok", result.value), trail), scope, lossy=True, indent=indent
            )
        except Cancelled as stop:
            return self._audited(Result.cancelled(stop.cause), trail, scope)


def _foreground() -> "AbstractContextManager[Foreground | None]":
    """Lend the terminal only if ralx leads its group. Otherwise a caller or pager would lose it."""
    if not (os.isatty(0) and os.isatty(1) and os.getpgrp() == os.getpid()):
        return nullcontext()
    from ralx.runtime.terminal.foreground import Foreground

    return Foreground(1)


@contextmanager
def _timed(phase: str, terminal: Terminal) -> Iterator[None]:
    start = perf_counter()
    try:
        yield
    finally:
        if "RAL_TIMING" in os.environ:
            terminal.verbatim(f"[timing] {phase:7} {(perf_counter() - start) * 1000:9.3f} ms")


def _is_closed_stdout(failure: Failure) -> bool:
    """Whether the run ended because the reader of stdout exited. That is expected, so it is not reported."""
    if failure.cause is not Cause.READER_GONE and failure.status != 128 + signal.SIGPIPE:
        return False
    return bool(ready(broken=[1], timeout=0))
