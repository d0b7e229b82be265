"""Runs one entry of ral as a turn in the foreground, and shows its value or its error."""

import os
import signal
from contextlib import nullcontext

from ralx.cli.shell.startup import Settings
from ralx.host.session import HostSession, Result, Stdio
from ralx.runtime.errors import Failure
from ralx.runtime.terminal.foreground import Foreground
from ralx.runtime.values import Value
from ralx.syntax.diagnostics import Diagnostic, StaticError
from ralx.syntax.lexer import tokenize
from ralx.syntax.source import Source
from ralx.ui.bars import Bars
from ralx.ui.console import Console
from ralx.ui.layout import Line, visible, width
from ralx.ui.terminal import columns_now, write_all
from ralx.ui.values import value_lines
from ralx_workers import Cancellation, Cause, system

_NAME = "<prompt>"
_PIPED_COLUMNS = 100


def run_entry(
    text: str, session: HostSession, console: Console, bars: Bars, settings: Settings, scope: Cancellation
) -> Result:
    source = Source(text, _NAME)
    try:
        program = session.compile(source)
    except StaticError as refusal:
        console.diagnose(refusal.diagnostics)
        return Result(refusal.status)
    console.diagnose(program.warnings, is_warning=True)
    with session.turn(text, bars.port), Foreground(0) if os.isatty(0) else nullcontext() as terminal:
        stdio = Stdio(0, bars.sink(1), bars.sink(2), terminal, system.inherited_descriptors())
        result = session.run(program, stdio, scope)
    if result.failure is not None and _has_quit_pager(result.failure, text):
        result = Result(0)
    failure = result.failure
    was_interrupted = failure is not None and failure.cause is Cause.INTERRUPTED
    if failure is not None and failure.cause in (Cause.INTERRUPTED, Cause.ABORTED):
        console.after_key()
    else:
        console.fresh_line()
    if failure is not None and not was_interrupted:
        console.diagnose(_without_echo(diagnostic, source) for diagnostic in failure.diagnostics())
    elif result.value is not None:
        _show(result.value, console, settings)
    return result


def _has_quit_pager(failure: Failure, text: str) -> bool:
    """Whether SIGPIPE ended a command that wrote to the terminal, as when the pager that it started is quit.

    It is still an error if some of the entry was left undone, or if the output was going elsewhere.
    """
    if failure.status != 128 + signal.SIGPIPE or failure.reason.tag != "signaled" or not os.isatty(1):
        return False
    place = failure.location
    if place is not None and place.script == _NAME and place.text == text:
        text = text[place.col - 1 :]
    return not any(token.kind in (";", "newline", "}", "|", "redirect") for token in tokenize(text.strip()))


def _without_echo(diagnostic: Diagnostic, source: Source) -> Diagnostic:
    """Drop a location that would underline the whole line just typed, since it tells the user nothing."""
    place = diagnostic.location
    is_entry = place and place.script == _NAME and place.text == source.text
    if place and is_entry and place.width >= len(source.text.strip()):
        return diagnostic._replace(location=None)
    return diagnostic


def _show(value: Value, console: Console, settings: Settings) -> None:
    if isinstance(value, bytes) and not os.isatty(1):
        write_all(1, value)
        return
    prefix = "" if isinstance(value, bytes) else visible(settings.value_prefix)
    columns = columns_now() if os.isatty(1) and os.isatty(2) else _PIPED_COLUMNS
    lines: list[Line] = []
    for line in value_lines(value, columns - width(prefix)):
        lead = ("muted", " " * width(prefix) if lines else prefix)
        lines.append([lead, *[(role or settings.value_color, text) for role, text in line]])
    console.paint(lines, fd=1)
