"""The program's warning filters, carried to a task without importing the modules of their categories."""

import builtins
import marshal
import re
import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from ralx_workers.wire.surroundings import set_warning_filters

T = TypeVar("T")


class _ByName(type):
    """A category that stands for whichever class has its module and name."""

    def __subclasscheck__(cls, other: type) -> bool:
        return any(_name_of(base) == _name_of(cls) for base in other.__mro__)


class _Pattern:
    """It is compiled only if there is a warning to match."""

    def __init__(self, pattern: str, flags: int) -> None:
        self.pattern, self.flags = pattern, flags

    def match(self, text: str) -> object:
        return re.match(self.pattern, text, self.flags)


def _name_of(kind: type) -> tuple[str, str]:
    return kind.__module__, kind.__qualname__


def _plain(pattern: Any) -> object:
    return pattern if pattern is None or type(pattern) is str else (pattern.pattern, int(pattern.flags))


def _rows(entry: Any) -> list[tuple[Any, ...]]:
    action, text, kinds, module, line = entry
    return [
        (str(action), _plain(text), _name_of(kind), _plain(module), line)
        for kind in (kinds if isinstance(kinds, tuple) else (kinds,))
    ]


@lru_cache(maxsize=1)
def packed(*filters: Any) -> bytes:
    return marshal.dumps([row for entry in filters for row in _rows(entry)], 2)


def adopt(packed: bytes) -> None:
    rows = marshal.loads(packed)

    def pattern(plain: Any) -> object:
        return _Pattern(*plain) if isinstance(plain, tuple) else plain

    def category(module: str, name: str) -> object:
        if module == "builtins":
            return getattr(builtins, name)
        return _ByName(name, (Warning,), {"__module__": module, "__qualname__": name})

    set_warning_filters(
        [(action, pattern(text), category(*kind), pattern(at), line) for action, text, kind, at, line in rows]
    )


def keeping_order(load: Callable[[], T]) -> T:
    """A package adds its filters on import. If the program had them, they must keep their place."""
    before = [*warnings.filters]
    loaded = load()
    if warnings.filters != before:
        known = [row for entry in before for row in _rows(entry)]
        set_warning_filters(
            [entry for entry in warnings.filters if any(row not in known for row in _rows(entry))] + before
        )
    return loaded
