"""A session's server, which so far only keeps its peers, and leaves a second after the last. Server."""

import os
import socket
import time
from collections.abc import Callable, Sequence

from ralx_workers.host.event_loop import EventLoop, report_exception
from ralx_workers.wire.session_folder import SessionFolder


class Server:
    def __init__(self, folder: SessionFolder, preload: Sequence[str]) -> None:
        self._peers: set[socket.socket] = set()
        self._leaves_at = time.monotonic() + 1
        self._stop_listening: Callable[[], None] = lambda: None
        self.loop = EventLoop(self._between, lambda _: report_exception())
        self.loop.start()

    def admit(self, peer: socket.socket, pidfd: int) -> None:
        os.close(pidfd)
        self._peers.add(peer)
        self.loop.watch(peer.fileno(), lambda: self._leave(peer))

    def run(self, stop_listening: Callable[[], None]) -> None:
        self._stop_listening = stop_listening
        self.loop.join()

    def _leave(self, peer: socket.socket) -> None:
        self.loop.unwatch(peer.fileno())
        self._peers.remove(peer)
        peer.close()
        self._leaves_at = time.monotonic() + 1

    def _between(self) -> float | None:
        if self._peers:
            return None
        if (left := self._leaves_at - time.monotonic()) <= 0:
            self._stop_listening()
            self.loop.stop()
        return left
