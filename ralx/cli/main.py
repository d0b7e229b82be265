"""The entry point. It sets up the process, and makes sure that no Python traceback reaches the user.

Until `main` runs, Ctrl-C gives Python's own traceback. So this module imports only what is already loaded.
"""

import gc
import os
import sys


def main() -> None:
    """It does not return."""
    try:
        status = _run()
    except KeyboardInterrupt:
        status = 130
    except Exception as fault:
        status = _report(fault)
    if broker := sys.modules.get("ralx_workers.sandbox.broker.loop"):
        broker.hand_over()
    # Everything is written unbuffered and closed by now, so the interpreter's slow teardown is skipped.
    os._exit(status)


def _run() -> int:
    # Start-up and checking make many objects and no garbage.
    gc.set_threshold(50_000, 10, 10)
    import signal

    # Until something is running that needs cleaning up, Ctrl-C just ends the process.
    signal.signal(signal.SIGINT, lambda *_: os._exit(130))
    signal.signal(signal.SIGTERM, lambda *_: os._exit(143))
    if os.geteuid() != os.getuid():
        os.write(2, b"ralx: refusing to run setuid: the real and effective user ids differ\n")
        return 1
    if request := os.environ.get("_RALX_COMPLETE"):
        from ralx.cli.own_completion import answer

        return answer(request)
    argv = _with_subcommand_first(sys.argv[1:])
    # If a standard stream is closed, the next file to be opened would get its descriptor.
    # For `ralx job` a write to it must still fail, or a notice would count as shown.
    is_job = argv[:1] == ["job"]
    for fd in (0, 1, 2):
        try:
            os.fstat(fd)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDONLY if is_job else os.O_RDWR), True)
    _undo_locale_coercion()
    from ralx_workers import system

    system.fit_to_stack()
    if is_job:
        from ralx.cli.early_server import start_early

        start_early(argv[1:])
    from ralx.cli import early_launcher
    from ralx.cli.subcommands import SUBCOMMANDS, invoke, subcommand

    if argv and argv[0] in SUBCOMMANDS:
        return invoke(subcommand(argv[0]), argv[1:], f"ralx {argv[0]}")
    with early_launcher.for_script(argv):
        from ralx.cli.options import run

        return run(argv)


def _with_subcommand_first(argv: list[str]) -> list[str]:
    """`ralx --session work mcp` is `ralx mcp --session work`, and not a script named `mcp`."""
    at = 0
    while argv[at:] and argv[at].partition("=")[0] in ("--session", "--cluster", "--lost-after"):
        at += 1 if "=" in argv[at] else 2
    if argv[at:] and argv[at] in ("agent", "ci", "job", "mcp"):
        return [argv[at], *argv[:at], *argv[at + 1 :]]
    return argv


def _report(fault: Exception) -> int:
    """Nothing is imported here, since memory or descriptors may have run out."""
    status, executor = 1, sys.modules.get("ralx_workers")
    if isinstance(fault, MemoryError):
        why = "out of memory"
    elif executor is not None and executor.shortage(fault):
        why = executor.shortage(fault)
    elif isinstance(fault, OSError) and fault.strerror:
        why = f"{fault.filename}: {fault.strerror}" if fault.filename else fault.strerror
    elif executor is not None and isinstance(fault, executor.Refused):
        why = str(fault)
    elif executor is not None and isinstance(fault, executor.ExecutorFault):
        status, why = 70, str(fault)
    else:
        status, why = 70, f"internal error, please report it: {fault!a}"
    if executor is not None:
        why = executor.visible(why)
    try:  # noqa: SIM105
        os.write(2, f"ralx: {why}\n".encode(errors="backslashreplace"))
    except OSError:
        pass
    return status


def _undo_locale_coercion() -> None:
    """In the C locale Python sets `LC_CTYPE` for itself (PEP 538), and every command would inherit it."""
    if "LC_CTYPE" not in os.environ:
        return
    from contextlib import suppress

    from ralx_workers import system

    with suppress(OSError):
        inherited = system.initial_environment()
        del os.environb[b"LC_CTYPE"]
        if b"LC_CTYPE" in inherited:
            os.environb[b"LC_CTYPE"] = inherited[b"LC_CTYPE"]
