"""One system call that waits for the broker: its arguments, its caller and its answer. The broker runs this.

The caller may be hostile. It can change its memory and descriptors at any moment, or end and leave its pid to
another process. So a duty reads each thing once, calls `confirm`, and acts only on what it has read.
"""

import errno
import fcntl
import os
import stat
import struct
from collections.abc import Generator
from contextlib import suppress
from enum import Enum
from functools import cache, cached_property
from typing import TypeAlias

from ralx_workers.sandbox.broker.descriptors import hold, release
from ralx_workers.sandbox.linux import syscalls
from ralx_workers.system import copy_descriptor, open_process, status_fields

_RECEIVE, _SEND, _IS_VALID, _ADD_FD = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_NOTIFICATION, _RESPONSE, _ADDITION = struct.Struct("QI4xi12x6Q"), struct.Struct("QqiI"), struct.Struct("Q4I")
_CONTINUE, _ADD_AND_SEND = 1, 2
_PATH_MAX = 4096


class Verdict(Enum):
    CONTINUE = "The kernel makes the call, with whatever its arguments have become."
    ANSWERED = "The duty has answered."


Waiting: TypeAlias = Generator[int | None, None, int | Verdict]
"""A call that takes time. It is resumed when the descriptor that it yields is writable, or after a pause."""

Answer: TypeAlias = int | Verdict | Waiting | None
"""A result, or None if the call is not for this duty. A duty fails the call by raising `OSError`."""


def failure(number: int) -> OSError:
    return OSError(number, os.strerror(number))


@cache
def _own_filters() -> int:
    return int(status_fields("thread-self")[b"Seccomp_filters"])


class Call:
    def __init__(self, listener: int) -> None:
        """Take the next call."""
        self._listener = listener
        self._fds: list[int] = []
        fcntl.ioctl(listener, _RECEIVE, notification := bytearray(_NOTIFICATION.size))
        self.thread: int
        self.arguments: list[int]
        self._id, self.thread, number, *self.arguments = _NOTIFICATION.unpack(notification)
        self.name = syscalls.name(number)

    def integer(self, index: int) -> int:
        """An argument of type `int`."""
        return (self.arguments[index] + 2**31) % 2**32 - 2**31

    def read(self, index: int, size: int) -> bytes:
        """What an argument points to."""
        if len(data := self._read(self.arguments[index], size)) < size:
            raise failure(errno.EFAULT)
        return data

    def path(self, index: int) -> str:
        text, end, _ = self._read(self.arguments[index], _PATH_MAX).partition(b"\0")
        if not end:
            raise failure(errno.ENAMETOOLONG if len(text) == _PATH_MAX else errno.EFAULT)
        return os.fsdecode(text)

    def _read(self, address: int, size: int) -> bytes:
        memory = self.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        except (OSError, OverflowError):
            return b""
        finally:
            self.drop(memory)

    @cached_property
    def status(self) -> dict[bytes, bytes]:
        return status_fields(self.thread)

    @property
    def is_nested(self) -> bool:
        """Whether the caller is in a further sandbox, whose rules the broker does not know."""
        return int(self.status[b"Seccomp_filters"]) > _own_filters() + 1

    def confirm(self) -> None:
        """Raise unless the caller still waits, which proves that all that was read so far was its own."""
        fcntl.ioctl(self._listener, _IS_VALID, struct.pack("Q", self._id))

    def open(self, path: str, flags: int = os.O_PATH, folder: int | None = None) -> int:
        return self.keep(os.open(path, flags, dir_fd=folder))

    def keep(self, fd: int) -> int:
        """Close a descriptor with this call."""
        self._fds.append(hold(fd))
        return fd

    def drop(self, fd: int) -> None:
        self._fds.remove(fd)
        release(fd)

    def borrow_socket(self, process: int, thread: int, fd: int) -> int:
        """Closing a copy of another kind of file would undo our locks on it, so the kind comes first."""
        named = os.stat(f"/proc/{thread}/fd/{fd}")
        if not stat.S_ISSOCK(named.st_mode):
            raise failure(errno.ENOTSOCK)
        try:
            end = copy_descriptor(self.keep(open_process(process)), fd)
        except OSError:  # Its main thread has ended. This way needs Linux 6.9.
            end = copy_descriptor(self.keep(open_process(thread, is_thread=True)), fd)
        if not os.path.samestat(os.fstat(self.keep(end)), named):
            raise failure(errno.EBADF)
        return end

    def give(self, fd: int, flags: int) -> Verdict:
        """Answer with a copy of a descriptor, opened with `O_NONBLOCK`, as if it had been with `flags`."""
        fcntl.fcntl(fd, fcntl.F_SETFL, flags & (os.O_NONBLOCK | os.O_APPEND))
        try:
            self._add(fd, flags, _ADD_AND_SEND)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            self.answer(self._add(fd, flags, 0))  # Linux 5.13 needs two steps.
        return Verdict.ANSWERED

    def _add(self, fd: int, flags: int, how: int) -> int:
        addition = bytearray(_ADDITION.pack(self._id, how, fd, 0, flags & os.O_CLOEXEC))
        return int(fcntl.ioctl(self._listener, _ADD_FD, addition))

    def answer(self, result: int | Verdict, error: int = 0) -> None:
        if result is not Verdict.ANSWERED:
            value, flags = (0, _CONTINUE) if result is Verdict.CONTINUE else (result, 0)
            with suppress(OSError):  # The caller has gone.
                fcntl.ioctl(self._listener, _SEND, _RESPONSE.pack(self._id, value, -error, flags))

    def close(self, but: int | None = None) -> None:
        for fd in [fd for fd in self._fds if fd != but]:
            self.drop(fd)
