"""The keys of the record that an rc file returns, and what each may hold."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from ralx.runtime.values import BLOCKS, MAPS, Map, Value, describe, written_arity
from ralx.syntax.quoting import quoted
from ralx_workers import parse_duration

_Rule: TypeAlias = tuple[str, Callable[[Value], bool]]


def _one_of(*words: str) -> _Rule:
    return f"{', '.join(words[:-1])} or {words[-1]}", lambda value: value in words


def _is_duration(value: Value) -> bool:
    try:
        return type(value) in (str, int) and parse_duration(str(value)) > 0
    except ValueError:
        return False


_RECORD: _Rule = "a record", lambda value: isinstance(value, MAPS)
_BLOCK: _Rule = (
    "a block without parameters",
    lambda value: isinstance(value, BLOCKS) and written_arity(value) == 0,
)
_KEYS: dict[str, _Rule] = {
    "aliases": _RECORD,
    "bell": ("true or false", lambda value: isinstance(value, bool)),
    "bindings": _RECORD,
    "ceiling": ("a duration such as '90s' or '8h', of at most a year", _is_duration),
    "edit-mode": _one_of("emacs", "vi"),
    "env": _RECORD,
    "prompt": _BLOCK,
    "recursion-limit": ("an Int above 0", lambda value: type(value) is int and value > 0),
    "session": ("a session's name", lambda value: isinstance(value, str)),
    "startup": _BLOCK,
    "surface": _one_of("minimal", "readline"),
    "theme": _RECORD,
}
_THEME: dict[str, _Rule] = {
    "value-prefix": ("text", lambda value: isinstance(value, str)),
    "value-color": _one_of("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white", "none"),
}


def mistakes(record: Value) -> Iterator[str]:
    """What is wrong with the keys that ralx knows."""
    if not isinstance(record, MAPS):
        yield f"it must end in () or a record, such as `return [bell: true]`, not in {describe(record)}"
        return
    yield from _wrong_values(record, _KEYS)
    yield from _wrong_values(_section(record, "theme"), _THEME)
    for name, value in _section(record, "env").items():
        if not name or "=" in name or "\0" in name:
            yield f"{quoted(name)} cannot name an environment variable"
        elif not isinstance(value, (str, int, float)) or "\0" in str(value):
            yield f"`{name}` in `env` must be a number, a Bool or text without NUL"


def unsupported(record: Map) -> Iterator[str]:
    for key in sorted(record.keys() - _KEYS.keys()):
        yield "`plugins` is ignored: ralx has no plugins" if key == "plugins" else _unknown(key, _KEYS)
    for key in sorted(_section(record, "theme").keys() - _THEME.keys()):
        yield f"theme: {_unknown(key, _THEME)}"


def _section(record: Map, key: str) -> Map:
    section = record.get(key)
    return section if isinstance(section, MAPS) else {}


def _wrong_values(record: Map, rules: dict[str, _Rule]) -> Iterator[str]:
    for key, (wanted, holds) in rules.items():
        if key in record and not holds(value := record[key]):
            found = quoted(value) if isinstance(value, str) else describe(value)
            yield f"`{key}` must be {wanted}, not {value if type(value) is int else found}"


def _unknown(key: str, known: Iterable[str]) -> str:
    return f"the unknown key `{key}` is ignored; the keys are {', '.join(known)}"
