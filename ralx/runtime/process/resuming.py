"""ral never suspends a command, so one that is stopped gets SIGCONT. A pidfd reports no stops."""

import _thread
import os
import signal
from contextlib import suppress

from ralx.runtime.calls import EvalThread
from ralx.runtime.process import orphans
from ralx.runtime.process.streams import CHUNK
from ralx_workers import Cancellation


class Resumer:
    """For one command. Call `look` when one of `descriptors` is readable, and `finish` before reaping.

    A process with one thread, as most workers are, is woken by SIGCHLD. In any other that signal may go to
    another thread, or be the host program's own, so there a thread waits for the stops.
    """

    def __init__(self, pid: int, scope: Cancellation) -> None:
        self._pid, self._scope = pid, scope
        self._thread: EvalThread | None = None
        self.descriptors: tuple[int, ...] = ()
        if not orphans.is_adopting() or _thread._count():
            self.leave_to_a_thread()
            return
        with suppress(OSError):  # Out of descriptors: the command still runs.
            reader, self._writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
            self._outer_writer = signal.set_wakeup_fd(self._writer, warn_on_full_buffer=False)
            self.descriptors = (reader,)
            self._resume(os.WNOHANG)

    def look(self) -> None:
        os.read(self.descriptors[0], CHUNK)
        self._resume(os.WNOHANG)

    def leave_to_a_thread(self) -> None:
        """For a caller that is about to wait, and cannot `look` meanwhile."""
        if self._thread is None:
            with suppress(OSError):  # Out of threads: the command still runs.
                self._thread = EvalThread(self._resume_until_exit, self._scope)

    def finish(self) -> None:
        if self.descriptors:
            signal.set_wakeup_fd(self._outer_writer, warn_on_full_buffer=False)
            os.close(self._writer)
            os.close(self.descriptors[0])
            self.descriptors = ()
        if self._thread is not None:
            self._thread.result()

    def _resume_until_exit(self) -> None:
        while self._resume(0):
            pass

    def _resume(self, flags: int) -> bool:
        """Whether it was stopped."""
        event = os.waitid(os.P_PID, self._pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT | flags)
        if event is None or event.si_code != os.CLD_STOPPED:
            return False
        # Ctrl-Z stops the whole process group, and so the command's children too.
        group = os.getpgid(self._pid)
        with suppress(OSError):  # It may have become another user's.
            os.kill(self._pid if group == os.getpgrp() else -group, signal.SIGCONT)
            return True
        return False
