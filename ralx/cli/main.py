"""The entry point. It sets up the process, and makes sure that no Python traceback reaches the user."""

import gc
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn


def main() -> NoReturn:
    if os.geteuid() != os.getuid():
        os.write(2, b"ralx: refusing to run setuid: the real and effective user ids differ\n")
        os._exit(1)
    # Until something is running that needs cleaning up, Ctrl-C just ends the process.
    signal.signal(signal.SIGINT, lambda *_: os._exit(130))
    signal.signal(signal.SIGTERM, lambda *_: os._exit(143))
    # If a standard stream is closed, the next file to be opened would get its descriptor.
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)
    sys.setrecursionlimit(10_000)
    # Start-up and checking make many objects and no garbage.
    gc.set_threshold(50_000, 10, 10)
    try:
        _undo_locale_coercion()
        from ralx.cli.options import run

        status = run(sys.argv[1:])
    except Exception as fault:
        from ralx_workers import ExecutorFault

        why = fault if isinstance(fault, ExecutorFault) else f"internal error, please report it: {fault!a}"
        os.write(2, f"ralx: {why}\n".encode(errors="backslashreplace"))
        status = 70
    # Everything is written unbuffered and closed by now, so the interpreter's slow teardown is skipped.
    os._exit(status)


def _undo_locale_coercion() -> None:
    """In the C locale Python sets `LC_CTYPE` for itself (PEP 538), and every command would inherit it."""
    if "LC_CTYPE" not in os.environ:
        return
    from ralx_workers import system

    with suppress(OSError):
        inherited = system.initial_environment()
        del os.environb[b"LC_CTYPE"]
        if b"LC_CTYPE" in inherited:
            os.environb[b"LC_CTYPE"] = inherited[b"LC_CTYPE"]
