"""Reading a worker's stdout and stderr, and passing them to the observer. Host.

Output that is not `kept` is printed by the observer, which may therefore be slow. It is observed on a thread
of its own, and is read no faster than that. So nothing is lost, and no other worker waits.
"""

import os
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING

from ralx_workers import system
from ralx_workers.events import Output, Stream
from ralx_workers.host.event_loop import EventLoop
from ralx_workers.state.ledger import Ledger
from ralx_workers.state.record import Record
from ralx_workers.system import block_signals
from ralx_workers.wire.frames import READ_SIZE

if TYPE_CHECKING:
    from ralx_workers.host.input import PlainText

_LONGEST_LINE = 1 << 20
_LAST_READS = 16
"""As much as a pipe can be made to hold. It ends the reading if the writer never stops."""
_LAST_TERMINAL_READS = 256
"""Likewise. A terminal gives at most 4 KiB at a time."""


class CallbackThread:
    """A thread for work that may take its time, such as observing those lines."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._callbacks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.post = self._callbacks.put
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        if self._thread is None:
            thread = threading.Thread(target=self._run, name=self._name, daemon=True)
            system.start_thread(thread)
            self._thread = thread

    def stop(self, patience: float) -> None:
        if thread := self._thread:
            self._thread = None
            self.post(None)
            thread.join(patience)

    def _run(self) -> None:
        block_signals()
        for callback in iter(self._callbacks.get, None):
            callback()


class OutputReader:
    def __init__(
        self, loop: EventLoop, thread: CallbackThread, ledger: Ledger, record: Record, fds: list[int]
    ) -> None:
        self._loop = loop
        self._thread = thread
        self._ledger = ledger
        self._record = record
        self._fds: dict[Stream, int] = {"stdout": fds[0], "stderr": fds[1]}
        self._unfinished: dict[Stream, bytes] = {}
        self._unobserved = 0
        self._terminal: PlainText | None = None
        if record.options.input == "terminal":
            from ralx_workers.host import input

            self._terminal = input.PlainText()
        self._on_finish: Callable[[], None] | None = None
        self._is_abandoned = False
        for stream, fd in self._fds.items():
            os.set_blocking(fd, False)
            self._watch(stream)

    def catch_up(self) -> None:
        for stream in list(self._fds):
            for _ in range(_LAST_TERMINAL_READS if self._terminal else _LAST_READS):
                if not self._read(stream):
                    break

    def finish(self, then: Callable[[], None]) -> None:
        """Read what a dead worker left, without waiting for EOF. Call `then` once it has been observed."""
        self.catch_up()
        self.close()
        if self._unobserved:
            self._on_finish = then
        else:
            then()

    def abandon(self) -> None:
        """If only a stuck observer keeps the worker from settling, give up on the rest of its output."""
        if then := self._on_finish:
            self._on_finish, self._is_abandoned = None, True
            then()

    def close(self) -> None:
        for stream in list(self._fds):
            self._close(stream)

    def _watch(self, stream: Stream) -> None:
        self._loop.watch(self._fds[stream], partial(self._read, stream))

    def _close(self, stream: Stream) -> None:
        fd = self._fds.pop(stream)
        self._loop.unwatch(fd)
        os.close(fd)
        self._pass_on(stream, self._unfinished.pop(stream, b""))

    def _read(self, stream: Stream) -> bool:
        try:
            data = os.read(self._fds[stream], READ_SIZE)
            if data and self._terminal and stream == "stdout" and not (data := self._terminal.feed(data)):
                return True
            self._record.wrote(stream, data)
        except BlockingIOError:
            return False
        except OSError:  # A program has hung its terminal up.
            data = b""
        except MemoryError:
            self._ledger.out_of_memory(self._record, "output")
            data = b""
        if not data:
            self._close(stream)
            return False
        if (mode := self._record.options.output) == "kept":
            self._observe(stream, data)
        else:
            data = self._unfinished.get(stream, b"") + data
            cannot_wait = len(data) > _LONGEST_LINE or (mode == "redrawn" and b"\r" in data)
            whole = data.rfind(b"\n") + 1 or (len(data) if cannot_wait else 0)
            self._unfinished[stream] = data[whole:]
            self._pass_on(stream, data[:whole])
        return True

    def _observe(self, stream: Stream, data: bytes) -> None:
        self._ledger.effects.observe(Output(self._ledger.info(self._record), stream, data))

    def _pass_on(self, stream: Stream, lines: bytes) -> None:
        if lines:
            self._unobserved += 1
            if stream in self._fds:
                self._loop.unwatch(self._fds[stream])
            self._thread.post(partial(self._show, stream, lines))

    def _show(self, stream: Stream, lines: bytes) -> None:
        if not self._is_abandoned:
            self._observe(stream, lines)
            self._loop.post(self._shown, stream)

    def _shown(self, stream: Stream) -> None:
        self._unobserved -= 1
        if stream in self._fds:
            self._watch(stream)
        if not self._unobserved and (then := self._on_finish):
            self._on_finish = None
            then()
