"""Forking workers, in the launcher. Each is forked ahead, as a spare.

Most of a spawn's cost is page faults: after a fork, the launcher and the worker each copy every page on which
they touch an object. So whatever is the same for all workers is made once, here, before any is forked.
"""

import _socket
import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic, sleep
from typing import NamedTuple, NoReturn

from ralx_workers import on_demand, system
from ralx_workers.launcher import standard_state
from ralx_workers.wire.joined_flags import JoinedFlags
from ralx_workers.worker.main import Worker

_BURST_GAP = 0.1
"""Spawns belong to one burst while they are less than this many seconds apart."""
_MOST_ALONE = 4
"""This many in a row that overlap no other worker also end a burst."""
_BURST_STEP = 16
"""Each time that a burst has grown by this many spawns, one more spare is forked at a time."""
_MOST_SPARES = 8
_PATIENCE = 1.0


class Spare(NamedTuple):
    """A worker that waits for its task."""

    pid: int
    ends: list[int]
    """The host's ends of its connection, stdout and stderr."""


def _close(fds: Sequence[int]) -> None:
    for fd in fds:
        os.close(fd)


def _once_apart(pid: int) -> int:
    """Until a new fork has its own session, it gets the launcher's group's signals."""
    if os.getsid(pid) != pid:
        deadline = monotonic() + _PATIENCE
        while os.getsid(pid) != pid and monotonic() < deadline:
            sleep(0.0001)
    return pid


class Spares:
    def __init__(self, flags: JoinedFlags, private: Sequence[int], wishes: int) -> None:
        """No worker may keep the `private` descriptors. Each names what it imports on demand to `wishes`."""
        self._worker = Worker(flags)
        signal.signal(signal.SIGTERM, self._worker.stop)
        self._private = [*private]
        self._wishes = wishes
        self._ready: list[Spare] = []
        self._burst, self._alone, self._last_taken = 0, _MOST_ALONE, 0.0

    def first(self) -> Spare:
        """It stays a spare until `replace_first`. One that a signal has reached while idle is not used."""
        while self._ready and system.pending_signals(_once_apart(self._ready[0].pid)):
            self._discard_first()
        if not self._ready:
            self._fork(1)
            _once_apart(self._ready[0].pid)
        os.kill(self._ready[0].pid, signal.SIGCONT)
        return self._ready[0]

    def replace_first(self, *, is_alone: bool) -> None:
        """In a burst, several are forked in a row, so the launcher copies its own pages once for them all.

        While workers run one at a time, a core is free. The next one uses it to copy its pages ahead.
        """
        _close(self._ready.pop(0).ends)
        now = monotonic()
        self._alone = self._alone + 1 if is_alone else 0
        is_burst = now - self._last_taken < _BURST_GAP and self._alone < _MOST_ALONE
        self._burst = self._burst + 1 if is_burst else 0
        self._last_taken = now
        if not self._ready:
            with suppress(OSError):
                count = min(1 + self._burst // _BURST_STEP, _MOST_SPARES)
                self._fork(count, rehearses=is_alone and not self._burst)

    def discard(self) -> None:
        """The launcher has loaded more than its spares have."""
        while self._ready:
            self._discard_first()

    def forget(self, pid: int) -> None:
        for spare in self._ready:
            if spare.pid == pid:
                self._ready.remove(spare)
                _close(spare.ends)

    def _discard_first(self) -> None:
        spare = self._ready.pop(0)
        _close(spare.ends)
        os.kill(spare.pid, signal.SIGKILL)
        os.waitpid(spare.pid, 0)

    def _fork(self, count: int, *, rehearses: bool = False) -> None:
        """There is no spare yet. Next to nothing happens between two forks, as it would copy pages again."""
        fds: list[int] = []
        """Six for each spare: by turns, one of the host's ends and one of the worker's."""
        pids = []
        try:
            for _ in range(count):
                fds += [end.detach() for end in _socket.socketpair()]
                fds += os.pipe()
                fds += os.pipe()
            for place in range(0, len(fds), 6):
                if not (pid := os.fork()):
                    self._be_worker(fds, place, rehearses)
                pids.append(pid)
        finally:
            used = 6 * len(pids)
            _close(fds[1:used:2] + fds[used:])
            self._ready += [Spare(pid, fds[6 * at : 6 * at + 6 : 2]) for at, pid in enumerate(pids)]

    def _be_worker(self, fds: list[int], place: int, rehearses: bool) -> NoReturn:
        try:
            os.setsid()
            system.become_subreaper()
            standard_state.after_fork()
            on_demand.report_to(self._wishes)
            os.dup2(fds[place + 3], 1)
            os.dup2(fds[place + 5], 2)
            self._worker.connect(fds[place + 1])
            _close(fds)
            _close(self._private)
            if rehearses:
                self._worker.rehearse()
            self._worker.run()
            os._exit(0)
        finally:
            os._exit(1)
