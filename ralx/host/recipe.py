"""What `ralx job start` was asked to run, and the plain data that the journal keeps of it.

That data is part of the journal's format 1. Anyone who can write the journal may have forged it.
"""

import os
from typing import Any, NamedTuple

from ralx.host.cluster import cluster_at
from ralx.host.preload import RUNTIME_MODULES
from ralx_workers import CEILING, LONGEST, LOST_AFTER, Data, Limits, Rules, SpawnOptions
from ralx_workers.sandbox.policy import Files, Grant, Layer, Programs, Secrets, Tools

_PRELOAD = (*RUNTIME_MODULES, "ralx.host.command_job")
_LATER = ("hosts", "read_only", "secrets", "sockets", "tools", "is_ready", "placeholders")
_OPTIONAL = ("cluster", "lost_after", *_LATER)
"""These are stored only if they are set. Any other must be there, as its default may restrict nothing."""
_MAY_BE_NONE = ("code", "timeout", "ceiling", "memory", "cluster", "lost_after", "exec", "fs", "cache")
_RECORDS = {"exec": Programs, "fs": Files, "secrets": Secrets, "tools": Tools}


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
        return _plain(self)

    @staticmethod
    def from_data(data: Data) -> "Recipe":
        """Raises `ValueError`, which names the field that is wrong."""
        recipe: Recipe = _record(Recipe, data)
        if not os.path.isabs(recipe.cwd):
            raise ValueError("its `cwd` is not an absolute path")
        if recipe.code is None and not recipe.argv:
            raise ValueError("it has no command")
        recipe.options().checked()
        return recipe


def _plain(value: Any) -> Data:
    if hasattr(value, "_fields"):
        return {
            name: _plain(part)
            for name, part in value._asdict().items()
            if name not in _OPTIONAL or part != value._field_defaults[name]
        }
    if isinstance(value, frozenset):
        return sorted(value)
    return [*map(_plain, value)] if isinstance(value, tuple) else value


def _record(kind: Any, data: Data) -> Any:
    for name in kind._fields:
        if type(data) is not dict or not (name in data or name in _OPTIONAL):
            raise ValueError(f"it has no `{name}`")
    return kind(**{name: _field(name, data[name]) for name in kind._fields if name in data})


def _field(name: str, value: Data) -> object:
    """A name means the same in every record of a recipe."""

    def typed(*kinds: type) -> Data:
        if type(value) not in kinds:
            raise ValueError(f"its `{name}` has the wrong type")
        return value

    if value is None and name in _MAY_BE_NONE:
        return None
    if name in _RECORDS:
        return _record(_RECORDS[name], typed(dict))
    match name:
        case "label" | "code" | "origin":
            return typed(str)
        case "memory" | "retries":
            return typed(int)
        case "service" | "offline" | "is_ready":
            return typed(bool)
        case "timeout" | "ceiling" | "lost_after":
            if not 0 < typed(int, float) <= LONGEST:
                raise ValueError(f"its `{name}` is out of range")
            return value
        case "cwd" | "cluster":
            return _word(name, typed(str))
        case "cache":
            return _path(name, typed(str))
        case "read_only" | "sockets" | "placeholders" | "paths" | "git" | "guarded":
            return tuple(_path(name, word) for word in typed(list))
        case "grant":
            return tuple(_record(Layer, layer) for layer in typed(list))
    words = tuple(_word(name, word) for word in typed(list))
    return _hosts(words) if name == "hosts" else frozenset(words) if name in ("shell", "editor") else words


def _hosts(words: tuple[str, ...]) -> tuple[str, ...]:
    from ralx_workers.sandbox.network.hosts import normalised

    try:
        return tuple(map(normalised, words))
    except ValueError as error:
        raise ValueError(f"its `hosts` has a wrong entry: {error}") from None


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
