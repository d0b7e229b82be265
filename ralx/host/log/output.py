"""Appending lines to a file or a pipe, so that a reader who has stopped holds nobody up for long."""

import os
from collections import deque
from threading import Condition, Thread

from ralx.runtime.process.streams import ready
from ralx.runtime.values.text import counted
from ralx_workers import show_size, system
from ralx_workers.system import Wakeup

BACKLOG_LIMIT = 64 << 20
_COMFORTABLE = 1 << 20
_STALL = 0.5
"""A reader that takes nothing for this many seconds is not waited for until it reads again."""


class LineOutput:
    """What a pipe has no room for is kept, and written by a thread. Any thread may call the methods."""

    def __init__(self, path: str) -> None:
        """It raises `OSError`."""
        self.problem: str | None = None
        """Why it has stopped writing, if it has."""
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        os.set_blocking(self._fd, False)
        self._changed = Condition()
        self._backlog: deque[memoryview] = deque()
        self._size = 0
        self._is_stalled = self._is_closed = False
        self._thread: tuple[Thread, Wakeup] | None = None

    def write(self, line: bytes) -> None:
        """This never waits."""
        with self._changed:
            if self._is_closed or self.problem:
                return
            if self._size > BACKLOG_LIMIT:
                self._give_up(f"its reader is more than {show_size(BACKLOG_LIMIT)} behind")
                return
            self._backlog.append(memoryview(line))
            self._size += len(line)
            if len(self._backlog) == 1:
                self._flush()
                if self._backlog:
                    self._wake_thread()

    def keep_pace(self) -> None:
        """Wait for a reader that is far behind, but only while it goes on reading."""
        with self._changed:
            while self._size > _COMFORTABLE and not self._is_stalled:
                self._is_stalled = not self._changed.wait(_STALL)

    def close(self, patience: float) -> None:
        """Write the rest, unless the reader takes nothing for `patience` seconds."""
        try:
            with self._changed:
                while self._backlog:
                    if not self._changed.wait(patience):
                        self._give_up(
                            f"its reader has stopped, with {counted(len(self._backlog), 'record')} unread"
                        )
        finally:
            with self._changed:
                was_closed, self._is_closed = self._is_closed, True
                self._backlog.clear()
            if not was_closed:
                if self._thread is not None:
                    self._thread[1].ring()
                    self._thread[0].join()
                    self._thread = None
                os.close(self._fd)

    def _give_up(self, problem: str) -> None:
        self.problem, self._size = problem, 0
        self._backlog.clear()
        self._changed.notify_all()

    def _flush(self) -> None:
        try:
            while self._backlog:
                written = os.write(self._fd, self._backlog[0])
                self._size -= written
                self._is_stalled = False
                self._changed.notify_all()
                if rest := self._backlog.popleft()[written:]:
                    self._backlog.appendleft(rest)
        except BlockingIOError:
            pass
        except OSError as error:
            self._give_up(str(error.strerror))

    def _wake_thread(self) -> None:
        try:
            if self._thread is None:
                thread = Thread(target=self._run, args=(wakeup := Wakeup(),), name="ralx-log", daemon=True)
                system.start_thread(thread)
                self._thread = thread, wakeup
            self._thread[1].ring()
        except OSError as error:
            self._give_up(f"its reader is behind, and {error.strerror}")

    def _run(self, wakeup: Wakeup) -> None:
        while not self._is_closed:
            if wakeup.fd in ready(wakeup.fd, writable=self._fd if self._backlog else None):
                wakeup.silence()
            with self._changed:
                self._flush()
