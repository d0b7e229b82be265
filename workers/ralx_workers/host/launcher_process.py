"""Starting a launcher's process. Host. A program that expects to spawn may do so ahead of its supervisor."""

import os
import resource
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from signal import SIGKILL

from ralx_workers import system
from ralx_workers.wire.joined_flags import JoinedFlags
from ralx_workers.wire.launcher_messages import Settings, to_packet
from ralx_workers.wire.pickling import search_path

_BOOT = (
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[1:]; "  # Imports make little garbage.
    "from ralx_workers.launcher.keeper import main; main()"
)
_HASH_SEED = str(int.from_bytes(os.urandom(4)) or 1)
"""For all of a program's launchers, so that a string has the same `hash` in every task, warm or not."""

_Started = tuple[subprocess.Popen[bytes], socket.socket]
"""The keeper, and the socket to the launcher."""

_early: list[tuple[object, JoinedFlags, _Started]] = []
"""The one that was started ahead, with all that it was started with."""


def start(
    settings: Settings, flags: JoinedFlags, environment: Mapping[str, str], more_path: Sequence[str] = ()
) -> _Started:
    """It raises `OSError`."""
    path = [*dict.fromkeys([*search_path(), *more_path])]
    if _early and _early[0][0] == (settings, environment, path) and flags.fd < 0:
        _, its_flags, started = _early.pop()
        flags.take_over(its_flags)
        return started
    system.require_for_workers()
    if not sys.executable:
        raise OSError("sys.executable names no Python to start")
    shared = flags.create()
    near, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with far, ExitStack() as undo:
        undo.enter_context(near)
        far.setblocking(True)
        with system.closing_fd(system.open_process(os.getpid())) as host:
            socket.send_fds(near, [to_packet(settings)], [shared, host])
        seed = {} if "PYTHONHASHSEED" in os.environ else {"PYTHONHASHSEED": _HASH_SEED}
        boot = f"import os; del os.environ['PYTHONHASHSEED']; {_BOOT}" if seed else _BOOT
        # -P keeps the cwd off the path. -u is there because a worker that is killed flushes nothing.
        keeper = subprocess.Popen(
            [sys.executable, *_interpreter_flags(), "-P", "-u", "-c", boot, *path],
            env={**environment, **seed},
            stdin=far.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        undo.pop_all()
    return keeper, near


@contextmanager
def starting_early(preload: Sequence[str]) -> Iterator[None]:
    """Start one now. Meanwhile, a supervisor that would start just the same one takes it instead."""
    settings = Settings([*preload], resource.getrlimit(resource.RLIMIT_NOFILE))
    flags, environment = JoinedFlags(), {**os.environ}
    with suppress(OSError):  # A spawn will try again, and say why it cannot.
        wanted = settings, environment, [*dict.fromkeys(search_path())]
        _early.append((wanted, flags, start(settings, flags, environment)))
    try:
        yield
    finally:
        flags.close()
        while _early:
            keeper, near = _early.pop()[2]
            if keeper.poll() is None:
                os.killpg(keeper.pid, SIGKILL)  # It has been asked for no worker.
            keeper.wait()
            near.setblocking(True)
            with near, suppress(OSError):
                while near.recv(4096):  # The launcher too has ended when this does.
                    pass


def _interpreter_flags() -> list[str]:
    """Such as -O and -X utf8, as `multiprocessing` passes them. Each task brings its own warning filters."""
    flags = vars(subprocess)["_args_from_interpreter_flags"]()
    return [flag for flag in flags if not flag.startswith("-W")]
