"""How the gateways of one session come to share one network. Each gateway runs this.

They meet on an abstract socket. The one that binds it makes the namespaces, and gives each later comer those
and the listening socket, which they then serve together. So the network lasts as long as any of them does.
"""

import errno
import os
import socket
import struct
import time
from contextlib import suppress
from zlib import adler32, crc32

from ralx_workers.sandbox.linux import namespaces
from ralx_workers.sandbox.policy import Unenforceable
from ralx_workers.system import all_descriptors, compare_confinement

PATIENCE = 10.0
"""Seconds to wait for another gateway. One that is running answers at once."""

_CREDENTIALS, _DESCRIPTORS = struct.Struct("iII"), struct.Struct("3i")


class Member:
    """One holder of a network. `listener` is readable when another asks to come in."""

    def __init__(self, listener: socket.socket, fds: list[int]) -> None:
        self.listener, self.fds = listener, fds
        listener.setblocking(False)

    def welcome(self) -> None:
        """This never waits. Another member may have taken the comer, or the comer may have left."""
        with suppress(OSError), self.listener.accept()[0] as comer:
            comer.setblocking(False)
            credentials = comer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            if _distrust(credentials):
                comer.send(b"-")
            else:
                socket.send_fds(comer, [b"+"], [self.listener.fileno(), *self.fds])


def address_of(name: str) -> bytes:
    """Containers may share abstract sockets, and have sessions of the same name."""
    text = os.fsencode(f"{name} {os.stat('/proc/self/ns/mnt').st_ino}")
    return f"\0ralx-network-{os.geteuid()}-{crc32(text):08x}{adler32(text):08x}".encode()


def enter(name: str, kept: list[int], patience: float = PATIENCE) -> Member:
    """Join the network of this name. If nobody holds it, it is the namespaces `kept`, or else new ones."""
    address, deadline, distrusted = address_of(name), time.monotonic() + patience, set[bytes]()
    while (left := deadline - time.monotonic()) > 0:
        if listener := _bound(address):
            return Member(listener, kept or namespaces.create(network=True))
        try:
            credentials, fds = _ask(address, left)
        except (ConnectionError, BlockingIOError, TimeoutError):
            time.sleep(0.002)  # Its holder is just starting or just ending.
            continue
        why: str | None = "a process that has ended"
        with suppress(ProcessLookupError):
            why = _distrust(credentials) or (None if fds else "a process that refuses this one")
        if why is None:
            return Member(socket.socket(fileno=fds[0]), fds[1:])
        for fd in fds:
            os.close(fd)
        if credentials in distrusted:  # Only the second time, since one that is ending cannot be judged.
            raise Unenforceable(f"the session's private network is held by {why}: use another session")
        distrusted.add(credentials)
    raise Unenforceable(
        "the process that holds the session's private network does not answer: if it is stopped, resume it"
    )


def _bound(address: bytes) -> socket.socket | None:
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(address)
    except OSError as error:
        listener.close()
        if error.errno != errno.EADDRINUSE:
            raise
        return None
    listener.listen(socket.SOMAXCONN)
    return listener


def _ask(address: bytes, timeout: float) -> tuple[bytes, list[int]]:
    """The credentials are those of the member that answers. The one that first listened may be long gone."""
    with socket.socket(socket.AF_UNIX) as link:
        link.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        link.settimeout(timeout)
        link.connect(address)
        room = socket.CMSG_SPACE(_CREDENTIALS.size) + socket.CMSG_SPACE(_DESCRIPTORS.size)
        answer, attached, flags, _ = link.recvmsg(1, room)
    if not answer:
        raise ConnectionResetError
    (credentials,) = (data for _, kind, data in attached if kind == socket.SCM_CREDENTIALS)
    return credentials, all_descriptors(attached, flags)


def _distrust(credentials: bytes) -> str | None:
    """A confined command that could pass for a gateway would choose the network of other commands."""
    pid, user, _ = _CREDENTIALS.unpack(credentials)
    if user != os.geteuid():
        return f"a process of another user (uid {user})"
    difference = compare_confinement(pid)
    return None if difference is None else f"process {pid}, which is confined differently ({difference.how})"
