"""The entries of a list of hosts, and what they admit. It does no I/O, and any process uses it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from typing import Literal, NamedTuple, TypeAlias

Lists: TypeAlias = tuple[tuple[str, ...], ...]
"""The normalised entries of each layer that has a list."""

Verdict: TypeAlias = Literal["refused", "if public", "admitted"]

_LABEL = re.compile(r"[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_READ_IN_TWO_WAYS = "\u00df\u1e9e\u03c2\u200c\u200d"
"""The two editions of IDNA turn a name with one of these into different hosts."""
_HOW_TO_WRITE_IPV6 = "write an IPv6 address as in [2001:db8::1] or [2001:db8::1]:8443"
_GLOBAL_UNICAST, _NAT64 = IPv6Network("2000::/3"), IPv6Network("64:ff9b::/96")


class Target(NamedTuple):
    host: str
    """A name in lower case, or an address in its one usual spelling, without brackets."""
    port: int

    def __str__(self) -> str:
        return f"{_bracketed(self.host)}:{self.port}"


def normalised(entry: str) -> str:
    """The one spelling of an entry. If it is none, the `ValueError` says why and what to write."""
    try:
        host, port = _parsed(entry, may_be_wildcard=True)
    except ValueError as error:
        raise ValueError(f"{entry!r} is not a host: {error}") from None
    return _bracketed(host) + ("" if port is None else f":{port}")


def target_of(authority: str, default_port: int | None = None) -> Target:
    """What a request asks for. Raises `ValueError`."""
    host, port = _parsed(authority, may_be_wildcard=False)
    if (port := port or default_port) is None:
        raise ValueError("it has no port")
    return Target(host, port)


def judge(lists: Lists, target: Target) -> Verdict:
    """Every list must admit the target. Where one does so only by a wildcard, `is_public` decides."""
    host = _bracketed(target.host)
    labels = [] if is_address(target.host) else host.split(".")
    wildcards = [".".join(("*", *labels[start:])) for start in range(1, len(labels))]

    def has(entries: tuple[str, ...], patterns: Iterable[str]) -> bool:
        return any(pattern in entries or f"{pattern}:{target.port}" in entries for pattern in patterns)

    inexact = [entries for entries in lists if not has(entries, [host])]
    if not lists or not all(has(entries, wildcards) for entries in inexact):
        return "refused"
    return "if public" if inexact else "admitted"


def is_public(text: str) -> bool:
    """Whether an address is on the internet. An IPv6 form of an IPv4 address is judged as that address."""
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        inner = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = inner or address.ipv4_mapped or address.sixtofour or address
    if isinstance(address, IPv6Address):
        return address in _GLOBAL_UNICAST and address.is_global
    return address.is_global and not address.is_multicast


def is_loopback(host: str) -> bool:
    """Whether a normalised host means "this machine", whichever machine reads it."""
    if is_address(host):
        address = ip_address(host)
        return address.is_loopback or address.is_unspecified
    return host == "localhost" or host.endswith(".localhost")


def has_loopback(entries: Iterable[str]) -> bool:
    return any(is_loopback(_parsed(entry, may_be_wildcard=True)[0]) for entry in entries)


def is_address(host: str) -> bool:
    """No normalised name ends in a number."""
    return ":" in host or host.rpartition(".")[2].isdigit()


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def _parsed(text: str, *, may_be_wildcard: bool) -> tuple[str, int | None]:
    if "://" in text:
        raise ValueError("write it without the scheme and the path, as in example.org or example.org:8443")
    if "/" in text:
        raise ValueError("a path or a range of addresses cannot be allowed, so write one name or address")
    if "," in text:
        raise ValueError("write each host as an entry of its own")
    if text.startswith("["):
        host, bracket, rest = text[1:].partition("]")
        if not bracket or rest[:1] not in ("", ":"):
            raise ValueError(_HOW_TO_WRITE_IPV6)
        return _ipv6(host), _port(rest[1:]) if rest else None
    if text.count(":") > 1:
        return _ipv6(text), None
    host, colon, port = text.partition(":")
    is_wildcard = may_be_wildcard and host.startswith("*.")
    name = _name(host[2:] if is_wildcard else host)
    if is_wildcard and is_address(name):
        raise ValueError("a wildcard stands for names, so list each address")
    return "*." * is_wildcard + name, _port(port) if colon else None


def _ipv6(text: str) -> str:
    try:
        address = IPv6Address(text)
    except ValueError:
        raise ValueError(_HOW_TO_WRITE_IPV6) from None
    if address.scope_id is not None:
        raise ValueError("write the address without a zone")
    return str(address.ipv4_mapped or address)


def _port(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", text) or not 0 < int(text) < 2**16:
        raise ValueError("a port is a number from 1 to 65535; leave it out to allow every port")
    return int(text)


def _name(text: str) -> str:
    if "*" in text:
        raise ValueError("a wildcard is the whole first part of a longer name, as in *.example.org")
    if not text.isascii():
        text = _in_ascii(text)
    name = text.lower().removesuffix(".")
    labels = name.split(".")
    if len(name) > 253 or not all(map(_LABEL.fullmatch, labels)):
        raise ValueError("a name is made of letters, digits and hyphens between dots, as in example.org")
    if not _NUMBER.fullmatch(labels[-1]):
        return name
    try:
        return str(IPv4Address(name))
    except ValueError:
        # A resolver would read 0x7f.1 or 2130706433 as an address.
        raise ValueError("write an IPv4 address as four plain numbers, as in 192.0.2.1") from None


def _in_ascii(name: str) -> str:
    if not any(char in name for char in _READ_IN_TWO_WAYS):
        with suppress(UnicodeError):
            return name.encode("idna").decode()
    raise ValueError("write this name in its ASCII form, which starts with xn--")
