"""Counted references to workers, which may travel inside a pickle. The host and workers use these."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeAlias

from ralx_workers.port import Refused, WorkerRef

Owner: TypeAlias = Callable[[int], object]
"""It is told the id of each handle that is finalised. That can happen anywhere, so it takes no lock."""

travelling: ContextVar[dict[int, "WorkerHandle"]] = ContextVar("travelling")
"""The handles in the pickle that this thread is writing or reading."""


class WorkerHandle:
    """One counted reference to a worker."""

    __slots__ = ("id", "owner")

    def __init__(self, id: int, owner: Owner) -> None:
        self.id = id
        self.owner = owner

    def __eq__(self, other: object) -> bool:
        return isinstance(other, WorkerHandle) and (self.id, self.owner) == (other.id, other.owner)

    def __hash__(self) -> int:
        return self.id

    def __repr__(self) -> str:
        return f"<handle of worker {self.id}>"

    def __reduce__(self) -> tuple[Callable[[int], "WorkerHandle"], tuple[int]]:
        handles = travelling.get(None)
        if handles is None:
            raise TypeError("a handle can only be pickled on its way to or from a worker")
        handles[self.id] = self
        return arrive, (self.id,)

    def __del__(self) -> None:
        self.owner(self.id)


def arrive(id: int) -> WorkerHandle:
    return travelling.get()[id]


def id_of(handle: WorkerRef, owner: Owner) -> int:
    if handle.id < 0:  # See `shared`.
        raise Refused("a reference from `share` can only be given to a task of an executor: use the object")
    if isinstance(handle, WorkerHandle) and handle.owner != owner:
        raise Refused(f"the handle of worker {handle.id} belongs to another session: use it there")
    return handle.id
