"""The kernel's list of the unix sockets in one network namespace, as sock_diag(7) gives it.

The forker opens the list of its commands' namespace, and the broker reads it.
"""

import os
import socket
import struct
from typing import NamedTuple

from ralx_workers.system import call_libc

_NETLINK_SOCK_DIAG, _BY_FAMILY, _DUMP, _ERROR, _DONE = 4, 20, 0x301, 2, 3
_UNCONNECTED, _LISTENING = 1 << 7, 1 << 10
_SHOW_NAME_AND_FILE, _NAME, _FILE = 0b11, 0, 1
_REQUEST = struct.pack(
    "IHH8xB3xIII8x", 40, _BY_FAMILY, _DUMP, socket.AF_UNIX, _UNCONNECTED | _LISTENING, 0, _SHOW_NAME_AND_FILE
)
_MESSAGE, _ATTRIBUTE = struct.Struct("IH10xi"), struct.Struct("HH")
_KIND_AT, _INODE_AT, _ATTRIBUTES_AT = 17, 20, 32


class Bound(NamedTuple):
    inode: int
    """As in the `socket:[…]` of /proc/PID/fd."""
    kind: int
    name: bytes
    file: tuple[int, int] | None
    """The low 32 bits of the inode of its file, and the kernel's own number for the file system."""


def open_table() -> int:
    """It lists the namespace that it was opened in, wherever it is read."""
    return call_libc("socket", socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_CLOEXEC, _NETLINK_SOCK_DIAG)


def bound_sockets(table: int) -> list[Bound]:
    """Those that have a name, and listen or could start to."""
    os.write(table, _REQUEST)
    found: list[Bound] = []
    while True:
        messages, at = os.read(table, 1 << 15), 0
        while at < len(messages):
            size, kind, error = _MESSAGE.unpack_from(messages, at)
            if kind in (_ERROR, _DONE):
                if error:
                    raise OSError(-error, os.strerror(-error))
                return found
            if _NAME in (attributes := _attributes(messages[at + _ATTRIBUTES_AT : at + size])):
                (inode,) = struct.unpack_from("I", messages, at + _INODE_AT)
                file = struct.unpack("II", attributes[_FILE]) if _FILE in attributes else None
                found.append(Bound(inode, messages[at + _KIND_AT], attributes[_NAME], file))
            at += _aligned(size)


def _attributes(data: bytes) -> dict[int, bytes]:
    found, at = {}, 0
    while at < len(data):
        size, kind = _ATTRIBUTE.unpack_from(data, at)
        found[kind] = data[at + _ATTRIBUTE.size : at + size]
        at += _aligned(size)
    return found


def _aligned(size: int) -> int:
    return size + 3 & ~3
