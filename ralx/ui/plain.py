"""The plain line mode: the terminal's own editing, or a pipe. It reads no byte past the entry's end."""

import os
from collections.abc import Callable
from typing import Protocol

from ralx.runtime.process.streams import ready
from ralx.ui.console import Console
from ralx.ui.layout import Line, unstyled
from ralx.ui.terminal import write_all
from ralx_workers import Cancellation


class TurnSource(Protocol):
    """What a prompt needs of a `HostSession`."""

    def fileno(self) -> int: ...

    def boundary(self) -> object: ...


class PlainPrompt:
    def __init__(self, console: Console, session: TurnSource, is_unfinished: Callable[[str], bool]) -> None:
        self._console = console
        self._session = session
        self._is_unfinished = is_unfinished
        self._is_typed = os.isatty(0)

    def read(self, prompt: Line | str, scope: Cancellation) -> str | None:
        """One entry, or None at the end of input. Raises `Cancelled` with `scope`."""
        shown = prompt if isinstance(prompt, str) else unstyled(prompt)
        entry = ""
        while line := self._line("> " if entry else shown, scope):
            entry += line.decode(errors="surrogateescape").removesuffix("\n").removesuffix("\r")
            if not self._is_unfinished(entry):
                break
            entry += "\n"
        return entry if line or entry else None

    def _line(self, prompt: str, scope: Cancellation) -> bytes:
        console, line = self._console, bytearray()
        try:
            while not line.endswith(b"\n"):
                due = self._session.fileno()
                with console.holding():
                    if self._is_typed and not console.is_line_open:
                        write_all(2, prompt.encode(errors="replace"))
                        console.is_line_open = True
                    woken = ready(0, due, console.fileno(), scope.fileno())
                scope.check()
                if due in woken:
                    self._session.boundary()
                if 0 in woken:
                    if not (byte := _next_byte()):
                        break
                    line += byte
        finally:
            if console.is_line_open and not line.endswith(b"\n"):
                write_all(2, b"\n")
            console.is_line_open = False
        return bytes(line)


def _next_byte() -> bytes:
    try:
        return os.read(0, 1)
    except OSError:  # The terminal has gone.
        return b""
