"""A session in a folder of the test's own, and clients of it that do no more than connect."""

import os
import select
import signal
import socket
import struct
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from ralx_workers import system
from ralx_workers.wire.session_folder import SessionFolder, socket_address

VERSION = "1.0"

PRELUDE = f"""
import os, socket, struct, sys
from ralx_workers import Refused, system
from ralx_workers.client.connect import connect
from ralx_workers.wire.session_folder import SessionFolder, socket_address
folder, VERSION = SessionFolder.named("work"), {VERSION!r}
def pid_of(server):
    return struct.unpack("iII", server.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
"""
STAY = "server = connect(folder, VERSION, []); print(pid_of(server), flush=True); sys.stdin.read()"
"""Start or reach the server, print its pid, and keep it from leaving until the input ends."""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Its socket's path is too long for an address. Its last server is killed at the end."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ("long" * 30)))
    yield (made := SessionFolder.named("work"))
    with suppress(FileNotFoundError, ProcessLookupError, ValueError):
        pid = int(Path(made.path, "server.lock").read_text())
        if made.path.encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
            kill(pid)


def kill(pid):
    with suppress(ProcessLookupError):
        pidfd = system.open_process(pid)
        try:
            system.signal_process(pidfd, signal.SIGKILL)
            select.select([pidfd], [], [])
        finally:
            os.close(pidfd)


def pid_of(server):
    return struct.unpack("iII", server.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]


@contextmanager
def client(code, *, under=(), **options):
    """A process that runs `code` after the prelude, and is waited for once its input is closed."""
    command = [*under, sys.executable, "-c", PRELUDE + code]
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **streams, **options) as process:
        yield process


def dial(folder):
    """A connection with no handshake."""
    peer = socket.socket(socket.AF_UNIX)
    with folder.opened() as directory:
        peer.connect(socket_address(directory))
    return peer


def listen(folder):
    """A socket in the server's place."""
    impostor = socket.socket(socket.AF_UNIX)
    with folder.opened() as directory:
        impostor.bind(socket_address(directory))
    impostor.listen()
    return impostor
