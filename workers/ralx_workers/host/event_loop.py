"""The one thread of the host on which a supervisor's state changes, and the queue by which others reach it.

A KeyboardInterrupt can land between any two steps of the main thread, so that thread only posts callbacks and
waits. Until the thread is started, and after it has ended, callbacks run on whichever thread submits them.
"""

import selectors
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from ralx_workers import system
from ralx_workers.system import Wakeup

_LONGEST_SLEEP = 86_400.0


class EventLoop:
    def __init__(
        self, between: Callable[[], float | None], on_fault: Callable[[BaseException], None]
    ) -> None:
        """`between` runs before each sleep, and says how long that may last.

        If it or any callback raises, `on_fault` is told, and nothing else ever runs.
        """
        self._between = between
        self._on_fault = on_fault
        self._callbacks: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._handlers: dict[int, Callable[[], object]] = {}
        self._lock = threading.RLock()
        self._wakeup: Wakeup | None = None
        self._thread: threading.Thread | None = None
        self._is_stopping = self._has_failed = False

    def start(self) -> None:
        with self._lock:
            if self._wakeup is None and not self._is_stopping:
                wakeup, self._selector = Wakeup(), selectors.DefaultSelector()
                self._selector.register(wakeup.fd, selectors.EVENT_READ)
                thread = threading.Thread(
                    target=self._run, args=(wakeup,), name="ralx-collector", daemon=True
                )
                # It goes ahead only if it finds its own `Wakeup` here, so an interrupt cannot leave two.
                system.start_thread(thread)
                self._thread, self._wakeup = thread, wakeup

    def post(self, callback: Callable[..., object], *args: object) -> None:
        """Queue a callback. This takes no lock, so a finaliser may call it."""
        if not self._has_failed:
            self._callbacks.append((callback, args))
        if (wakeup := self._wakeup) is not None:
            wakeup.ring()

    def submit(self, callback: Callable[..., object], *args: object) -> None:
        """Queue a callback, and see that it runs."""
        self.post(callback, *args)
        # From Python 3.14, an interrupt just after `with` has taken a lock can leave it held. None is needed
        # while the thread runs, since it empties the queue once more after it is told to stop.
        if self._wakeup and not (self._is_stopping or threading.current_thread() is self._thread):
            return
        with self._lock:
            if self._wakeup is None:
                self._guarded(self._run_callbacks)
            elif threading.current_thread() is self._thread:
                raise RuntimeError("an observer must not call its supervisor, except for `running`")

    def stop(self) -> None:
        """A callback that ends the thread."""
        self._is_stopping = True

    def join(self) -> None:
        if self._thread is not None:
            self._thread.join()

    def watch(self, fd: int, handler: Callable[[], object], events: int = selectors.EVENT_READ) -> None:
        """Call `handler` while `fd` is ready for any of `events`."""
        (self._selector.modify if fd in self._handlers else self._selector.register)(fd, events)
        self._handlers[fd] = handler

    def unwatch(self, fd: int) -> None:
        if self._handlers.pop(fd, None) is not None:
            self._selector.unregister(fd)

    def _run(self, wakeup: Wakeup) -> None:
        system.block_signals()
        with self._lock:
            if self._wakeup is not wakeup:
                return
        self._handlers[wakeup.fd] = wakeup.silence
        while not self._is_stopping:
            self._guarded(self._go_round)
        with self._lock:
            self._wakeup = None
            self._handlers.clear()
            self._selector.close()
            self._guarded(self._run_callbacks)

    def _go_round(self) -> None:
        timeout = self._run_callbacks()
        if not self._is_stopping:
            for key, _ in self._selector.select(timeout and min(timeout, _LONGEST_SLEEP)):
                if handler := self._handlers.get(key.fd):
                    handler()

    def _run_callbacks(self) -> float | None:
        # Only those already queued, so that a busy poster cannot starve the workers. Later ones ring again.
        for _ in range(len(self._callbacks)):
            if self._callbacks:
                callback, args = self._callbacks.popleft()
                callback(*args)
        return self._between()

    def _guarded(self, step: Callable[[], object]) -> None:
        try:
            if not self._has_failed:
                step()
        except BaseException as fault:
            if not isinstance(fault, Exception) and threading.current_thread() is not self._thread:
                raise  # An interrupt or an exit, which is the program's to handle.
            self._is_stopping = self._has_failed = True
            self._callbacks.clear()
            self._on_fault(fault)
