"""A forker, a gateway or a broker's successor: a bare Python that serves its owner over a socket.

Both the owner and that process use this.
"""

import os
import signal
import socket
import sys
from contextlib import suppress

from ralx_workers.system import close_all_but, open_process, out_of_reach, reap_process, signal_process

_PACKAGES = os.path.abspath(__file__).rsplit(os.sep, __name__.count(".") + 1)[0]


class SideProcess:
    """The owner's hold on one. It runs a module's `main`, with every signal blocked."""

    def __init__(self, module: str, kind: int = socket.SOCK_STREAM) -> None:
        self.socket, far = socket.socketpair(type=kind)
        self.socket.setblocking(True)
        try:
            with far:
                self._pidfd = open_process(_spawn(module, far.fileno()))
        except BaseException:
            self.socket.close()
            raise

    def resume(self) -> None:
        """It may have been stopped, and would then never answer."""
        signal_process(self._pidfd, signal.SIGCONT)

    def keep_only_socket(self) -> int:
        """For an owner that is about to close every other descriptor. `resume` fails from then on."""
        timeout = self.socket.gettimeout()
        self.socket, self._pidfd = socket.socket(fileno=out_of_reach(self.socket.detach())), -1
        self.socket.settimeout(timeout)
        return self.socket.fileno()

    def end(self, *, kill: bool = False) -> None:
        """Unless it is killed, it first serves the requests that other threads have sent."""
        try:
            with suppress(OSError):  # A fork of this process may hold the socket too.
                self.socket.shutdown(socket.SHUT_RDWR)
            with suppress(ProcessLookupError, ChildProcessError):  # It was reaped as an orphan.
                signal_process(self._pidfd, signal.SIGKILL if kill else signal.SIGCONT)
                reap_process(self._pidfd)
        finally:
            self.disown()

    def disown(self) -> None:
        """Close this process's descriptors of it, and leave it running."""
        self.socket.close()
        os.close(self._pidfd)


def _spawn(module: str, stdin: int) -> int:
    # It may open any file, so -I and -S keep it from loading code from the environment or cwd.
    python = [sys.executable, "-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}"]
    boot = f"import sys; sys.path.append(sys.argv[1]); from {module} import main; main()"
    os.stat(os.devnull)  # `posix_spawn` would blame the program if it is missing.
    return os.posix_spawn(
        sys.executable,
        [*python, "-c", boot, _PACKAGES],
        os.environ,
        file_actions=[
            (os.POSIX_SPAWN_DUP2, stdin, 0),
            (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ],
        setsigmask=signal.valid_signals(),
    )


def only_owner() -> socket.socket:
    """In a side process: let go of the owner's descriptors and directory, and give the socket to it."""
    close_all_but(())
    os.chdir("/")
    owner = socket.socket(fileno=0)
    owner.setblocking(True)
    return owner
