"""Which things are lent to a task and not copied: pipes, sockets, open files, locks and shared memory."""

import io
import os
import socket
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from multiprocessing import context, reduction
from multiprocessing.connection import Connection
from pickle import PicklingError
from typing import Any, TypeVar

from ralx.api.lending import Lender, LentDescriptor, Serve, Ticket, send_descriptor
from ralx_workers import ExecutorFault, Refused, system
from ralx_workers.wire.inherited import Reduced, left_behind
from ralx_workers.wire.pickler import sender

T = TypeVar("T")

_LAYERS = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom)
_ARRAYS = {("numpy", "ndarray"), ("numpy", "memmap")}
_WATCHED = _ARRAYS | {("random", "Random"), ("numpy", "Generator"), ("numpy", "RandomState")}
_OF_ONE_MACHINE = {
    "connection": ("Connection",),
    "heap": ("BufferWrapper",),
    "managers": ("BaseProxy",),
    "queues": ("Queue", "SimpleQueue"),
    "shared_memory": ("SharedMemory", "ShareableList"),
    "sharedctypes": ("SynchronizedBase",),
    "synchronize": ("SemLock", "Condition", "Event", "Barrier"),
}
"""Classes, by their module in `multiprocessing`."""
_writers: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
"""One `QueueWriter` for each queue that is lent, so that items keep their order from task to task."""


class Loans:
    """Those of one pickle, and its `Sender`. To `multiprocessing`, it is the `Popen` of a spawned child."""

    def __init__(self, lender: Lender | None, *, is_for_one_process: bool = False) -> None:
        """A confined task has no `lender`."""
        self._lender = lender
        self.is_trusted = lender is not None
        self._is_for_one_process = is_for_one_process
        self._tickets: list[Ticket] = []
        self._kept: list[object] = []
        self.sent: set[tuple[int, str]] = set()
        self.sending: set[tuple[int, str]] = set()
        self.shared: dict[str, Any] | None = None

    def __bool__(self) -> bool:
        return bool(self._tickets or self._kept)

    def pickle(self, pack: Callable[[], T]) -> T:
        token, popen = sender.set(self), context.get_spawning_popen()
        try:
            context.set_spawning_popen(None if self._lender is None else self)  # type: ignore[arg-type]
            return pack()
        except BaseException:
            self.end()
            raise
        finally:
            context.set_spawning_popen(popen)
            sender.reset(token)
            self.sent = set()

    def end(self) -> None:
        while self._lender is not None and self._tickets:
            self._lender.withdraw(self._tickets.pop())
        self._kept.clear()

    def end_after(self, wait: Callable[[], object]) -> None:
        def run() -> None:
            with suppress(Refused, ExecutorFault):
                wait()
            self.end()

        with suppress(OSError):  # With no thread to spare, they end when the lender closes.
            system.start_thread(threading.Thread(target=run, name="ralx-lender", daemon=True))

    def reduce(self, value: Any, is_inherited: bool) -> Reduced | None:
        kind = type(value)
        if is_inherited and issubclass(kind, io.IOBase) and (reduced := self._file(value)):
            return reduced
        if self._lender is None:
            if _is_a(kind, "managers", "BaseProxy"):
                raise PicklingError("a confined task cannot use a manager's proxy")
            return None
        if is_inherited and (name := (str(kind.__module__).partition(".")[0], kind.__name__)) in _WATCHED:
            from ralx.api import copied_generators, mapped_arrays

            if name in _ARRAYS:
                return mapped_arrays.reduce(value, self.DupFd, self._kept.append)
            return copied_generators.reduce(value, self._lender, self._lend)
        if _is_a(kind, "synchronize", "SemLock"):
            from ralx.api import lent_locks

            facts = {name: getattr(value._semlock, name) for name in ("handle", "kind", "maxvalue", "name")}
            return lent_locks.borrowed_lock, (kind, self._lend(partial(lent_locks.serve_lock, value)), facts)
        if _is_a(kind, "queues", "Queue"):
            from ralx.api import lent_locks

            writer = _writers.setdefault(id(value), lent_locks.QueueWriter(value))
            return lent_locks.borrowed_queue, (kind, value.__getstate__(), self._lend(writer.serve))
        if _is_a(kind, "managers", "BaseProxy") or _is_a(kind, "heap", "BufferWrapper"):
            self._kept.append(value)  # What it refers to would be freed with it.
        reducer = vars(reduction.ForkingPickler)["_extra_reducers"].get(kind)
        if reducer is None or kind.__module__ in ("builtins", "functools"):
            return None
        return reducer(value)  # type: ignore[no-any-return]

    def duplicate_for_child(self, fd: int) -> int:
        return fd

    def DupFd(self, fd: int) -> LentDescriptor:
        """The owner may close its own at once. The copy closes when nothing can ask for it any more."""
        copy = _Copy(fd)

        def serve(connection: Connection) -> None:
            send_descriptor(connection, copy.fd)
            if self._is_for_one_process and self._lender is not None:
                self._lender.withdraw(ticket)
                copy.close()

        ticket = self._lend(serve)
        return LentDescriptor(ticket)

    def _lend(self, serve: Serve) -> Ticket:
        assert self._lender is not None
        self._tickets.append(ticket := self._lender.lend(serve))
        return ticket

    def _file(self, file: Any) -> Reduced | None:
        """Tasks write through the owner's descriptor. Each reads a regular file from where the owner is."""
        raw = file
        while type(raw) in _LAYERS:
            raw = raw.buffer if type(raw) is io.TextIOWrapper else raw.raw
        if isinstance(raw, io.StringIO | io.BytesIO):
            return None
        if type(raw) is not io.FileIO:
            return left_behind(file) if file.closed or file.writable() else None
        if file.closed:
            return left_behind(file, "it is closed")
        if self._lender is None:
            return None
        text = None
        if type(file) is io.TextIOWrapper:
            text = {name: getattr(file, name) for name in ("encoding", "errors", "line_buffering")}
        file.flush()
        place = file.tell() if file.seekable() and not file.writable() else None
        return _borrowed_file, (self.DupFd(raw.fileno()), raw.name, raw.mode, file is raw, text, place)


