"""The host's end of one worker's socket: frames in, and messages out. Host, on the collector's thread."""

import os
import socket
from collections import deque
from signal import SIGKILL

from ralx_workers import system
from ralx_workers.host.event_loop import EventLoop
from ralx_workers.host.send_buffer import Gate, SendBuffer
from ralx_workers.results import Outcome
from ralx_workers.state.ledger import Ledger
from ralx_workers.state.record import Record
from ralx_workers.state.worker_requests import WorkerRequests
from ralx_workers.wire import untrusted
from ralx_workers.wire.attachments import Attachment
from ralx_workers.wire.codec import Bytes, Malformed
from ralx_workers.wire.frames import CARD, CONTROL, IO, NOTIFY, READ_SIZE, FrameReader
from ralx_workers.wire.messages import Fetch, FetchInput, control_frame, parse

_LAST_READS = 256
"""More than a socket holds. It ends the reading if something outlives the worker and goes on writing."""


class WorkerConnection:
    def __init__(
        self,
        loop: EventLoop,
        ledger: Ledger,
        record: Record,
        fd: int,
        paused: set["WorkerConnection"],
        gate: Gate | None,
        input: int | None,
    ) -> None:
        """While the worker must wait for its boundary, this is in `paused`, and needs calls of `resume`."""
        self._ledger = ledger
        self._record = record
        self._fd = fd
        self._input = input
        self._paused = paused
        self._frames = FrameReader(untrusted.MAX_FRAME) if record.confined else FrameReader()
        self._unhandled: deque[tuple[int, Bytes]] = deque()
        self._out = out = SendBuffer(
            loop, socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, fd), self._ready, gate=gate
        )
        self.requests = WorkerRequests(ledger, record, lambda *message: out.send(*control_frame(*message)))

    def resume(self) -> None:
        if not self._record.sender.must_wait:
            self._paused.discard(self)
            self._out.pause(False)

    def drain(self) -> None:
        """Read what a dead worker wrote."""
        self.requests.can_answer = False
        self._out.mute()
        self._handle_frames()
        for _ in range(_LAST_READS):
            if not self._read():
                break

    def finish(self) -> None:
        """Only a frame that it was half way through is lost (D3)."""
        self.drain()
        self.close()
        self.requests.finish()

    def close(self) -> None:
        self._fd = -1
        self._frames = FrameReader()
        self._unhandled.clear()
        self._paused.discard(self)
        self.requests.can_answer = False
        self._out.close()

    def _ready(self) -> None:
        self._handle_frames()
        if not self._out.is_backed_up and self._read() and self._record.sender.must_wait:
            self._paused.add(self)
            self._out.pause(True)

    def _read(self) -> bool:
        """One read, so that no worker can keep the collector to itself. Says whether there may be more."""
        try:
            data = os.read(self._fd, READ_SIZE) if self._fd >= 0 else b""
            self._unhandled += self._frames.feed(data)
        except BlockingIOError:
            return False
        except ConnectionError:
            data = b""
        except MemoryError:
            self.close()
            self._ledger.out_of_memory(self._record, "result")
            return False
        if not data:
            self.close()
            return False
        self._handle_frames()
        return True

    def _send_attachment(self, attachment: Attachment) -> None:
        if attachment.fd is None:
            self._out.send(*attachment.parts)
        elif self._record.cluster:
            self._out.send(system.map_privately(attachment.fd, attachment.size))
        else:
            self._out.send_descriptor(attachment.fd)

    def _handle_frames(self) -> None:
        """Act on frames only as fast as the worker takes its answers, which would otherwise pile up here."""
        ledger, record = self._ledger, self._record
        try:
            while self._unhandled and not self._out.is_backed_up:
                kind, body = self._unhandled.popleft()
                if kind in (CARD, IO):
                    record.batch.add(body, kind == IO)
                elif kind == NOTIFY:
                    ledger.notify(record, record.generation, body)
                elif kind == CONTROL:
                    message, tail = parse(body, untrusted.MAX_MESSAGE if record.confined else None)
                    if isinstance(message, Fetch):
                        self._send_attachment(self.requests.take_attachment(message.number))
                    elif isinstance(message, FetchInput) and self._input is not None:
                        self._out.send_descriptor(self._input)
                        self._input = None
                    else:
                        self.requests.handle(message, tail)
                else:
                    raise Malformed("a bad header")
        except Malformed as fault:
            ledger.report(record, Outcome("panic", 1, f"sent a frame that cannot be read: {fault}"), b"", [])
            self.close()
            ledger.effects.signal(record, SIGKILL)
