"""A task on a machine that lacks its directory. It may compute, but no relative path may lead anywhere."""

import errno
import os
import sys
from typing import Any

from ralx_workers import system

_missing: tuple[str, str] | None = None
"""The directory, and why it cannot be entered."""
_PATH_IN_EVENT = {"os.listdir": 0, "os.scandir": 0, "subprocess.Popen": 2, "os.system": None}
"""These would succeed in a directory that has been removed. Each has the place of its directory."""


def enter(directory: str) -> None:
    """Enter the directory, or else one that no longer exists."""
    global _missing
    try:
        os.chdir(directory)
    except OSError as fault:
        import threading

        _missing = directory, fault.strerror or ""
        # A thread's folder goes with it. Unlike a temporary one, it needs no grant, and `..` is not writable.
        system.start_thread(thread := threading.Thread(target=os.chdir, args=("/proc/thread-self",)))
        thread.join()
        while os.path.exists("stat"):
            os.sched_yield()
        sys.addaudithook(_refuse)


def wanted() -> str | None:
    """The missing directory, unless the task has since moved to another."""
    return _missing[0] if _missing and os.stat(".").st_dev == os.stat("/proc").st_dev else None


def cause_of(fault: FileNotFoundError) -> str | None:
    return _cause() if wanted() and _is_relative(fault.filename) and fault.strerror != _cause() else None


def _cause() -> str:
    assert _missing is not None
    return "the working directory {} is missing on this machine ({})".format(*_missing)


def _is_relative(path: Any) -> bool:
    return path is None or (isinstance(path, str | bytes | os.PathLike) and not os.path.isabs(path))


def _refuse(event: str, args: tuple[Any, ...]) -> None:
    if event in _PATH_IN_EVENT:
        place = _PATH_IN_EVENT[event]
        if _is_relative(None if place is None else args[place]) and wanted():
            raise FileNotFoundError(errno.ENOENT, _cause())
