"""Servers on the machine's loopback, and programs that serve and fetch inside a session's network."""

import socket
import sys
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler
from threading import Thread

PYTHON = f"{sys.executable} -I -S"

SERVE = """
import socket, sys
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
while True:
    with listener.accept()[0] as client:
        client.recv(4096)
        client.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\ninside\\n")
"""
"""A program that answers `inside` on the port that it is given."""


@contextmanager
def serving(attend):
    """Call `attend(socket)` for each connection, on a thread. Yields the port."""
    threads = []

    def one(client):
        with client, suppress(ConnectionError):
            client.settimeout(15)
            attend(client)

    def accept():
        with suppress(OSError):
            while True:
                threads.append(Thread(target=one, args=(listener.accept()[0],)))
                threads[-1].start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (accepting := Thread(target=accept)).start()
        try:
            yield listener.getsockname()[1]
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            accepting.join()
            for thread in threads:
                thread.join()


class _Files(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def serving_files(folder):
    return serving(partial(_Files, client_address=("", 0), server=None, directory=str(folder)))


def read_until(link, end=b"\r\n\r\n"):
    """Not a byte more. With no `end`, all that comes."""
    data = b""
    while not (end and data.endswith(end)) and (part := link.recv(1 if end else 2**16)):
        data += part
    return data


def upstream_proxy(heard):
    """It notes each head, and answers `upstream` itself, inside a tunnel too."""

    def attend(link):
        heard.append(head := read_until(link).decode())
        if head.startswith("CONNECT"):
            link.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            read_until(link)
        link.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nupstream\n")

    return serving(attend)
