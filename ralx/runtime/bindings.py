"""The top-level bindings of a session or a module, with their types."""

from __future__ import annotations

from collections import ChainMap
from typing import Any

from ralx.runtime.values import Value


class Bindings:
    """A module's bindings hide those of the same name in the program that loaded it.

    Generated code mentions this object only at top level and beside `use` and `explain`, so a worker
    receives all of it only when its block can ask for it.
    """

    def __init__(self, outer: Bindings | None = None) -> None:
        self.values: ChainMap[str, Value] = outer.values.new_child() if outer else ChainMap()
        self.schemes: ChainMap[str, Any] = outer.schemes.new_child() if outer else ChainMap()

    def define(self, name: str, scheme: Any, value: Value) -> None:
        self.values[name] = value
        self.schemes[name] = scheme

    def own(self) -> dict[str, tuple[Any, Value]]:
        """The scheme and value of each name that was defined here and not further out."""
        return {name: (self.schemes[name], value) for name, value in self.values.maps[0].items()}
