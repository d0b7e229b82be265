"""Taking up the pipe or terminal that the host has made for a worker's input. Worker, before its task."""

import fcntl
import os
import signal
import socket
import termios

from ralx_workers.options import InputMode
from ralx_workers.results import TaskFailed
from ralx_workers.wire.messages import FetchInput, control_frame


def take_input(connection: int, mode: InputMode) -> None:
    host = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, connection)
    try:
        host.setblocking(True)  # A preloaded module may have set a default timeout.
        host.sendall(b"".join(control_frame(FetchInput())))
        fds = socket.recv_fds(host, 1, 1)[1]
    finally:
        host.detach()
    if not fds:
        raise TaskFailed(1, "cannot open the worker's input: too many open files (see `ulimit -n`)")
    for stream in (0, 1, 2) if mode == "terminal" else (0,):
        os.dup2(fds[0], stream)
    os.close(fds[0])
    if mode == "terminal":
        # The keys are for its commands. They would inherit SIG_IGN, but not a handler.
        for number in (signal.SIGINT, signal.SIGQUIT):
            signal.signal(number, lambda *_: None)
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
