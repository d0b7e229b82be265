"""The messages between the host and its launcher, one to a packet. Both trust each other."""

import marshal
from typing import NamedTuple, TypeAlias, get_args


class Settings(NamedTuple):
    """The first message. It comes with the descriptors of the flags and of the host's process."""

    preload: list[str]
    open_files: tuple[int, int]


class Fork(NamedTuple):
    id: int
    memory: int | None
    processes: int | None


class Signal(NamedTuple):
    id: int
    number: int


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


LauncherMessage: TypeAlias = Settings | Fork | Signal | Forked | NotForked | Exceeded | Exited

_KINDS = get_args(LauncherMessage)


def to_packet(message: LauncherMessage) -> bytes:
    return marshal.dumps((_KINDS.index(type(message)), *message))


def from_packet(packet: bytes) -> LauncherMessage:
    index, *fields = marshal.loads(packet)
    message: LauncherMessage = _KINDS[index](*fields)
    return message
