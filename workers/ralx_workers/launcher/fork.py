"""Forking workers, in the launcher. Each is a `multiprocessing` process, forked ahead as a spare.

Most of a spawn's cost is page faults: after a fork, the launcher and the worker each copy every page on which
they touch an object. So whatever is the same for all workers is made once, here, before any is forked.
"""

import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.process import BaseProcess
from time import monotonic
from typing import NamedTuple, NoReturn

from ralx_workers import system
from ralx_workers.launcher import fork_hooks
from ralx_workers.launcher.warm_up import postponed
from ralx_workers.wire.joined_flags import JoinedFlags
from ralx_workers.worker.main import Worker

with postponed("tempfile"):
    from multiprocessing.connection import Pipe

_BURST_GAP = 0.1
"""Spawns belong to one burst while they are less than this many seconds apart."""
_BURST_STEP = 16
"""Each time that a burst has grown by this many spawns, one more spare is forked at a time."""
_MOST_SPARES = 8


class Spare(NamedTuple):
    """A worker that waits for its task."""

    pid: int
    ends: list[int]
    """The host's ends of its connection, stdout and stderr."""

    def close(self) -> None:
        for fd in self.ends:
            os.close(fd)


class WorkerProcess(BaseProcess):
    """The process object of every worker. The launcher becomes that process once, and each fork inherits it.

    `multiprocessing` keeps no track of such a bare fork. The stock way holds two descriptors for each child,
    which every later child inherits, and polls all of them at each start.
    """

    _start_method = None

    def become(self, then: Callable[[], NoReturn]) -> None:
        # Standard input is empty already. If it is set, `multiprocessing` opens another in its place.
        self._stdin, sys.stdin, self._then = sys.stdin, None, then
        self._bootstrap()  # type: ignore[attr-defined]

    def run(self) -> None:
        sys.stdin = self._stdin
        self._then()


class Spares:
    def __init__(self, flags: JoinedFlags, private: Sequence[int]) -> None:
        """`private` are the launcher's descriptors, which no worker may keep."""
        self._worker = Worker(flags)
        self._private = private
        self._ready: list[Spare] = []
        self._note_new_thread_id = threading.main_thread()._set_native_id  # type: ignore[attr-defined]
        self._burst, self._last_taken = 0, 0.0

    def first(self) -> Spare:
        """It stays a spare until `replace_first`. One that a signal has reached while idle is not used."""
        while self._ready and system.pending_signals(pid := self._ready[0].pid):
            self.forget(pid)
            os.kill(pid, signal.SIGKILL)
        if not self._ready:
            self._fork()
        os.kill(self._ready[0].pid, signal.SIGCONT)
        return self._ready[0]

    def replace_first(self) -> None:
        """In a burst, several are forked in a row, so the launcher copies its own pages once for them all."""
        self._ready.pop(0).close()
        now = monotonic()
        self._burst = self._burst + 1 if now - self._last_taken < _BURST_GAP else 0
        self._last_taken = now
        with suppress(OSError):
            for _ in range(0 if self._ready else min(1 + self._burst // _BURST_STEP, _MOST_SPARES)):
                self._fork()

    def forget(self, pid: int) -> None:
        for spare in self._ready:
            if spare.pid == pid:
                self._ready.remove(spare)
                spare.close()

    def _fork(self) -> None:
        fds = []
        try:
            for end in Pipe():
                with end:
                    fds.append(os.dup(end.fileno()))
            fds += os.pipe()
            fds += os.pipe()
            pid = os.fork()
        except OSError:
            for fd in fds:
                os.close(fd)
            raise
        if not pid:
            try:
                self._be_worker(fds)
            finally:
                os._exit(1)
        for fd in fds[1::2]:
            os.close(fd)
        self._ready.append(Spare(pid, fds[::2]))

    def _be_worker(self, fds: list[int]) -> None:
        os.setsid()
        system.become_subreaper()
        fork_hooks.release()
        self._note_new_thread_id()
        connection = fds.pop(1)
        os.dup2(fds[2], 1)
        os.dup2(fds[4], 2)
        for fd in (*fds, *self._private):
            os.close(fd)
        for spare in self._ready:
            spare.close()
        self._worker.run(connection)
