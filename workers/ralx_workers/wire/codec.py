"""Plain data and typed records to bytes and back, in any process. Decoding runs no code of the sender's."""

from collections.abc import Callable, Collection
from enum import Enum
from functools import cache
from struct import Struct, error
from typing import Any, Literal, TypeAlias, get_args, get_origin

from ralx_workers.data import BARE, Data, Variant
from ralx_workers.port import Refused

Bytes: TypeAlias = bytes | bytearray | memoryview
WriteNumpy: TypeAlias = Callable[[object], bytes | None]
ReadNumpy: TypeAlias = Callable[[Bytes], object]
"""Both are from `numpy_values`. Only a confined worker's result is given them."""

MAX_DEPTH = 200
"""Shallow enough that whatever walks a decoded value stays within Python's usual recursion limit."""

_MAX_INT_BYTES = 1024
"""Python refuses to print an integer that is much longer."""

_NONE, _TRUE, _FALSE, _INT, _FLOAT, _STR, _BYTES, _LIST, _DICT, _TAG, _TAGGED, _NUMPY = b"NTFifsbldtvn"
_HEAD = Struct("<BI")
"""Every node opens with its type and a count, of bytes or of items."""
_head, _read_head, _HEAD_SIZE = _HEAD.pack, _HEAD.unpack_from, _HEAD.size
_float, _short_int = Struct("<BId").pack, Struct("<BIi").pack
_read_float, _read_short_int = Struct("<d").unpack_from, Struct("<i").unpack_from
_CONTAINERS = frozenset((_LIST, _DICT))
_CONSTANTS = {_NONE: None, _TRUE: True, _FALSE: False}

_KINDS = (str, int, float, dict, list, bytes, Variant)
_EXACT = frozenset((*_KINDS, tuple, bool, type(None)))

_MOST_KEYS, _LONGEST_KEY = 256, 64
_keys: dict[str, bytes] = {}
"""The first few short keys, encoded, since a flood of records repeats the same ones."""
_names: dict[bytes, str] = {}
"""The reverse, for decoding. The records then also share one copy of each key."""


class Malformed(Exception):
    """Bytes that no encoder of ours wrote."""


def encode(value: Data, numpy: WriteNumpy | None = None) -> bytes:
    """Raises `Refused` for anything but plain data. A tuple is taken for a list."""
    parts: list[bytes] = []
    try:
        _write((value,), parts, MAX_DEPTH, numpy)
    except RecursionError:
        raise Refused(f"the value is nested too deeply: the limit is {MAX_DEPTH} levels") from None
    except error:
        raise Refused("the value is too large: the limit is 4 GiB") from None
    return b"".join(parts)


def _write(values: Collection[Data], parts: list[bytes], room: int, numpy: WriteNumpy | None) -> None:
    """One call writes all the items of a list or a dict, as a call costs more than a scalar does."""
    keyed = values if isinstance(values, dict) else None
    if room < 0 and values:
        raise RecursionError
    for value in values:
        if keyed is not None:
            parts.append((type(value) is str and _keys.get(value)) or _key(value))
            value = keyed[value]
        kind = type(value)
        if kind not in _EXACT:
            if numpy and (raw := numpy(value)):
                parts += _head(_NUMPY, len(raw)), raw
                continue
            kind = _base_of(value)
        if kind is str:
            raw = value.encode("utf-8", "surrogatepass")
            parts.append(_head(_STR, len(raw)) + raw)
        elif kind is int:
            if (bits := value.bit_length()) < 32:
                parts.append(_short_int(_INT, 4, value))
            else:
                size = bits // 8 + 1
                parts.append(_head(_INT, size) + value.to_bytes(size, "little", signed=True))
        elif kind is float:
            parts.append(_float(_FLOAT, 8, value))
        elif kind is dict or kind is list or kind is tuple:
            parts.append(_head(_DICT if kind is dict else _LIST, len(value)))
            _write(value, parts, room - 1, numpy)
        elif kind is Variant and isinstance(value.tag, str):
            raw = value.tag.encode("utf-8", "surrogatepass")
            parts.append(_head(_TAG if value.payload is BARE else _TAGGED, len(raw)) + raw)
            if value.payload is not BARE:
                _write((value.payload,), parts, room - 1, numpy)
        elif value is None or kind is bool:
            parts.append(_head(_NONE if value is None else _TRUE if value else _FALSE, 0))
        elif kind is bytes:
            parts += _head(_BYTES, len(value)), value
        else:
            raise Refused(
                f"a value of type {type(value).__name__} is not plain data: "
                "use numbers, text, bytes, lists, maps and variants"
            )


def _base_of(value: object) -> type:
    """A subclass counts as its base, except for one of tuple, whose field names would be lost."""
    return next((base for base in _KINDS if isinstance(value, base)), object)


def _key(key: object) -> bytes:
    if not isinstance(key, str):
        raise Refused(f"a key of type {type(key).__name__} is not plain data: use a string")
    raw = key.encode("utf-8", "surrogatepass")
    node = _head(_STR, len(raw)) + raw
    if len(_keys) < _MOST_KEYS and len(raw) <= _LONGEST_KEY and type(key) is str:
        _keys[key] = node
    return node


