"""Where a computation's bytes go and come from. Every wait here ends when its scope is cancelled."""

import fcntl
import os
import select
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Final

from ralx.runtime.errors import Failure
from ralx_workers import Cancellation, Cancelled, Cause, HeadTail
from ralx_workers.system import Wakeup, write_without_waiting

CAPTURE_LIMIT: Final = 16 * 2**20
CHUNK: Final = 2**16
_POLLED_WRITES: Final = 16
"""A sink's first writes wait for room first, because `write_without_waiting` takes 3 ms to load."""


class Sink:
    """A command inherits a sink's `fd` if there is one. Otherwise its output is copied to `write`."""

    fd: int | None = None
    reads_to_the_end = False
    """Whether it also waits for the output of what a command left running."""
    is_log = False
    """Whether it is a job's own output, which someone may be reading as it comes."""

    def write(self, data: bytes, scope: Cancellation) -> None:
        raise NotImplementedError

    def copy_from(self, pipe: int, count: int, scope: Cancellation) -> int:
        """Copy at most `count` bytes from a command's pipe, and count them. There are none at its end."""
        self.write(data := os.read(pipe, count), scope)
        return len(data)

    def finish(self, pipe: int, scope: Cancellation) -> None:
        """The command has ended. Copy the rest of its output."""
        if self.reads_to_the_end:
            for chunk in chunks(pipe, scope):
                self.write(chunk, scope)
        elif count := pending(pipe):
            self.copy_from(pipe, count, scope)


class Relay(Sink):
    """It stands between one command and a pipe or a socket, which the command must seem to have itself."""

    destination: int

    def cut(self, pipe: int) -> None:
        """The destination's reader has gone, so the command's next write must fail. `pipe` is then empty."""
        raise NotImplementedError


class FileSink(Sink):
    """An open descriptor, which the sink does not own. Nothing is buffered, so output keeps its order.

    A subclass may override the two steps of `write`: `write_at_once` and `wait_for_room`.
    """

    fd: int

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._is_regular: bool | None = None
        self._polled_writes = 0
        self._can_decline = True
        """Whether the kernel can refuse a write that would block, as newer ones can on a pipe."""

    def write(self, data: bytes, scope: Cancellation) -> None:
        try:
            done = self.write_at_once(data) if data else 0
            while done < len(data):
                self.wait_for_room(scope)
                # A writable pipe takes this much without blocking, unless another writer was quicker.
                with suppress(BlockingIOError):
                    done += os.write(self.fd, data[done : done + select.PIPE_BUF])
        except BrokenPipeError:
            raise Cancelled(Cause.READER_GONE) from None

    def write_at_once(self, data: bytes) -> int:
        """Write what fits without waiting, and count it. Others share the descriptor, so its flags stay."""
        if self._is_regular is None:
            self._is_regular = stat.S_ISREG(os.fstat(self.fd).st_mode)
        if self._is_regular:
            return os.write(self.fd, data)
        if self._polled_writes < _POLLED_WRITES and len(data) <= select.PIPE_BUF:
            self._polled_writes += 1
        elif self._can_decline:
            try:
                return write_without_waiting(self.fd, data)
            except BlockingIOError:
                pass
            except OSError:
                self._can_decline = False  # If the fault is real, the plain write reports it.
        return 0

    def wait_for_room(self, scope: Cancellation) -> None:
        if self.fd not in ready(scope.fileno(), writable=self.fd):
            scope.check()


class KeptSink(FileSink):
    """A worker's own stream, which is kept for `await` and may never be shown."""


class StagePipe(FileSink):
    """The pipe between two stages.

    It keeps its read end open after the reader has ended, so the writer gets no SIGPIPE. ralx stops
    (cuts) the writer at its next write, and not before.
    """

    def __init__(self) -> None:
        self.reader, writer = os.pipe()
        super().__init__(writer)
        try:
            self.reader_ended = Wakeup()
            """Once this has rung, anything readable on `reader` was written too late."""
        except OSError:
            os.close(self.reader)
            os.close(self.fd)
            raise
        self.is_cut = False
        self._is_dead = False
        self._is_writable = True

    def end_writer(self) -> None:
        if self._is_writable:
            self._is_writable = False
            os.close(self.fd)

    def end_reader(self) -> None:
        self._is_dead = True
        if unread := pending(self.reader):
            os.read(self.reader, unread)
        self.reader_ended.ring()

    def close(self) -> None:
        self.end_writer()
        os.close(self.reader)
        del self.reader_ended  # This closes it, even if a traceback keeps the pipe.

    def cut(self, scope: Cancellation) -> Cancelled:
        """The first late write fails, and a `try` may look at that. A second one cancels the stage."""
        if self.is_cut:
            scope.cancel(Cause.READER_GONE)
        self.is_cut = True
        return Cancelled(Cause.READER_GONE)

    def write_at_once(self, data: bytes) -> int:
        return 0 if self._is_dead else FileSink.write_at_once(self, data)

    def wait_for_room(self, scope: Cancellation) -> None:
        woken = ready(scope.fileno(), self.reader_ended.fd, writable=self.fd)
        if self._is_dead:
            raise self.cut(scope)
        if self.fd not in woken:
            scope.check()


class CaptureSink(Sink):
    """Output that will become a value. Past the limit it fails, because a shortened value would be wrong."""

    reads_to_the_end = True

    def __init__(self) -> None:
        self.data = bytearray()

    def write(self, data: bytes, scope: Cancellation) -> None:
        self.data += data
        if len(self.data) > CAPTURE_LIMIT:
            del self.data[CAPTURE_LIMIT:]
            raise Failure(
                "captured output exceeds the 16 MiB limit",
                hint="redirect it to a file with `> path`, or read it through `fold-lines`",
            )


class PrefixSink(HeadTail, Sink):
    """Keeps the first `limit` bytes and the last `tail`, and passes all to `onward` if there is one."""

    def __init__(self, limit: int, onward: Sink | None = None, *, tail: int = 0) -> None:
        super().__init__(limit, tail)
        self._onward = onward
        self.reads_to_the_end = onward is not None and onward.reads_to_the_end

    def write(self, data: bytes, scope: Cancellation) -> None:
        self.add(data)
        if self._onward is not None:
            self._onward.write(data, scope)


def ready(
    *readable: int, writable: int | None = None, broken: Iterable[int] = (), timeout: float | None = None
) -> list[int]:
    """Wait until one of the descriptors is ready, and list those that are.

    One in `broken` is ready only when its other end has been closed.
    """
    poller = select.poll()
    for fd in broken:
        poller.register(fd, 0)
    for fd in readable:
        poller.register(fd, select.POLLIN)
    if writable is not None:
        poller.register(writable, select.POLLOUT)
    return [fd for fd, _ in poller.poll(None if timeout is None else max(0, timeout * 1000))]


def pending(pipe: int) -> int:
    """How many bytes wait in a pipe."""
    from termios import FIONREAD

    return int.from_bytes(fcntl.ioctl(pipe, FIONREAD, bytes(4)), sys.byteorder)


def chunks(fd: int | None, scope: Cancellation) -> Iterator[bytes]:
    """Read to the end of input. None is an empty input."""
    while fd is not None:
        ready(fd, scope.fileno())
        scope.check()
        if not (chunk := os.read(fd, CHUNK)):
            return
        yield chunk


def without_terminator(data: bytes) -> bytes:
    """Drop one final LF or CRLF."""
    return data[:-2] if data.endswith(b"\r\n") else data.removesuffix(b"\n")
