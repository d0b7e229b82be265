"""A front end's end of its socket. If the server dies, it starts another and asks its questions again."""

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ralx_workers import system
from ralx_workers.one_shot import OneShot
from ralx_workers.port import Refused
from ralx_workers.wire import messages
from ralx_workers.wire import session_messages as session
from ralx_workers.wire.codec import Bytes, decode_record
from ralx_workers.wire.frames import READ_SIZE, FrameReader
from ralx_workers.worker.connection import NEVER_SPLIT, HostConnection, Received, Request

_ASKED_ONCE = (
    messages.Spawn,
    messages.Follow,
    messages.SendInput,
    session.StartJob,
    session.Restart,
    session.Detach,
    session.Stop,
)
"""These would be done twice, or mean nothing to another server."""
_ANSWERED_AT_ONCE = (
    *(messages.Borrow, messages.Describe, messages.Spawn),
    *(session.Clear, session.Detach, session.Find, session.ListSettled, session.ReadLogFile),
    *(session.Restart, session.StartJob),
)
"""As a rule. The others wait for a worker."""
_MOST_DEATHS = 3
"""In a row, of servers that answered nothing."""


class ServerConnection(HostConnection):
    def __init__(
        self,
        name: str,
        connect: Callable[[], tuple[socket.socket, session.Attach]],
        hear: Callable[[Any], None],
    ) -> None:
        """`hear` is given each message that answers no request, on a thread of this connection's."""
        super().__init__(-1)
        self._name = name
        self._connect = connect
        self._hear = hear
        self._socket: socket.socket | None = None
        self._listener: threading.Thread | None = None
        self._requests: dict[int, Request] = {}
        """Those that have no answer yet."""
        self._last_question = (0, 0.0)
        self._deaths = 0
        self._newest_team = self._newest_lost_team = 0
        self._is_closed = self._was_answered = False
        self._open()

    @property
    def is_ours(self) -> bool:
        """False in a process that the front end has forked."""
        return os.getpid() == self._pid

    def write(self, first: Bytes, *more: Bytes) -> None:
        """With no server, nothing is sent. What was asked is asked of the next."""
        self._check_process()
        with self._writing, suppress(ConnectionError):
            if self._socket is not None:
                written = 0 if more or len(first) > NEVER_SPLIT else self._write_some([first])
                if more or written < len(first):
                    self._write_rest([first, *more], written)

    def ask(self, request: Request, *tail: Bytes) -> OneShot[Received]:
        self._check_process()
        with self._writing:
            self.see_to_server()
            if isinstance(request, messages.Spawn) and request.options.team:
                self._newest_team = max(self._newest_team, request.options.team.id)
            elif isinstance(request, messages.Follow) and request.team.id <= self._newest_lost_team:
                # This server would never report the members that the last one had.
                raise Refused(f"the server of the session '{self._name}' ended while it had these items")
            answer = self._answers[request.ask] = OneShot()
            self._requests[request.ask] = request
            if isinstance(request, _ANSWERED_AT_ONCE):
                self._last_question = request.ask, time.monotonic()
            self.send(request, *tail)
        return answer

    def end(self, message: messages.Leave | messages.Acknowledge) -> None:
        self._requests.pop(message.ask, None)
        super().end(message)

    def answer_delay(self) -> float:
        ask, since = self._last_question
        return time.monotonic() - since if ask in self._requests else 0.0

    def see_to_server(self) -> None:
        """Start one, if the last has left."""
        self._check_process()
        with self._writing:
            if self._is_closed:
                raise Refused(f"this front end has left the session '{self._name}'")
            if self._socket is None:
                self._deaths = 0
                self._open()

    def outlast_server(self) -> None:
        """Wait until the present server has exited, and start no other."""
        self._is_closed = True
        if self._listener is not None:
            self._listener.join()

    def close(self, patience: float) -> None:
        """Return once the server has saved what this front end has acknowledged, unless it is stuck."""
        with self._writing:
            left = None if self._is_closed or not self._socket else self.ask(session.Detach(self.new_ask()))
            self._is_closed = True
        try:
            with suppress(Refused, TimeoutError):
                if left is not None:
                    left.wait(None, patience)
        finally:
            if (peer := self._socket) is not None:
                with suppress(OSError):
                    peer.shutdown(socket.SHUT_RDWR)
        if self._listener is not None:
            self._listener.join(patience)

    def _check_process(self) -> None:
        if not self.is_ours:
            raise Refused("this session belongs to the process that made it: make a new one after a fork")

    def _write_some(self, parts: list[Bytes]) -> int:
        assert self._socket is not None
        return self._socket.sendmsg(parts, [], socket.MSG_NOSIGNAL)

    def _open(self) -> None:
        peer, attach = self._connect()
        if self._was_answered:  # Then its cap was saved, and a later one may have replaced it.
            attach = attach._replace(max_workers=None)
        listener = threading.Thread(target=self._serve, args=(peer,), name="ralx-session", daemon=True)
        with self._writing:
            try:
                system.start_thread(listener)
            except OSError as fault:
                peer.close()
                raise Refused(f"cannot attach to the session '{self._name}': {fault.strerror}") from None
            self._socket, self._listener = peer, listener
            self.send(attach)

    def _serve(self, peer: socket.socket) -> None:
        system.block_signals()
        was_stopped = False
        try:
            was_stopped = self._read_to_end(peer)
        finally:
            with suppress(OSError):  # A writer that is blocked has the lock.
                peer.shutdown(socket.SHUT_RDWR)
            with self._writing:
                self._socket = None
                peer.close()
                self._recover(was_stopped)

    def _read_to_end(self, peer: socket.socket) -> bool:
        """Returns whether the server left on purpose."""
        frames, was_stopped = FrameReader(), False
        with suppress(ConnectionError):
            while data := peer.recv(READ_SIZE):
                for _, body in frames.feed(data):
                    message, end = decode_record(session.ToFrontEnd, body)
                    if isinstance(message, session.Stopping):
                        was_stopped = True
                    elif hasattr(message, "ask"):
                        self._deaths, self._was_answered = 0, True
                        self._requests.pop(message.ask, None)
                        self._give(message, memoryview(body)[end:])
                    else:
                        self._pass_on(message)
        return was_stopped

    def _pass_on(self, message: Any) -> None:
        try:
            self._hear(message)
        except Exception:  # An observer's own, which must not cost the front end its answers.
            system.report_exception()

    def _recover(self, was_stopped: bool) -> None:
        why = f"the server of the session '{self._name}' {'was stopped' if was_stopped else 'died'}"
        self._newest_lost_team = self._newest_team
        self._pass_on(session.Due(False, False))
        if self._is_closed:
            self._refuse(f"this front end has left the session '{self._name}'", tuple)
            return
        self._refuse(f"{why} before it answered", _ASKED_ONCE)
        self._deaths += 1
        if was_stopped and not self._requests:
            return
        try:
            if self._deaths > _MOST_DEATHS:
                raise Refused(f"{why} {self._deaths} times in a row")
            self._open()
        except Refused as refusal:
            if not self._requests:
                self._pass_on(session.Trouble(str(refusal)))
            self._refuse(str(refusal), tuple)
        for request in self._requests.copy().values():
            self.send(request)

    def _refuse(self, why: str, kinds: type | tuple[type, ...]) -> None:
        for ask, request in self._requests.copy().items():
            if isinstance(request, kinds):
                self._requests.pop(ask, None)
                if answer := self._answers.pop(ask, None):
                    answer.give(Refused(why))
