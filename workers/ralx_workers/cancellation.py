"""Cancellation: why work must stop, and a tree of scopes that tells whoever waits. Any process uses this."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from enum import IntEnum
from typing import Self

from ralx_workers import system
from ralx_workers.system import Wakeup

GRACE = 2.0
"""Seconds that a cleanup gets after a timeout, and that a worker gets between SIGTERM and SIGKILL."""


class Cause(IntEnum):
    """Why work was cancelled. A later member overrides an earlier one, never the reverse."""

    READER_GONE = 1
    INTERRUPTED = 2
    CANCELLED = 3
    TIMED_OUT = 4
    TERMINATED = 5
    ABORTED = 6

    @property
    def status(self) -> int:
        return (141, 130, 143, 124, 143, 131)[self - 1]

    @property
    def message(self) -> str:
        return self.name.lower().replace("_", " ")


class Cancelled(Exception):
    """A wait ended because the waiter's own scope was cancelled."""

    def __init__(self, cause: Cause) -> None:
        super().__init__(cause)
        self.cause = cause


class Cancellation:
    """One scope of work. `cancel` takes no lock, so a signal handler or any thread may call it."""

    def __init__(self) -> None:
        self.cause: Cause | None = None
        self._parent: Cancellation | None = None
        self._listeners: dict[Callable[[Cause], object], object] = {}
        """Each with the one `cancel` that it is shielded from, if any."""
        self._latest: object = None
        self._has_timed_out = False
        self._wakeup: Wakeup | None = None

    def cancel(self, cause: Cause) -> None:
        # Another thread may see the cause and start a cleanup before the listeners are told.
        self._latest = this = object()
        self._has_timed_out |= cause is Cause.TIMED_OUT
        self.cause = cause = max(cause, self.cause or cause)
        if (wakeup := self._wakeup) is not None:
            wakeup.ring()
        for listener, shielded_from in self._listeners.copy().items():
            if shielded_from is not this:
                listener(cause)

    def check(self) -> None:
        if self.cause is not None:
            raise Cancelled(self.cause)

    def subscribe(self, listener: Callable[[Cause], object]) -> None:
        """Call `listener` on every `cancel`, and now if one has come. It must be as signal-safe as that."""
        self._listeners[listener] = None
        if self.cause is not None:
            listener(self.cause)

    def unsubscribe(self, listener: Callable[[Cause], object]) -> None:
        self._listeners.pop(listener, None)

    def fileno(self) -> int:
        """A descriptor that is readable once this scope is cancelled. Only the scope's own thread asks."""
        if self._wakeup is None:
            self._wakeup = Wakeup()
            if self.cause is not None:
                self._wakeup.ring()
        return self._wakeup.fd

    def child(self, *, shielded: bool = False) -> "Cancellation":
        """A scope cancelled with this one. A shielded child, for cleanups, hears only later `cancel`s."""
        child = Cancellation()
        child._parent = self
        self._listeners[child.cancel] = self._latest if shielded else None
        if self.cause is not None and not shielded:
            child.cancel(self.cause)
        return child

    @contextmanager
    def with_timeout(self, seconds: float | None, *, shielded: bool = False) -> Iterator["Cancellation"]:
        """A child scope that is also cancelled after `seconds`, unless that is None."""
        with self.child(shielded=shielded) as scope:
            if seconds is None:
                yield scope
                return
            from threading import TIMEOUT_MAX, Timer

            timer = Timer(min(seconds, TIMEOUT_MAX), scope.cancel, [Cause.TIMED_OUT])
            timer.daemon = True
            try:
                system.start_thread(timer)
                yield scope
            finally:
                timer.cancel()

    def for_cleanup(self) -> AbstractContextManager["Cancellation"]:
        """A shielded child. After a timeout nobody will cancel again, so it then lasts only for `GRACE`."""
        scope: Cancellation | None = self if self.cause else None
        while scope is not None and not scope._has_timed_out:
            scope = scope._parent
        return self.with_timeout(None if scope is None else GRACE, shielded=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._parent is not None:
            self._parent.unsubscribe(self.cancel)
        self._wakeup = None
