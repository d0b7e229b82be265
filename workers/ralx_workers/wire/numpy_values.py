"""numpy's scalars and arrays as bytes, for a confined worker's result. It writes them, its awaiter reads.

The reader trusts nothing. numpy is given only a dtype that has been checked here, which holds no pointer, and
an array lies on a copy of the bytes that were sent, so a forged shape allocates nothing.

A number or a bool is its type's letter and then its bytes. Anything else is a zero byte, a header of plain
data, and then its bytes.
"""

import re
import sys
from importlib import import_module
from math import prod
from typing import Any

from ralx_workers.data import Data
from ralx_workers.port import Refused
from ralx_workers.wire.codec import Bytes, Malformed, decode, encode
from ralx_workers.wire.untrusted import MAX_PAYLOAD

_NUMBERS = "?bBhHiIlLqQefdgFDG"
_SIMPLE = re.compile(
    rf"[<>|](?:[{_NUMBERS}]|[SUV][0-9]{{1,8}}"
    # numpy divides by the count of a time's unit, so a zero there would crash the process.
    r"|[Mm]8(?:\[(?:[1-9][0-9]{0,8})?(?:[YMWDhm]|[munpfa]?s)\])?)"
)
_MAX_DEPTH = 32
_MAX_AXES = 64


class Writer:
    """For one result. Past the limit on its size this raises `OverflowError`, before it copies anything."""

    def __init__(self) -> None:
        self._numpy = sys.modules["numpy"]
        self._room = MAX_PAYLOAD

    def __call__(self, value: Any) -> bytes | None:
        """None for what is not numpy's. Raises `Refused` for what would not come back the same."""
        numpy, kind = self._numpy, type(value)
        is_array = isinstance(value, numpy.ndarray)
        if not (is_array or (isinstance(value, numpy.generic) and kind is value.dtype.type)):
            return None
        if is_array and kind is not numpy.ndarray:
            keep = "its `.data` and `.mask`" if hasattr(value, "mask") else "`numpy.asarray` of it"
            raise Refused(f"a {kind.__name__} is more than an array: return {keep}")
        self._room -= value.nbytes
        if self._room < 0:
            raise OverflowError
        dtype = value.dtype
        if not is_array and dtype.char in _NUMBERS and dtype.str[0] != ">":
            return bytes(dtype.char.encode() + value.tobytes())
        if isinstance(value, str | bytes):  # In an array it would lose the NULs at its end.
            return b"\0" + encode(value)
        order = "F" if is_array and value.flags.fnc else "C"
        header = [self._checked(dtype), value.shape if is_array else None, order]
        return b"".join((b"\0", encode(header), numpy.asarray(value).tobytes(order)))

    def _checked(self, dtype: Any) -> Data:
        if dtype.hasobject:
            why = "holds Python objects: use `.tolist()`, or `.astype` with a type of fixed size"
        else:
            try:
                same = _dtype(self._numpy, described := _described(dtype), _MAX_DEPTH)
                if same == dtype and same.type is dtype.type and dtype.itemsize:
                    return described
                why = "is not one that numpy can make from bytes"
            except Malformed as fault:
                why = f"has {fault}"
        raise Refused(f"numpy's dtype {str(dtype)[:200]} {why}")


def _described(dtype: Any) -> Data:
    if dtype.metadata:
        raise Malformed("metadata, which would be lost")
    if dtype.subdtype is not None:
        return [_described(dtype.base), [*dtype.shape]]
    if dtype.names is None:
        return dtype.str[0] + dtype.char if dtype.char in _NUMBERS else dtype.str
    entries = [(name, *dtype.fields[name], None)[:4] for name in dtype.names]
    fields = [[name, _described(kind), offset, title] for name, kind, offset, title in entries]
    return [fields, dtype.itemsize, bool(dtype.isalignedstruct), dtype.type.__name__ == "record"]


def read(source: Bytes) -> object:
    """Raises `Malformed`, or what numpy raises for a layout that it does not take."""
    numpy = import_module("numpy")
    header: Data
    if source[0]:
        header, start = ["<" + chr(source[0]), None, "C"], 1
    else:
        header, size = decode(memoryview(source)[1:])
        start = size + 1
    match header:
        case str():
            return numpy.str_(header)
        case bytes():
            return numpy.bytes_(header)
        case [described, list() | None as shape, "C" | "F" as order]:
            dtype = _dtype(numpy, described, _MAX_DEPTH)
            if not dtype.itemsize or _count(shape or []) * dtype.itemsize != len(source) - start:
                raise Malformed("an array whose size is not that of its shape and dtype")
            array = numpy.ndarray(shape or (), dtype, bytearray(source[start:]), order=order)
            _check_text(array.ravel(order))
            return array[()] if shape is None else array
    raise Malformed("an array with no dtype or shape")


def _dtype(numpy: Any, described: Data, room: int) -> Any:
    if room < 0:
        raise Malformed("fields that are nested too deeply")
    match described:
        case str() if _SIMPLE.fullmatch(described):
            return numpy.dtype(described)
        case [base, list(shape)]:
            item = _dtype(numpy, base, room - 1)
            if not item.itemsize or _count(shape) * item.itemsize > MAX_PAYLOAD:
                raise Malformed("a field of an impossible size")
            return numpy.dtype((item, tuple(shape)))
        case [list(fields), int(size), bool(is_aligned), bool(is_record)] if 0 <= size <= MAX_PAYLOAD:
            layout = _layout(numpy, fields, size, room - 1)
            dtype = numpy.dtype(layout | {"itemsize": size, "aligned": is_aligned})
            return numpy.dtype((numpy.record, dtype)) if is_record else dtype
    raise Malformed("a type that is not one of numpy's plain ones")


def _layout(numpy: Any, fields: list[Data], size: int, room: int) -> dict[str, Any]:
    """Fields that overlap are refused, or `_check_text` could be made to read the same bytes without end."""
    rows = []
    for field in fields:
        match field:
            case [str(name), described, int(offset), str() | None as title]:
                rows.append((name, _dtype(numpy, described, room), offset, title))
            case _:
                raise Malformed("a field whose name or title is not text")
    end = 0
    for start, stop in sorted([*((at, at + kind.itemsize) for _, kind, at, _ in rows), (size, size)]):
        if start < end or stop > size:
            raise Malformed("fields that overlap, or lie outside their record")
        end = stop
    return {
        key: [row[at] for row in rows] for at, key in enumerate(("names", "formats", "offsets", "titles"))
    }


def _count(shape: list[Data]) -> int:
    if len(shape) > _MAX_AXES or not all(type(length) is int and 0 <= length < 1 << 63 for length in shape):
        raise Malformed("an impossible shape")
    return int(prod(shape))


def _check_text(array: Any) -> None:
    """numpy would make a broken `str` of a number that is no character."""
    is_text = array.dtype.kind == "U" and array.nbytes
    if is_text and array.ravel().view(array.dtype.str[0] + "u4").max() > 0x10FFFF:
        raise Malformed("text that is not Unicode")
    for name in array.dtype.names or ():
        _check_text(array[name])
