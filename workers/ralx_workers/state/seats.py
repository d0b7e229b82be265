"""Seats: the cap on running workers, and who gets the next free one. Host, no I/O.

A worker that waits for others has no seat, so that nested `par` cannot deadlock. Nor has a service.
"""

from collections import OrderedDict
from collections.abc import Callable

from ralx_workers.state.record import Record, Wait


class Seats:
    def __init__(
        self, cap: int | None, start: Callable[[Record], None], follow: Callable[[Record], None]
    ) -> None:
        """`follow` is told of each review of a remote worker, which has a slot on its machine too."""
        self.cap = cap
        self.queue: OrderedDict[Record, None] = OrderedDict()
        """Workers that have yet to start."""
        self.resuming: OrderedDict[Wait | Record, Callable[[], None]] = OrderedDict()
        """Answers to joins and spawns, kept until the worker that asked can have a seat again."""
        self._seated: dict[Record, None] = {}
        self._start = start
        self._follow = follow
        self._is_filling = False

    @property
    def are_full(self) -> bool:
        return self.cap is not None and len(self._seated) >= self.cap

    def request(self, record: Record) -> None:
        """Have a worker started once there is a seat for it."""
        if record.options.service:
            self._start(record)
        else:
            self.queue[record] = None

    def resume(self, wait: Wait, answer: Callable[[], None]) -> None:
        """A wait is over. The host and a service hear at once, and any other worker when it has a seat."""
        if wait.waiter is None or wait.waiter.options.service:
            answer()
        else:
            self.resuming[wait] = answer

    def review(self, record: Record) -> None:
        """Call this after any change in whether a worker runs or waits."""
        if record.state in ("starting", "running") and not (record.is_blocked or record.options.service):
            self._seated[record] = None
        else:
            self._seated.pop(record, None)
        if record.cluster and record.state == "running":
            self._follow(record)

    def fill(self) -> None:
        """Give out the free seats. Workers whose wait is over come before new ones."""
        if self._is_filling:
            return
        self._is_filling = True
        while not self.are_full and (self.resuming or self.queue):
            if self.resuming:
                self.resuming.popitem(last=False)[1]()
            else:
                self._start(self.queue.popitem(last=False)[0])
        self._is_filling = False
