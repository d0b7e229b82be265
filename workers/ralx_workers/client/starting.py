"""Starting a session's server, so that it has nothing of the process that started it. Client, any thread."""

import fcntl
import os
import select
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from ralx_workers import system
from ralx_workers.port import Refused
from ralx_workers.wire.session_folder import SessionFolder, open_private

# Descriptor 3 is the pipe to the starter, and 4 is the starters' lock. The first process forks the server,
# and then waits to be killed, or for the starter or the server to die.
_BOOT = (
    "import gc, os, select, sys; gc.disable(); "
    "[os.closerange(n, n + 1) for n in map(int, os.listdir('/proc/self/fd')) if n > 4]; "
    "os.chdir('/'); os.setsid(); gone = select.poll(); gone.register(3, 0); "
    "watched, held = os.pipe(); "
    "os.fork() and (os.close(held), gone.register(watched, 0), gone.poll(), os._exit(0)); "
    "os.close(watched); gone.poll(0) or os.write(3, b'+'); "
    "cut = sys.argv.index('--'); sys.path[:] = sys.argv[cut + 1:]; "
    "from ralx_workers.server.main import main; main(3, 4, *sys.argv[1:cut])"
)
_KEPT_VARIABLES = (
    *("HOME", "PATH", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE", "LOCPATH", "LD_LIBRARY_PATH"),
    *("PYTHONHOME", "PYTHONPLATLIBDIR", "PYTHONUSERBASE", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX"),
    *("XDG_STATE_HOME", "_RALX_LANDLOCK_ABI"),
)
"""Every job's process is a fork of one that has these. A job brings its own variables."""

_MOST_ERRORS = 64 << 10


def start_server(
    folder: SessionFolder, directory: int, lock: int, version: str, preload: Sequence[str], patience: float
) -> None:
    """Return once it listens. It shares `lock`, so no second one starts even if this process dies."""
    if not sys.executable:
        raise Refused("sys.executable names no Python to start")
    with ExitStack() as stack:
        stack.callback(os.close, errors := open_private("server.err", os.O_RDWR | os.O_APPEND, directory))
        if (known := os.fstat(errors).st_size) > _MOST_ERRORS:
            os.ftruncate(errors, known := 0)
        report, far = os.pipe()
        stack.callback(os.close, report)
        with system.closing_fd(far):
            parent = _spawn(folder, [version, *preload], {2: errors, 3: far, 4: lock})
        try:
            said = _read(report, 1, patience)
        finally:
            _end(parent)
        if said:
            said = _read(report, 4096, patience)
        if said is None:
            raise Refused(f"its server did not start within {patience:g} seconds; see {folder.errors}")
        if not said:
            last = os.pread(errors, _MOST_ERRORS, known).strip().rpartition(b"\n")[2]
            if not last:
                raise ConnectionResetError  # It was killed, so another may do better.
            raise Refused(f"its server could not start: {last.decode(errors='replace')}; see {folder.errors}")
        if said != b"ready":
            raise Refused(said.decode(errors="replace"))


def _spawn(folder: SessionFolder, arguments: list[str], fds: dict[int, int]) -> int:
    # Python ignores the first option, which is there for `ps`. A relative entry would mean a file in `/`.
    python = [sys.executable, "-X", f"ralx-server={folder.name}", "-X", f"utf8={sys.flags.utf8_mode}", "-P"]
    python += ["-E"] * sys.flags.ignore_environment + ["-s"] * sys.flags.no_user_site
    path = [entry for entry in sys.path if isinstance(entry, str) and os.path.isabs(entry)]
    with ExitStack() as stack:
        moves = []
        for number, fd in fds.items():
            stack.callback(os.close, clear := fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, max(fds) + 1))
            moves.append((os.POSIX_SPAWN_DUP2, clear, number))
        return os.posix_spawn(
            sys.executable,
            [*python, "-c", _BOOT, folder.path, *arguments, "--", *path],
            {name: value for name in _KEPT_VARIABLES if (value := os.environ.get(name)) is not None},
            file_actions=[
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDWR, 0),
                (os.POSIX_SPAWN_DUP2, 0, 1),
                *moves,
            ],
            setsigmask=signal.valid_signals(),
        )


def _read(pipe: int, size: int, patience: float) -> bytes | None:
    poller = select.poll()
    poller.register(pipe, select.POLLIN)
    return os.read(pipe, size) if poller.poll(patience * 1000) else None


def _end(parent: int) -> None:
    """The program may reap children that it does not know, so this one may be gone."""
    with system.adopting_nobody(), suppress(ChildProcessError, ProcessLookupError):
        if not os.waitpid(parent, os.WNOHANG)[0]:
            os.kill(parent, signal.SIGKILL)
            os.waitpid(parent, 0)
