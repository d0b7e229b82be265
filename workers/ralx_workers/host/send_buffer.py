"""Writing to a socket without ever waiting for whoever is at the other end."""

import select
import socket
from collections import deque
from collections.abc import Callable

from ralx_workers.host.event_loop import EventLoop
from ralx_workers.wire.codec import Bytes


class SendBuffer:
    """Watches `peer` for `handler`, which must call `flush` when the socket is writable.

    While it is `backed_up`, the handler is woken only by the events in `meanwhile`, and by room to write.
    """

    __slots__ = ("_handler", "_loop", "_meanwhile", "_parts", "_peer", "_waiting", "muted")

    def __init__(
        self, loop: EventLoop, peer: socket.socket, handler: Callable[[int], None], meanwhile: int = 0
    ) -> None:
        self._meanwhile = meanwhile
        self._loop = loop
        self._peer = peer
        self._handler: Callable[[int], None] | None = handler
        self._parts: deque[Bytes] = deque()
        self._waiting = False
        self.muted = False
        peer.setblocking(False)
        loop.watch(peer.fileno(), handler)

    @property
    def backed_up(self) -> bool:
        return bool(self._parts)

    def send(self, *parts: Bytes) -> None:
        if not self.muted:
            self._parts += parts
            self.flush()

    def flush(self) -> None:
        parts = self._parts
        try:
            while parts:
                sent = self._peer.send(parts[0], socket.MSG_NOSIGNAL)
                if sent < len(parts[0]):
                    parts[0] = memoryview(parts[0])[sent:]
                    break
                parts.popleft()
        except BlockingIOError:
            pass
        except ConnectionError:
            self.mute()
        if self._waiting != bool(parts) and self._handler is not None:
            self._waiting = bool(parts)
            events = select.EPOLLOUT | self._meanwhile if parts else select.EPOLLIN
            self._loop.watch(self._peer.fileno(), self._handler, events)

    def mute(self) -> None:
        """Nobody is left to read: send nothing more."""
        self.muted = True
        self._parts.clear()

    def close(self) -> None:
        if self._handler is not None:
            self._handler = None
            self.mute()
            self._loop.unwatch(self._peer.fileno())
            self._peer.close()
