"""Learning which signals a terminal sent to a process group that ralx is not in."""

import os
import signal
import sys

from ralx.runtime.process import orphans
from ralx_workers.system import pending_signals

_EVERY_SIGNAL = signal.valid_signals()


class SignalProbe:
    """An idle member of the group. It blocks every signal, so each one stays pending, where it can be read.

    The kernel signals a whole group before any member can be seen to exit, so the answer is never late.
    """

    def __init__(self, group: int) -> None:
        reader, self._stdin = os.pipe()  # The probe exits when this closes, however ralx ends.
        try:
            with orphans.Launch() as launch:
                self._pid = os.posix_spawn(
                    sys.executable,
                    [sys.executable, "-I", "-S", "-c", "import posix; posix.read(0, 1)"],
                    os.environ,
                    file_actions=[
                        (os.POSIX_SPAWN_DUP2, reader, 0),
                        (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
                        (os.POSIX_SPAWN_DUP2, 1, 2),
                    ],
                    setpgroup=group,
                    setsigmask=_EVERY_SIGNAL,
                )
                launch.started(self._pid)
        except OSError:
            os.close(self._stdin)
            raise
        finally:
            os.close(reader)

    def received(self) -> set[int]:
        return pending_signals(self._pid)

    def close(self) -> None:
        os.close(self._stdin)
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        orphans.reaped(self._pid)
