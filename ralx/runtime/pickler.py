"""The pickler for ral values on their way to a worker or back. A block goes with just what it mentions.

A block is plainer than a Python function, so neither side needs cloudpickle, which is slow to import.
"""

import marshal
from _pickle import Pickler
from contextlib import suppress
from types import CellType, CodeType, FunctionType
from typing import Any

from ralx.runtime.errors import SOURCE
from ralx.syntax.source import Source
from ralx_workers.wire.pickling import PickledOnce, pack


class ValuePickler(Pickler):
    def __init__(self, file: Any) -> None:
        super().__init__(file, -1)
        self._globals: dict[int, dict[str, Any]] = {}
        """What the receiver starts with, for each program's globals, by their `id`."""

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType and type(value.__globals__.get(SOURCE)) is Source:
            return self._block(value)
        if kind is FunctionType and "<" in value.__qualname__:  # A Python function that no module has.
            return PickledOnce(pack(value, "a builtin", None)).__reduce__()
        if kind is CodeType:
            return marshal.loads, (marshal.dumps(value),)
        if kind is Source:  # Without its table of lines, which the receiver may never need.
            return Source, (value.text, value.name), {"is_file": True} if value.is_file else None
        return NotImplemented

    def _block(self, block: FunctionType) -> tuple[Any, ...]:
        """What it captures comes second, because that may hold the block itself."""
        code, names = block.__code__, block.__globals__
        start = self._globals.setdefault(id(names), {"__name__": names["__name__"], SOURCE: names[SOURCE]})
        used = {name: names[name] for name in _mentioned(code) if name in names}
        # A binding never changes, so blocks that share a cell need not share its copy.
        held = {}
        for place, cell in enumerate(block.__closure__ or ()):
            with suppress(ValueError):  # It has no value yet.
                held[place] = cell.cell_contents
        return _new_block, (code, start), (used, held), None, None, _fill_block


def _mentioned(code: CodeType) -> tuple[str, ...]:
    names = code.co_names
    for inner in code.co_consts:
        if type(inner) is CodeType:
            names += _mentioned(inner)
    return names


def _new_block(code: CodeType, names: dict[str, Any]) -> FunctionType:
    return FunctionType(code, names, None, None, tuple([CellType() for _ in code.co_freevars]))


def _fill_block(block: Any, state: tuple[dict[str, Any], dict[int, Any]]) -> None:
    used, held = state
    block.__globals__.update(used)
    for place, value in held.items():
        block.__closure__[place].cell_contents = value
