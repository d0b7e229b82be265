"""A remote worker's streams, between descriptors here and messages on a link. Host and machine, on the loop.

Each end sends only a window's worth ahead of what the other has passed on. So a reader that is slow holds up
its own worker, as it would on one machine, and never the link.
"""

import os
from collections import deque
from collections.abc import Callable
from functools import partial
from selectors import EVENT_WRITE

from ralx_workers.host.event_loop import EventLoop
from ralx_workers.wire.cluster_messages import Carried, Carry
from ralx_workers.wire.codec import Bytes

_WINDOW = 1 << 20
_READ_SIZE = 256 << 10
_LAST_READS = 64
"""More than a pipe or a socket holds. It ends the reading if something goes on writing."""


class Tunnel:
    def __init__(
        self,
        loop: EventLoop,
        run: int,
        send: Callable[[Carry | Carried], None],
        sources: dict[int, int],
        sinks: dict[int, int],
    ) -> None:
        """It owns the descriptors, which are by stream. It reads `sources` and writes `sinks`."""
        self._loop, self._run, self._send = loop, run, send
        self._sources, self._sinks = sources, sinks
        self._room = dict.fromkeys(sources, _WINDOW)
        self._unwritten: dict[int, deque[Bytes]] = {stream: deque() for stream in sinks}
        self._written = dict.fromkeys(sinks, 0)
        self._held: set[int] = set()
        for fd in (*sources.values(), *sinks.values()):
            os.set_blocking(fd, False)
        for stream in sources:
            self._watch(stream)

    def handle(self, message: Carry | Carried) -> None:
        stream = message.stream
        if isinstance(message, Carry):
            self._unwritten[stream].append(message.data)
            self._write(stream)
        else:
            self._room[stream] += message.size
            self._watch(stream)

    def hold(self, stream: int, is_held: bool) -> None:
        """While a stream is held, what arrives for it is not written."""
        (self._held.add if is_held else self._held.discard)(stream)
        self._write(stream)

    def read_to_end(self) -> None:
        """Send all that a dead worker left, whatever the window."""
        for stream in sorted(self._sources, reverse=True):
            for _ in range(_LAST_READS):
                if not self._read(stream):
                    break

    def flush(self) -> bool:
        """Write what fits, and say whether that was all."""
        for stream in self._unwritten:
            self._write(stream)
        return not any(self._unwritten.values())

    def close(self) -> None:
        for fds in (self._sources, self._sinks):
            while fds:
                self._close(fds.popitem()[1])

    def _close(self, fd: int) -> None:
        self._loop.unwatch(fd)
        os.close(fd)

    def _watch(self, stream: int) -> None:
        if (fd := self._sources.get(stream)) is not None:
            if self._room[stream] > 0:
                self._loop.watch(fd, partial(self._ready, stream))
            else:
                self._loop.unwatch(fd)

    def _ready(self, stream: int) -> None:
        # What a worker printed before it said something is there to be read when the host hears that.
        for each in (stream,) if stream else sorted(self._sources, reverse=True):
            if self._room[each] > 0 and self._read(each) and self._room[each] <= 0:
                self._watch(each)

    def _read(self, stream: int) -> bool:
        try:
            data = os.read(self._sources[stream], _READ_SIZE)
        except BlockingIOError:
            return False
        except ConnectionError:
            data = b""
        if data:
            self._room[stream] -= len(data)
            self._send(Carry(self._run, stream, data))
        else:
            self._close(self._sources.pop(stream))
        return bool(data)

    def _write(self, stream: int) -> None:
        if (fd := self._sinks.get(stream)) is None:
            return
        parts, is_held = self._unwritten[stream], stream in self._held
        while parts and not is_held:
            try:
                written = os.write(fd, parts[0])
            except BlockingIOError:
                break
            except ConnectionError:  # Its reader has gone.
                written = len(parts[0])
            self._written[stream] += written
            if rest := memoryview(parts.popleft())[written:]:
                parts.appendleft(rest)
        if self._written[stream] >= _WINDOW // 4:
            self._send(Carried(self._run, stream, self._written[stream]))
            self._written[stream] = 0
        if parts and not is_held:
            self._loop.watch(fd, partial(self._write, stream), EVENT_WRITE)
        else:
            self._loop.unwatch(fd)
