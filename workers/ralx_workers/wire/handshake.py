"""The first three messages between a session's server and a client, by which each judges the other.

Every version of ralx must be able to read these, so the format never changes. A message is `ralx`, a size in
two bytes with the high one first, and that many bytes of UTF-8 fields with a NUL between each two.

    server: hello, its version, its Python, a challenge
    client: hello, its version, the answer, a challenge
    server: welcome, the answer

In place of either of its messages the server may send `refused` and the reason.

A challenge is the number of a descriptor whose file has a random name, and the answer is what the link
/proc/PID/fd/NUMBER says. The kernel shows that only to a process which is in no narrower Landlock domain.
"""

import os
import socket
import struct
import sys

from ralx_workers import system

_MAGIC = b"ralx"
_HEAD = len(_MAGIC) + 2
_CREDENTIALS = struct.Struct("iII")


class Rubbish(Exception):
    """The other end does not keep to the handshake."""


def full_version(version: str) -> str:
    """Tasks are pickled code, which only the same minor version of Python can run."""
    return f"{version} on Python {sys.version_info.major}.{sys.version_info.minor}"


def server_is_confined(pid: int, how: str) -> str:
    return (
        f"its server (pid {pid}) is more confined than this process ({how}), and so is not trusted; "
        f"use it from where it was started, end it and its jobs with `kill {pid}`, or name another session"
    )


def client_is_confined(how: str) -> str:
    return (
        f"this process is more confined than the session's server ({how}), whose jobs would escape that; "
        "run this outside the sandbox"
    )


def confined_apart(how: str) -> str:
    return (
        f"this process and the session's server are not confined alike (one has {how}); "
        "use the session from where it was started, or name another"
    )


class Handshake:
    """One end's part. It does not own the socket, which may be blocking or not."""

    def __init__(self, peer: socket.socket) -> None:
        self._peer = peer
        self._received = self._secret = b""
        self._fds: list[int] = []
        credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        self.pid: int
        self.uid: int
        self.pid, self.uid, _ = _CREDENTIALS.unpack(credentials)

    def compare(self) -> "system.Difference | None":
        """Call this once, before `challenge`. It raises `ProcessLookupError` if the peer has ended."""
        if self.pid:
            self._fds.append(system.open_process(self.pid))
        return system.compare_confinement(self.pid)

    def challenge(self) -> str:
        self._peer.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._fds.append(fd := system.shared_memory(os.urandom(16).hex(), 0))
        self._secret = os.readlink(b"/proc/self/fd/%d" % fd)
        return str(fd)

    def answer(self, challenge: str) -> str:
        """The link is read and never opened, so a false peer learns only the name of a file that it holds."""
        if not (challenge.isascii() and challenge.isdigit()):
            raise Rubbish
        try:
            return os.readlink(f"/proc/{self.pid}/fd/{challenge}")[:200]
        except OSError:
            return ""

    def is_proved_by(self, answer: str) -> bool:
        """Call this with a field of the message that was last received.

        The pid may have been reused before `compare`. But if the process that was compared still runs, then
        it is the one that sent this answer under that pid, since the secret was made later.
        """
        if system.has_ended(self._fds[0]):
            raise ProcessLookupError
        return self._senders == {self.pid} and answer.encode() == self._secret

    def send(self, *fields: str) -> None:
        """The socket's buffer has room for all of a handshake, so this never waits."""
        body = "\0".join(fields).encode(errors="replace")
        self._peer.sendall(_MAGIC + len(body).to_bytes(2) + body, socket.MSG_NOSIGNAL)

    def receive(self) -> list[str] | None:
        """Read once, never past a message's end, and give the message if it is now whole."""
        if not self._received:
            self._senders: set[int] = set()
        # There is room for the credentials alone, so the kernel closes any descriptor that is sent.
        room = socket.CMSG_LEN(_CREDENTIALS.size) if self._secret else 0
        data, extras, _, _ = self._peer.recvmsg(self._missing(), room)
        if not data:
            raise ConnectionResetError
        self._senders.add(_CREDENTIALS.unpack(extras[0][2])[0] if extras else 0)
        self._received += data
        if not _MAGIC.startswith(self._received[: len(_MAGIC)]):
            raise Rubbish
        if self._missing():
            return None
        body, self._received = self._received[_HEAD:], b""
        return body.decode(errors="replace").split("\0")

    def finish(self) -> int:
        """Leave the socket as it was, and give the caller the peer's pidfd."""
        self._peer.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 0)
        pidfd = self._fds.pop(0)
        self.close()
        return pidfd

    def close(self) -> None:
        while self._fds:
            os.close(self._fds.pop())

    def _missing(self) -> int:
        size = int.from_bytes(self._received[len(_MAGIC) : _HEAD]) if len(self._received) >= _HEAD else 0
        return _HEAD + size - len(self._received)
