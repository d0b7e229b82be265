"""The HTTP proxy, which listens inside the private network and connects outside. The gateway runs it.

A connection carries one tunnel or one request, so nothing follows on it that was not judged.
"""

import os
import re
import socket
import struct
import time
from binascii import a2b_base64
from collections.abc import Callable
from contextlib import closing, suppress
from threading import BoundedSemaphore, Event, Thread, stack_size

from ralx_workers.sandbox.network import hosts
from ralx_workers.sandbox.network.dialling import PATIENCE, Dialler
from ralx_workers.sandbox.network.hosts import Lists
from ralx_workers.sandbox.network.http1 import CHUNK, Head, Link, Rejected
from ralx_workers.sandbox.network.inside import Inside
from ralx_workers.sandbox.network.passes import Passes
from ralx_workers.sandbox.network.upstream import Upstream

MOST_CONNECTIONS = 512
"""More wait until one of these ends."""

_LINGER = 2.0
_RESET = struct.pack("ii", 1, 0)
_REQUEST = re.compile(r"([A-Za-z_-]+) ([^\0- \x7f]+) (HTTP/1\.[01])")
_URL = re.compile(r"http://(?:[^/?#]*@)?([^/?#]*)([^#]*).*", re.IGNORECASE)
_FOR_ONE_HOP = ("connection", "keep-alive", "proxy-connection", "proxy-authorization", "proxy-authenticate")
_BROKEN = (OSError, EOFError, ValueError)


class Proxy:
    def __init__(self, namespaces: list[int]) -> None:
        """The caller must have one thread."""
        self.passes, self._inside = Passes(), Inside(namespaces)
        try:
            listener = self._inside.socket(socket.AF_INET)
            listener.bind(("127.0.0.1", 0))
            listener.listen(socket.SOMAXCONN)
            self.port: int = listener.getsockname()[1]
            stack_size(2**19)
            dialler = Dialler(self._inside.socket, os.environ)
            Thread(target=serve, args=(listener, self.passes, dialler), daemon=True).start()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._inside.close()


def serve(listener: socket.socket, passes: Passes, dialler: Dialler) -> None:
    """Until the listener is closed."""
    room = BoundedSemaphore(MOST_CONNECTIONS)

    def attend(accepted: socket.socket) -> None:
        try:
            with accepted, suppress(*_BROKEN, RuntimeError), closing(Link(accepted)) as client:
                _attend(client, passes, dialler)
        finally:
            room.release()

    while listener.fileno() >= 0:
        room.acquire()
        try:
            Thread(target=attend, args=(listener.accept()[0],), daemon=True).start()
        except (OSError, RuntimeError):  # Out of descriptors or threads, until another connection ends.
            room.release()
            time.sleep(0.05)


def _attend(client: Link, passes: Passes, dialler: Dialler) -> None:
    client.socket.settimeout(PATIENCE)
    try:
        try:
            request = _Request(client)
        except ValueError as error:
            raise Rejected(400, f"the proxy cannot read the request: {error}") from None
        command, lists = _sender(request.head, passes)
        try:
            server, upstream = dialler.dial(lists, "https" if request.is_tunnel else "http", request.target)
        except Rejected as rejection:
            if rejection.status == 403:
                passes.note_refusal(command, request.target)
            raise
        with closing(server):
            request.carry_out(server, upstream)
    except Rejected as rejection:
        client.socket.sendall(rejection.response())
        client.socket.shutdown(socket.SHUT_WR)
        # Closing with a body unread would reset the connection, and the client might lose the answer.
        client.socket.settimeout(_LINGER)
        while client.socket.recv(CHUNK):
            pass


def _sender(head: Head, passes: Passes) -> tuple[str, Lists]:
    for value in head.values("proxy-authorization"):
        with suppress(ValueError):
            command, _, password = a2b_base64(value.partition(" ")[2]).decode().partition(":")
            if (lists := passes.lists_for(password)) is not None:
                return command[:32], lists
    raise Rejected(407, "the proxy needs the user and password that are in $http_proxy")


