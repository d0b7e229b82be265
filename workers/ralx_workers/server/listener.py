"""The session's socket, and the judging of each peer that connects to it. Server, on the collector's loop."""

import os
import select
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ralx_workers import system
from ralx_workers.host.event_loop import EventLoop
from ralx_workers.wire import handshake
from ralx_workers.wire.handshake import Handshake, Rubbish
from ralx_workers.wire.pickling import describe_fault
from ralx_workers.wire.session_folder import socket_address

_MOST_WAITING = 128
"""Handshakes that are half done. The oldest makes way, and a real client then tries again."""


class Listener:
    def __init__(
        self, loop: EventLoop, folder: int, version: str, admit: Callable[[socket.socket, int], None]
    ) -> None:
        """The caller holds the server's lock, so a socket that is already in `folder` is a dead server's."""
        self._loop, self._folder, self._admit = loop, folder, admit
        self._version = handshake.full_version(version)
        self._waiting: dict[socket.socket, Handshake] = {}
        with suppress(FileNotFoundError):
            os.unlink("socket", dir_fd=folder)
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.setblocking(False)
        self._socket.bind(socket_address(folder))
        os.chmod("socket", 0o600, dir_fd=folder)
        self._socket.listen(socket.SOMAXCONN)
        # Edge-triggered, so that a peer which cannot be accepted does not wake the loop again and again.
        self._arrivals = select.epoll()
        self._arrivals.register(self._socket, select.EPOLLIN | select.EPOLLET)
        self._spare: int | None = os.dup(folder)
        loop.post(loop.watch, self._arrivals.fileno(), self._accept)

    def stop(self) -> None:
        """A client that is cut off here finds no socket when it tries again, and starts the next server."""
        if self._arrivals.closed:
            return
        with suppress(OSError):
            os.unlink("socket", dir_fd=self._folder)
        self._loop.unwatch(self._arrivals.fileno())
        self._arrivals.close()
        self._socket.close()
        for peer in list(self._waiting):
            self._drop(peer)

    def _accept(self) -> None:
        self._arrivals.poll(0)
        try:
            self._greet(self._socket.accept()[0])
        except BlockingIOError:
            return
        except OSError as shortage:
            if not self._make_way() and not self._turn_away(shortage):
                return
        self._arrivals.modify(self._socket, select.EPOLLIN | select.EPOLLET)  # It fires again if more wait.

    def _make_way(self) -> bool:
        if oldest := next(iter(self._waiting), None):
            self._drop(oldest)
        return oldest is not None

    def _turn_away(self, shortage: OSError) -> bool:
        """Use the spare descriptor to tell one peer why it cannot come in."""
        if self._spare is not None:
            os.close(self._spare)
            self._spare = None
        try:
            with self._socket.accept()[0] as peer, suppress(OSError):
                Handshake(peer).send("refused", _cannot_take(shortage))
            return True
        except OSError:
            return False
        finally:
            with suppress(OSError):
                self._spare = os.dup(self._folder)

    def _greet(self, peer: socket.socket) -> None:
        peer.setblocking(False)
        if len(self._waiting) >= _MOST_WAITING:
            self._make_way()
        self._waiting[peer] = shake = Handshake(peer)
        try:
            if why := _objection(shake):
                self._drop(peer, why)
            else:
                shake.send("hello", self._version, sys.executable, shake.challenge())
                self._loop.watch(peer.fileno(), partial(self._read, peer))
        except (ConnectionError, ProcessLookupError):
            self._drop(peer)
        except OSError as shortage:
            # While others wait, they may be what has used the descriptors up. This one then tries again.
            self._drop(peer, None if len(self._waiting) > 1 else _cannot_take(shortage))
            self._make_way()

    def _read(self, peer: socket.socket) -> None:
        shake = self._waiting[peer]
        try:
            match shake.receive():
                case None:
                    return None
                case ["hello", version, _, _] if version != self._version:
                    return self._drop(peer, f"its server runs ralx {self._version}")
                case ["hello", _, answer, _] if not shake.is_proved_by(answer):
                    return self._drop(peer, handshake.client_is_confined(system.HIDDEN))
                case ["hello", _, _, challenge]:
                    shake.send("welcome", shake.answer(challenge))
                case _:
                    raise Rubbish
        except BlockingIOError:
            return None
        except (OSError, Rubbish):
            return self._drop(peer)
        self._loop.unwatch(peer.fileno())
        return self._admit(peer, self._waiting.pop(peer).finish())

    def _drop(self, peer: socket.socket, why: str | None = None) -> None:
        shake = self._waiting.pop(peer)
        if why is not None:
            with suppress(OSError):
                shake.send("refused", why)
        self._loop.unwatch(peer.fileno())
        shake.close()
        peer.close()


def _objection(shake: Handshake) -> str | None:
    if shake.uid != os.geteuid():
        return f"it belongs to another user (uid {os.geteuid()})"
    match shake.compare():
        case ("other", how):
            return handshake.client_is_confined(how)
        case ("self", how):
            return handshake.server_is_confined(os.getpid(), how)
        case (_, how):
            return handshake.confined_apart(how)
    return None


def _cannot_take(shortage: OSError) -> str:
    return f"its server (pid {os.getpid()}) cannot take another client: {describe_fault(shortage)}"
