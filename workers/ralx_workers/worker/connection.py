"""A worker's end of its pipe: whole frames out from any thread, and each answer back to whoever asked."""

import os
import signal
import threading
from collections import deque
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from ralx_workers.data import Data
from ralx_workers.one_shot import OneShot
from ralx_workers.port import Refused
from ralx_workers.wire.codec import Bytes
from ralx_workers.wire.frames import READ_SIZE, FrameReader, control_frame, read_control
from ralx_workers.wire.pickling import WorkerHandle

_GONE = "this worker has lost its connection to the session"

_NEVER_SPLIT = 16 << 10
"""Linux puts a write of up to 32 KiB on a Unix socket in one piece, or not at all."""


class Answer(NamedTuple):
    value: Data
    handles: dict[int, WorkerHandle]
    tail: memoryview


class HostConnection:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._pid = os.getpid()
        self._frames = FrameReader()
        self._writing = threading.RLock()
        """Reentrant, so that a signal handler may surface a value too."""
        self._dropped: deque[int] = deque()
        self.owner = self._dropped.append
        """A finaliser may run in the middle of a write, so the host hears of it with the next request."""
        self._asks = count(1)
        self._replies: dict[int, OneShot[Answer]] = {}
        self._starting = threading.Lock()
        self._listening = False

    def handles(self, ids: list[int]) -> dict[int, WorkerHandle]:
        return {id: WorkerHandle(id, self.owner) for id in ids}

    def receive_task(self) -> tuple[Data, memoryview]:
        while data := os.read(self._fd, READ_SIZE):
            for _, body in self._frames.feed(data):
                return read_control(body)
        os._exit(1)

    def write(self, first: Bytes, *more: Bytes) -> None:
        if os.getpid() != self._pid:
            raise Refused("only the worker itself can reach the session, not a process that it forked")
        with self._writing:
            try:
                written = 0 if more or len(first) > _NEVER_SPLIT else os.write(self._fd, first)
                if more or written < len(first):
                    self._write_rest([first, *more], written)
            except OSError as fault:
                if fault.errno is None:
                    raise  # A handler's own, such as a TimeoutError.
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
                written = os.writev(self._fd, parts)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def send(self, message: list[Data], *tail: Bytes) -> None:
        parts = control_frame(message, *tail)
        dropped = []
        with suppress(IndexError):
            while self._dropped:
                dropped.append(self._dropped.popleft())
        if dropped:
            parts += control_frame(["drop", dropped])
            if sum(map(len, parts)) <= _NEVER_SPLIT:
                parts = [b"".join(parts)]
        self.write(*parts)

    def ask(self, name: str, *fields: Data, tail: Bytes = b"") -> tuple[int, OneShot[Answer]]:
        """Send a request, and return its number and its reply. The first one starts the listening thread."""
        with self._starting:
            if not self._listening:
                try:
                    threading.Thread(target=self._listen, name="ralx-pipe", daemon=True).start()
                except RuntimeError as fault:
                    raise Refused(f"this worker cannot reach the session: {fault}") from None
                self._listening = True
        ask = next(self._asks)
        reply = self._replies[ask] = OneShot()
        self.send([name, ask, *fields], tail)
        return ask, reply

    def forget(self, ask: int) -> None:
        self._replies.pop(ask, None)

    def _listen(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        with suppress(OSError):
            while data := os.read(self._fd, READ_SIZE):
                self._hear(data)
        for reply in self._replies.copy().values():
            reply.give(Refused(_GONE))

    def _hear(self, data: bytes) -> None:
        for _, body in self._frames.feed(data):
            (name, ask, handles, value), tail = read_control(body)
            # Made even for an asker that has left, since the host has counted the handles in it.
            answer = Refused(value) if name == "refused" else Answer(value, self.handles(handles), tail)
            if reply := self._replies.pop(ask, None):
                reply.give(answer)
