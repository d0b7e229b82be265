"""Writing to a socket without ever waiting for its other end. Host, on the collector's thread."""

import socket
from array import array
from collections import deque
from collections.abc import Callable
from selectors import EVENT_READ, EVENT_WRITE

from ralx_workers.host.event_loop import EventLoop
from ralx_workers.wire.codec import Bytes


class SendBuffer:
    """It watches `peer`, and calls `on_ready` whenever there may be something to read or room to send.

    While it has unsent bytes or is paused, new input does not wake it, unless it `always_reads`.
    """

    def __init__(
        self, loop: EventLoop, peer: socket.socket, on_ready: Callable[[], None], always_reads: bool = False
    ) -> None:
        self._loop = loop
        self._peer = peer
        self._on_ready: Callable[[], None] | None = on_ready
        self._always_reads = always_reads
        self._parts: deque[Bytes] = deque()
        self._events = 0
        self._is_muted = self._is_paused = False
        peer.setblocking(False)
        self._flush()

    @property
    def is_backed_up(self) -> bool:
        return bool(self._parts)

    def send(self, *parts: Bytes) -> None:
        if not self._is_muted:
            self._parts += parts
            self._flush()

    def send_descriptor(self, fd: int) -> None:
        """Send it with one byte, to a peer that has read all else. If that fails, the byte goes alone."""
        if not self._is_muted:
            rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", [fd])
            try:
                self._peer.sendmsg([b"\0"], [rights], socket.MSG_NOSIGNAL)
            except OSError:
                self.send(b"\0")

    def pause(self, is_paused: bool) -> None:
        if is_paused != self._is_paused:
            self._is_paused = is_paused
            self._flush()

    def mute(self) -> None:
        """Nobody is left to read, so send nothing more."""
        self._is_muted = True
        self._parts.clear()

    def close(self) -> None:
        if self._on_ready is not None:
            self._on_ready = None
            self.mute()
            self._loop.unwatch(self._peer.fileno())
            self._peer.close()

    def _ready(self) -> None:
        self._flush()
        if self._on_ready is not None:
            self._on_ready()

    def _flush(self) -> None:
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
        reads = self._always_reads or not (parts or self._is_paused)
        events = EVENT_READ * reads | EVENT_WRITE * bool(parts)
        if events != self._events and self._on_ready is not None:
            self._events = events
            if events:
                self._loop.watch(self._peer.fileno(), self._ready, events)
            else:
                self._loop.unwatch(self._peer.fileno())
