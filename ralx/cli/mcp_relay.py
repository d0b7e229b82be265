"""The process that the client starts. It holds the client's pipes, and runs no script.

The server is its child, in a session with no terminal, and speaks through a socket, which no path such as
/dev/stdout or /dev/fd/3 can open. Whichever of the two is killed, the other ends all that was started.
"""

import os
import signal
import socket
from contextlib import suppress
from threading import Thread

from ralx.cli.process import continue_in_child, end_descendants
from ralx.cli.signals import STOP_SIGNALS
from ralx.host.session import GRACE
from ralx.runtime.process.streams import FileSink, chunks, ready
from ralx_workers import Cancellation, Cancelled, Cause, system

_PATIENCE = 3 * GRACE
"""The server's time to close: a grace for its run, one for its workers, and one to spare."""


def fork_server() -> socket.socket:
    """Returns only in the server, with its line to the client. The caller must have one thread."""
    near, far = socket.socketpair()
    system.become_subreaper()
    continue_in_child(lambda server: _relay(server, near, far), STOP_SIGNALS)
    near.close()
    os.setsid()
    system.become_subreaper()
    with open(os.devnull, "r+b") as null:
        os.dup2(null.fileno(), 0)
        os.dup2(null.fileno(), 1)
    return far


def _relay(server: int, line: socket.socket, far: socket.socket) -> int:
    far.close()
    gone = Cancellation()
    left, ended = gone.fileno(), system.open_process(server)

    def copy(source: int, target: int) -> None:
        sink, scope = FileSink(target), Cancellation()
        with suppress(OSError, Cancelled):
            for chunk in chunks(source, scope):
                sink.write(chunk, scope)
        gone.cancel(Cause.READER_GONE)

    # These inherit the blocked signals, so that each one wakes the main thread.
    Thread(target=copy, args=(0, line.fileno()), daemon=True).start()
    replies = Thread(target=copy, args=(line.fileno(), 1), daemon=True)
    replies.start()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: gone.cancel(Cause.TERMINATED))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    ready(left, ended)
    line.shutdown(socket.SHUT_WR)
    if not ready(ended, timeout=_PATIENCE):
        os.kill(server, signal.SIGKILL)
    _, status = os.waitpid(server, 0)
    end_descendants()
    replies.join(GRACE)
    return status
