"""Reading a worker's stdout and stderr, and passing them to the observer.

Watched output is printed by the observer, which may therefore be slow. It is observed on a thread of its own,
and a watched stream is read no faster than that, as with any pipe: nothing is lost, and nobody else waits.
"""

import os
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

from ralx_workers.events import Output, Stream
from ralx_workers.host.event_loop import EventLoop, block_signals
from ralx_workers.state.record import Record
from ralx_workers.wire.frames import READ_SIZE

_LONGEST_LINE = 1 << 20
_LAST_READS = 16
"""As much as a pipe can be made to hold, yet an end to reading should its writer never stop."""


class WatchThread:
    """The thread on which watched output is observed."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.post = self._jobs.put
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        if self._thread is None:
            thread = threading.Thread(target=self._run, name="ralx-watch", daemon=True)
            thread.start()
            self._thread = thread

    def stop(self, patience: float) -> None:
        if thread := self._thread:
            self._thread = None
            self.post(None)
            thread.join(patience)

    def _run(self) -> None:
        block_signals()
        for job in iter(self._jobs.get, None):
            job()


class OutputReader:
    def __init__(
        self,
        loop: EventLoop,
        echo: WatchThread,
        observe: Callable[[Output], None],
        record: Record,
        fds: list[int],
    ) -> None:
        self._loop = loop
        self._echo = echo
        self._observe = observe
        self._record = record
        self._fds: dict[Stream, int] = {"stdout": fds[0], "stderr": fds[1]}
        self._unfinished: dict[Stream, bytes] = {}
        self._unobserved = 0
        self._finished: Callable[[], None] | None = None
        self._abandoned = False
        for stream, fd in self._fds.items():
            os.set_blocking(fd, False)
            self._watch(stream)

    def catch_up(self) -> None:
        for stream in list(self._fds):
            for _ in range(_LAST_READS):
                if not self._read(stream):
                    break

    def finish(self, then: Callable[[], None]) -> None:
        """Read what a dead worker left, without waiting for EOF. Call `then` once it has been observed."""
        self.catch_up()
        for stream in list(self._fds):
            self._close(stream)
        if self._unobserved:
            self._finished = then
        else:
            then()

    def abandon(self) -> None:
        """If only a stuck observer keeps the worker from settling, give up on the rest of its output."""
        if then := self._finished:
            self._finished, self._abandoned = None, True
            then()

    def _watch(self, stream: Stream) -> None:
        self._loop.watch(self._fds[stream], partial(self._ready, stream))

    def _close(self, stream: Stream) -> None:
        fd = self._fds.pop(stream)
        self._loop.unwatch(fd)
        os.close(fd)
        self._echo_lines(stream, self._unfinished.pop(stream, b""))

    def _ready(self, stream: Stream, mask: int) -> None:
        self._read(stream)

    def _read(self, stream: Stream) -> bool:
        try:
            data = os.read(self._fds[stream], READ_SIZE)
        except BlockingIOError:
            return False
        if not data:
            self._close(stream)
            return False
        record = self._record
        record.wrote(stream, data)
        if record.watched:
            data = self._unfinished.get(stream, b"") + data
            cannot_wait = len(data) > _LONGEST_LINE or (record.redraws and b"\r" in data)
            whole = data.rfind(b"\n") + 1 or (len(data) if cannot_wait else 0)
            self._unfinished[stream] = data[whole:]
            self._echo_lines(stream, data[:whole])
        else:
            self._observe(Output(record.id, record.label, stream, data, False))
        return True

    def _echo_lines(self, stream: Stream, lines: bytes) -> None:
        if lines:
            self._unobserved += 1
            if stream in self._fds:
                self._loop.unwatch(self._fds[stream])
            self._echo.post(
                partial(self._show, Output(self._record.id, self._record.label, stream, lines, True))
            )

    def _show(self, event: Output) -> None:
        if not self._abandoned:
            self._observe(event)
            self._loop.post(self._shown, event.stream)

    def _shown(self, stream: Stream) -> None:
        self._unobserved -= 1
        if stream in self._fds:
            self._watch(stream)
        if not self._unobserved and (then := self._finished):
            self._finished = None
            then()
