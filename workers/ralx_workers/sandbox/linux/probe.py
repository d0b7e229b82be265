"""Finding what this machine can enforce. The command line runs this, and confines forks of itself."""

import errno
import os
import signal
import socket
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ralx_workers.sandbox.linux import namespaces
from ralx_workers.sandbox.linux.enforce import confine
from ralx_workers.sandbox.policy import Files, Layer, Programs, Secrets, Unenforceable

_PATIENCE = 5
"""Seconds for one trial."""

_REFUSALS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ECONNREFUSED)

LOOPBACK = "net: loopback"


class Finding(NamedTuple):
    subject: str
    problem: str | None
    """None if it is enforced."""
    is_essential: bool
    """Whether `read-only`, `workspace`, `offline` or a plain grant is refused without it."""


def findings() -> list[Finding]:
    """It forks, so the caller must have one thread."""
    with tempfile.TemporaryDirectory(prefix="ralx-doctor-") as made:
        folder = os.path.realpath(made)
        file = Path(folder, "file")
        file.touch(0o700)
        no_files, offline = Layer(fs=Files()), Layer(offline=True)
        carved = Layer(fs=Files(read=(folder,), deny=(str(file),)))
        return [
            Finding("fs: read", _attempt(no_files, file.read_bytes), True),
            Finding("fs: write", _attempt(no_files, lambda: file.write_bytes(b"")), True),
            # The file is empty, so where it is not refused it fails for its format.
            Finding("exec", _attempt(Layer(exec=Programs()), lambda: os.execv(file, [str(file)])), True),
            Finding("net: offline", _attempt(offline, socket.socket), True),
            Finding("fs: deny inside an allowed tree", _attempt(carved, file.read_bytes), False),
            Finding("signals to other processes", _signalling(offline), False),
            Finding("no-secrets", _attempt(Layer(secrets=Secrets((str(file),))), file.read_bytes), False),
            Finding("untrusted: read-only parts", _attempt(Layer(read_only=(folder,)), file.unlink), False),
            Finding(LOOPBACK, _leaving_the_network(), False),
        ]


def _leaving_the_network() -> str | None:
    """The server is on the machine's own loopback."""
    try:
        with socket.create_server(("127.0.0.1", 0)) as server:
            address = server.getsockname()
            return _attempt(Layer(hosts=()), lambda: socket.socket().connect(address))
    except OSError as error:
        return f"no server could be started to try it ({error.strerror})"


def _signalling(layer: Layer) -> str | None:
    if (bystander := os.fork()) == 0:
        try:
            signal.pause()
        finally:
            os._exit(0)
    try:
        problem = "only ralx's own process ids are guarded; guarding all needs Landlock ABI 6 (Linux 6.12)"
        return _attempt(layer, lambda: os.kill(bystander, 0), problem)
    finally:
        os.kill(bystander, signal.SIGKILL)
        os.waitpid(bystander, 0)


def _attempt(layer: Layer, act: Callable[[], object], if_allowed: str = "it was not refused") -> str | None:
    """None if a process under `layer` is refused `act`, and otherwise what went wrong."""
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            signal.alarm(_PATIENCE)
            network = () if layer.hosts is None else namespaces.create(network=True)
            confine((layer,), keep=[writer], network=network)
            try:
                act()
            except OSError as error:
                if error.errno in _REFUSALS:
                    os._exit(0)
                if error.errno != errno.ENOEXEC:
                    raise
            os.write(writer, if_allowed.encode())
        except (Unenforceable, OSError) as error:
            os.write(writer, os.fsencode(str(error)))
        finally:
            os._exit(1)
    os.close(writer)
    with open(reader, "rb") as pipe:
        problem = os.fsdecode(pipe.read())
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return None if code == 0 else problem or f"the trial process ended with status {code}"
