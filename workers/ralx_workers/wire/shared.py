"""An object that is pickled once for any number of tasks. The host stores it, and each worker loads it once.

Its pickle and the buffers that it gave out of band lie in one block, each buffer aligned. A large block is a
sealed file, so an array in it is mapped and not copied.
"""

import resource
from itertools import count
from pickle import PickleBuffer
from typing import Any

from ralx_workers import system
from ralx_workers.wire.attachments import Attachment, is_packing_task
from ralx_workers.wire.buffers import with_more_buffers
from ralx_workers.wire.codec import Bytes
from ralx_workers.wire.handles import arrive, travelling
from ralx_workers.wire.namespaces import is_in_shared_object
from ralx_workers.wire.pickling import Pickled, WithPickler, pack, pickler_class

_ALIGNMENT = 64
_SMALLEST_ATTACHMENT = 64 << 10
_SMALLEST_FILE = 1 << 20
"""A smaller block is quick to copy, and is not worth a descriptor."""

_ids = count(-1, -1)


class Shared:
    """A reference, which becomes the object in a task."""

    __slots__ = ("_block", "_handles", "_name")

    def __init__(self, value: object) -> None:
        """Raises `Refused` if the value cannot be pickled."""
        writer = _BlockWriter()
        value_to_pack = WithPickler(value, _BlockWriter.pickler)
        self._handles = pack(value_to_pack, "the object to share", None, file=writer).handles
        self._block = writer.block()
        self._name = type(value).__name__

    def __repr__(self) -> str:
        return f"<shared {self._name}>"

    def __copy__(self) -> "Shared":
        return self

    def __deepcopy__(self, memo: object) -> "Shared":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        handles: dict[int, Any] | None = travelling.get(None)
        if handles is None:
            raise TypeError(f"{self!r} can be pickled only by a ralx.Executor, on its way to a task")
        handles.update(self._handles)
        return _load, (self._block,)


class _Block:
    """It travels among a pickle's handles, under a negative id, so whatever keeps that pickle keeps it."""

    __slots__ = ("_content", "_spans", "id")

    def __init__(self, content: Attachment | bytearray, spans: list[tuple[int, int]]) -> None:
        self.id = next(_ids)
        self._content = content
        self._spans = spans

    def __reduce__(self) -> tuple[Any, ...]:
        if is_packing_task():
            return _Arrived, (self._content, self._spans)
        handles: dict[int, Any] = travelling.get()
        handles[self.id] = self
        return arrive, (self.id,)


class _Arrived:
    """A block in a worker. It is loaded along with the arguments, since that may need the caller's path."""

    def __init__(self, content: Bytes, spans: list[tuple[int, int]]) -> None:
        self.parts = [memoryview(content)[start:end] for start, end in spans]
        self.value: object = None


def _load(block: _Arrived) -> object:
    if block.parts:
        body, *buffers = block.parts
        token = is_in_shared_object.set(True)
        try:
            block.value, block.parts = Pickled(body, travelling.get()).open(buffers), []
        finally:
            is_in_shared_object.reset(token)
    return block.value


class _BlockWriter:
    """A file for `pack`. It only refers to what it is given, so a buffer is copied once, into the block."""

    def __init__(self) -> None:
        self._parts: list[Bytes] = []
        self._buffers: list[memoryview] = []

    def write(self, data: Bytes) -> None:
        self._parts.append(data)

    def pickler(self) -> Any:
        return with_more_buffers(pickler_class())(self, buffer_callback=self._take_buffer)

    def _take_buffer(self, buffer: PickleBuffer) -> None:
        self._buffers.append(buffer.raw())

    def getvalue(self) -> bytes:
        return b""

    def block(self) -> _Block:
        parts = self._parts
        spans = [(0, size := sum(map(len, parts)))]
        for buffer in self._buffers:
            gap = -size % _ALIGNMENT
            parts += bytes(gap), buffer
            spans.append((size + gap, size := size + gap + len(buffer)))
        if size < _SMALLEST_ATTACHMENT:
            return _Block(bytearray().join(parts), spans)
        if size >= _SMALLEST_FILE and _has_descriptor_to_spare():
            return _Block(Attachment(size, fd=system.sealed_file("ralx-shared", parts)), spans)
        return _Block(Attachment(size, [b"".join(parts)]), spans)


def _has_descriptor_to_spare() -> bool:
    """The upper half of the limit is left for workers and the program. Below the hard limit, it is raised."""
    system.make_room_for_files(next_number := system.Wakeup().fd)
    return next_number <= resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2
