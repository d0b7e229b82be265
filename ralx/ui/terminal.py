"""The display of a script run: everything of ralx's own goes to stderr, in colour where that is wanted."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from threading import RLock
from typing import TYPE_CHECKING

from ralx.host.cards import Card, Io
from ralx.host.display import BoundaryTurn, NotShown
from ralx.syntax.diagnostics import Diagnostic
from ralx.ui.cards import card_lines
from ralx.ui.diagnostics import diagnostic_lines, hint_lines
from ralx.ui.layout import UNBOUNDED, Line, io_line, notice_line, outcome_role, plain, quoted, visible
from ralx_workers import last_lines
from ralx_workers.system import write_fully

if TYPE_CHECKING:
    from rich.console import Console

STYLES = {
    "path": "cyan",
    "code": "magenta",
    "ok": "green",
    "warn": "yellow",
    "bad": "bold red",
    "muted": "dim",
    "strong": "bold",
    **{name: name for name in ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white")},
}

_ERASE_BELOW = b"\x1b7\x1b[K\x1b[C\x1b[J\x1b8"
"""From the second column: tmux takes an erasure from the corner for `clear`, and saves the screen."""


class Terminal:
    """Any thread may show something, and each thing is written whole.

    A subclass may override `notice_lines`, `item_lines` and `write_bytes`, which runs under the lock.
    """

    def __init__(self, *, verbose: bool = False, fd: int = 2) -> None:
        self._fd = fd
        self._verbose = verbose
        self.can_draw = can_draw()
        self._lock = RLock()
        self._footer = b""
        self._reader: object = None
        """In a named session, what `fd` led to at the start."""
        self._failed_writes = 0

    def insist_on_notices(self) -> None:
        """For a named session: from now on `announce` raises `NotShown` if nobody can have seen it."""
        self._reader = _identity(self._fd)

    def show(self, item: Card | Io) -> None:
        self.paint(self.item_lines(item))

    def announce(self, turn: BoundaryTurn) -> None:
        items = [*turn.items]
        lines = [line for item in items for line in self.item_lines(item)]
        has_cards = any(isinstance(item, Card) for item in items)
        if not turn.is_retired or has_cards or (lines and self._verbose):
            with self._lock:
                failed_before = self._failed_writes
                self.paint([*self.notice_lines(turn), *lines])
                if self._reader and (
                    self._failed_writes > failed_before or self._reader != _identity(self._fd)
                ):
                    raise NotShown

    def watched(self, lines: bytes) -> None:
        with self.above_footer() if os.isatty(1) else nullcontext():
            write_all(1, lines)

    @property
    def has_footer(self) -> bool:
        return bool(self._footer)

    def set_footer(self, make_lines: Callable[[], list[Line]]) -> None:
        """Keep these lines, which must fit the window, below all other output. They are made under the lock.

        The cursor stays above them, so an unfinished line or the echo of a key is not overwritten.
        """
        with self._lock:
            rows = [self._styled(line) for line in make_lines()]
            # Going down and up again scrolls the window if it must, and keeps the column.
            room = "\x1bD" * len(rows) + f"\x1b[{len(rows)}A"
            text = "".join(f"\r\n{row}" for row in rows)
            footer = f"{room}\x1b7{text}\x1b8".encode(errors="backslashreplace") if rows else b""
            if footer != self._footer:
                old, self._footer = self._footer, footer
                write_all(2, (_ERASE_BELOW if old else b"") + footer)

    @contextmanager
    def above_footer(self) -> Iterator[None]:
        """What is written meanwhile does not meet the footer."""
        with self._lock:
            write_all(2, _ERASE_BELOW if self._footer else b"")
            try:
                yield
            finally:
                write_all(2, self._footer)

    def fresh_line(self, *, marked: bool = True) -> None:
        """Go to a new line unless the cursor starts one, leaving a mark after the unfinished output.

        A row's worth of text wraps only if the row had begun, so the terminal need not be asked.
        """
        mark = "⏎" if marked else " "
        if self.can_draw and (columns := columns_now()) != UNBOUNDED:
            self.write(2, f"\x1b[0;2m{mark}\x1b[0m{' ' * (columns - 1)}\r\x1b[K".encode())

    def after_key(self) -> None:
        """Leave the line on which the terminal has echoed `^C`."""
        if self.can_draw:
            self.fresh_line(marked=False)
        elif os.isatty(2):
            self.verbatim("")

    def warn(self, message: str) -> None:
        self.paint([[("warn", "ralx: "), ("", visible(message))]])

    def diagnose(self, diagnostics: Iterable[Diagnostic], *, is_warning: bool = False) -> None:
        for item in diagnostics:
            self.paint(diagnostic_lines(item, is_warning=is_warning, columns=columns_now()))

    def verbatim(self, text: str) -> None:
        """Print a dump or a report, which escapes what it quotes."""
        self.write(2, f"{text}\n".encode(errors="backslashreplace"))

    def write(self, fd: int, data: bytes) -> None:
        with self._lock:
            self.write_bytes(fd, data)

    def notice_lines(self, turn: BoundaryTurn) -> list[Line]:
        has_failed = turn.outcome is not None and outcome_role(turn.outcome) == "bad"
        tail = last_lines(turn.stderr_tail) or last_lines(turn.stdout_tail) if has_failed else []
        return [notice_line(turn.notice, turn.outcome), *quoted(tail), *hint_lines(turn.hint)]

    def write_bytes(self, fd: int, data: bytes) -> None:
        with self.above_footer() if self._footer else nullcontext():
            if not write_all(fd, data) and fd == self._fd:
                self._failed_writes += 1

    def item_lines(self, item: Card | Io) -> list[Line]:
        if isinstance(item, Card):
            return card_lines(item, columns_now(self._fd))
        return [io_line(item)] if self._verbose else []

    def paint(self, lines: list[Line], *, fd: int | None = None) -> None:
        if not lines:
            return
        fd = fd or self._fd
        with self._lock:
            text = "".join(f"{self._styled(line)}\n" for line in lines) if os.isatty(fd) else plain(lines)
            self.write_bytes(fd, text.encode(errors="backslashreplace"))

    def _styled(self, line: Line) -> str:
        from rich.text import Text

        styles = {} if os.environ.get("NO_COLOR") else STYLES
        whole = Text.assemble(*[(text, styles.get(role, "")) for role, text in line])
        whole.expand_tabs(8)
        if whole.cell_len > (columns := columns_now(self._fd)):
            # What is carried over stays indented, so that no part of a card can pass for a notice.
            margin = Text(" " * min(len(whole) - len(whole.plain.lstrip(" ")), columns // 2))
            rows = whole[len(margin) :].wrap(self._console, max(columns - len(margin) - 2, 2), no_wrap=False)
            whole = margin + (Text("\n  ") + margin).join(rows)
        with self._console.capture() as capture:
            self._console.print(whole, end="")
        return capture.get()

    @cached_property
    def _console(self) -> "Console":
        from rich.console import Console

        return Console(stderr=self._fd == 2, soft_wrap=True, highlight=False)


def can_draw() -> bool:
    """Whether stderr is a terminal that can move its cursor."""
    return os.isatty(2) and os.environ.get("TERM", "") not in ("", "dumb", "unknown")


def columns_now(fd: int = 2) -> int:
    """Asked each time, since a window can be resized. A terminal that has no size reports 0."""
    try:
        return os.get_terminal_size(fd).columns or UNBOUNDED
    except OSError:
        return UNBOUNDED


def write_all(fd: int, data: bytes) -> bool:
    """Whether that worked. It raises nothing: where nobody is reading, there is nobody to tell."""
    try:
        write_fully(fd, data)
    except OSError:
        return False
    return True


def _identity(fd: int) -> tuple[int, int, bool]:
    """It changes when a terminal hangs up, and when /dev/null replaces a stream whose reader has stalled."""
    status = os.fstat(fd)
    return status.st_dev, status.st_ino, os.isatty(fd)
