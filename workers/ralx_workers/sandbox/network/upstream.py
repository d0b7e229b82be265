"""The proxy that ralx's own environment names, through which ours goes out. The gateway runs this."""

from binascii import b2a_base64
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit

from ralx_workers.sandbox.network import hosts
from ralx_workers.sandbox.network.hosts import Target
from ralx_workers.sandbox.network.http1 import Head, Link, Rejected

_PORTS = {"http": 80, "socks5": 1080, "socks5h": 1080}


class Upstream(NamedTuple):
    """No message has its user or password, since commands read the messages."""

    address: Target
    is_socks: bool
    user: bytes
    password: bytes

    def login(self) -> list[tuple[str, str]]:
        encoded = b2a_base64(self.user + b":" + self.password, newline=False).decode()
        return [("Proxy-Authorization", f"Basic {encoded}")] if self.user or self.password else []

    def tunnel(self, link: Link, target: Target) -> None:
        """Turn a connection to this proxy into one to `target`."""
        if self.is_socks:
            self._ask_socks(link, target)
            return
        link.socket.sendall(bytes(Head(f"CONNECT {target} HTTP/1.1", [("Host", str(target)), *self.login()])))
        if not (status := link.head().first.partition(" ")[2][:3]).startswith("2"):
            raise self.refusal(target, f"status {status}")

    def refusal(self, target: Target, how: str) -> Rejected:
        return Rejected(502, f"the upstream proxy {self.address} refused {target} ({how})")

    def _ask_socks(self, link: Link, target: Target) -> None:
        """RFC 1928, with the login of RFC 1929."""

        def exchange(request: bytes, size: int) -> bytes:
            link.socket.sendall(request)
            if len(answer := link.reader.read(size)) < size:
                raise EOFError
            return answer

        def counted(text: bytes) -> bytes:
            return bytes([len(text)]) + text

        method = exchange(b"\5" + counted(b"\0\2" if self.user else b"\0"), 2)[1]
        if method and (method != 2 or exchange(b"\1" + counted(self.user) + counted(self.password), 2)[1]):
            raise self.refusal(target, "it wants another login")
        where = b"\3" + counted(target.host.encode())
        if hosts.is_address(target.host):
            where = (b"\4" if ":" in target.host else b"\1") + ip_address(target.host).packed
        _, reply, _, kind, first = exchange(b"\5\1\0" + where + target.port.to_bytes(2), 5)
        if reply:
            raise self.refusal(target, f"SOCKS reply {reply}")
        link.reader.read({1: 3, 4: 15}.get(kind, first) + 2)


def upstream_for(env: Mapping[str, str], scheme: str, target: Target) -> Upstream | None:
    """None means a direct connection. To another proxy, loopback would be another machine."""

    def setting(name: str) -> str:
        return env.get(name, env.get(name.upper(), ""))

    name = f"{scheme}_proxy" if setting(f"{scheme}_proxy") else "all_proxy"
    if not (url := setting(name)) or hosts.is_loopback(target.host):
        return None
    if any(_covers(entry, target) for entry in setting("no_proxy").replace(",", " ").split()):
        return None
    with suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme in _PORTS and parts.hostname and "@" not in "".join(parts[2:]):
            login = (unquote_to_bytes(part or "") for part in (parts.username, parts.password))
            address = Target(parts.hostname, parts.port or _PORTS[parts.scheme])
            return Upstream(address, parts.scheme != "http", *login)
    raise Rejected(502, f"{name} in ralx's environment is not the URL of an http:// or socks5:// proxy")


def _covers(entry: str, target: Target) -> bool:
    """An entry of `no_proxy` is `*`, a range of addresses, or a host and the names below it."""
    with suppress(ValueError):
        if "/" in entry:
            return ip_address(target.host) in ip_network(entry, strict=False)
        host = hosts.normalised(entry.removeprefix("*").removeprefix("."))
        return hosts.judge(((host, f"*.{host}"),), target) != "refused"
    return entry == "*"
