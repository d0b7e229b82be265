"""What `ralx job start` was asked to run, and the plain data that the journal keeps of it.

That data is part of the journal's format 1. Anyone who can write the journal may have forged it.
"""

import os
from typing import NamedTuple

from ralx.host.cluster import cluster_at
from ralx.host.preload import RUNTIME_MODULES
from ralx_workers import CEILING, LONGEST, LOST_AFTER, Data, Limits, Rules, SpawnOptions
from ralx_workers.sandbox.policy import Files, Grant, Layer, Programs, Secrets, Tools

_PRELOAD = (*RUNTIME_MODULES, "ralx.host.command_job")
_OPTIONAL = ("cluster", "lost_after")
"""These fields are stored only if they are set."""
_OPTIONAL_IN_A_LAYER = ("hosts", "read_only", "secrets", "sockets", "tools", "is_ready", "placeholders")
_NUMBER, _NONE = (int, float), type(None)


class Recipe(NamedTuple):
    """It never holds the environment."""

    label: str
    cwd: str
    argv: tuple[str, ...]
    """The command and its arguments, or the arguments of `code`."""
    code: str | None = None
    needs: tuple[str, ...] = ()
    """By label, since a restarted need has a new id."""
    timeout: float | None = None
    ceiling: float | None = None
    memory: int | None = None
    retries: int = 0
    service: bool = False
    grant: Grant = ()
    cluster: str | None = None
    """An address, or the absolute path of a scheduler file."""
    lost_after: float | None = None

    def rules(self) -> Rules:
        """For a front end that has no limits of its own."""
        cluster = cluster_at(self.cluster, self.lost_after or LOST_AFTER, _PRELOAD) if self.cluster else None
        return Rules(
            Limits(self.ceiling or CEILING), binds_services=self.ceiling is not None, cluster=cluster
        )

    def options(self) -> SpawnOptions:
        return SpawnOptions(
            self.label,
            limits=Limits(self.timeout, self.memory).within(Limits(self.ceiling)),
            narrows=True,
            is_job=True,
            retries=self.retries,
            service=self.service,
            recipe=self.to_data(),
            is_local=self.cluster is None,
        )

    def to_data(self) -> Data:
        return {
            name: part for name, part in _plain(self).items() if part is not None or name not in _OPTIONAL
        }

    @staticmethod
    def from_data(data: Data) -> "Recipe":
        """Raises `ValueError`, which names the field that is wrong."""
        recipe = Recipe(
            label=_field(data, "label", str),
            cwd=_word("cwd", _field(data, "cwd", str)),
            argv=_words(data, "argv"),
            code=_field(data, "code", str, _NONE),
            needs=_words(data, "needs"),
            timeout=_seconds(data, "timeout"),
            ceiling=_seconds(data, "ceiling"),
            memory=_field(data, "memory", int, _NONE),
            retries=_field(data, "retries", int),
            service=_field(data, "service", bool),
            grant=tuple(map(_layer, _field(data, "grant", list))),
            cluster=None if data.get("cluster") is None else _word("cluster", data["cluster"]),
            lost_after=_seconds(data, "lost_after") if "lost_after" in data else None,
        )
        if not os.path.isabs(recipe.cwd):
            raise ValueError("its `cwd` is not an absolute path")
        if recipe.code is None and not recipe.argv:
            raise ValueError("it has no command")
        recipe.options().checked()
        return recipe


def _plain(value: object) -> Data:
    if isinstance(value, Layer):
        unset = {name for name in _OPTIONAL_IN_A_LAYER if getattr(value, name) == getattr(Layer(), name)}
        return {name: _plain(part) for name, part in value._asdict().items() if name not in unset}
    if isinstance(value, Recipe | Files | Programs | Secrets | Tools):
        return {name: _plain(part) for name, part in value._asdict().items()}
    if isinstance(value, frozenset):
        return sorted(value)
    return [*map(_plain, value)] if isinstance(value, tuple) else value


def _layer(data: Data) -> Layer:
    """A field that is always stored must be there, since its default would restrict nothing."""
    programs, files = _field(data, "exec", dict, _NONE), _field(data, "fs", dict, _NONE)
    return Layer(
        None if programs is None else Programs(*(_words(programs, name) for name in Programs._fields)),
        None if files is None else Files(*(_words(files, name) for name in Files._fields)),
        _field(data, "offline", bool),
        frozenset(_words(data, "shell")),
        frozenset(_words(data, "editor")),
        _field(data, "origin", str),
        hosts=_hosts(data) if "hosts" in data else None,
        read_only=_paths(data, "read_only") if "read_only" in data else (),
        secrets=_secrets(_field(data, "secrets", dict)) if "secrets" in data else None,
        sockets=_paths(data, "sockets") if "sockets" in data else (),
        tools=_tools(_field(data, "tools", dict)) if "tools" in data else None,
        is_ready="is_ready" in data and _field(data, "is_ready", bool),
        placeholders=_paths(data, "placeholders") if "placeholders" in data else (),
    )


def _hosts(data: Data) -> tuple[str, ...]:
    from ralx_workers.sandbox.network.hosts import normalised

    hosts = _words(data, "hosts")
    try:
        return tuple(map(normalised, hosts))
    except ValueError as error:
        raise ValueError(f"its `hosts` has a wrong entry: {error}") from None


def _secrets(data: Data) -> Secrets:
    return Secrets(
        _paths(data, "paths"), _words(data, "allowed_variables"), _words(data, "removed_variables")
    )


def _tools(data: Data) -> Tools:
    cache = _field(data, "cache", str, _NONE)
    return Tools(
        None if cache is None else _path("cache", cache), _paths(data, "git"), _paths(data, "guarded")
    )


def _field(data: Data, name: str, *kinds: type) -> Data:
    if type(data) is not dict or name not in data:
        raise ValueError(f"it has no `{name}`")
    if type(data[name]) not in kinds:
        raise ValueError(f"its `{name}` has the wrong type")
    return data[name]


def _seconds(data: Data, name: str) -> float | None:
    seconds: float | None = _field(data, name, *_NUMBER, _NONE)
    if seconds is not None and not 0 < seconds <= LONGEST:
        raise ValueError(f"its `{name}` is out of range")
    return seconds


def _words(data: Data, name: str) -> tuple[str, ...]:
    return tuple(_word(name, word) for word in _field(data, name, list))


def _paths(data: Data, name: str) -> tuple[str, ...]:
    return tuple(_path(name, word) for word in _field(data, name, list))


def _path(name: str, word: Data) -> str:
    if not os.path.isabs(path := _word(name, word)):
        raise ValueError(f"its `{name}` holds a path that is not absolute")
    return path


def _word(name: str, word: Data) -> str:
    try:
        if type(word) is str and b"\0" not in os.fsencode(word):
            return word
    except UnicodeError:
        pass
    raise ValueError(f"its `{name}` holds what cannot be an argument or a path")
