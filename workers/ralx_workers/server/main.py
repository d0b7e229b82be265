"""The start of a session's server, which `client/starting.py` has put in a session of its own."""

import fcntl
import gc
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from ralx_workers import system
from ralx_workers.port import Refused
from ralx_workers.server.server import Server
from ralx_workers.wire.pickling import describe_fault
from ralx_workers.wire.session_folder import SessionFolder, open_private

_PATIENCE = 15.0
"""For the last server, which stops listening before it ends its jobs and closes the journal."""


def main(report: int, start_lock: int, path: str, version: str, *preload: str) -> NoReturn:
    """`report` is a pipe to the starter, who may be dead. `start_lock` keeps other starters waiting."""
    for fd in (report, start_lock):
        os.set_inheritable(fd, False)
    _reset_signals()
    system.name_as_server()
    system.fit_to_stack()
    folder = SessionFolder(path)
    try:
        with folder.opened() as lent:
            directory = os.dup(lent)
        _lock_for_life(folder, directory)
        server = Server(folder, directory, version, preload)
    except (Refused, OSError) as fault:
        _report(report, start_lock, str(fault) if isinstance(fault, Refused) else describe_fault(fault))
        os._exit(1)
    _report(report, start_lock, "ready")
    gc.freeze()
    gc.enable()
    try:
        server.run()
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)


def _reset_signals() -> None:
    """Undo whatever the starter ignored. All are blocked until now."""
    ignored = (signal.SIGHUP, signal.SIGPIPE, signal.SIGXFSZ)
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_IGN if number in ignored else signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _lock_for_life(folder: SessionFolder, directory: int) -> None:
    lock = open_private("server.lock", os.O_RDWR, directory)
    if not system.lock_within(lock, _PATIENCE):
        holder = os.pread(lock, 20, 0).strip()
        pid = f" (pid {int(holder)})" if holder.isdigit() else ""
        raise Refused(
            f"an earlier server{pid} still runs, but no longer listens at {folder.socket}; "
            "wait for its jobs to end, or kill it"
        )
    with suppress(OSError):  # The disk may be full.
        os.pwrite(lock, b"%-19d\n" % os.getpid(), 0)


def _report(report: int, start_lock: int, text: str) -> None:
    fcntl.flock(start_lock, fcntl.LOCK_UN)  # Closing is not enough while the starter has it open.
    os.close(start_lock)
    with suppress(BrokenPipeError):
        os.write(report, text.encode(errors="backslashreplace")[:4000])
    os.close(report)
