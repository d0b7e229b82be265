"""`ralx.Grant`: a grant written in Python, and the layer that it stands for."""

import os
import sys
from collections.abc import Iterable, Mapping
from errno import ENOENT
from typing import Any, Final, TypeAlias, cast

from ralx_workers.sandbox.policy import PYTHON_GRANT, Files, Layer, Tools

Path: TypeAlias = str | os.PathLike[str]


class Grant:
    """What a task or a run may touch. Give it as `capabilities`, alone or in a list with profiles."""

    __module__ = "ralx"
    _origin: str
    read: Final[tuple[str, ...] | None]
    write: Final[tuple[str, ...] | None]
    hosts: Final[tuple[str, ...] | None]
    offline: Final[bool]

    def __init__(
        self,
        *,
        read: Path | Iterable[Path] | None = None,
        write: Path | Iterable[Path] | None = None,
        hosts: str | Iterable[str] | None = None,
        offline: bool = False,
    ) -> None:
        """An argument that is left out restricts nothing, except that with only `read` nothing is writable.

        `read` and `write` are files or folders, which are resolved now. What is writable is also readable.
        `hosts` are all that can be reached besides the session's own servers. `offline` allows no socket.
        """
        if not isinstance(offline, bool):
            raise TypeError(f"offline takes True or False, not {offline!r}")
        self.read = None if read is None else _places(read, "read")
        self.write = None if write is None else _places(write, "write")
        self.hosts = None if hosts is None else _hosts(hosts)
        if offline and hosts is not None:
            raise ValueError("a grant cannot have both hosts and offline=True, which allows no connection")
        self.offline = offline
        caller = sys._getframe(1)
        self._origin = f"{PYTHON_GRANT} at {os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno}"

    def __setattr__(self, name: str, value: object = None) -> None:
        if "_origin" in vars(self):  # It is set last.
            raise AttributeError("a ralx.Grant cannot be changed: make another")
        vars(self)[name] = value

    __delattr__ = __setattr__

    def __eq__(self, other: object) -> bool:
        return self._given() == other._given() if isinstance(other, Grant) else NotImplemented

    def __hash__(self) -> int:
        return hash((*self._given().items(),))

    def __repr__(self) -> str:
        shown = (f"{name}={value is True or [*value]!r}" for name, value in self._given().items())
        return f"ralx.Grant({', '.join(shown)})"

    def _given(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in ("read", "write", "hosts", "offline")}
        return {name: value for name, value in values.items() if value not in (None, False)}


def layer_of(grant: Grant, has_cluster: bool) -> Layer:
    """The kernel can grant only what exists. With a cluster, a place may be on the other machines alone."""
    files, write = None, grant.write or ()
    for place in () if has_cluster else write:
        if not os.path.exists(place):
            raise FileNotFoundError(ENOENT, "a Grant's `write` place must exist, so make it first", place)
    if grant.read is not None or grant.write is not None:
        files = Files(("/",) if grant.read is None else tuple(dict.fromkeys((*grant.read, *write))), write)
    tools = Tools() if write else None
    return Layer(fs=files, offline=grant.offline, origin=grant._origin, hosts=grant.hosts, tools=tools)


def _places(given: object, name: str) -> tuple[str, ...]:
    places = [*map(os.fsdecode, _listed(given, (str, os.PathLike), f"{name} takes a path"))]
    for place in places:
        if not place or "\0" in place:
            raise ValueError(f"{name} has {place!r}, which is not a path: write '.' for this directory")
    return tuple(dict.fromkeys(os.path.realpath(os.path.expanduser(place)) for place in places))


def _hosts(given: object) -> tuple[str, ...]:
    from ralx_workers.sandbox.network.hosts import normalised

    entries = _listed(given, (str,), "hosts takes a host, such as 'example.org',")
    return tuple(dict.fromkeys(map(normalised, entries)))


def _listed(given: object, kinds: tuple[type, ...], wanted: str) -> list[Any]:
    is_list = isinstance(given, Iterable) and not isinstance(given, (*kinds, bytes, Mapping))
    items = [*cast(Iterable[Any], given)] if is_list else [given]
    for item in items:
        if not isinstance(item, kinds):
            raise TypeError(f"{wanted} or a list of them, not {item!r}")
    return items
