"""How each kind of ral value is held in Python.

| ral | Python |
|---|---|
| Unit, Bool, Int, Float, String, Bytes | None, bool, int, float, str, bytes |
| list | `List` |
| record, map | a dict or a `GrownMap`, never mutated, in no particular order: sort the keys to iterate |
| variant | `Variant` |
| block | a generated function of `(cx, depth, *params)`, a `Native`, or a `Partial` of either |
| handle | `HandleValue` |
| a JSON number that no Int or Float can hold | `BigNumber`, only inside a decoded list or map |

No value is a tuple: generated code returns a tuple to ask for a tail call.
"""

from collections.abc import Callable, Iterator, Mapping
from types import FunctionType
from typing import Any, Final, TypeAlias

from ralx.runtime.polling import polled
from ralx.runtime.values.lists import List as List
from ralx.runtime.values.maps import GrownMap
from ralx_workers import BARE as BARE
from ralx_workers import Cancellation, Data, WorkerRef
from ralx_workers import Variant as Variant

Value: TypeAlias = Any
Map: TypeAlias = Mapping[str, Value]

MIN_INT: Final = -(2**63)
MAX_INT: Final = 2**63 - 1


class Native:
    """A builtin: `function(cx, *args)`, of exactly `arity` arguments.

    `extras` names the keyword arguments that the compiler supplies: `site` and `bindings`.
    """

    __slots__ = ("arity", "extras", "function", "name")

    def __init__(
        self, name: str, function: Callable[..., Value], arity: int, extras: tuple[str, ...] = ()
    ) -> None:
        self.name = name
        self.function = function
        self.arity = arity
        self.extras = extras


class Partial:
    """A block or builtin that has some of its arguments."""

    __slots__ = ("args", "function")

    def __init__(self, function: FunctionType | Native, args: tuple[Value, ...]) -> None:
        self.function = function
        self.args = args


class HandleValue:
    """A worker, with the title that is printed for it."""

    __slots__ = ("title", "worker")

    def __init__(self, worker: WorkerRef, title: str) -> None:
        self.worker = worker
        self.title = title


class BigNumber:
    """A number as JSON wrote it. It travels with its document, but no script may pick it out."""

    __slots__ = ("numeral",)

    def __init__(self, numeral: str) -> None:
        self.numeral = numeral

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BigNumber) and other.numeral == self.numeral

    def __hash__(self) -> int:
        return hash(self.numeral)


MAPS: Final = (dict, GrownMap)
_SCALARS: Final = frozenset((str, int, float, bool))
BLOCKS: Final = (FunctionType, Native, Partial)

_KINDS: Final[dict[type, str]] = {
    type(None): "()",
    bool: "a Bool",
    int: "an Int",
    float: "a Float",
    str: "text",
    bytes: "bytes",
    List: "a list",
    Variant: "a variant",
    HandleValue: "a handle",
    BigNumber: "a number that is too large for ral",
    **dict.fromkeys(MAPS, "a record or map"),
    **dict.fromkeys(BLOCKS, "a block"),
}


def describe(value: Value) -> str:
    """The value's kind, as a message names it."""
    return _KINDS[type(value)]


def written_arity(block: Value) -> int:
    """How many arguments a block still takes before its body runs."""
    if isinstance(block, Partial):
        return written_arity(block.function) - len(block.args)
    return block.arity if isinstance(block, Native) else int(block.__code__.co_argcount) - 2


def option(value: Value) -> Variant:
    """`` `none `` for None, else `` `some `` of the value."""
    return Variant("none") if value is None else Variant("some", value)


def from_data(data: Data) -> Value:
    """The ral value that plain data stands for."""
    if isinstance(data, list):
        return List([from_data(item) for item in data])
    if isinstance(data, dict):
        return {key: from_data(item) for key, item in data.items()}
    if isinstance(data, Variant):
        return Variant(data.tag, from_data(data.payload))
    return data


def equal(left: Value, right: Value, scope: Cancellation) -> bool:
    """Structural equality, to any depth. Python's own would take `true` for 1.

    Two parts are compared once, however often the values share them.
    """
    if type(left) in _SCALARS:
        return (type(left) is bool) is (type(right) is bool) and left == right
    seen: set[tuple[int, int]] = set()
    levels: list[Iterator[tuple[Value, Value]]] = [iter([(left, right)])]
    while levels:
        for one, other in levels[-1]:
            scope.check()
            if type(one) in _SCALARS or not isinstance(one, (List, Variant, *MAPS)):
                if one != other or isinstance(one, bool) != isinstance(other, bool):
                    return False
            elif (pair := (id(one), id(other))) not in seen:
                seen.add(pair)
                if (parts := _paired_parts(one, other, scope)) is None:
                    return False
                levels.append(parts)
                break
        else:
            levels.pop()
    return True


def _paired_parts(one: Value, other: Value, scope: Cancellation) -> Iterator[tuple[Value, Value]] | None:
    """None if the two differ in kind, length, tag or keys."""
    if isinstance(one, Variant):
        is_alike = isinstance(other, Variant) and one.tag == other.tag
        return iter([(one.payload, other.payload)]) if is_alike else None
    kinds: Any = List if isinstance(one, List) else MAPS
    if not isinstance(other, kinds) or len(one) != len(other):
        return None
    if isinstance(one, List):
        return zip(one, other, strict=True)
    if not all(key in other for key in polled(one, scope)):
        return None
    return ((item, other[key]) for key, item in one.items())
