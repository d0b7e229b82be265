"""A batch of joblib's calls as its worker receives it. The worker need not import the backend for this."""

import mmap
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from ralx.api.mapped_arrays import read_only
from ralx_workers.wire.by_value import Call


class TimedBatch:
    """Gives the batch's results, and the seconds that its calls took."""

    def __init__(self, batch: Callable[[], object], label: str) -> None:
        self._batch = batch
        self.__name__ = label

    def __call__(self) -> tuple[object, float]:
        start = time.perf_counter()
        return self._batch(), time.perf_counter() - start


def by_file(value: Any, is_distant: bool = False) -> object:
    """A view of a `numpy.memmap` travels as its place in the file, since calls write results into one.

    Another machine gets a copy, which refuses the writes that would be lost.
    """
    numpy = sys.modules.get("numpy")
    if numpy is None or type(value) not in (numpy.ndarray, numpy.memmap) or not value.size:
        return value
    whole = value
    while isinstance(whole.base, numpy.ndarray):
        whole = whole.base
    if not (isinstance(whole, numpy.memmap) and isinstance(whole.base, mmap.mmap)):
        return value
    if whole.mode == "c" or not whole.filename or not os.path.exists(whole.filename):
        return value
    if is_distant:
        return Call(read_only, numpy.array(value))
    offset = whole.offset + value.ctypes.data - whole.ctypes.data
    mode = "r+" if value.flags.writeable else "r"
    return Call(_mapped, whole.filename, mode, offset, value.shape, value.dtype, value.strides)


def _mapped(filename: str, mode: Any, offset: int, shape: Any, dtype: Any, strides: Any) -> object:
    numpy = __import__("numpy")
    whole = numpy.memmap(filename, mode=mode)
    view = numpy.ndarray.__new__(numpy.memmap, shape, dtype, whole, offset, strides)
    vars(view).update(vars(whole))
    return view
