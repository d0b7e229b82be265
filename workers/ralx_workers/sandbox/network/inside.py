"""Making sockets in the private network for the gateway, which stays outside it.

A process cannot go back to a network that it has left. So a fork of the gateway joins, and hands sockets out.
"""

import errno
import os
import signal
import socket
from threading import Lock
from typing import NoReturn

from ralx_workers.sandbox.linux import namespaces
from ralx_workers.system import close_all_but, receive


class Inside:
    def __init__(self, fds: list[int]) -> None:
        """The caller must have one thread."""
        self._lock = Lock()
        self._link, far = socket.socketpair()
        with far:
            self._pid = os.fork()
            if self._pid == 0:
                _serve(far, fds)

    def socket(self, family: int) -> socket.socket:
        with self._lock:
            self._link.send(bytes([family]))
            answer, fds = receive(self._link, 1)
        if not fds:
            number = answer[0] if answer else errno.ENETDOWN
            raise OSError(number, os.strerror(number))
        return socket.socket(fileno=fds[0])

    def close(self) -> None:
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)


def _serve(link: socket.socket, fds: list[int]) -> NoReturn:
    try:
        namespaces.join(fds)
        close_all_but([link.fileno()])
        os.close(0)  # The gateway's socket to its owner.
        while family := link.recv(1):
            try:
                with socket.socket(family[0]) as made:
                    socket.send_fds(link, [b"\0"], [made.fileno()])
            except OSError as error:
                link.send(bytes([error.errno or errno.EIO]))
    finally:
        os._exit(0)
