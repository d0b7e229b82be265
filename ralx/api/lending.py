"""Lending tasks what cannot be copied, such as a descriptor. The lender is whoever submits or spawns them.

A task's pickle holds a ticket: the address of the lender's socket, and a secret that names one loan.
Confined tasks are given none.
"""

import errno
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import TypeAlias

from ralx_workers import system

Ticket: TypeAlias = tuple[str, bytes]
Serve: TypeAlias = Callable[[Connection], None]
"""It has a thread of its own, for as long as one borrower stays connected."""

_NO_LENDER = "the process that lent this task a file, pipe, lock or log has exited or closed its session"
_SECRET_SIZE = 16
_PATIENCE = 2.0
"""Seconds for a borrower to say its secret, and for a thread to end at the close."""


class Lender:
    """Any thread may use it. Nothing is started until the first loan."""

    def __init__(self) -> None:
        self._loans: dict[bytes, Serve] = {}
        self._lock = threading.RLock()
        self._sockets: dict[threading.Thread, socket.socket] = {}
        self._address = ""
        self._pid = os.getpid()
        self._is_closed = False

    def lend(self, serve: Serve) -> Ticket:
        with self._lock:
            if not self._address:
                listener = socket.socket(socket.AF_UNIX)
                listener.bind(address := f"\0ralx-{os.urandom(12).hex()}")
                listener.listen(socket.SOMAXCONN)
                listener.setblocking(True)
                self._start(self._accept, listener)
                self._address = address
        self._loans[secret := os.urandom(_SECRET_SIZE)] = serve
        return self._address, secret

    def withdraw(self, ticket: Ticket) -> None:
        """It never blocks. Borrowers that are connected are still served."""
        self._loans.pop(ticket[1], None)

    def close(self) -> None:
        if os.getpid() != self._pid:
            return  # A fork shares the sockets with the process that still lends.
        self._is_closed = True
        self._loans.clear()
        for _ in range(2):  # The listener may have accepted one more.
            for thread, end in self._sockets.copy().items():
                with suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)
                if thread is not threading.current_thread() and thread.is_alive():
                    thread.join(_PATIENCE)

    def _start(self, work: Callable[[socket.socket], None], end: socket.socket) -> None:
        def run() -> None:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            try:
                with end, suppress(OSError, EOFError):
                    work(end)
            finally:
                del self._sockets[thread]

        self._sockets[thread := threading.Thread(target=run, name="ralx-lender", daemon=True)] = end
        try:
            system.start_thread(thread)
        except OSError:
            self._sockets.pop(thread).close()
            raise

    def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                end = listener.accept()[0]
            except OSError as fault:
                if fault.errno not in (errno.EMFILE, errno.ENFILE) or self._is_closed:
                    raise
                time.sleep(0.05)  # The borrower waits until a descriptor is free.
                continue
            with suppress(OSError):  # With no thread to spare, that borrower fails and the others go on.
                self._start(self._serve, end)

    def _serve(self, end: socket.socket) -> None:
        end.settimeout(_PATIENCE)
        if serve := self._loans.get(end.recv(_SECRET_SIZE)):
            end.setblocking(True)
            with Connection(os.dup(end.fileno())) as connection:
                connection.send_bytes(b"")
                serve(connection)


def borrow(ticket: Ticket) -> Connection:
    """In a task: connect to whatever serves that loan."""
    try:
        with socket.socket(socket.AF_UNIX) as end:
            end.setblocking(True)
            end.connect(ticket[0])
            end.sendall(ticket[1])
            connection = Connection(system.out_of_reach(end.detach()))
        connection.recv_bytes()
    except (ConnectionError, EOFError):
        raise ConnectionError(_NO_LENDER) from None
    return connection


class Line:
    """In a task: calls to one loan. Each thread of each process has a connection of its own."""

    def __init__(self, ticket: Ticket) -> None:
        self.ticket = ticket
        self._connections: dict[tuple[int, int], Connection] = {}

    def ask(self, request: bytes) -> bytes:
        caller = os.getpid(), threading.get_ident()
        # It is put back only after an answer, so an interrupt leaves none with an answer still to come.
        connection = self._connections.pop(caller, None) or borrow(self.ticket)
        try:
            connection.send_bytes(request)
            answer = connection.recv_bytes()
        except (ConnectionError, EOFError):
            connection.close()
            raise ConnectionError(_NO_LENDER) from None
        except BaseException:
            connection.close()
            raise
        self._connections[caller] = connection
        return answer

    def tell_all(self, request: bytes) -> None:
        """Send a request that has no answer on each of this process's idle connections."""
        for (pid, _), connection in self._connections.copy().items():
            if pid == os.getpid():
                with suppress(OSError):
                    connection.send_bytes(request)


def send_descriptor(connection: Connection, fd: int) -> None:
    with socket.socket(fileno=os.dup(connection.fileno())) as end:
        end.setblocking(True)  # A default timeout would have changed that for the connection too.
        reduction.sendfds(end, [fd])


class LentDescriptor:
    def __init__(self, ticket: Ticket) -> None:
        self._ticket = ticket

    def detach(self) -> int:
        with borrow(self._ticket) as connection, socket.socket(fileno=os.dup(connection.fileno())) as end:
            end.setblocking(True)
            fd = reduction.recvfds(end, 1)[0]
        os.set_inheritable(fd, False)
        return fd
