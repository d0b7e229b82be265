"""`multiprocessing`'s locks and queues, in a task that was not forked from their owner.

A semaphore of the fork context has no name by which to open it. So the lender works it for the task, which
also lets it release a lock whose holder has crashed.
"""

import marshal
import select
import threading
import time
from contextlib import suppress
from multiprocessing import util
from multiprocessing.connection import Connection
from multiprocessing.synchronize import Lock, RLock
from queue import SimpleQueue
from typing import Any

from ralx.api.lending import Line, Ticket
from ralx.api.task_end import at_end
from ralx_workers import system

_SLICE = 0.1
"""Seconds. The lender waits no longer at a time, so it soon sees that a task has gone."""
_ERRORS = {kind.__name__: kind for kind in (ValueError, AssertionError)}


def serve_lock(lock: Any, connection: Connection) -> None:
    """To the semaphore, this thread is the task's thread."""
    semaphore = lock._semlock
    try:
        while request := connection.recv_bytes():
            method, args = marshal.loads(request)
            try:
                answer: Any = None, getattr(semaphore, method)(*args)
            except (ValueError, AssertionError) as fault:
                answer = type(fault).__name__, str(fault)
            connection.send_bytes(marshal.dumps(answer))
    except (EOFError, OSError):
        while isinstance(lock, Lock | RLock) and semaphore._is_mine():
            semaphore.release()


class _Semaphore:
    """Stands for a `_multiprocessing.SemLock`."""

    def __init__(self, ticket: Ticket, facts: dict[str, Any]) -> None:
        vars(self).update(facts)
        self._line = Line(ticket)
        self._after_fork()
        util.register_after_fork(self, _Semaphore._after_fork)

    def _after_fork(self) -> None:
        # A process that ends in good order keeps what it holds, as it would with the real semaphore.
        util.Finalize(None, self._line.tell_all, (b"",), exitpriority=-100)

    def _call(self, method: str, *args: float) -> Any:
        error, value = marshal.loads(self._line.ask(marshal.dumps((method, args))))
        if error:
            raise _ERRORS[error](value)
        return value

    def acquire(self, block: bool = True, timeout: float | None = None) -> bool:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not self._call("acquire", bool(block), max(0.0, min(_SLICE, deadline - time.monotonic()))):
            if not block or time.monotonic() >= deadline:
                return False
        return True

    def release(self, *_: object) -> None:
        self._call("release")

    __enter__, __exit__ = acquire, release

    def __getattr__(self, name: str) -> Any:
        if name not in ("_count", "_is_mine", "_is_zero", "_get_value"):
            raise AttributeError(name)
        return lambda: self._call(name)


def borrowed_lock(kind: Any, ticket: Ticket, facts: dict[str, Any]) -> object:
    lock = kind.__new__(kind)
    lock._semlock, lock._is_fork_ctx = _Semaphore(ticket, facts), facts["name"] is None
    lock._make_methods()
    return lock


class QueueWriter:
    """Writes what tasks put on a queue, so that a full pipe neither holds up a task nor loses an item."""

    def __init__(self, queue: Any) -> None:
        self._queue = queue
        self._items: SimpleQueue[tuple[bytes, threading.Event]] = SimpleQueue()
        self._lock = threading.Lock()
        self._is_writing = False

    def serve(self, connection: Connection) -> None:
        while True:
            self._items.put((connection.recv_bytes(), written := threading.Event()))
            with self._lock:
                if not self._is_writing:
                    system.start_thread(threading.Thread(target=self._write, name="ralx-lender", daemon=True))
                    self._is_writing = True
            # So the item is in the pipe when its task ends, if there is room.
            while self._has_room() and not written.wait(0.01):
                pass
            connection.send_bytes(b"")

    def _has_room(self) -> bool:
        (poll := select.poll()).register(self._queue._writer.fileno(), select.POLLOUT)
        return bool(poll.poll(0))

    def _write(self) -> None:
        while True:
            with self._lock:
                if self._items.empty():
                    self._is_writing = False
                    return
            item, written = self._items.get()
            with suppress(OSError), self._queue._wlock:  # Its owner may have closed the queue.
                self._queue._writer.send_bytes(item)
            written.set()


def borrowed_queue(kind: Any, state: tuple[Any, ...], ticket: Ticket) -> object:
    queue = kind.__new__(kind)
    queue.__setstate__(state)
    util.register_after_fork(queue, kind._after_fork)
    line, start = Line(ticket), queue._start_thread

    def start_feeder() -> None:
        queue._send_bytes = lambda item: line.ask(bytes(item))
        lock, queue._wlock = queue._wlock, threading.Lock()  # The lender takes the real one.
        try:
            start()
        finally:
            queue._wlock = lock
        at_end(queue.join_thread)
        at_end(queue.close)

    queue._start_thread = start_feeder
    return queue
