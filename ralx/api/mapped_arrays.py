"""A global numpy array that lies in shared memory or a mapped file. A write to a copy of it would be lost."""

import mmap
import os
from collections.abc import Callable
from typing import Any

from ralx.api.lending import LentDescriptor
from ralx_workers import system
from ralx_workers.wire.inherited import Reduced


def reduce(
    array: Any, lend: Callable[[int], LentDescriptor] | None, keep: Callable[[object], None]
) -> Reduced | None:
    """None if a copy will do. A task on another machine has no `lend`."""
    if not (array.size and array.flags.writeable and _may_be_mapped(array)):
        return None
    address = array.__array_interface__["data"][0]
    if (mapping := system.mapping_at(address)) is None:
        return None
    start, size, offset, fd = mapping
    if fd is None or lend is None:
        return read_only, (array.view(type(array).__mro__[-2]).copy(),)  # The task cannot map it.
    keep(array)  # `multiprocessing` would give its memory to another.
    facts = {name: held for name, held in getattr(array, "__dict__", {}).items() if name != "_mmap"}
    layout = address - start, array.strides
    return _mapped, (type(array), lend(fd), size, offset, array.shape, array.dtype, layout, facts)


def _may_be_mapped(array: Any) -> bool:
    owner = array
    while (below := owner.obj if type(owner) is memoryview else getattr(owner, "base", None)) is not None:
        owner = below
    return isinstance(owner, mmap.mmap) or hasattr(owner, "_wrapper")  # As `multiprocessing.Array` has.


def read_only(array: Any) -> object:
    array.flags.writeable = False
    return array


def _mapped(
    kind: Any, lent: LentDescriptor, size: int, offset: int, shape: Any, dtype: Any, layout: Any, facts: Any
) -> object:
    with system.closing_fd(lent.detach()) as fd:
        memory = mmap.mmap(fd, min(size, os.fstat(fd).st_size - offset), offset=offset)
    array = kind.__mro__[-2].__new__(kind, shape, dtype, memory, *layout)
    if facts:
        vars(array).update(facts, _mmap=memory)
    return array
