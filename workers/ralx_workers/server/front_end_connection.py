"""The server's end of one front end's socket: frames in, and messages out. On the collector's thread."""

import os
import socket
from collections.abc import Callable
from typing import Any

from ralx_workers.events import Died, Output, Retrying, Stream
from ralx_workers.host.event_loop import EventLoop
from ralx_workers.host.send_buffer import Gate, SendBuffer
from ralx_workers.results import WorkerInfo
from ralx_workers.wire.codec import Bytes, Malformed, decode_record
from ralx_workers.wire.frames import CONTROL, NOTIFY, READ_SIZE, FrameReader
from ralx_workers.wire.messages import control_frame
from ralx_workers.wire.session_messages import SentEvent, ToServer

_OUTPUT_AHEAD = 8 << 20
"""A front end that has yet to read this many bytes is sent no more output. The logs still have it."""
_EVENTS_AHEAD = 200_000
"""One that misses this many other events meanwhile is dropped. If it wakes, it attaches again."""
_LAST_READS = 256


class FrontEndConnection:
    def __init__(
        self,
        loop: EventLoop,
        peer: socket.socket,
        process: int,
        gate: Gate,
        handle: Callable[[Any, Bytes], None],
        on_close: Callable[[], None],
    ) -> None:
        """`process` is a pidfd. `handle` is given each message and its tail, or None and a notified value."""
        self._loop = loop
        self._peer = peer
        self._process = process
        self._handle = handle
        self._on_close: Callable[[], None] | None = on_close
        self._frames = FrameReader()
        self._skipped: dict[int, dict[Stream, int]] = {}
        self._events_ahead = 0
        self._out = SendBuffer(loop, peer, self._read, always_reads=True, gate=gate)
        # A child that it forked may keep the socket open, so its death does not come from EOF.
        loop.watch(process, self._died)

    def send(self, message: tuple[Any, ...], *tail: Bytes) -> None:
        self._out.send(*control_frame(message, *tail))

    def send_event(self, event: SentEvent) -> None:
        """A front end that has stalled holds up nobody, and costs a bounded amount of memory."""
        is_behind = self._out.unsent > _OUTPUT_AHEAD
        if is_behind and isinstance(event, Output):
            skipped = self._skipped.setdefault(event.worker.id, {})
            skipped[event.stream] = skipped.get(event.stream, 0) + len(event.data)
            return
        if isinstance(event, Output | Retrying | Died):
            self._own_up(event.worker)
        self._events_ahead = self._events_ahead + 1 if is_behind else 0
        if self._events_ahead == _EVENTS_AHEAD:
            self._loop.post(self.close)
        self.send(event)

    def close(self) -> None:
        if on_close := self._on_close:
            self._on_close = None
            self._out.close()
            self._loop.unwatch(self._process)
            os.close(self._process)
            on_close()

    def _own_up(self, worker: WorkerInfo) -> None:
        for stream, count in self._skipped.pop(worker.id, {}).items():
            self.send(Output(worker, stream, b"[%d bytes not shown here: the job's log has them]\n" % count))

    def _died(self) -> None:
        """What it wrote before that still counts."""
        self._out.mute()
        for _ in range(_LAST_READS):
            if not self._read():
                break
        self.close()

    def _read(self) -> bool:
        """One read, so that no front end can keep the collector to itself. Says whether there may be more."""
        try:
            data = self._peer.recv(READ_SIZE) if self._on_close else b""
            frames = self._frames.feed(data)
        except BlockingIOError:
            return False
        except (ConnectionError, MemoryError):
            data, frames = b"", []
        try:
            for kind, body in frames:
                if kind == CONTROL:
                    message, end = decode_record(ToServer, body)
                    self._handle(message, memoryview(body)[end:])
                elif kind == NOTIFY:
                    self._handle(None, body)
                else:
                    raise Malformed("a bad header")
        except Malformed:
            data = b""
        if not data:
            self.close()
        return bool(data)
