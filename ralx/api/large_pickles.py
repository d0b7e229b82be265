"""Keeping one copy of the large data that queued tasks have in common. Host, on any thread.

Every task is pickled in full when it is submitted, since its arguments may have changed. The pickle is cut
into pieces as it is written, and equal pieces are kept once.

An array, `bytes` or `str` gives the same pieces wherever it lies. A list or dict does so only if all that
comes before it is the same, because of the pickle's frames and memo. So the objects that recent large tasks
also had are pickled first.
"""

import copyreg
import dis
import weakref
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from operator import getitem
from pickle import PickleBuffer
from types import FunctionType
from typing import Any, TypeAlias

from ralx_workers.wire.attachments import Attachment
from ralx_workers.wire.pickling import Pickled, pack

_LARGE = 64 << 10
"""The pickler writes anything smaller all at once."""
_PIECE = 128 << 10
_RECENT = 8
"""How many large tasks are remembered."""
_MOST_OBJECTS, _MOST_MEMBERS = 256, 16
"""How far the search for common objects goes, in a task and in each container."""

_SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
_CONTAINERS = frozenset({tuple, list, dict})

_Uses: TypeAlias = dict[int, tuple[int, object]]
"""By id: how many large tasks have had an object, and the object, so that its id is not reused."""


class _Piece:
    __slots__ = ("__weakref__", "data")

    def __init__(self, data: bytes) -> None:
        self.data = data


class _Body(Attachment):
    """A large pickle. It arrives in its worker as bytes."""

    def __init__(self, size: int, pieces: list[_Piece]) -> None:
        super().__init__(size, [piece.data for piece in pieces])
        self._pieces = pieces
        self.uses: _Uses = {}


class LargePickles:
    """It refers to pickles only weakly, so a piece is freed with the last task that has it."""

    def __init__(self) -> None:
        self._pieces: weakref.WeakValueDictionary[bytes, _Piece] = weakref.WeakValueDictionary()
        self._recent: deque[weakref.ref[_Body]] = deque()

    def pack(self, value: object, what: str, owner: None) -> Pickled:
        """As `pack`, but a large body is good only for sending with `pack_task`."""
        known: _Uses = {}
        for reference in self._recent.copy():
            if body := reference():
                known |= body.uses
        uses = _uses(value, known) if known else {}
        common = [each for count, each in sorted(uses.values(), key=_rank) if count > 1]
        pickled = pack(_After(common, value) if common else value, what, owner, file=_Cutter(self._pieces))
        written: object = pickled.body
        if isinstance(written, _Body):
            written.uses = uses or _uses(value, known)
            self._recent.append(weakref.ref(written))
            if len(self._recent) > _RECENT and (oldest := self._recent.popleft()()):
                oldest.uses = {}
        return pickled


class _Cutter:
    """A file for `pack`."""

    def __init__(self, kept: weakref.WeakValueDictionary[bytes, _Piece]) -> None:
        self._kept = kept
        self._first = b""
        self._pieces: list[_Piece] = []

    def write(self, data: bytes | bytearray | PickleBuffer) -> None:
        if not (self._first or self._pieces) and isinstance(data, bytes) and len(data) < _LARGE:
            self._first = data
            return
        view = PickleBuffer(data).raw()
        for start in range(0, len(view), _PIECE):
            self._pieces.append(self._keep(bytes(view[start : start + _PIECE])))

    def getvalue(self) -> bytes | _Body:
        if not self._pieces:
            return self._first
        pieces = [self._keep(self._first), *self._pieces]
        return _Body(sum(len(piece.data) for piece in pieces), pieces)

    def _keep(self, data: bytes) -> _Piece:
        return self._kept.setdefault(data, _Piece(data))


class _After:
    """It is loaded as `value`, in which the pickler's memo then stands for each of `first`."""

    def __init__(self, first: list[object], value: object) -> None:
        from ralx_workers.wire.pickler import as_inherited

        self._pair = as_inherited(first), value  # Some may be globals, and all have been sent before.

    def __reduce__(self) -> tuple[Any, ...]:
        return getitem, (self._pair, 1)


def _rank(use: tuple[int, Any]) -> tuple[int, int]:
    """The most used come first. Among those, short containers come last, since they often are updated."""
    count, each = use
    return -count, -(len(each) if type(each) in _CONTAINERS else _MOST_MEMBERS)


def _uses(value: object, known: _Uses) -> _Uses:
    """The objects near the top of `value`, each with one more use than is `known`."""
    uses: _Uses = {}
    waiting = deque([value])
    while waiting and len(uses) < _MOST_OBJECTS:
        if type(each := waiting.popleft()) not in _SCALARS and id(each) not in uses:
            count = known[id(each)][0] if id(each) in known else 0
            uses[id(each)] = count + 1, each
            if not count or type(each) in _CONTAINERS or type(each) is FunctionType:
                with suppress(RuntimeError, ValueError):  # Another thread changed it, or a cell is empty.
                    waiting += islice(_members(each), _MOST_MEMBERS)
    return uses


def _members(value: Any) -> Iterable[object]:
    """Only objects that are sure to be pickled along with `value`."""
    kind: Any = type(value)
    if kind in _CONTAINERS:
        members: Iterable[object] = value.values() if kind is dict else value
        return members
    if kind is partial:
        return value.func, *value.args, *value.keywords.values()
    if kind is FunctionType and ("<" in value.__qualname__ or value.__module__ == "__main__"):
        cells = (cell.cell_contents for cell in value.__closure__ or ())
        return chain(_long_globals(value), value.__defaults__ or (), cells)
    hooks = "__reduce_ex__", "__reduce__", "__getstate__"
    if kind not in copyreg.dispatch_table and all(
        getattr(kind, hook) is getattr(object, hook) for hook in hooks
    ):
        if hasattr(kind, "__dataclass_fields__"):
            return [*getattr(value, "__dict__", {}).values()]
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            return [*value]
    return ()


def _long_globals(function: FunctionType) -> Iterable[object]:
    """The long containers that it reads as globals. Only its bytecode tells these names from attributes."""
    for name in function.__code__.co_names:
        value: Any = function.__globals__.get(name)
        if type(value) in _CONTAINERS and len(value) > _MOST_MEMBERS:
            steps = dis.get_instructions(function.__code__)
            if any(step.opname == "LOAD_GLOBAL" and step.argval == name for step in steps):
                yield value
