"""Notices as a model reads them, in `ralx agent` and through `ralx mcp`."""

from collections.abc import Callable

from ralx.agent.clipping import Ends
from ralx.host.cards import Card, Io
from ralx.host.display import BoundaryTurn
from ralx.ui.cards import card_lines
from ralx.ui.diagnostics import hint_lines
from ralx.ui.layout import lines_of, plain
from ralx_workers import abridged, visible

_TAIL = 2000
_CARDS = 6000
_NOTICE = 1000


class Cards(Ends):
    """Cards as text, indented so that none can pass for a notice."""

    def show(self, item: Card | Io) -> None:
        if isinstance(item, Card):
            self.write(plain(card_lines(item)).encode(errors="replace"))

    def text(self) -> str:
        return "\n".join(line if line[:2] == "  " else f"  {line}" for line in super().text().splitlines())


def notice_text(turn: BoundaryTurn, way_to_log: Callable[[int], str], *, in_full: bool) -> str:
    """`in_full` adds a batch's cards and the end of its output, where no screen shows them."""
    outcome, cards = turn.outcome, Cards(_CARDS)
    for item in turn.items if in_full or outcome is None else ():
        cards.show(item)
    parts = [short_notice(turn.notice), cards.text()]
    if turn.reply:
        parts.append(turn.reply)
    elif outcome is not None and not (outcome.is_quiet or outcome.is_skipped):
        has_log = turn.stdout_tail or turn.stderr_tail or outcome.attempts > 1
        way = way_to_log(turn.worker) if has_log and turn.worker is not None else ""
        # A sub-agent has no `jobs` tool, so without a handle this is all that it gets.
        if in_full or not way:
            parts.append(stdout := _tail("stdout", turn.stdout_tail))
            if outcome.kind != "ok" or not stdout:  # unittest and cargo build report on stderr alone.
                parts.append(_tail("stderr", turn.stderr_tail))
        parts.append(plain(hint_lines(turn.hint)).removesuffix("\n"))
        if way:
            parts.append(f"  ({way})")
    return "\n".join(filter(None, parts))


def wakes(turn: BoundaryTurn) -> bool:
    """Whether it calls for the model. A cancellation does not (D12)."""
    return turn.outcome is None or not turn.outcome.is_quiet


def short_notice(notice: str) -> str:
    return visible(abridged(notice, _NOTICE, lambda _: "…"))


def indented(output: str) -> str:
    """So that no line of it can pass for a notice."""
    return plain([("", "    "), *line] for line in lines_of([("", output)])).removesuffix("\n")


def _tail(stream: str, data: bytes) -> str:
    if not data:
        return ""
    heading = f"  {'the end of ' if len(data) > _TAIL else ''}{stream}:\n"
    return heading + indented(data[-_TAIL:].decode(errors="replace"))


class Notices:
    """The notices that the model has not been sent yet. The display passes each boundary turn to `add`."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.is_waking = False
        self.way_to_log: Callable[[int], str] = lambda worker: ""
        """Set once there is a session, which is opened after its display."""

    def add(self, turn: BoundaryTurn) -> None:
        self.texts.append(notice_text(turn, self.way_to_log, in_full=False))
        self.is_waking |= wakes(turn)

    def take(self) -> list[str]:
        texts, self.texts, self.is_waking = self.texts, [], False
        return texts
