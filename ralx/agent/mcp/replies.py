"""The notices that go with each reply. They stay in the inbox until the client has them (D5)."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ralx.agent.clipping import Ends
from ralx.agent.notices import wakes
from ralx.host.display import BoundaryTurn
from ralx.host.session import HostSession, Loan

ROOM = 32_000
"""The characters of notices in one reply. What does not fit stays due."""

CROSSING = 2.0
"""Seconds. If a cancellation follows a reply this closely, the two crossed on the way, and the client
discards the reply. A later one is from a client that cancels what it has already read."""

RELEASED = "A newer call came, so this `wait` has ended with no notice. Call `wait` again if you need to."

_MORE = "More notices are due: call `wait` for them."


class Paragraph(NamedTuple):
    text: str
    wakes: bool
    """Whether it ends a `wait`. A cancellation's notice does not (D12)."""
    loan: Loan | None = None
    """None for text that is not from the inbox: lines from `watch`, or what a cancelled run had shown."""


@dataclass
class _ToolResult:
    paragraphs: list[Paragraph] = field(default_factory=list)
    if_cancelled: Sequence[Paragraph] = ()
    """What a later reply must say if the client discards this one."""
    is_full: bool = False
    is_last: bool = True
    """False if a newer call came before it went out. The client may have given it up, and need not say so."""
    is_sent: bool = False
    is_written: bool = False


class Replies:
    """Only one thread may use it."""

    def __init__(
        self,
        session: HostSession,
        watched: Ends,
        describe: Callable[[BoundaryTurn], str],
        on_return: Callable[[], None],
        call_later: Callable[[float, Callable[[], None]], object],
    ) -> None:
        """`on_return` is called when a call has given its notices back, or a newer one has come."""
        self._session = session
        self._watched = watched
        self._describe = describe
        self._on_return = on_return
        self._call_later = call_later
        self._replies: dict[str, _ToolResult] = {}
        self._unsent: deque[Paragraph] = deque()

    @property
    def has_waking_text(self) -> bool:
        return any(paragraph.wakes for paragraph in self._unsent)

    def open(self, request: str) -> None:
        if earlier := self._replies.get(request):
            self._expire(request, earlier)  # The client uses the id again, so it has had that reply.
        for older, reply in reversed(self._replies.items()):
            if not reply.is_sent and older != request:
                self.empty(older)
                reply.is_last = False
        self._replies.setdefault(request, _ToolResult())
        self._on_return()

    def is_last(self, request: str) -> bool:
        """Only the newest call's reply has notices."""
        return request in self._replies and self._replies[request].is_last

    def expects(self, request: str) -> bool:
        return request in self._replies

    def fill(self, request: str, if_cancelled: Sequence[Paragraph] = ()) -> bool:
        """Reserve the due notices for this call's reply, and say whether they would end a `wait`."""
        if (reply := self._replies.get(request)) is None:
            self._give_back(if_cancelled)
            self._on_return()
            return False
        reply.if_cancelled, room = if_cancelled, ROOM
        if not reply.is_last:
            return False
        while paragraph := self._unsent.popleft() if self._unsent else self._borrow():
            if reply.paragraphs and len(paragraph.text) > room:
                self._give_back([paragraph])
                reply.is_full = True
                return True
            reply.paragraphs.append(paragraph)
            room -= len(paragraph.text)
        return any(paragraph.wakes for paragraph in reply.paragraphs)

    def empty(self, request: str) -> None:
        """Undo `fill`."""
        if reply := self._replies.get(request):
            self._give_back(reply.paragraphs)
            reply.paragraphs, reply.is_full = [], False

    def write(self, request: str) -> list[str]:
        """The texts to add to a reply that is now being written."""
        if (reply := self._replies.get(request)) is None:
            return []
        reply.is_sent = True
        if reply.is_last and (lines := self._watched.take()):
            texts = sum(paragraph.loan is None for paragraph in reply.paragraphs)
            reply.paragraphs.insert(texts, Paragraph(lines.removesuffix("\n"), False))
        return ["\n".join(paragraph.text for paragraph in reply.paragraphs), _MORE if reply.is_full else ""]

    def written(self, request: str) -> None:
        if reply := self._replies.get(request):
            reply.is_written = True
            self._call_later(CROSSING, lambda: self._expire(request, reply))

    def withdraw(self, request: str) -> None:
        """The client will read no reply to this call."""
        if reply := self._replies.pop(request, None):
            self._give_back([*reply.if_cancelled, *reply.paragraphs])
            self._on_return()

    def acknowledge_written(self) -> None:
        """Call this before a run, so that the log has each notice ahead of the turn that followed it.

        If a cancellation still crosses such a reply, its text goes with the next one.
        """
        for reply in self._replies.values():
            if reply.is_written:
                self._acknowledge(reply)

    def close(self) -> None:
        """Acknowledge the written replies, since no cancellation can come any more, and withdraw the rest."""
        for request, reply in list(self._replies.items()):
            self._expire(request, reply)
            self.withdraw(request)

    def _borrow(self) -> Paragraph | None:
        if (loan := self._session.borrow()) is None:
            return None
        return Paragraph(self._describe(loan.turn), wakes(loan.turn), loan)

    def _expire(self, request: str, reply: _ToolResult) -> None:
        if reply.is_written and self._replies.get(request) is reply:
            self._acknowledge(self._replies.pop(request))

    def _acknowledge(self, reply: _ToolResult) -> None:
        for paragraph in reply.paragraphs:
            if paragraph.loan is not None:
                self._session.acknowledge(paragraph.loan)
        reply.paragraphs = [paragraph._replace(loan=None) for paragraph in reply.paragraphs]

    def _give_back(self, paragraphs: Sequence[Paragraph]) -> None:
        for paragraph in reversed(paragraphs):
            if paragraph.loan is None:
                self._unsent.appendleft(paragraph)
            else:
                paragraph.loan.hand_over.end()
