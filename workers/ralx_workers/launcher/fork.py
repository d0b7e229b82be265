"""Forking workers, in the launcher. Each is a `multiprocessing` process, and one is kept ready as a spare.

Most of a spawn's cost is page faults: after a fork, the launcher and the worker each copy every page on which
they touch an object. So whatever is the same for all workers is made once, here, before any is forked.
"""

import os
import sys
from collections.abc import Sequence
from multiprocessing.process import BaseProcess
from typing import NamedTuple

from ralx_workers import system
from ralx_workers.launcher.warm_up import postponed
from ralx_workers.wire.joined_flags import JoinedFlags
from ralx_workers.worker.main import Worker

with postponed("tempfile"):
    from multiprocessing.connection import Pipe


class Spare(NamedTuple):
    """A worker that waits for its task."""

    pid: int
    ends: list[int]
    """The host's ends of its connection, stdout and stderr."""

    def close(self) -> None:
        for fd in self.ends:
            os.close(fd)


class WorkerProcess(BaseProcess):
    """The process object of every worker, which each has a copy of.

    It is started by a bare fork, which `multiprocessing` keeps no track of. The stock way holds two
    descriptors for each child, which every later child inherits, and polls all of them at each start.
    """

    _start_method = None

    def __init__(self, flags: JoinedFlags, private: Sequence[int]) -> None:
        """`private` are the launcher's descriptors, which no worker may keep."""
        super().__init__(name="ralx-worker")
        self._worker = Worker(flags)
        self._private = private
        self._fds: list[int] = []
        # Standard input is empty already. If it is set, `multiprocessing` opens another in each worker.
        self._stdin, sys.stdin = sys.stdin, None

    def fork(self) -> Spare:
        fds = self._fds = []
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
                self._bootstrap()  # type: ignore[attr-defined]
            finally:
                os._exit(1)
        for fd in fds[1::2]:
            os.close(fd)
        return Spare(pid, fds[::2])

    def run(self) -> None:
        os.setsid()
        system.become_subreaper()
        sys.stdin = self._stdin
        connection = self._fds.pop(1)
        os.dup2(self._fds[2], 1)
        os.dup2(self._fds[4], 2)
        for fd in (*self._fds, *self._private):
            os.close(fd)
        self._worker.run(connection)
