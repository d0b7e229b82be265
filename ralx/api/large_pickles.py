"""Keeping one copy of the large data that queued tasks have in common. Host, on any thread.

Every task is pickled in full when it is submitted, since its arguments may have changed. The pickle is cut
into pieces as it is written, and equal pieces are kept once.

An array, `bytes` or `str` gives the same pieces wherever it lies. A list or dict does so only if all that
comes before it is the same, because of the pickle's frames and memo. So the objects that recent large tasks
also had are pickled first.
"""

import copyreg
import weakref
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from operator import getitem
from pickle import PickleBuffer
from types import FunctionType
from typing import Any, NamedTuple, TypeAlias

from ralx_workers import Refused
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


class _Use(NamedTuple):
    value: Any
    tasks: int
    """How many large tasks have had it."""
    is_global: bool


_Uses: TypeAlias = dict[int, _Use]
"""By the id of the value, which is not reused while the value is kept here."""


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
        pickled = None
        if common := sorted((use for use in uses.values() if use.tasks > 1), key=_rank):
            # A lock, say, can be an argument only if the pickler has first met it as a global.
            with suppress(Refused):
                pickled = pack(_after(common, value), what, owner, file=_Cutter(self._pieces))
        pickled = pickled or pack(value, what, owner, file=_Cutter(self._pieces))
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


def _after(first: list[_Use], value: object) -> object:
    """It is loaded as `value`, in which the pickler's memo then stands for each of `first`."""
    from ralx_workers.wire.by_value import Call
    from ralx_workers.wire.pickler import as_inherited

    return Call(
        getitem, ([as_inherited(use.value) if use.is_global else use.value for use in first], value), 1
    )


def _rank(use: _Use) -> tuple[int, int]:
    """The most used come first. Among those, short containers come last, since they often are updated."""
    return -use.tasks, -(len(use.value) if type(use.value) in _CONTAINERS else _MOST_MEMBERS)


def _uses(value: object, known: _Uses) -> _Uses:
    """The objects near the top of `value`, each with one more use than is `known`."""
    uses: _Uses = {}

    def note(each: object, is_global: bool) -> _Use:
        tasks = known[id(each)].tasks if id(each) in known else 0
        return uses.setdefault(id(each), _Use(each, tasks + 1, is_global))

    waiting = deque([value])
    while waiting and len(uses) < _MOST_OBJECTS:
        if type(each := waiting.popleft()) in _SCALARS or id(each) in uses:
            continue
        if note(each, is_global=False).tasks == 1 or type(each) in _CONTAINERS:
            with suppress(RuntimeError, ValueError):  # Another thread changed it, or a cell is empty.
                waiting += islice(_members(each), _MOST_MEMBERS)
        if type(each) is FunctionType and (each.__module__ == "__main__" or _is_local(each)):
            for container in _long_globals(each):
                note(container, is_global=True)
    return uses


def _members(value: Any) -> Iterable[object]:
    """Only objects that are sure to be pickled along with `value`, and under the same rules."""
    kind: Any = type(value)
    if kind in _CONTAINERS:
        members: Iterable[object] = value.values() if kind is dict else value
        return members
    if kind is partial:
        return value.func, *value.args, *value.keywords.values()
    if kind is FunctionType and _is_local(value):
        return chain(value.__defaults__ or (), (cell.cell_contents for cell in value.__closure__ or ()))
    hooks = "__reduce_ex__", "__reduce__", "__getstate__"
    if kind not in copyreg.dispatch_table and all(getattr(kind, at) is getattr(object, at) for at in hooks):
        if hasattr(kind, "__dataclass_fields__"):
            return [*getattr(value, "__dict__", {}).values()]
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            return [*value]
    return ()


def _is_local(function: FunctionType) -> bool:
    return "<" in function.__qualname__


def _long_globals(function: FunctionType) -> Iterable[object]:
    """The long containers that it uses as globals, less those that come with the initializer."""
    from ralx_workers.wire import by_value
    from ralx_workers.wire.pickler import sender

    names, packer = function.__globals__, sender.get()
    for name in by_value.global_names(function.__code__):
        value: Any = names.get(name)
        is_long = type(value) in _CONTAINERS and len(value) > _MOST_MEMBERS
        if is_long and not (packer and (names is packer.shared or (id(names), name) in packer.sent)):
            yield value
