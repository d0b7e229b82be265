"""Receiving descriptors over a Unix socket. Any process uses this."""

import _socket
import errno
import os

_ROOM = _socket.CMSG_SPACE(16)
"""No message has more than four."""


def receive(peer: _socket.socket, size: int) -> tuple[bytes, list[int]]:
    """A message and its descriptors. Unlike with `socket.recv_fds`, no program can inherit them."""
    data, attached, flags, _ = peer.recvmsg(size, _ROOM, _socket.MSG_CMSG_CLOEXEC)
    return data, all_descriptors(attached, flags)


def all_descriptors(attached: list[tuple[int, int, bytes]], flags: int) -> list[int]:
    """From what `recvmsg` gave. The kernel drops those that there is no room for, and then this raises."""
    rights = b"".join(data for _, kind, data in attached if kind == _socket.SCM_RIGHTS)
    fds = [*memoryview(rights).cast("i")]
    if flags & _socket.MSG_CTRUNC:
        for fd in fds:
            os.close(fd)
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
    return fds
