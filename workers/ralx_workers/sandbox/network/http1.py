"""As much of HTTP/1.1 as a proxy needs: heads, and where a request's body ends. The gateway runs this.

It is strict, so that a server further on cannot find a second request where this saw only one.
"""

import re
import socket
from collections.abc import Callable, Collection
from io import BufferedReader
from typing import NamedTuple, cast

LONGEST_HEAD = 2**16
CHUNK = 2**16

_FIELD = re.compile(r"([!#$%&'*+.^_`|~0-9A-Za-z-]+):([^\0\r\n]*)")
_CHUNK_SIZE = re.compile(r"([0-9A-Fa-f]{1,15})[ \t]*(;[^\0\r\n]*)?")


class Rejected(Exception):
    """The proxy answers by itself. The text is one line, and is both the reason phrase and the body."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status

    def response(self) -> bytes:
        text = re.sub(r"[^ -~]", "?", f"ralx: {self}")
        fields = [("Content-Type", "text/plain"), ("Content-Length", str(len(text) + 1))]
        fields += [("Proxy-Authenticate", 'Basic realm="ralx"')] if self.status == 407 else []
        head = Head(f"HTTP/1.1 {self.status} {text}", [*fields, ("Connection", "close")])
        return bytes(head) + f"{text}\n".encode()


class Head(NamedTuple):
    first: str
    fields: list[tuple[str, str]]

    def values(self, name: str) -> list[str]:
        return [value for found, value in self.fields if found.lower() == name]

    def without(self, names: Collection[str]) -> list[tuple[str, str]]:
        return [field for field in self.fields if field[0].lower() not in names]

    def __bytes__(self) -> bytes:
        lines = self.first, *(f"{name}: {value}" for name, value in self.fields), "", ""
        return "\r\n".join(lines).encode("latin-1")


class Link:
    """A connection. One thread may read while another writes."""

    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self.reader = cast(BufferedReader, connected.makefile("rb", CHUNK))
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def close(self) -> None:
        self.reader.close()
        self.socket.close()

    def head(self) -> Head:
        """Raises `ValueError`, or `EOFError` if the connection ends first."""
        return Head(self._line(LONGEST_HEAD), self._fields())

    def body_copier(self, head: Head) -> Callable[["Link"], None]:
        """What copies this request's body, and not a byte more. Raises `ValueError`."""
        lengths, codings = head.values("content-length"), head.values("transfer-encoding")
        if not codings and len(lengths) <= 1 and all(re.fullmatch("[0-9]{1,18}", n) for n in lengths):
            return lambda to: self._copy(int(lengths[0]) if lengths else 0, to)
        if not lengths and [*map(str.lower, codings)] == ["chunked"] and head.first.endswith("1.1"):
            return self._copy_chunks
        raise ValueError("the length of its body is not clear")

    def copy_rest(self, to: "Link") -> None:
        while data := self.reader.read1(CHUNK):
            to.socket.sendall(data)

    def _copy(self, size: int, to: "Link") -> None:
        while size:
            if not (data := self.reader.read1(min(size, CHUNK))):
                raise EOFError
            to.socket.sendall(data)
            size -= len(data)

    def _copy_chunks(self, to: "Link") -> None:
        while found := _CHUNK_SIZE.fullmatch(self._line(4096)):
            if not (size := int(found[1], 16)):
                to.socket.sendall(bytes(Head("0", self._fields())))
                return
            to.socket.sendall(b"%x\r\n" % size)
            self._copy(size, to)
            if self._line(2):
                break
            to.socket.sendall(b"\r\n")
        raise ValueError("a chunk is malformed")

    def _fields(self) -> list[tuple[str, str]]:
        fields, room = [], LONGEST_HEAD
        while line := self._line(room):
            if not (found := _FIELD.fullmatch(line)):
                raise ValueError("a header is malformed")
            fields.append((found[1], found[2].strip(" \t")))
            room -= len(line) + 2
        return fields

    def _line(self, room: int) -> str:
        line = self.reader.readline(max(room, 0))
        if not line.endswith(b"\n"):
            raise ValueError("its head is too long") if len(line) >= room else EOFError()
        return line[:-1].removesuffix(b"\r").decode("latin-1")
