"""Large data that goes to a worker beside its task's pickle, so that the host never copies it for one task.

The pickle only numbers each attachment. While the worker loads it, and so before anything else uses the
connection, it asks for each in turn. The answer is bare bytes, or one byte with a descriptor to map. So each
worker has at most one descriptor in flight, and holds none. A remote worker is always sent the bytes.
"""

import _socket
import os
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from ralx_workers import system
from ralx_workers.results import TaskFailed
from ralx_workers.system import closing_fd, receive
from ralx_workers.wire.codec import Bytes
from ralx_workers.wire.handles import Owner
from ralx_workers.wire.messages import Fetch, control_frame
from ralx_workers.wire.pickling import describe_fault, pack

_attached: ContextVar[list["Attachment"]] = ContextVar("attached")

source: ContextVar[tuple[int, bool]] = ContextVar("source")
"""In a worker whose task has attachments: the descriptor of its connection, and whether it is remote."""


class Attachment:
    """Bytes in `parts`, or in the file `fd`, which it then owns. It arrives as a private, writable buffer."""

    def __init__(self, size: int, parts: Sequence[Bytes] = (), fd: int | None = None) -> None:
        self.fd = fd
        self.size = size
        self.parts = parts

    def __reduce__(self) -> tuple[Any, ...]:
        attached = _attached.get()
        attached.append(self)
        return _fetch, (len(attached) - 1, self.size, self.fd is not None)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if (fd := getattr(self, "fd", None)) is not None:
            close(fd)


class Parcel(NamedTuple):
    """A pickled task with its attachments."""

    body: Bytes
    attachments: list[Attachment]


def pack_task(task: object, owner: Owner) -> Bytes | Parcel:
    """As `pack`, for a task that may hold attachments."""
    attached: list[Attachment] = []
    token = _attached.set(attached)
    try:
        body = pack(task, "the task", owner).body
    finally:
        _attached.reset(token)
    return Parcel(body, attached) if attached else body


def is_packing_task() -> bool:
    return _attached.get(None) is not None


def _fetch(index: int, size: int, is_file: bool) -> Bytes:
    fd, is_remote = source.get()
    host = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, fd)
    try:
        host.setblocking(True)  # A preloaded module may have set a default timeout.
        host.sendall(b"".join(control_frame(Fetch(index))))
        return _map(host, size) if is_file and not is_remote else _read(host, size)
    except (OSError, MemoryError) as fault:
        raise TaskFailed(1, f"cannot receive {size:,} bytes of arguments: {describe_fault(fault)}") from None
    finally:
        host.detach()


def _map(host: _socket.socket, size: int) -> Bytes:
    if not (fds := receive(host, 1)[1]):
        raise OSError("too many open files: raise `ulimit -n`")
    with closing_fd(fds[0]) as fd:
        return system.map_privately(fd, size)


def _read(host: _socket.socket, size: int) -> Bytes:
    rest = memoryview(data := bytearray(size))
    while rest:
        if not (count := host.recv_into(rest, 0, _socket.MSG_WAITALL)):
            raise OSError("the host has gone")
        rest = rest[count:]
    return data
