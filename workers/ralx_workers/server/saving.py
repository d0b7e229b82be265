"""Getting the journal's changes onto the disk before anyone is told of them (D19). Server.

The collector never waits for the disk. A thread writes, and what happens meanwhile goes into its next commit.
"""

from collections.abc import Callable
from functools import partial
from time import monotonic

from ralx_workers.host.event_loop import EventLoop
from ralx_workers.host.output import CallbackThread
from ralx_workers.server.journal_file import JournalFile
from ralx_workers.state.journal import Journal
from ralx_workers.wire.journal_rows import Changes

_UNHURRIED = 0.005
"""How long a change that nobody waits to hear of may wait for others to share its commit."""
_RETRY = 2.0


class Saver:
    """Only the loop uses it. If a commit fails, the session goes on, and the changes are kept for later."""

    def __init__(self, loop: EventLoop, journal: Journal, file: JournalFile) -> None:
        self.trouble = ""
        """Why the last commit failed, if it did."""
        self._loop = loop
        self._journal = journal
        self._file = file
        self._thread = CallbackThread("ralx-journal")
        self._unsaved: Changes = {}
        self._waiting: list[Callable[[], None]] = []
        self._firsts = 0
        self._save_by: float | None = None
        self._is_busy = self._is_ended = False
        self._thread.start()

    def after_saving(self, then: Callable[[], None]) -> None:
        """A `Gate`."""
        self._waiting.append(then)

    def first_after_saving(self, then: Callable[[], None]) -> None:
        """Ahead of all that `after_saving` has for the same commit, but in order among these."""
        self._waiting.insert(self._firsts, then)
        self._firsts += 1

    def end(self) -> None:
        """Save no more, so that nobody is told of anything that happens from now on."""
        self._is_ended = True

    def retry_now(self) -> None:
        self.trouble, self._save_by = "", None

    def advance(self) -> float | None:
        """A step of the collector's."""
        if self._is_busy or self._is_ended:
            return None
        self._unsaved |= self._journal.take()
        now = monotonic()
        if self._unsaved and self._save_by is None:
            self._save_by = now + _UNHURRIED
        is_hurried = bool(self._waiting) and not self.trouble
        if self._unsaved and (is_hurried or now >= (self._save_by or 0)):
            self._is_busy = True
            self._thread.post(partial(self._commit, self._unsaved, self._take_waiting()))
            self._unsaved, self._save_by = {}, None
        elif self._waiting:
            self._loop.post(_call_each, self._take_waiting())
        return None if self._save_by is None else self._save_by - now

    def _take_waiting(self) -> list[Callable[[], None]]:
        waiting, self._waiting, self._firsts = self._waiting, [], 0
        return waiting

    def _commit(self, changes: Changes, waiting: list[Callable[[], None]]) -> None:
        try:
            self._file.commit(changes)
        except Exception as fault:
            self._loop.post(self._failed, waiting, changes, fault)
        else:
            self._loop.post(self._committed, waiting, "")

    def _failed(self, waiting: list[Callable[[], None]], unsaved: Changes, fault: Exception) -> None:
        if not isinstance(fault, OSError):
            raise fault
        self._unsaved, self._save_by = unsaved, monotonic() + _RETRY
        self._committed(waiting, fault.strerror or str(fault))

    def _committed(self, waiting: list[Callable[[], None]], trouble: str) -> None:
        self._is_busy, self.trouble = False, trouble
        _call_each(waiting)


def _call_each(callbacks: list[Callable[[], None]]) -> None:
    for callback in callbacks:
        callback()
