"""`connect`, so that commands reach the session's unix sockets and no outsider's. The broker runs this.

Before ABI 9 the kernel would connect to any unix socket, and a caller can swap its descriptor and its address
after they were judged. So there the broker makes every connection, of any family, on the caller's own socket.
From ABI 9 Landlock judges, and the broker adds only the sockets of the session's other forkers.
"""

import ctypes
import errno
import fcntl
import os
import socket
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ralx_workers.sandbox.broker import paths
from ralx_workers.sandbox.broker.call import Answer, Call, Verdict, Waiting, failure
from ralx_workers.sandbox.broker.descriptors import are_too_many
from ralx_workers.sandbox.broker.listeners import Listeners, Whose
from ralx_workers.sandbox.linux import landlock
from ralx_workers.sandbox.paths import inside
from ralx_workers.system import call_libc, descriptor_path, status_fields

_UNIX = struct.pack("H", socket.AF_UNIX)
_LONGEST_ADDRESS, _LONGEST_UNIX_ADDRESS = 128, 110
_SO_DOMAIN, _SO_NETNS_COOKIE = 39, 71
_ERESTARTSYS = 512


class Sockets:
    def __init__(self, listeners: Listeners, writable: tuple[str, ...], allowed: tuple[str, ...]) -> None:
        """The session's sockets are reached under `writable`, and anyone's under `allowed`."""
        self._listeners, self._writable, self._allowed = listeners, writable, allowed
        self._network = _network_of(listeners.table)

    def connect(self, call: Call) -> Answer:
        if landlock.abi() < landlock.UNIX_ABI:
            end, address = _socket_of(call), _address(call)
            attempt = self._judge_alone if _is_unix(end) and address.startswith(_UNIX) else _attempt
            return _connect(call, end, partial(attempt, call, end, address))
        with suppress(OSError):
            if (address := _address(call)).startswith(_UNIX) and _is_unix(end := _socket_of(call)):
                return _connect(call, end, partial(self._add_to_landlock, call, end, address))
        return None

    def _judge_alone(self, call: Call, end: int, address: bytes) -> int:
        whose, address = self._whose(call, end, address)
        if whose is Whose.UNKNOWN and _is_unbound(call, address):
            return errno.ECONNREFUSED
        return errno.EACCES if whose in (Whose.UNKNOWN, Whose.OUTSIDER) else _attempt(call, end, address)

    def _add_to_landlock(self, call: Call, end: int, address: bytes) -> int | Verdict:
        try:
            whose, address = self._whose(call, end, address)
        except OSError:
            return Verdict.CONTINUE
        return _attempt(call, end, address) if whose is Whose.SESSION else Verdict.CONTINUE

    def _whose(self, call: Call, end: int, address: bytes) -> tuple[Whose, bytes]:
        """With an address that leads to that socket and no other, while the call's descriptors are open."""
        if not len(_UNIX) < len(address) <= _LONGEST_UNIX_ADDRESS:
            raise failure(errno.EINVAL)
        if call.is_nested:
            return Whose.OUTSIDER, address
        name = address[len(_UNIX) :]
        if name.startswith(b"\0"):
            if _network_of(end) != self._network:
                return Whose.OUTSIDER, address
            (kind,) = struct.unpack("i", _option(end, socket.SO_TYPE, 4))
            return self._listeners.of_name(call, name, kind), address
        found = paths.find(call, os.fsdecode(name.partition(b"\0")[0]))
        path, file = paths.place(call, found) or ("", found)
        address = _UNIX + descriptor_path(file).encode()
        if path and inside(path, self._allowed):
            return Whose.ALLOWED, address
        whose = self._listeners.of_file(call, file)
        is_writable = path and inside(path, self._writable)
        return whose if is_writable or whose is Whose.UNKNOWN else Whose.OUTSIDER, address


def _socket_of(call: Call) -> int:
    if (fd := call.integer(0)) < 0:
        raise failure(errno.EBADF)
    try:
        return call.borrow_socket(int(call.status[b"Tgid"]), call.thread, fd)
    except FileNotFoundError:
        raise failure(errno.EBADF) from None


def _address(call: Call) -> bytes:
    if not 0 <= (size := call.integer(2)) <= _LONGEST_ADDRESS:
        raise failure(errno.EINVAL)
    return call.read(1, size)


def _is_unbound(call: Call, address: bytes) -> bool:
    """Programs remove a stale socket when it refuses them. A datagram `connect` reaches no server."""
    if address[len(_UNIX)] == 0:
        return True
    probe = call.keep(call_libc("socket", socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_CLOEXEC, 0))
    return _attempt(call, probe, address) == errno.ECONNREFUSED


def _connect(call: Call, end: int, attempt: Callable[[], int | Verdict]) -> Waiting:
    """What the kernel's `connect` does, with the waiting left to the broker's loop."""
    seconds, microseconds = struct.unpack("qq", _option(end, socket.SO_SNDTIMEO, 16))
    deadline = time.monotonic() + ((seconds + microseconds / 1e6) or float("inf"))
    # A unix socket says EAGAIN while the listener's queue is full, and nothing tells when there is room.
    is_unix = _is_unix(end)
    unfinished = (errno.EAGAIN,) if is_unix else (errno.EINPROGRESS, errno.EALREADY)
    first = None
    while isinstance(error := attempt(), int) and error:
        if error not in unfinished or not os.get_blocking(end):
            raise failure(error)
        call.close(but=end)
        if first is not None:
            _stop_for_signal(call)
        elif are_too_many():
            raise failure(errno.ENOBUFS)
        first = first or error
        if time.monotonic() >= deadline:
            raise failure(first)
        yield None if is_unix else end
        call.confirm()
    return error


def _attempt(call: Call, end: int, address: bytes) -> int:
    """The error of a `connect` that does not wait, or 0."""
    call.confirm()
    flags = fcntl.fcntl(end, fcntl.F_GETFL)
    if not flags & os.O_NONBLOCK:
        fcntl.fcntl(end, fcntl.F_SETFL, flags | os.O_NONBLOCK)
    try:
        return call_libc("connect", end, address, len(address))
    except OSError as error:
        return error.errno or errno.EIO
    finally:
        if not flags & os.O_NONBLOCK:
            fcntl.fcntl(end, fcntl.F_SETFL, flags)


def _stop_for_signal(call: Call) -> None:
    """Only a fatal signal ends the caller's wait for the broker, but any signal ends a `connect`."""
    status = status_fields(call.thread)
    own, shared = (int(status[field], 16) & ~int(status[b"SigBlk"], 16) for field in (b"SigPnd", b"ShdPnd"))
    # The kernel turns this into a restart or EINTR, as the handler asks, if the signal is this thread's.
    if own or (shared and int(status[b"Threads"]) == 1):
        raise failure(_ERESTARTSYS)
    if shared and int(status[b"Tgid"]) == call.thread:
        raise failure(errno.EINTR)


def _is_unix(end: int) -> bool:
    return _option(end, _SO_DOMAIN, 4) == struct.pack("i", socket.AF_UNIX)


def _network_of(end: int) -> bytes | None:
    """Linux 5.13 does not say."""
    with suppress(OSError):
        return _option(end, _SO_NETNS_COOKIE, 8)
    return None


def _option(end: int, name: int, size: int) -> bytes:
    """A `socket.socket` could make the caller's socket non-blocking, under a default timeout."""
    value = ctypes.create_string_buffer(size)
    call_libc("getsockopt", end, socket.SOL_SOCKET, name, value, ctypes.byref(ctypes.c_uint(size)))
    return value.raw
