"""The host's end of its Dask client: starting that process, and messages to and from it. On the loop."""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from ralx_workers import system
from ralx_workers.cluster import Cluster
from ralx_workers.host.event_loop import EventLoop
from ralx_workers.host.send_buffer import SendBuffer
from ralx_workers.wire import cluster_messages as messages
from ralx_workers.wire.codec import encode_record
from ralx_workers.wire.frames import CONTROL, HEADER, FrameReader
from ralx_workers.wire.pickling import search_path

_BOOT = (
    "import signal, sys; signal.pthread_sigmask(signal.SIG_SETMASK, ()); sys.path[:] = sys.argv[2:]; "
    "from ralx_workers.dask_client.main import main; main(int(sys.argv[1]))"
)
_READ_SIZE = 1 << 18
_PATIENCE = 2.0


class DaskProcess:
    def __init__(
        self, loop: EventLoop, cluster: Cluster, hear: Callable[[messages.ClusterMessage], None]
    ) -> None:
        """The last that it `hear`s is `Unreachable`, unless it is closed first. Raises `OSError`."""
        self._hear: Callable[[messages.ClusterMessage], None] | None = hear
        self._frames = FrameReader()
        self._socket, far = socket.socketpair()
        try:
            # A scheduler with such an address is inside this very process.
            self._client = _thread(far) if cluster.address.startswith("inproc://") else _process(far, cluster)
        except OSError:
            self._socket.close()
            far.close()
            raise
        self._out = SendBuffer(loop, self._socket, self._read, always_reads=True)
        self._write(encode_record(cluster))

    def send(self, batch: list[messages.ClusterMessage]) -> None:
        self._write(messages.to_batch(batch))

    def close(self, *, waits: bool) -> None:
        """If it `waits`, the client may first take leave of the scheduler."""
        self._hear = None
        with suppress(OSError):  # A process that the program forked may hold this socket too.
            self._socket.shutdown(socket.SHUT_RDWR)
        self._out.close()
        if isinstance(client := self._client, threading.Thread):
            client.join(_PATIENCE)
            return
        try:
            client.wait(_PATIENCE if waits else 0)
        except subprocess.TimeoutExpired:
            system.kill_trees({client.pid})
            client.wait()

    def _write(self, body: bytes) -> None:
        self._out.send(HEADER.pack(CONTROL, len(body)) + body)

    def _read(self) -> None:
        try:
            data = self._socket.recv(_READ_SIZE)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        heard = [each for _, batch in self._frames.feed(data) for each in messages.from_batch(batch)]
        for message in heard if data else [messages.Unreachable("ralx's Dask client has died")]:
            if self._hear is not None:
                self._hear(message)


def _process(control: socket.socket, cluster: Cluster) -> "subprocess.Popen[bytes]":
    with system.closing_fd(system.open_process(os.getpid())) as host, control:
        return subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOT, str(host), *search_path()],
            env={**os.environ, **dict(variable.split("=", 1) for variable in cluster.variables)},
            cwd=cluster.cwd if os.path.isdir(cluster.cwd) else "/",
            stdin=control.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[host],
            start_new_session=True,
        )


def _thread(control: socket.socket) -> threading.Thread:
    import asyncio

    from ralx_workers.dask_client.main import serve

    thread = threading.Thread(target=lambda: asyncio.run(serve(control)), name="ralx-dask", daemon=True)
    system.start_thread(thread)
    return thread
