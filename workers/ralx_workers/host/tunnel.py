"""A remote worker's streams, between descriptors here and messages on a link. Host and machine, on the loop.

Each end sends only a window's worth ahead of what the other has passed on. So a reader that is slow holds up
its own worker, as it would on one machine, and never the link. A ping waits behind all that is on its way,
so the windows shrink when many workers are sending.
"""

import os
from collections import OrderedDict, deque
from collections.abc import Callable
from functools import partial
from selectors import EVENT_WRITE

from ralx_workers.host.event_loop import EventLoop
from ralx_workers.wire.cluster_messages import Carried, Carry
from ralx_workers.wire.codec import Bytes

_LEAST_WINDOW, _WIDEST_WINDOW = 64 << 10, 1 << 20
_ALL_WINDOWS = 4 << 20
_READ_SIZE = 256 << 10
_LAST_READS = 64
"""More than a pipe or a socket holds. It ends the reading if something goes on writing."""


class Windows:
    """Shares the bytes that may be on their way among the tunnels that are busy."""

    def __init__(self) -> None:
        self._moved = 0
        self._busy: OrderedDict[Tunnel, int] = OrderedDict()
        """How much all had moved when each last moved any."""

    def share(self, tunnel: "Tunnel", moved: int) -> int:
        """Its window, now that it has `moved` so much more."""
        self._moved += moved
        self._busy[tunnel] = self._moved
        self._busy.move_to_end(tunnel)
        # One that is busy has its turn before all that was on its way has arrived twice over.
        idle_since = self._moved - 2 * max(_ALL_WINDOWS, len(self._busy) * _LEAST_WINDOW)
        while next(iter(self._busy.values())) < idle_since:
            self._busy.popitem(last=False)
        return max(_LEAST_WINDOW, min(_ALL_WINDOWS // len(self._busy), _WIDEST_WINDOW))

    def forget(self, tunnel: "Tunnel") -> None:
        self._busy.pop(tunnel, None)


class Tunnel:
    def __init__(
        self,
        loop: EventLoop,
        run: int,
        send: Callable[[Carry | Carried], None],
        sources: dict[int, int],
        sinks: dict[int, int],
        windows: Windows,
    ) -> None:
        """It owns the descriptors, which are by stream. It reads `sources` and writes `sinks`."""
        self._loop, self._run, self._send = loop, run, send
        self._sources, self._sinks = sources, sinks
        self._windows = windows
        self._window = dict.fromkeys(sources, _LEAST_WINDOW)
        self._ahead = dict.fromkeys(sources, 0)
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
            self._ahead[stream] -= message.size
            self._window[stream] = min(message.window, self._windows.share(self, message.size))
            self._watch(stream)

    def hold(self, stream: int, is_held: bool) -> None:
        """While a stream is held, what arrives for it is not written."""
        (self._held.add if is_held else self._held.discard)(stream)
        self._write(stream)

    def read_to_end(self) -> None:
        """Send all that a dead worker left, whatever the window."""
        for stream in sorted(self._sources, reverse=True):
            for _ in range(_LAST_READS):
                if not self._read(stream, _READ_SIZE):
                    break

    def flush(self) -> bool:
        """Write what fits, and say whether that was all."""
        for stream in self._unwritten:
            self._write(stream)
        return not any(self._unwritten.values())

    def close(self) -> None:
        self._windows.forget(self)
        for fds in (self._sources, self._sinks):
            while fds:
                self._close(fds.popitem()[1])

    def _close(self, fd: int) -> None:
        self._loop.unwatch(fd)
        os.close(fd)

    def _room(self, stream: int) -> int:
        return min(self._window[stream] - self._ahead[stream], _READ_SIZE)

    def _watch(self, stream: int) -> None:
        if (fd := self._sources.get(stream)) is not None:
            if self._room(stream) > 0:
                self._loop.watch(fd, partial(self._ready, stream))
            else:
                self._loop.unwatch(fd)

    def _ready(self, stream: int) -> None:
        # What a worker printed before it said something is there to be read when the host hears that.
        for each in (stream,) if stream else sorted(self._sources, reverse=True):
            if (room := self._room(each)) > 0 and self._read(each, room) and self._room(each) <= 0:
                self._watch(each)

    def _read(self, stream: int, most: int) -> bool:
        try:
            data = os.read(self._sources[stream], most)
        except BlockingIOError:
            return False
        except ConnectionError:
            data = b""
        if data:
            self._ahead[stream] += len(data)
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
        if (size := self._written[stream]) >= _LEAST_WINDOW:
            self._send(Carried(self._run, stream, size, self._windows.share(self, size)))
            self._written[stream] = 0
        if parts and not is_held:
            self._loop.watch(fd, partial(self._write, stream), EVENT_WRITE)
        else:
            self._loop.unwatch(fd)
