"""Deciding where a request may go, and connecting there. The gateway runs this."""

import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from ralx_workers.sandbox.network import hosts
from ralx_workers.sandbox.network.hosts import Lists, Target
from ralx_workers.sandbox.network.http1 import Link, Rejected
from ralx_workers.sandbox.network.upstream import Upstream, upstream_for

PATIENCE = 30.0
"""Seconds for a head to arrive, or for a connection to be made."""
_PATIENCE_WITH_OTHERS_TO_TRY = 5.0

Address: TypeAlias = tuple[int, tuple[Any, ...]]
"""A family, and what `connect` takes."""


def resolve(target: Target) -> list[Address]:
    found = socket.getaddrinfo(target.host.encode(), target.port, type=socket.SOCK_STREAM)
    return [(family, address) for family, _, _, _, address in found]


class Dialler(NamedTuple):
    inside: Callable[[int], socket.socket]
    """Makes a socket of this family in the private network."""
    env: Mapping[str, str]
    outside: Callable[[int], socket.socket] = socket.socket
    resolve: Callable[[Target], list[Address]] = resolve

    def dial(self, lists: Lists, scheme: str, target: Target) -> tuple[Link, Upstream | None]:
        """A connection to the target, or to the upstream proxy that is returned. Raises `Rejected`."""
        verdict = hosts.judge(lists, target)
        if hosts.is_loopback(target.host):
            return self._on_loopback(target, is_listed=verdict == "admitted"), None
        if verdict == "refused":
            raise _not_listed(target)  # Before any look-up, since a name can carry data out.
        upstream, addresses = upstream_for(self.env, scheme, target), []
        try:
            if upstream is None or verdict == "if public":
                addresses = self.resolve(target)
        except OSError as error:
            if upstream is None:  # Behind a proxy it is usual that no outside name resolves.
                raise _unreachable(str(target), error) from None
        if verdict == "if public" and not all(hosts.is_public(address[0]) for _, address in addresses):
            raise Rejected(403, f"{target} has a private address, which a wildcard does not admit")
        try:
            if upstream is not None:
                return _connect(self.outside, self.resolve(upstream.address)), upstream
            return _connect(self.outside, addresses), None
        except OSError as error:
            whom = f"the upstream proxy {upstream.address}" if upstream else str(target)
            raise _unreachable(whom, error) from None

    def _on_loopback(self, target: Target, *, is_listed: bool) -> Link:
        """The machine's server if the port is listed and has one, and otherwise the session's."""
        literals = [target.host] if hosts.is_address(target.host) else ["127.0.0.1", "::1"]
        addresses = [(socket.AF_INET6 if ":" in ip else socket.AF_INET, (ip, target.port)) for ip in literals]
        failure = _not_listed(target)
        if is_listed:
            try:
                return _connect(self.outside, addresses)
            except OSError as error:
                failure = _unreachable(str(target), error)
        with suppress(OSError):
            return _connect(self.inside, addresses)
        raise failure


def _connect(make: Callable[[int], socket.socket], addresses: Sequence[Address]) -> Link:
    """It takes addresses and no name, so what is reached is what was judged."""
    errors: list[OSError] = []
    for number, (family, address) in enumerate(addresses, 1):
        made = None
        try:
            made = make(family)
            made.settimeout(PATIENCE if number == len(addresses) else _PATIENCE_WITH_OTHERS_TO_TRY)
            made.connect(address)
            made.settimeout(PATIENCE)
            return Link(made)
        except OSError as error:
            errors.append(error)
            if made is not None:
                made.close()
    raise errors[0]


def _not_listed(target: Target) -> Rejected:
    return Rejected(403, f"{target} is not among the allowed hosts")


def _unreachable(whom: str, error: OSError) -> Rejected:
    return Rejected(502, f"cannot reach {whom}: {error.strerror or error}")