def decode(source: Bytes, *, printable: bool = False, numpy: ReadNumpy | None = None) -> tuple[Data, int]:
    """The value that opens `source`, and where it ends. Raises `Malformed`.

    A value that must be `printable` may hold no integer of more than 8,191 bits.
    """
    found: list[Data] = []
    try:
        end = _read(source, 0, 1, found, MAX_DEPTH, printable, numpy)
    except (error, IndexError, UnicodeDecodeError) as fault:
        raise Malformed(str(fault)) from None
    return found[0], end


def _read(
    source: Any, at: int, count: int, into: Any, room: int, printable: bool, numpy: ReadNumpy | None
) -> int:
    """As in `_write`, one call reads all `count` items `into` a list or a dict. It gives where they end."""
    if room < 0 and count:
        raise Malformed("nested too deeply")
    is_keyed, is_bytes, length = type(into) is dict, type(source) is bytes, len(source)
    text: Any = bytes.decode if is_bytes else str  # The method takes half the time.
    value: Data
    while count:
        count -= 1
        if is_keyed:
            end = at + _HEAD_SIZE + source[at + 1]  # One byte holds the size of any key that is remembered.
            if not (is_bytes and (key := _names.get(source[at:end]))):
                key, end = _read_key(source, at)
            at = end
        kind, size = _read_head(source, at)
        start = at + _HEAD_SIZE
        if kind in _CONTAINERS:
            value = {} if kind == _DICT else []
            at = _read(source, start, size, value, room - 1, printable, numpy)
        elif (at := start + size) > length:
            raise Malformed("cut short")
        elif kind == _STR:
            value = text(source[start:at], "utf-8", "surrogatepass")
        elif kind == _INT and size == 4:
            (value,) = _read_short_int(source, start)
        elif kind == _INT:
            if printable and size > _MAX_INT_BYTES:
                raise Malformed("an integer is too long to show")
            value = int.from_bytes(source[start:at], "little", signed=True)
        elif kind == _FLOAT and size == 8:
            (value,) = _read_float(source, start)
        elif kind in (_TAG, _TAGGED):
            parts = [text(source[start:at], "utf-8", "surrogatepass")]
            at = _read(source, at, kind == _TAGGED, parts, room - 1, printable, numpy)
            value = Variant(*parts)
        elif kind in _CONSTANTS:
            value = _CONSTANTS[kind]
        elif kind == _BYTES:
            value = bytes(source[start:at])
        elif kind == _NUMPY and numpy:
            value = numpy(source[start:at])
        else:
            raise Malformed(f"unknown type {kind}")
        if is_keyed:
            into[key] = value
        else:
            into.append(value)
    return at


def _read_key(source: Bytes, at: int) -> tuple[str, int]:
    kind, size = _read_head(source, at)
    if kind != _STR:
        raise Malformed("a key is not a string")
    if (end := at + _HEAD_SIZE + size) > len(source):
        raise Malformed("cut short")
    key = str(source[at + _HEAD_SIZE : end], "utf-8", "surrogatepass")
    if len(_names) < _MOST_KEYS and size <= _LONGEST_KEY:
        _names[bytes(source[at:end])] = key
    return key, end


def encode_record(record: tuple[Any, ...]) -> bytes:
    """A named tuple, whose fields are plain data or more named tuples."""
    return encode([type(record).__name__, *_plain(record)])


def decode_record(kinds: Any, source: Bytes, *, printable: bool = False) -> tuple[Any, int]:
    """As `decode`, for a named tuple in the union `kinds`. Each field is held to its annotation."""
    match decode(source, printable=printable):
        case [str(name), *fields], end if kind := _by_name(kinds).get(name):
            return _reader(kind)(fields), end
    raise Malformed("an unknown message")


@cache
def _by_name(kinds: Any) -> dict[str, type]:
    return {kind.__name__: kind for kind in get_args(kinds) or [kinds]}


def _plain(fields: Any) -> list[Data]:
    return [_plain(field) if isinstance(field, (tuple, list)) else field for field in fields]


@cache
def _reader(kind: Any) -> Callable[[Data], Any]:
    """A function that makes a value of this annotated type from plain data, or raises `Malformed`."""
    args = get_args(kind)

    def checked(value: Data, is_right: bool) -> Data:
        if not is_right:
            raise Malformed(f"a field is not of the type {getattr(kind, '__name__', kind)}")
        return value

    if kind is Data:
        return lambda value: value
    if get_origin(kind) is Literal:
        return lambda value: checked(value, value in args)
    if type(None) in args:
        present = _reader(args[0])
        return lambda value: None if value is None else present(value)
    if args:
        item = _reader(args[0])
        return lambda value: [item(each) for each in checked(value, type(value) is list)]
    if issubclass(kind, Enum):
        return lambda value: kind(checked(value, value in list(kind)))
    if issubclass(kind, tuple):
        fields = [_reader(field) for field in kind.__annotations__.values()]
        fewest = len(fields) - len(kind._field_defaults)  # A stored record may be older than the last fields.

        def record(value: Data) -> Any:
            checked(value, type(value) is list and fewest <= len(value) <= len(fields))
            return kind(*[read(field) for read, field in zip(fields, value, strict=False)])

        return record
    if kind is float:
        return lambda value: checked(value, type(value) is float or _is_short_int(value))
    return lambda value: checked(value, type(value) is kind)


def _is_short_int(value: Data) -> bool:
    """A much longer one would raise where it first meets a float."""
    return type(value) is int and value.bit_length() <= 64
