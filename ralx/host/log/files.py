"""Where interactive sessions keep their event logs, and for how long."""

import fcntl
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

KEPT_LOGS = 100
KEPT_BYTES = 100 * 2**20

OWN_LOG = "RALX_LOG"
"""The variable by which a shell's commands know its log."""


def folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME", "")
    # The XDG specification says to ignore a relative path.
    return Path(state if os.path.isabs(state) else os.path.expanduser("~/.local/state"), "ralx", "logs")


def new_log() -> str:
    """The path of an empty log that only this user can read. It raises `OSError`.

    Call it before making the session, whose commands inherit `OWN_LOG`. The log is locked against pruning
    for as long as this process lives.
    """
    folder().parent.mkdir(0o700, parents=True, exist_ok=True)
    folder().mkdir(0o700, exist_ok=True)
    held, path = tempfile.mkstemp(".jsonl", time.strftime("%Y-%m-%dT%H%M%S-"), folder())
    with suppress(OSError):  # A file system without locks: nothing is pruned there either.
        fcntl.flock(held, fcntl.LOCK_SH)
    _prune()
    os.environ[OWN_LOG] = path
    return path


def latest() -> str | None:
    """The log of the shell that this process runs in, or else the one written last."""
    if os.path.isfile(own := os.environ.get(OWN_LOG, "")):
        return own
    return next((str(path) for path, _ in _newest_first()), None)


def _newest_first() -> list[tuple[Path, os.stat_result]]:
    logs = []
    for path in folder().glob("????-??-??T??????-*.jsonl"):
        with suppress(FileNotFoundError):  # Another shell is pruning.
            logs.append((path, path.stat()))
    return sorted(logs, key=lambda log: log[1].st_mtime_ns, reverse=True)


def _prune() -> None:
    """The new log and the one before it stay whatever their size."""
    size = 0
    for rank, (path, status) in enumerate(_newest_first()):
        size += status.st_size
        if rank >= KEPT_LOGS or (size > KEPT_BYTES and rank > 1):
            with suppress(OSError), path.open("r+b") as log:
                fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()
                size -= status.st_size
