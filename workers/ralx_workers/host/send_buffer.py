"""Writing to a socket without ever waiting for its other end. Host, on the collector's thread."""

import socket
from array import array
from collections import deque
from collections.abc import Callable
from selectors import EVENT_READ, EVENT_WRITE
from typing import TypeAlias

from ralx_workers.host.event_loop import EventLoop
from ralx_workers.wire.codec import Bytes

Gate: TypeAlias = Callable[[Callable[[], None]], None]
"""It calls back, later and in order, once what has happened so far may be told (D19)."""


class SendBuffer:
    """It watches `peer`, and calls `on_ready` whenever there may be something to read or room to send.

    While it has unsent bytes or is paused, new input does not wake it, unless it `always_reads`.
    """

    def __init__(
        self,
        loop: EventLoop,
        peer: socket.socket,
        on_ready: Callable[[], object],
        always_reads: bool = False,
        gate: Gate | None = None,
    ) -> None:
        self._loop = loop
        self._peer = peer
        self._on_ready: Callable[[], object] | None = on_ready
        self._always_reads = always_reads
        self._parts: deque[Bytes] = deque()
        self._gate = gate
        self._held: deque[tuple[Bytes, ...]] = deque()
        """What has yet to pass the gate."""
        self.unsent = 0
        """In bytes."""
        self._events = 0
        self._is_muted = self._is_paused = False
        peer.setblocking(False)
        self._flush()

    @property
    def is_backed_up(self) -> bool:
        return bool(self._parts or self._held)

    def send(self, *parts: Bytes) -> None:
        if not self._is_muted:
            self.unsent += sum(map(len, parts))
            if self._gate is None:
                self._parts += parts
                self._flush()
            else:
                self._held.append(parts)
                self._gate(self._release)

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
        self._held.clear()
        self.unsent = 0

    def close(self) -> None:
        if self._on_ready is not None:
            self._on_ready = None
            self.mute()
            self._loop.unwatch(self._peer.fileno())
            self._peer.close()

    def _release(self) -> None:
        if self._held:
            self._parts += self._held.popleft()
            if self._held:
                self._flush()
            else:
                self._ready()

    def _ready(self) -> None:
        self._flush()
        if self._on_ready is not None:
            self._on_ready()

    def _flush(self) -> None:
        parts = self._parts
        try:
            while parts:
                sent = self._peer.send(parts[0], socket.MSG_NOSIGNAL)
                self.unsent -= sent
                if sent < len(parts[0]):
                    parts[0] = memoryview(parts[0])[sent:]
                    break
                parts.popleft()
        except BlockingIOError:
            pass
        except ConnectionError:
            self.mute()
        reads = self._always_reads or not (parts or self._held or self._is_paused)
        events = EVENT_READ * reads | EVENT_WRITE * bool(parts)
        if events != self._events and self._on_ready is not None:
            self._events = events
            if events:
                self._loop.watch(self._peer.fileno(), self._ready, events)
            else:
                self._loop.unwatch(self._peer.fileno())
