"""Starting a forker or a gateway: a bare Python that serves its owner over a socket. The owner runs this."""

import os
import signal
import socket
import sys

from ralx_workers.system import open_process

_PACKAGES = os.path.abspath(__file__).rsplit(os.sep, __name__.count(".") + 1)[0]


def start_side_process(module: str, kind: int = socket.SOCK_STREAM) -> tuple[socket.socket, int]:
    """Run a module's `main`, with every signal blocked. Give a socket to its stdin, and its pidfd."""
    near, far = socket.socketpair(type=kind)
    near.setblocking(True)
    # It may open any file, so -I and -S keep it from loading code from the environment or cwd.
    python = [sys.executable, "-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}"]
    boot = f"import sys; sys.path.append(sys.argv[1]); from {module} import main; main()"
    try:
        os.stat(os.devnull)  # `posix_spawn` would blame the program if it is missing.
        pid = os.posix_spawn(
            sys.executable,
            [*python, "-c", boot, _PACKAGES],
            os.environ,
            file_actions=[
                (os.POSIX_SPAWN_DUP2, far.fileno(), 0),
                (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
                (os.POSIX_SPAWN_DUP2, 1, 2),
            ],
            setsigmask=signal.valid_signals(),
        )
        return near, open_process(pid)
    except BaseException:
        near.close()
        raise
    finally:
        far.close()
