"""The messages between the host and its launcher, one to a packet. Both trust each other."""

import marshal
from typing import NamedTuple, TypeAlias, get_args


class Settings(NamedTuple):
    """The first message. It comes with the descriptors of the flags and of the host's process."""

    preload: list[str]
    open_files: tuple[int, int]
    surroundings: bytes = b""
    """Of the tasks to come, if the launcher is to share imports with them."""


class Share(NamedTuple):
    """Import a module for the workers. This comes only before the first `Fork`."""

    name: str


class Shared(NamedTuple):
    name: str
    why_not: str
    """If this is not empty, the launcher must fork no worker."""
    parts: list[str]
    """Then, the modules of other packages that it imported."""


class Fork(NamedTuple):
    id: int
    memory: int | None
    processes: int | None


class Signal(NamedTuple):
    id: int
    number: int


class Lease(NamedTuple):
    """The launcher is to end at this time of `monotonic`, unless a later lease comes (D20)."""

    until: float


class Forked(NamedTuple):
    """It comes with the host's ends of the worker's connection, stdout and stderr."""

    id: int
    pid: int


class NotForked(NamedTuple):
    """With an id of 0, the launcher says why it is about to end."""

    id: int
    why: str


class Exceeded(NamedTuple):
    id: int
    why: str


class Exited(NamedTuple):
    id: int
    code: int


LauncherMessage: TypeAlias = (
    Settings | Share | Shared | Fork | Signal | Lease | Forked | NotForked | Exceeded | Exited
)

_KINDS = get_args(LauncherMessage)


def to_packet(message: LauncherMessage) -> bytes:
    return marshal.dumps((_KINDS.index(type(message)), *message))


def from_packet(packet: bytes) -> LauncherMessage:
    index, *fields = marshal.loads(packet)
    message: LauncherMessage = _KINDS[index](*fields)
    return message