class DistantLoans(Loans):
    """For a task on another machine, which is trusted but can borrow nothing."""

    def __init__(self) -> None:
        super().__init__(None)
        self.is_trusted = True

    def reduce(self, value: Any, is_inherited: bool) -> Reduced | None:
        kind = type(value)
        if is_inherited and (str(kind.__module__).partition(".")[0], kind.__name__) in _ARRAYS:
            from ralx.api import mapped_arrays

            return mapped_arrays.reduce(value, None, self._kept.append)
        if issubclass(kind, _of_one_machine(len(sys.modules))):
            raise PicklingError(
                f"its {kind.__name__} works on one machine only, and this task may run on another; "
                "on='here' keeps a task on the host"
            )
        return super().reduce(value, is_inherited)


@lru_cache(maxsize=1)
def _of_one_machine(module_count: int) -> tuple[Any, ...]:
    """The answer stands until more modules are imported."""
    return socket.socket, *(
        getattr(sys.modules.get(f"multiprocessing.{module}"), name, ())
        for module, names in _OF_ONE_MACHINE.items()
        for name in names
    )


def _is_a(kind: type, module: str, name: str) -> bool:
    return issubclass(kind, getattr(sys.modules.get(f"multiprocessing.{module}"), name, ()))


class _Copy:
    def __init__(self, fd: int) -> None:
        self.fd = os.dup(fd)
        self.close = weakref.finalize(self, os.close, self.fd)
        self.close.atexit = False


def _borrowed_file(
    lent: LentDescriptor, name: str, mode: str, is_raw: bool, text: dict[str, Any] | None, place: int | None
) -> object:
    fd = lent.detach()
    if place is not None:
        shared, fd = fd, os.open(system.descriptor_path(fd), os.O_RDONLY)
        os.close(shared)
    file: Any = open(fd, mode, buffering=0 if is_raw else -1)  # noqa: SIM115
    (file if is_raw else file.raw).name = name
    if text is not None:
        file = io.TextIOWrapper(file, **text)
        file.mode = mode.replace("b", "")
    if place is not None:
        file.seek(place)
    return file