class _Request:
    def __init__(self, client: Link) -> None:
        """Read its head. Raises `ValueError`."""
        self._client, self.head = client, client.head()
        if not (line := _REQUEST.fullmatch(self.head.first)):
            raise ValueError("it is not HTTP/1")
        self._method, where, self._version = line.groups()
        self.is_tunnel = self._method == "CONNECT"
        if self.is_tunnel:
            self.target = hosts.target_of(where)
        elif url := _URL.fullmatch(where):
            self.target, self._path = hosts.target_of(url[1], 80), "/" * (url[2][:1] != "/") + url[2]
            self._copy_body = client.body_copier(self.head)
        else:
            raise ValueError("it must be CONNECT, or name a whole http:// URL")
        self._answered, self._is_switched = Event(), False

    def carry_out(self, server: Link, upstream: Upstream | None) -> None:
        if upstream is not None and (self.is_tunnel or upstream.is_socks):
            try:
                upstream.tunnel(server, self.target)
            except _BROKEN:
                raise upstream.refusal(self.target, "it gave no proper answer") from None
            upstream = None
        client = self._client
        for link in (client, server):
            link.socket.settimeout(None)
        if self.is_tunnel:
            client.socket.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            _both_ways(client, server, lambda: client.copy_rest(server), lambda: server.copy_rest(client))
        else:
            server.socket.sendall(bytes(self._forwarded(upstream)))
            _both_ways(client, server, lambda: self._send(server), lambda: self._answer(server, upstream))

    def _forwarded(self, upstream: Upstream | None) -> Head:
        """A server that shares its address chooses by `Host`, so that is the host that was judged."""
        host = str(self.target).removesuffix(":80")
        # With `Max-Forwards: 0`, an upstream proxy would answer TRACE by echoing its own password.
        fields = [("Host", host), *self.head.without({"host", "max-forwards", *_FOR_ONE_HOP})]
        fields.append(("Connection", "Upgrade" if self.head.values("upgrade") else "close"))
        if upstream is None:
            return Head(f"{self._method} {self._path} {self._version}", fields)
        return Head(f"{self._method} http://{host}{self._path} {self._version}", fields + upstream.login())

    def _send(self, server: Link) -> None:
        self._copy_body(server)
        if self.head.values("upgrade") and self._client.reader.peek(1):
            self._answered.wait()
            if self._is_switched:
                self._client.copy_rest(server)
        while self._client.reader.read1(CHUNK):
            pass

    def _answer(self, server: Link, upstream: Upstream | None) -> None:
        try:
            head = server.head()
            while (status := head.first.partition(" ")[2][:3]).startswith("1") and status != "101":
                self._client.socket.sendall(bytes(head))
                head = server.head()
            self._is_switched = status == "101"
        except _BROKEN:
            self._client.socket.sendall(Rejected(502, f"{self.target} gave no proper answer").response())
            return
        finally:
            self._answered.set()
        if upstream is not None and status == "407":
            self._client.socket.sendall(upstream.refusal(self.target, "status 407").response())
            return
        connection = "Upgrade" if self._is_switched else "close"
        fields = [*head.without(_FOR_ONE_HOP), ("Connection", connection)]
        self._client.socket.sendall(bytes(Head(head.first, fields)))
        server.copy_rest(self._client)


def _both_ways(client: Link, server: Link, send: Callable[[], None], answer: Callable[[], None]) -> None:
    """Each direction ends by itself. If the client has gone, so that nobody reads, both end."""

    def sending() -> None:
        try:
            send()
        except BrokenPipeError:  # The server has stopped reading, but its answer may be on the way.
            with suppress(OSError):
                while client.reader.read1(CHUNK):
                    pass
        except _BROKEN:
            _shut(server, socket.SHUT_RDWR)
        _shut(server, socket.SHUT_WR)

    sender = Thread(target=sending, daemon=True)
    sender.start()
    try:
        answer()
        _shut(client, socket.SHUT_WR)
    except _BROKEN:
        # A reset, unlike a plain close, tells the client that what it got may be cut short.
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
        _shut(client, socket.SHUT_RD)
        _shut(server, socket.SHUT_RDWR)
    sender.join()


def _shut(link: Link, how: int) -> None:
    with suppress(OSError):
        link.socket.shutdown(how)
