"""The one thread on which a supervisor's state changes, and the queue by which other threads reach it.

A KeyboardInterrupt can land between any two steps of the main thread, so that thread only posts jobs and
waits. Until the thread is started, and after it has ended, jobs run on whichever thread submits them.
"""

import select
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from ralx_workers.system import Wakeup

_LONGEST_SLEEP = 86_400.0


def report_fault() -> None:
    """Report the exception being handled as Python does for a thread, without ending this one."""
    threading.excepthook(threading.ExceptHookArgs((*sys.exc_info(), threading.current_thread())))


def block_signals() -> None:
    """Leave signals to the program's own threads, whose waits they must interrupt."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())


class EventLoop:
    def __init__(self, between: Callable[[], float | None]) -> None:
        """`between` runs before each sleep, and says how long that may last."""
        self._between = between
        self._jobs: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._handlers: dict[int, Callable[[int], None]] = {}
        self._lock = threading.RLock()
        self._wakeup: Wakeup | None = None
        self._thread: threading.Thread | None = None
        self._stopping = False

    def start(self) -> None:
        with self._lock:
            if self._wakeup is None and not self._stopping:
                wakeup, self._epoll = Wakeup(), select.epoll()
                self._epoll.register(wakeup.fd, select.EPOLLIN)
                thread = threading.Thread(
                    target=self._run, args=(wakeup,), name="ralx-collector", daemon=True
                )
                # It goes ahead only if it finds its own bell here, so an interrupt cannot leave two.
                thread.start()
                self._thread, self._wakeup = thread, wakeup

    def post(self, job: Callable[..., object], *args: object) -> None:
        """Queue a job. This takes no lock, so a finaliser may call it."""
        self._jobs.append((job, args))
        if (wakeup := self._wakeup) is not None:
            wakeup.ring()

    def submit(self, job: Callable[..., object], *args: object) -> None:
        """Queue a job, and see that it runs."""
        self.post(job, *args)
        with self._lock:
            if self._wakeup is None:
                self._run_jobs()
                self._between()
            elif threading.current_thread() is self._thread:
                raise RuntimeError("an observer must not call its supervisor, except for `running`")

    def stop(self) -> None:
        """A job that ends the thread."""
        self._stopping = True

    def join(self) -> None:
        if self._thread is not None:
            self._thread.join()

    def watch(self, fd: int, handler: Callable[[int], None], events: int = select.EPOLLIN) -> None:
        """Call `handler` with the event mask while `fd` is ready for any of `events`."""
        change = self._epoll.modify if fd in self._handlers else self._epoll.register
        change(fd, events)
        self._handlers[fd] = handler

    def unwatch(self, fd: int) -> None:
        if self._handlers.pop(fd, None) is not None:
            self._epoll.unregister(fd)

    def _run(self, wakeup: Wakeup) -> None:
        block_signals()
        with self._lock:
            if self._wakeup is not wakeup:
                return
        while True:
            self._run_jobs()
            timeout = self._between()
            if self._stopping:
                break
            for fd, mask in self._epoll.poll(timeout and min(timeout, _LONGEST_SLEEP), 64):
                if fd == wakeup.fd:
                    wakeup.silence()
                elif handler := self._handlers.get(fd):
                    self._guarded(handler, mask)
            handler = None
        with self._lock:
            self._wakeup = None
            self._epoll.close()
            self._run_jobs()
            self._between()

    def _run_jobs(self) -> None:
        # Only those already queued, so that a busy poster cannot starve the workers. Later ones ring again.
        for _ in range(len(self._jobs)):
            if self._jobs:
                job, args = self._jobs.popleft()
                self._guarded(job, *args)

    def _guarded(self, job: Callable[..., object], *args: object) -> None:
        try:
            job(*args)
        except Exception:
            report_fault()
