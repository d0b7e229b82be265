"""Converts Python values to typed ral values, and ral values back to Python's."""

import math
import os
from collections.abc import Mapping
from typing import Any

from ralx.checker import types as t
from ralx.checker.schemes import Scheme, freeze
from ralx.library.jsontext import variant_fields
from ralx.runtime.polling import in_order, polled
from ralx.runtime.values import MAPS, MAX_INT, MIN_INT, BigNumber, HandleValue, List, Value, Variant
from ralx.runtime.values.text import to_bytes
from ralx.syntax.words import RESERVED, is_name
from ralx_workers import Cancellation

_SCALARS = {type(None): t.UNIT, bool: t.BOOL, int: t.INT, float: t.FLOAT, str: t.STRING, bytes: t.BYTES}


def binding(name: str, value: object) -> tuple[Scheme, Value]:
    """Raises `TypeError` or `ValueError`, with the place of the part that ral cannot hold."""
    if not isinstance(name, str) or not is_name(name) or name in RESERVED or name == "_":
        raise ValueError(f"{name!r} cannot be a ral name: use letters, digits, `_` and `-`, and no keyword")
    try:
        held = _from_python(value, [name])
    except RecursionError:
        raise ValueError(f"cannot bind {name}: it contains itself, or is nested too deeply") from None
    shapes, (root,) = freeze([_type_of([held])])
    return Scheme(shapes, root), held


def _from_python(value: object, place: list[object]) -> Value:
    match value:
        case None | bool():
            return value
        case int():
            if not MIN_INT <= value <= MAX_INT:
                raise ValueError(_cannot_bind(place, "an Int has 64 bits, and this needs more"))
            return int.__int__(value)
        case float():
            if not math.isfinite(value):
                raise ValueError(_cannot_bind(place, f"a Float is finite, and this is {value}"))
            return float(value)
        case str() | os.PathLike():
            text = str.__str__(os.fsdecode(value))
            try:
                to_bytes(text)
            except UnicodeEncodeError:
                raise ValueError(
                    _cannot_bind(place, "it is not valid Unicode, so pass it as bytes")
                ) from None
            return text
        case bytes() | bytearray() | memoryview():
            return bytes(value)
        case list() | tuple():
            return List([_from_python(item, [place, at]) for at, item in enumerate(value)])
        case Mapping():
            for key in value:
                if not isinstance(key, str):
                    raise TypeError(_cannot_bind(place, f"keys must be strings, and one is {key!r}"))
            return {_from_python(key, place): _from_python(item, [place, key]) for key, item in value.items()}
    kinds = "None, bools, numbers, strings, paths, bytes, lists, tuples and dicts"
    raise TypeError(_cannot_bind(place, f"its type is {type(value).__name__}, and ral holds only {kinds}"))


def _cannot_bind(place: list[Any], why: str) -> str:
    """A place is `[name]`, or `[outer place, key]`."""
    keys = ""
    while len(place) == 2:
        place, keys = place[0], f"[{place[1]!r}]{keys}"
    return f"cannot bind {place[0]}{keys}: {why}"


def _type_of(values: list[Value]) -> t.Type:
    """The type that these values share.

    A dict may serve as a record or as a map, and a list may be mixed, so their types are left open. As with
    decoded data, each run then checks the value against its own uses before it starts.
    """
    kinds = set(map(type, values))
    if kinds == {List}:
        return t.build(t.LIST, _type_of([item for value in values for item in value]))
    return (_SCALARS.get(kinds.pop()) if len(kinds) == 1 else None) or t.Type(t.VAR, t.WEAK)


class _Opaque:
    """Stands in for what has no Python form, such as a block, which is of no use outside a run."""

    __slots__ = ("_kind",)

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def __repr__(self) -> str:
        return f"<ral {self._kind}>"


def _exact(numeral: str) -> int | _Opaque:
    try:
        return int(numeral)
    except ValueError:  # It is no integer, or has more digits than Python converts.
        return _Opaque(f"number {numeral}")


def to_python(value: Any, scope: Cancellation) -> Any:
    """Convert to lists and dicts, to any depth. A variant becomes the dict that `to-json` writes."""
    root = [value]
    copies: list[Any] = [root]  # The parts of these are yet to be converted.
    while copies:
        scope.check()
        holder = copies.pop()
        for key in polled(holder if type(holder) is dict else range(len(holder)), scope):
            if (kind := type(part := holder[key])) in _SCALARS:
                continue
            if kind is Variant:
                kind, part = dict, variant_fields(part)
            if kind in MAPS:
                holder[key] = fields = {}
                is_flat = True
                for name in polled(in_order(part, scope), scope):
                    fields[name] = field = part[name]
                    is_flat = is_flat and type(field) in _SCALARS
                if not is_flat:
                    copies.append(fields)
            elif isinstance(part, (List, list)):
                holder[key] = items = list(polled(part, scope))
                copies.append(items)
            elif isinstance(part, BigNumber):
                holder[key] = _exact(part.numeral)
            elif not isinstance(part, tuple(_SCALARS)):
                holder[key] = _Opaque("handle" if isinstance(part, HandleValue) else "block")
    return root[0]
