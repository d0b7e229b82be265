"""Keeping a session's work off the main thread, where a KeyboardInterrupt can land between any two steps."""

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeAlias, TypeVar

from ralx_workers import Cancellation, Cause, system

T = TypeVar("T")

_Calls: TypeAlias = SimpleQueue[Callable[[], None] | None]

_SIGNAL_POLL = 0.1
"""Seconds between the main thread's checks for signals during a run. A thread that is launching a command can
receive a signal meant for the main one, and Python then records it without waking the main thread."""


class TurnThread:
    """It starts when first needed. There is only one, so an interrupted call ends before the next begins."""

    def __init__(self) -> None:
        self._calls: _Calls | None = None
        self._lock = threading.RLock()
        self._is_closed = False
        self._pid = os.getpid()

    def call(self, work: Callable[[Cancellation], T], *, has_cleanups: bool) -> T:
        """Run `work`. Whatever a signal handler raises meanwhile cancels its scope, and is raised here.

        If it `has_cleanups`, this first waits for them, until a second interrupt.
        """
        scope = Cancellation()
        if threading.current_thread() is not threading.main_thread() or os.getpid() != self._pid:
            return work(scope)
        values: list[T] = []
        faults: list[BaseException] = []
        ended: SimpleQueue[None] = SimpleQueue()
        is_running = False

        def run() -> None:
            nonlocal is_running
            is_running = True
            try:
                scope.check()
                values.append(work(scope))
            except BaseException as fault:
                faults.append(fault)
            is_running = False
            ended.put(None)

        try:
            if not self._post(run):
                run()
            while not (values or faults):
                with suppress(Empty):
                    ended.get(timeout=_SIGNAL_POLL if has_cleanups else None)
        except BaseException:
            scope.cancel(Cause.INTERRUPTED)
            if has_cleanups and is_running:
                ended.get()
            raise
        if faults:
            raise faults.pop()
        return values.pop()

    def close(self) -> None:
        """Let the thread end after the calls that it has."""
        with self._lock:
            self._is_closed = True
            if self._calls is not None:
                self._calls.put(None)

    def _post(self, work: Callable[[], None]) -> bool:
        with self._lock:
            if self._is_closed:
                return False
            if self._calls is None:
                # The queue is stored last, so an interrupted start cannot leave two threads on it.
                calls: _Calls = SimpleQueue()
                weakref.finalize(self, calls.put, None).atexit = False
                try:
                    system.start_thread(
                        threading.Thread(target=_serve, args=(calls,), name="ralx-turn", daemon=True)
                    )
                except OSError:  # Out of threads, or in an exit handler.
                    return False
                self._calls = calls
            self._calls.put(work)
            return True


def _serve(calls: _Calls) -> None:
    while work := calls.get():
        work()
        del work
