"""Keeping a session's work off the main thread, where a KeyboardInterrupt can land between any two steps."""

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeAlias, TypeVar

from ralx_workers import Cancellation, Cause

T = TypeVar("T")

_Jobs: TypeAlias = SimpleQueue[Callable[[], None] | None]

_LOOK_UP = 0.1
"""A thread that is launching a command can take a signal meant for the main one. Python then notes it for
the main thread without waking that, so during a run it wakes this often."""


class TurnThread:
    """One thread, started when first needed, so a job that was interrupted ends before the next begins."""

    def __init__(self) -> None:
        self._jobs: _Jobs | None = None
        self._lock = threading.RLock()
        self._is_closed = False
        self._pid = os.getpid()

    def call(self, job: Callable[[Cancellation], T], *, unwinds: bool) -> T:
        """Run `job`. Whatever a signal handler raises meanwhile cancels its scope, and is raised here.

        If it `unwinds`, its cleanups are waited for first, until a second interrupt.
        """
        scope = Cancellation()
        if threading.current_thread() is not threading.main_thread() or os.getpid() != self._pid:
            return job(scope)
        values: list[T] = []
        faults: list[BaseException] = []
        ended: SimpleQueue[None] = SimpleQueue()
        is_running = False

        def run() -> None:
            nonlocal is_running
            is_running = True
            try:
                scope.check()
                values.append(job(scope))
            except BaseException as fault:
                faults.append(fault)
            is_running = False
            ended.put(None)

        try:
            if not self._post(run):
                run()
            while not (values or faults):
                with suppress(Empty):
                    ended.get(timeout=_LOOK_UP if unwinds else None)
        except BaseException:
            scope.cancel(Cause.INTERRUPTED)
            if unwinds and is_running:
                ended.get()
            raise
        if faults:
            raise faults.pop()
        return values.pop()

    def close(self) -> None:
        """Let the thread end after the jobs that it has."""
        with self._lock:
            self._is_closed = True
            if self._jobs is not None:
                self._jobs.put(None)

    def _post(self, job: Callable[[], None]) -> bool:
        with self._lock:
            if self._is_closed:
                return False
            if self._jobs is None:
                # Kept only once it has its thread, so an interrupted start cannot leave two on one queue.
                jobs: _Jobs = SimpleQueue()
                weakref.finalize(self, jobs.put, None).atexit = False
                try:
                    threading.Thread(target=_serve, args=(jobs,), name="ralx-turn", daemon=True).start()
                except RuntimeError:  # Out of threads, or in an exit handler.
                    return False
                self._jobs = jobs
            self._jobs.put(job)
            return True


def _serve(jobs: _Jobs) -> None:
    while job := jobs.get():
        job()
        del job
