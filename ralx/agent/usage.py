"""Counts the tokens that an agent and its sub-agents have cost. The host keeps the sums."""

from collections.abc import Iterable
from typing import NamedTuple

from ralx.host.dispatch import SessionEvent
from ralx_workers import Counted


class Usage(NamedTuple):
    calls: int = 0
    input_tokens: int = 0
    """With the next two: those that were read from the provider's cache, and those written to it."""
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0

    def plus(self, counts: Iterable[int]) -> "Usage":
        return Usage(*map(sum, zip(self, counts, strict=True)))


class Meter:
    """A sub-agent at any depth reports each reply straight to the host, so it counts once, however it ends.

    Each field has one thread that writes it.
    """

    def __init__(self) -> None:
        self.conversation = self.summaries = self.subagents = Usage()

    def add(self, usage: Usage, is_summary: bool) -> None:
        if is_summary:
            self.summaries = self.summaries.plus(usage)
        else:
            self.conversation = self.conversation.plus(usage)

    def observe(self, event: SessionEvent) -> None:
        if isinstance(event, Counted):
            self.subagents = self.subagents.plus(event.counts)

    def parts(self) -> dict[str, Usage]:
        parts = {"conversation": self.conversation, "summaries": self.summaries, "subagents": self.subagents}
        return parts | {"total": Usage(*map(sum, zip(*parts.values(), strict=True)))}
