"""A worker's end of its socket: whole frames out from any thread, and each answer back to whoever asked."""

import _thread
import marshal
import os
import signal
from collections import deque
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple, TypeAlias

from ralx_workers import system
from ralx_workers.cancellation import Cancellation
from ralx_workers.one_shot import OneShot
from ralx_workers.port import Refused
from ralx_workers.wire import attachments, messages
from ralx_workers.wire.codec import Bytes
from ralx_workers.wire.frames import READ_SIZE, FrameReader
from ralx_workers.wire.handles import WorkerHandle
from ralx_workers.wire.messages import control_frame, parse
from ralx_workers.wire.pickling import Pickled

_GONE = "this worker has lost its connection to the session"

NEVER_SPLIT = 16 << 10
"""Linux puts a write of up to 32 KiB on a Unix socket in one piece, or not at all."""


Request: TypeAlias = Any
"""A message with an `ask`."""


class Received(NamedTuple):
    message: Any
    """Of the type that the request's docstring names."""
    handles: dict[int, WorkerHandle]
    tail: memoryview


class HostConnection:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._pid = os.getpid()
        self._frames = FrameReader()
        self._writing = _thread.RLock()
        """Reentrant, so that a signal handler may surface a value too."""
        self._dropped: deque[int] = deque()
        self.owner = self._dropped.append
        """A finaliser may run in the middle of a write, so the host hears of it with the next message."""
        self._asks = count(1)
        self._answers: dict[int, OneShot[Received]] = {}
        self._starting = _thread.allocate_lock()
        self._is_listening = self._is_gone = False

    def receive_task(self) -> tuple[messages.Start, Pickled]:
        """The connection was made in the launcher. From here on it is this process's."""
        self._pid = os.getpid()
        while data := os.read(self._fd, READ_SIZE):
            for _, body in self._frames.feed(data):
                return self.read_start(body)
        os._exit(1)

    def read_start(self, body: Bytes) -> tuple[messages.Start, Pickled]:
        *fields, size = marshal.loads(body)
        start = messages.Start(*fields)
        if start.has_attachments:
            attachments.source.set((self._fd, start.is_remote))
        return start, Pickled(memoryview(body)[len(body) - size :], self._handles(start.handles))

    def write(self, first: Bytes, *more: Bytes) -> None:
        if os.getpid() != self._pid:
            raise Refused("only the worker itself can reach the session, not a process that it forked")
        with self._writing:
            try:
                written = 0 if more or len(first) > NEVER_SPLIT else os.write(self._fd, first)
                if more or written < len(first):
                    self._write_rest([first, *more], written)
            except OSError as fault:
                if fault.errno is None:
                    raise  # A signal handler raised it, as with a TimeoutError.
                raise Refused(_GONE) from None

    def _write_rest(self, parts: list[Bytes], written: int) -> None:
        """One system call, unless the process is stopped meanwhile or the frame is over 2 GiB."""
        # A task's own handler, such as an alarm that raises, must not run between two halves.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            while True:
                while parts and written >= len(parts[0]):
                    written -= len(parts.pop(0))
                if not parts:
                    return
                parts[0] = memoryview(parts[0])[written:]
                written = self._write_some(parts)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _write_some(self, parts: list[Bytes]) -> int:
        return os.writev(self._fd, parts)

    def send(self, message: tuple[Any, ...], *tail: Bytes) -> None:
        parts = control_frame(message, *tail)
        if self._dropped:
            dropped = []
            with suppress(IndexError):
                while True:
                    dropped.append(self._dropped.popleft())
            parts += control_frame(messages.Drop(dropped))
            if sum(map(len, parts)) <= NEVER_SPLIT:
                parts = [b"".join(parts)]
        self.write(*parts)

    def new_ask(self) -> int:
        return next(self._asks)

    def ask(self, request: Request, *tail: Bytes) -> OneShot[Received]:
        """Send a request. The first one starts the thread that listens for answers."""
        with self._starting:
            if not self._is_listening:
                try:
                    from threading import Thread

                    system.start_thread(Thread(target=self._listen, name="ralx-answers", daemon=True))
                except OSError as fault:
                    raise Refused(f"this worker cannot reach the session: {fault.strerror}") from None
                self._is_listening = True
        answer = self._answers[request.ask] = OneShot()
        if self._is_gone:
            raise Refused(_GONE)
        self.send(request, *tail)
        return answer

    def wait_for(
        self,
        request: Request,
        scope: Cancellation | None,
        timeout: float | None = None,
    ) -> Any:
        """The answer to a wait that claims nothing. It raises as `OneShot.wait` does."""
        answer = self.ask(request)
        try:
            return answer.wait(scope, timeout).message
        finally:
            self.end(messages.Leave(request.ask))

    def end(self, message: messages.Leave | messages.Acknowledge) -> None:
        """Send the message that must follow a request, whether or not that was answered."""
        self._answers.pop(message.ask, None)
        self.send(message)

    def _listen(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            with suppress(OSError):
                while data := os.read(self._fd, READ_SIZE):
                    self._answer(data)
        finally:
            self._is_gone = True
            for answer in self._answers.copy().values():
                answer.give(Refused(_GONE))

    def _answer(self, data: bytes) -> None:
        for _, body in self._frames.feed(data):
            self._give(*parse(body))

    def _give(self, message: Any, tail: memoryview) -> None:
        # Made even for an asker that has left, since the host has counted the handles in it.
        received = Received(message, self._handles(getattr(message, "handles", [])), tail)
        if answer := self._answers.pop(message.ask, None):
            answer.give(Refused(message.why) if isinstance(message, messages.Refusal) else received)

    def _handles(self, ids: list[int]) -> dict[int, WorkerHandle]:
        return {id: WorkerHandle(id, self.owner) for id in ids}
