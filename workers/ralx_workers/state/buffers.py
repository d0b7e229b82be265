"""The bounded buffer of a worker's values, which shows what it lost as one marker (D13). Host, no I/O."""

from ralx_workers.data import Variant
from ralx_workers.wire.codec import Bytes, encode
from ralx_workers.wire.frames import EncodedValue

MAX_BYTES = 16 << 20
MAX_VALUES = 100_000


def overflow(worker: int | None, count: int) -> EncodedValue:
    return worker, encode(Variant("overflow", count)), False


class Allowance:
    """How much of the cap on values is in use."""

    __slots__ = ("count", "size")

    def __init__(self) -> None:
        self.count = self.size = 0

    def take(self, size: int, *, past_cap: bool = False) -> bool:
        if not past_cap and (self.count >= MAX_VALUES or not 0 < size <= MAX_BYTES - self.size):
            return False
        self.count += 1
        self.size += size
        return True

    def give_back(self, size: int) -> None:
        self.count -= 1
        self.size -= size


class Batch:
    """The values of one running worker, in order."""

    __slots__ = ("_adopted", "_allowance", "_io", "_io_size", "_items", "_lost", "_next", "_worker")

    def __init__(self, worker: int) -> None:
        self._worker = worker
        self._items: dict[int, EncodedValue] = {}
        self._io: list[int] = []
        self._allowance = Allowance()
        self._adopted = Allowance()
        self._next = self._io_size = self._lost = 0

    def add(self, body: Bytes, io: bool, author: int | None = None) -> None:
        """`author` is whoever surfaced it, if that was another worker."""
        size = len(body)
        while not self._allowance.take(size):
            self._lost += 1
            if io or not self._io or not 0 < size <= MAX_BYTES - self._allowance.size + self._io_size:
                return
            freed = len(self._items.pop(self._io.pop())[1])
            self._allowance.give_back(freed)
            self._io_size -= freed
        if io:
            self._io.append(self._next)
            self._io_size += size
        self._items[self._next] = author or self._worker, body, io
        self._next += 1

    def reserve(self, items: list[EncodedValue]) -> bool:
        """Count a batch against a second cap, so that a confined worker cannot adopt without limit."""
        if self._adopted.count >= MAX_VALUES or self._adopted.size >= MAX_BYTES:
            return False
        self._adopted.count += len(items)
        self._adopted.size += sum(len(body) for _, body, _ in items)
        return True

    def adopt(self, items: list[EncodedValue]) -> None:
        """Splice in another worker's batch, outside the cap (D8)."""
        self._items.update(enumerate(items, self._next))
        self._next += len(items)

    @property
    def mark(self) -> tuple[int, int]:
        """How many values have been kept at some time, and how many lost."""
        return self._next, self._lost

    def since(self, kept: int) -> list[EncodedValue]:
        return [self._items[number] for number in range(kept, self._next) if number in self._items]

    def seal(self) -> list[EncodedValue]:
        """Give up all the values, and leave the batch empty."""
        items = list(self._items.values())
        if self._lost:
            items.append(overflow(self._worker, self._lost))
        self._items, self._io = {}, []
        return items
