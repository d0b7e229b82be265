"""The memory that the host shares with its workers: for each, the `joined` flag and why it must stop.

A flag holds the number of the claim that won it, or 0. Locks are `lockf` ranges, one a slot, because the
kernel frees those when their holder is killed.
"""

import _thread
import errno
import fcntl
import mmap
import os
import resource

from ralx_workers import system
from ralx_workers.cancellation import Cause
from ralx_workers.limits import SLOTS, show_size

_SIZE = SLOTS * 16


class JoinedFlags:
    def __init__(self) -> None:
        self.fd = -1
        # `lockf` tells processes apart, not threads.
        self._threads = _thread.allocate_lock()

    def create(self) -> int:
        """The descriptor, of memory that is made on the first call."""
        if self.fd < 0:
            if 0 <= resource.getrlimit(resource.RLIMIT_FSIZE)[0] < _SIZE:
                raise OSError(
                    errno.EFBIG, f"workers share {show_size(_SIZE)} of memory, which is over `ulimit -f`"
                )
            fd = system.shared_memory("ralx-joined", _SIZE)
            try:
                self.attach(fd)
            except OSError:
                os.close(fd)
                raise
        return self.fd

    def attach(self, fd: int) -> None:
        """Closing any duplicate of `fd` drops this process's locks, so none is closed before `close`."""
        self._map = mmap.mmap(fd, _SIZE)
        self._cells = memoryview(self._map).cast("Q")
        self.fd = fd

    def take_over(self, other: "JoinedFlags") -> None:
        """Its memory becomes this one's, with no second mapping, for which there may be no room."""
        self._map, self._cells, self.fd, other.fd = other._map, other._cells, other.fd, -1

    def close(self) -> None:
        if self.fd >= 0:
            self._cells.release()
            self._map.close()
            os.close(self.fd)
            self.fd = -1

    def reset(self, slot: int) -> None:
        self._cells[2 * slot] = self._cells[2 * slot + 1] = 0

    def claim(self, slot: int, claim: int) -> bool:
        """Test and set, without ever waiting for another process.

        Whoever holds the lock has either lost already or is about to win, so to find it held is to lose.
        """
        with self._threads:
            try:
                fcntl.lockf(self.fd, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, slot)
            except (BlockingIOError, PermissionError):
                return False
            try:
                if self.claimant(slot):
                    return False
                self._cells[2 * slot] = claim
                return True
            finally:
                fcntl.lockf(self.fd, fcntl.LOCK_UN, 1, slot)

    def claimant(self, slot: int) -> int:
        return self._cells[2 * slot]

    def release(self, slot: int, claim: int) -> None:
        """Undo a claim that will go no further. Nobody writes to a set flag, so this needs no lock."""
        if self.claimant(slot) == claim:
            self._cells[2 * slot] = 0

    def set_cause(self, slot: int, cause: Cause) -> None:
        self._cells[2 * slot + 1] = cause

    def cause(self, slot: int) -> Cause:
        """Why a SIGTERM came. One that the host did not send is a termination."""
        return Cause(self._cells[2 * slot + 1] or Cause.TERMINATED)
