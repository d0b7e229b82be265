"""The relay is the process that an MCP client starts. It holds the client's pipes, and runs no script.

The server is its child, in a session with no terminal. They talk over a socket, because a script cannot open
that through a path such as /dev/stdout or /dev/fd/3. If either is killed, the other ends every descendant.
"""

import os
import signal
import socket
from contextlib import suppress
from threading import Thread

from ralx.cli.process import continue_in_child, end_descendants
from ralx.cli.signals import STOP_SIGNALS
from ralx.runtime.process.streams import FileSink, chunks, ready
from ralx_workers import GRACE, Cancellation, Cancelled, Cause, system

_CLOSE_TIMEOUT = 3 * GRACE
"""How long the server may take to close: one grace period for its run, one for its workers, and one spare."""


def fork_server() -> socket.socket:
    """Returns only in the server, with its socket to the relay. The caller must have one thread."""
    relay_end, server_end = socket.socketpair()
    system.become_subreaper()
    continue_in_child(lambda server: _relay(server, relay_end, server_end), STOP_SIGNALS)
    relay_end.close()
    os.setsid()
    system.become_subreaper()
    with open(os.devnull, "r+b") as null:
        os.dup2(null.fileno(), 0)
        os.dup2(null.fileno(), 1)
    return server_end


def _relay(server: int, connection: socket.socket, server_end: socket.socket) -> int:
    server_end.close()
    gone = Cancellation()
    left, ended = gone.fileno(), system.open_process(server)

    def copy(source: int, target: int) -> None:
        sink, scope = FileSink(target), Cancellation()
        with suppress(OSError, Cancelled):
            for chunk in chunks(source, scope):
                sink.write(chunk, scope)
        gone.cancel(Cause.READER_GONE)

    # These threads inherit the blocked signals, so every signal goes to the main thread.
    system.start_thread(Thread(target=copy, args=(0, connection.fileno()), daemon=True))
    replies = Thread(target=copy, args=(connection.fileno(), 1), daemon=True)
    system.start_thread(replies)
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: gone.cancel(Cause.TERMINATED))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    ready(left, ended)
    connection.shutdown(socket.SHUT_WR)
    if not ready(ended, timeout=_CLOSE_TIMEOUT):
        os.kill(server, signal.SIGKILL)
    _, status = os.waitpid(server, 0)
    end_descendants()
    replies.join(GRACE)
    return status
