"""Finding what this machine can enforce. The command line runs this, and confines forks of itself."""

import errno
import os
import signal
import socket
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ralx_workers.sandbox.linux import landlock
from ralx_workers.sandbox.linux.enforce import confine
from ralx_workers.sandbox.policy import Files, Layer, Programs, Unenforceable

landlock_abi = landlock.abi

_PATIENCE = 5
"""Seconds for one trial."""

STRICTER_BELOW = {
    landlock.REFER_ABI: "a confined command cannot rename or link a file into another folder",
    landlock.TRUNCATE_ABI: "under `fs`, a file can be truncated only by opening it for writing",
    landlock.UNIX_ABI: "under `fs`, unix sockets need the broker of a ready profile, and carry no datagrams",
}


class Finding(NamedTuple):
    subject: str
    problem: str | None
    """None if it is enforced."""
    is_essential: bool
    """Whether the ready profiles, or a plain grant, are refused without it."""


def findings() -> list[Finding]:
    """It forks, so the caller must have one thread."""
    with tempfile.TemporaryDirectory(prefix="ralx-doctor-") as made:
        folder = os.path.realpath(made)
        file = Path(folder, "file")
        file.touch(0o700)
        no_files, offline = Layer(fs=Files()), Layer(offline=True)
        carved = Layer(fs=Files(read=(folder,), deny=(str(file),)))

        def run() -> None:
            os.execv(file, [str(file)])  # Empty, so where it is not refused it fails for its format.

        return [
            Finding("fs: read", _attempt(no_files, file.read_bytes), True),
            Finding("fs: write", _attempt(no_files, lambda: file.write_bytes(b"")), True),
            Finding("exec", _attempt(Layer(exec=Programs()), run), True),
            Finding("net: offline", _attempt(offline, socket.socket), True),
            Finding("fs: deny inside an allowed tree", _attempt(carved, file.read_bytes), False),
            Finding("signals to other processes", _signalling(offline), False),
        ]


def _signalling(layer: Layer) -> str | None:
    if (bystander := os.fork()) == 0:
        try:
            signal.pause()
        finally:
            os._exit(0)
    try:
        return _attempt(
            layer,
            lambda: os.kill(bystander, 0),
            "only ralx's own process ids are guarded; guarding all needs Landlock ABI 6 (Linux 6.12)",
        )
    finally:
        os.kill(bystander, signal.SIGKILL)
        os.waitpid(bystander, 0)


def _attempt(layer: Layer, act: Callable[[], object], if_allowed: str = "it was not refused") -> str | None:
    """None if a process under `layer` is refused `act`, and otherwise what went wrong."""
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        status = 1
        try:
            signal.alarm(_PATIENCE)
            confine((layer,), keep=[writer])
            act()
            os.write(writer, if_allowed.encode())
        except PermissionError:
            status = 0
        except (Unenforceable, OSError) as error:
            was_allowed = isinstance(error, OSError) and error.errno == errno.ENOEXEC
            os.write(writer, os.fsencode(if_allowed if was_allowed else str(error)))
        finally:
            os._exit(status)
    os.close(writer)
    with open(reader, "rb") as pipe:
        problem = os.fsdecode(pipe.read())
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return None if code == 0 else problem or f"the trial process ended with status {code}"
