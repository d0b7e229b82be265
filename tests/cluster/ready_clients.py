"""Starts the process that is a host's Dask client by a fork, which saves each test its import of Dask."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from ralx_workers.system import open_process
from workers.rig import wait_readable


class ReadyClients:
    """Use it in a `with`. `start` takes the place of `dask_process._process`."""

    def __init__(self):
        self._socket, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with far:
            command = [sys.executable, "-m", __name__]
            self._server = subprocess.Popen(command, stdin=far, cwd=Path(__file__).parents[1])

    def start(self, control, cluster):
        with control, open(open_process(os.getpid()), "rb", buffering=0) as host:
            socket.send_fds(self._socket, [b"."], [control.fileno(), host.fileno()])
        pid, [pidfd], _, _ = socket.recv_fds(self._socket, 20, 1)
        return _Forked(int(pid), pidfd)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._socket.close()
        self._server.wait()


class _Forked:
    def __init__(self, pid, pidfd):
        self.pid, self._pidfd = pid, pidfd

    def wait(self, timeout=None):
        if not wait_readable(self._pidfd, timeout=timeout):
            raise subprocess.TimeoutExpired("the Dask client", timeout)
        os.close(self._pidfd)


def _serve():
    import ralx_workers.dask_client.connecting  # noqa: F401
    from ralx_workers.dask_client.main import main

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(0)) as requests:
        while fds := socket.recv_fds(requests, 1, 2)[1]:
            if not (pid := os.fork()):
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                os.setsid()
                os.dup2(fds[0], 0)
                os.close(fds[0])
                os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
                main(fds[1])
            socket.send_fds(requests, [b"%d" % pid], [pidfd := open_process(pid)])
            for fd in (*fds, pidfd):
                os.close(fd)


if __name__ == "__main__":
    _serve()
