"""The host's side of one launcher: starting it, asking it for workers, and hearing what became of them."""

import marshal
import os
import resource
import select
import socket
import subprocess
import sys
from array import array
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Protocol

from ralx_workers.host.event_loop import EventLoop
from ralx_workers.host.send_buffer import SendBuffer
from ralx_workers.limits import Limits
from ralx_workers.wire.pickling import search_path

_BOOT = "import sys; sys.path[:] = sys.argv[1:]; from ralx_workers.launcher.main import main; main()"


class BackendEvents(Protocol):
    def born(self, id: int, pid: int, fds: list[int]) -> None: ...

    def failed(self, id: int, why: str) -> None: ...

    def exceeded(self, id: int, why: str) -> None:
        """It has been killed for passing a limit. `exited` follows."""

    def exited(self, id: int, code: int) -> None: ...

    def launcher_gone(self, served: bool) -> None:
        """It has ended, and so has its keeper. `served` is whether it had ever made a worker."""


class LauncherConnection:
    def __init__(
        self, loop: EventLoop, listener: BackendEvents, flags: int, preload: Sequence[str], descriptors: int
    ) -> None:
        """`descriptors` is the soft limit for workers, which the host's own may since have outgrown."""
        self._listener = listener
        self._served = False
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        self._socket, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with far, ExitStack() as undo:
            undo.enter_context(self._socket)
            far.setblocking(True)
            host = os.pidfd_open(os.getpid())
            try:
                settings = marshal.dumps((list(preload), (min(descriptors, hard), hard)))
                socket.send_fds(self._socket, [settings], [flags, host])
            finally:
                os.close(host)
            # -P keeps the cwd off the path; -u, because a worker that is killed flushes nothing.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _BOOT, *search_path()],
                stdin=far.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            undo.pop_all()
        self._send_buffer = SendBuffer(loop, self._socket, self._ready, meanwhile=select.EPOLLIN)

    def fork(self, id: int, limits: Limits) -> None:
        self._send_buffer.send(marshal.dumps(("fork", id, tuple(limits))))

    def signal(self, id: int, number: int) -> None:
        """The launcher sends it, being the only one that knows whether the pid is still the worker's."""
        self._send_buffer.send(marshal.dumps(("signal", id, int(number))))

    def hang_up(self) -> None:
        """Have it kill whatever is left and exit."""
        self._socket.shutdown(socket.SHUT_WR)

    def _ready(self, mask: int) -> None:
        if mask & select.EPOLLOUT:
            self._send_buffer.flush()
        fds = array("i")
        try:
            data, extras, _, _ = self._socket.recvmsg(
                8192, socket.CMSG_SPACE(3 * fds.itemsize), socket.MSG_CMSG_CLOEXEC
            )
        except (BlockingIOError, ConnectionResetError):
            # A reset comes ahead of the messages still queued, so it is not yet the end.
            return
        if not data:
            # The launcher and its keeper both hold the socket until they have swept.
            self._send_buffer.close()
            self._process.wait()
            self._listener.launcher_gone(self._served)
            return
        match marshal.loads(data):
            case ("born", id, pid):
                self._served = True
                for _, _, raw in extras:
                    fds.frombytes(raw)
                self._born(id, pid, list(fds))
            case ("failed", id, why):
                self._listener.failed(id, why)
            case ("exceeded", id, why):
                self._listener.exceeded(id, why)
            case ("exited", id, code):
                self._listener.exited(id, code)

    def _born(self, id: int, pid: int, fds: list[int]) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft < hard and (len(fds) < 3 or max(fds) > soft // 2):
            # Raised early, so that workers do not use up the descriptors that the program counts on.
            with suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (min(2 * soft, hard), hard))
        if len(fds) == 3:
            self._listener.born(id, pid, fds)
            return
        for fd in fds:
            os.close(fd)
        self._listener.failed(
            id, f"too many open files (the limit is {soft}): await some workers, or raise `ulimit -n`"
        )
