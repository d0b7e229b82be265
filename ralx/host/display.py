"""What a session asks of its front end."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from ralx.host.cards import Card, Io
from ralx_workers import Outcome


class BoundaryTurn(NamedTuple):
    """A worker's batch, one `notify`, or a job's readiness, as a turn of its own."""

    notice: str
    worker: int | None
    label: str
    outcome: Outcome | None
    """None unless it is a batch."""
    items: Sequence[Card | Io]
    """Each reading decodes them again."""
    elapsed: float
    stderr_tail: bytes
    reply: str = ""
    """The last answer of an agent that finished. Its notice starts with `[agent 'TITLE'`."""
    stdout_tail: bytes = b""
    is_retired: bool = False
    """A service that was stopped because the session closed. Unless it has cards, there is nothing to say."""
    hint: str = ""
    """If it failed because of its grant, which part of it and how to allow that."""


class NotShown(Exception):
    """A display could not write a boundary turn, which a named session therefore keeps for whoever asks."""


class Display(Protocol):
    def show(self, item: Card | Io) -> None:
        """Show something now, during a turn. A pipeline stage calls this from its own thread."""

    def announce(self, turn: BoundaryTurn) -> None:
        """Show a boundary turn. If this raises, the turn stays in the inbox."""

    def watched(self, lines: bytes) -> None:
        """Show whole labelled lines from a `watch`. Any thread may call this, at any time."""

    def warn(self, message: str) -> None:
        """Report a problem in the session itself, which does not stop it."""
