"""The process that the client starts. It holds the client's pipes, and runs no script.

The server is its child, in a session with no terminal, and speaks through a socket, which no path such as
/dev/stdout or /dev/fd/3 can open. Whichever of the two is killed, the other ends all that was started.
"""

import os
import signal
import socket
from contextlib import suppress
from threading import Thread

from ralx.host.session import GRACE
from ralx.runtime.process.streams import FileSink, chunks, ready
from ralx_workers import Cancellation, Cancelled, Cause
from ralx_workers.system import become_subreaper, sweep

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
"""Each means that the client has gone."""

_PATIENCE = 3 * GRACE
"""The server's time to close: a grace for its run, one for its workers, and one to spare."""


def fork_server() -> socket.socket:
    """Returns only in the server, with its line to the client. The caller must have one thread."""
    near, far = socket.socketpair()
    become_subreaper()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    if server := os.fork():
        far.close()
        os._exit(_keep(server, near))
    near.close()
    os.setsid()
    become_subreaper()
    with open(os.devnull, "r+b") as null:
        os.dup2(null.fileno(), 0)
        os.dup2(null.fileno(), 1)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return far


def _keep(server: int, line: socket.socket) -> int:
    gone = Cancellation()
    left, ended = gone.fileno(), os.pidfd_open(server)

    def relay(source: int, target: int) -> None:
        sink, scope = FileSink(target), Cancellation()
        with suppress(OSError, Cancelled):
            for chunk in chunks(source, scope):
                sink.write(chunk, scope)
        gone.cancel(Cause.READER_GONE)

    # These inherit the blocked signals, so that each one wakes the main thread.
    Thread(target=relay, args=(0, line.fileno()), daemon=True).start()
    replies = Thread(target=relay, args=(line.fileno(), 1), daemon=True)
    replies.start()
    for number in SIGNALS:
        signal.signal(number, lambda *_: gone.cancel(Cause.TERMINATED))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)

    ready(left, ended)
    line.shutdown(socket.SHUT_WR)
    if not ready(ended, timeout=_PATIENCE):
        os.kill(server, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(server, 0)[1])
    sweep(os.getpid())
    replies.join(GRACE)
    return code if code >= 0 else 128 - code
