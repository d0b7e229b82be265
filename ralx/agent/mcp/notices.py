"""Notices in full, for a model that has no screen to look at."""

from ralx.agent.clipping import Ends
from ralx.host.cards import Card, Io
from ralx.host.display import BoundaryTurn
from ralx.ui.diagnostics import hint_lines
from ralx.ui.layout import card_lines, lines_of, plain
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


def full_notice(turn: BoundaryTurn, name: str | None, *, has_log: bool = False) -> str:
    """`name` is the variable that holds the worker's handle. With `has_log`, `jobs` can read its output."""
    outcome, cards = turn.outcome, Cards(_CARDS)
    for item in turn.items:
        cards.show(item)
    parts = [short_notice(turn.notice), cards.text()]
    if outcome is not None and not (outcome.is_quiet or outcome.is_skipped):
        parts.append(stdout := _tail("stdout", turn.stdout_tail))
        if outcome.kind != "ok" or not stdout:  # unittest and cargo build report on stderr alone.
            parts.append(_tail("stderr", turn.stderr_tail))
        parts.append(plain(hint_lines(turn.hint)).removesuffix("\n"))
        if name is not None:
            parts.append(
                f"  (`{'await' if outcome.kind == 'ok' else 'poll'} ${name}` gives its whole result)"
            )
        elif has_log and (turn.stdout_tail or turn.stderr_tail):
            parts.append(f'  (`jobs` with {{"job": "{turn.worker}"}} gives its output)')
    return "\n".join(filter(None, parts))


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
