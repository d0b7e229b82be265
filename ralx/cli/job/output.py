"""How the `ralx job` commands write: results to stdout, where a failure counts, and remarks to stderr."""

import errno
import os
import select
from contextlib import suppress

from ralx_workers import Cause, visible


class Unwritable(Exception):
    """Not an `OSError`, so that nothing takes it for a fault of the connection."""

    def __init__(self, error: OSError) -> None:
        self._error = error

    def report(self) -> int:
        """The exit status. A reader that has left is expected, so that is not said."""
        if self._error.errno == errno.EPIPE:
            return Cause.READER_GONE.status
        say(f"cannot write to standard output: {self._error.strerror}")
        return 1


def write_out(data: bytes) -> None:
    """Raises `Unwritable`."""
    try:
        _write(1, data)
    except OSError as error:
        raise Unwritable(error) from None


def say(message: str, prefix: str = "ralx: ") -> None:
    with suppress(OSError):
        _write(2, f"{prefix}{visible(message)}\n".encode(errors="backslashreplace"))


def end_interrupted_line() -> None:
    """The terminal has echoed `^C`. bash ends that line only for a command that dies of the signal."""
    if os.isatty(2):
        say("", prefix="")


def _write(fd: int, data: bytes) -> None:
    left = memoryview(data)
    while left:
        try:
            left = left[os.write(fd, left) :]
        except BlockingIOError:  # Another program has made the shared descriptor non-blocking.
            select.select([], [fd], [])
