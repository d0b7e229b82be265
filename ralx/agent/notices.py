"""Notices as a model reads them."""

from ralx.host.display import BoundaryTurn
from ralx.ui.diagnostics import hint_lines
from ralx.ui.layout import plain


class Notices:
    """The notices that the model has not been sent yet. The display passes each boundary turn to `add`."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.is_waking = False
        """Whether they call for a model call. A cancellation alone does not (D12)."""

    def add(self, turn: BoundaryTurn) -> None:
        more = turn.reply or plain(hint_lines(turn.hint)).removesuffix("\n")
        self.texts.append(f"{turn.notice}\n{more}" if more else turn.notice)
        self.is_waking |= turn.outcome is None or not turn.outcome.is_quiet

    def take(self) -> list[str]:
        texts, self.texts, self.is_waking = self.texts, [], False
        return texts
