"""Shows an agent's session on a terminal: the model's text, its tool calls, cards and notices."""

import os
from collections.abc import Sequence
from contextlib import suppress

from ralx.agent.conversation import Answer, Call
from ralx.agent.notices import Notices
from ralx.host.cards import Card, Io
from ralx.host.display import BoundaryTurn, NotShown
from ralx.ui.console import Console
from ralx.ui.layout import Line, clipped, io_line, visible, width
from ralx.ui.terminal import columns_now, write_all
from ralx_workers import readable

_CALL_LINES = 12
_ANSWER_LINES = 6
_WIDEST = 400


class AgentDisplay(Console):
    """The session's display and the loop's view. If headless, it uses only stderr, and hides workers' I/O."""

    def __init__(self, *, verbose: bool, is_headless: bool) -> None:
        super().__init__(verbose=verbose)
        self.notices = Notices()
        self.has_editor = False
        """Whether an editor draws `unfinished`. If not, each token is written as it comes."""
        self.unfinished = ""
        """The row that the model is writing."""
        self.doing = "thinking"
        self.is_headless = is_headless
        self._is_mid_reply = False

    def announce(self, turn: BoundaryTurn) -> None:
        super().announce(self._as_shown(turn))
        self.notices.add(turn)

    def show_notice(self, turn: BoundaryTurn) -> None:
        with suppress(NotShown):
            super().announce(self._as_shown(turn))

    def watched(self, lines: bytes) -> None:
        if self.is_headless:
            self.paint([[("", readable(line))] for line in lines.split(b"\n")[:-1]])
        else:
            super().watched(lines)

    def token(self, text: str) -> None:
        if self.is_headless or not text:
            return
        text = as_text(text)
        with self._lock:
            if self.has_editor:
                *rows, self.unfinished = _rows(self.unfinished + text, columns_now() - 1)
                text = "".join(f"{row}\n" for row in rows)
            self._is_mid_reply = False
            self.write_bytes(1, text.encode(errors="backslashreplace"))
            self._is_mid_reply = not (self.has_editor or text.endswith("\n"))

    def summarising(self) -> None:
        self.doing = "summarising"
        if self.has_editor:
            self.redraw()

    def replied(self) -> None:
        self.doing = "thinking"
        self._end_row()

    def retrying(self, why: str, seconds: float) -> None:
        self._end_row()
        self.warn(f"{why}; asking again in {seconds:.2g}s")

    def calling(self, call: Call) -> None:
        name = clipped(visible(call.name), 40)
        first, *others = _excerpt(call.subject().split("\n"), _CALL_LINES, _WIDEST) or [""]
        self.doing = f"running {name}"
        margin = ("", " " * (width(name) + 3))
        self.paint(
            [[("strong", f"▸ {name} "), ("code", first)], *[[margin, ("code", row)] for row in others]]
        )

    def answered(self, call: Call, answer: Answer) -> None:
        self.doing = "thinking"
        if self.is_headless and not (self._verbose or answer.is_error):
            return
        rows = answer.text.split("\n")
        if call.name == "ral" and rows[0] == "status: 0":
            del rows[: 2 if rows[1:2] == ["stdout:"] else 1]
        # A sub-agent's reply or failure has already been shown with its notice.
        if call.name != "agent" or (answer.is_error and not answer.text.startswith("[agent '")):
            self.paint(self._quoted(rows, "bad" if answer.is_error else "muted"))

    def redraw(self) -> None:
        """Have the editor draw again, though there is nothing to write."""
        self.write(1, b"")

    def notice_lines(self, turn: BoundaryTurn) -> list[Line]:
        lines = super().notice_lines(turn)
        if self.is_headless and not self._verbose:
            return lines[:1]
        return [*lines, *self._quoted(turn.reply.splitlines(), "muted")]

    def item_lines(self, item: Card | Io) -> list[Line]:
        return [io_line(item)] if isinstance(item, Io) else super().item_lines(item)

    def put(self, fd: int, data: bytes) -> None:
        if self._is_mid_reply:
            self._is_mid_reply = False
            write_all(1, b"\n")
        super().put(fd, data)

    def _end_row(self) -> None:
        if self.unfinished or self._is_mid_reply:
            self.token("\n")

    def _as_shown(self, turn: BoundaryTurn) -> BoundaryTurn:
        is_muted = self.is_headless and not self._verbose
        return turn._replace(items=[i for i in turn.items if isinstance(i, Card) or not is_muted])

    def _quoted(self, rows: Sequence[str], role: str) -> list[Line]:
        most = len(rows) if self._verbose else _ANSWER_LINES
        room = _WIDEST if role == "bad" or self._verbose else min(columns_now() - 5, _WIDEST)
        return [[("muted", "  │ "), (role, row)] for row in _excerpt(rows, most, room)]


def as_text(text: str) -> str:
    """Keep a model's newlines, and escape every other character that a terminal would act on."""
    return "\n".join(map(visible, text.replace("\r", "").split("\n")))


def _rows(text: str, columns: int) -> list[str]:
    """Wrap the text between words. The last row is the unfinished one, and may be empty."""
    from rich.cells import chop_cells

    rows, columns = [], max(columns, 2) if os.isatty(1) else len(text) * 8
    for line in text.expandtabs().split("\n"):
        while width(line[: 4 * columns]) > columns:
            fitting = chop_cells(line[: 4 * columns], columns)[0]
            cut = line.rfind(" ", 0, len(fitting) + 1) + 1 or max(len(fitting), 1)
            rows.append(line[:cut].rstrip(" "))
            line = line[cut:]
        rows.append(line)
    return rows


def _excerpt(rows: Sequence[str], most: int, cells: int) -> list[str]:
    shown = [clipped(visible(row.removesuffix("\r")[: 4 * cells]).expandtabs(), cells) for row in rows[:most]]
    return [*shown[:-1], f"… {len(rows) - most + 1:,} more lines"] if len(rows) > most else shown
