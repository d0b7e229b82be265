"""What the model has yet to hear. An item is due, or lent to one call until its reply is written (D5)."""

from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple

ROOM = 32_000
"""The characters of news in one reply. What does not fit stays due."""

CROSSING = 2.0
"""A cancellation this soon after a reply has crossed it, so the client discards that reply. A later one is
from a client that cancels what it has already read."""

_MORE = "More notices are due: call `wait` for them."


class Item(NamedTuple):
    text: str
    wakes: bool
    """Whether it ends a `wait`. A cancellation's notice does not (D12)."""


@dataclass
class _Reply:
    lent: list[Item] = field(default_factory=list)
    unheard: Sequence[Item] = ()
    """What only this reply would have told, and so falls due if it is never written."""


class PendingNotices:
    """For one thread. `on_return` hears when a call that was cancelled has given something back."""

    def __init__(self, on_return: Callable[[], None], clock: Callable[[], float] = monotonic) -> None:
        self._clock = clock
        self._on_return = on_return
        self._due: deque[Item] = deque()
        self._size = 0
        self._replies: dict[str, _Reply] = {}
        self._sent: OrderedDict[str, tuple[float, _Reply]] = OrderedDict()

    @property
    def is_full(self) -> bool:
        return self._size > ROOM

    @property
    def wakes(self) -> bool:
        return self.is_full or any(item.wakes for item in self._due)

    def post(self, item: Item) -> None:
        self._due.append(item)
        self._size += len(item.text)

    def open(self, request: str) -> None:
        self._sent.pop(request, None)
        self._replies.setdefault(request, _Reply())

    def expects(self, request: str) -> bool:
        return request in self._replies

    def lend(self, request: str, unheard: Sequence[Item] = ()) -> None:
        """Set what is due aside for the reply to this call."""
        if (reply := self._replies.get(request)) is None:
            self._give_back(unheard)
            return
        reply.unheard, room = unheard, ROOM
        while self._due and (not reply.lent or len(self._due[0].text) <= room):
            reply.lent.append(item := self._due.popleft())
            self._size -= len(item.text)
            room -= len(item.text)

    def send(self, request: str) -> list[str]:
        """The reply is being written, so what it was lent is delivered."""
        reply = self._replies.pop(request, _Reply())
        self._forget_sent()
        self._sent[request], lent = (self._clock(), reply), reply.lent
        texts = ["\n".join(item.text for item in lent)]
        return [*texts, _MORE] if lent and self._due else texts

    def withdraw(self, request: str) -> None:
        """The client will read no reply to this call."""
        self._forget_sent()
        reply = self._sent.pop(request)[1] if request in self._sent else self._replies.pop(request, None)
        if reply is not None:
            self._give_back([*reply.unheard, *reply.lent])

    def _forget_sent(self) -> None:
        while self._sent and next(iter(self._sent.values()))[0] < self._clock() - CROSSING:
            self._sent.popitem(last=False)

    def _give_back(self, items: Sequence[Item]) -> None:
        self._due.extendleft(reversed(items))
        self._size += sum(len(item.text) for item in items)
        self._on_return()
