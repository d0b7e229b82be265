"""Pickling out of band the buffers that would otherwise be copied into the pickle. The host and workers.

numpy gives out of band only a contiguous array of its own class, and none that holds dates or durations.
"""

import sys
from functools import cache
from pickle import PickleBuffer
from typing import Any

_SMALLEST = 64 << 10
_PLAIN_KINDS = "biufcmMSUV"


@cache
def with_more_buffers(base: Any) -> type:
    """A subclass of that pickler."""

    def reducer_override(self: object, value: object) -> object:
        return _reduce(value) or base.reducer_override(self, value)

    return type(base.__name__, (base,), {"reducer_override": reducer_override})


def _reduce(value: Any) -> tuple[Any, ...] | None:
    """As `__reduce__`, for such an array or a `memoryview` of bytes. None for anything else."""
    if type(value) is memoryview and value.format == "B" and value.strides == (1,):
        return memoryview, (PickleBuffer(value),)
    numpy = sys.modules.get("numpy")
    if numpy is None or not issubclass(kind := type(value), numpy.ndarray):
        return None
    hooks = "__reduce_ex__", "__reduce__", "__setstate__"
    if any(getattr(kind, hook) is not getattr(numpy.ndarray, hook) for hook in hooks):
        return None
    array, dtype = numpy.asarray(value), value.dtype
    if array.nbytes < _SMALLEST or dtype.hasobject or dtype.kind not in _PLAIN_KINDS:
        return None
    if kind is numpy.ndarray and array.flags.forc and dtype.kind not in "mMV":
        return None
    order = "F" if array.flags.fnc else "C"
    # As with numpy's own pickle of these, what arrives is writable.
    flat = numpy.require(array, requirements=[order, "W"]).ravel(order)
    return _array, (kind, array.shape, dtype, PickleBuffer(flat.view("B")), order)


def _array(kind: type, shape: tuple[int, ...], dtype: object, buffer: memoryview, order: Any) -> object:
    return sys.modules["numpy"].ndarray.__new__(kind, shape, dtype, buffer, order=order)
