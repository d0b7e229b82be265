"""Getting a command or a callable into its session's network. The host or worker that owns it runs this.

The gateways are global, as a process's children are. There is one for each session that has needed it.
"""

import os
import select
import socket
from _thread import allocate_lock
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from ralx_workers.sandbox.network import variables
from ralx_workers.sandbox.network.requests import LONGEST, text_of
from ralx_workers.sandbox.policy import Grant, Unenforceable
from ralx_workers.sandbox.side_process import SideProcess
from ralx_workers.system import receive

_PATIENCE = 30.0
"""Longer than a gateway waits for another."""


class Route(NamedTuple):
    """How one command or callable reaches the network."""

    grant: Grant
    """What is left for the kernel to enforce."""
    namespaces: tuple[int, ...] = ()
    """These descriptors stay open until `close`."""
    proxy: dict[str, str] | None = None
    """The variables that name the proxy, or None if the network is not the session's."""
    gateway: "Gateway | None" = None
    command: str = ""

    def environment(self, env: dict[str, str]) -> dict[str, str]:
        return env if self.proxy is None else variables.replaced(env, self.proxy)

    def refused_hosts(self) -> list[str]:
        """Each `host:port`, in order. The proxy notes a refusal before it tells the command."""
        if self.gateway is not None and self.proxy:
            with suppress(OSError, Unenforceable):  # The gateway has ended, and they are lost.
                return self.gateway.ask("refused", self.command).split()
        return []


class Gateway:
    """One gateway at a time. If it is killed, the next takes over its network."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock, self._numbers = allocate_lock(), count()
        self._process: SideProcess | None = None
        self._namespaces: tuple[int, ...] = ()
        self._held: list[int] = []
        """All that it was ever given, since another thread may be about to use an earlier one."""

    def route(self, grant: Grant, verb: str = "open") -> Route:
        """Raises `Unenforceable`."""
        try:
            try:
                answer = self._open(verb, lists_in(grant))
            except ConnectionError:  # It was being killed.
                answer = self._open(verb, lists_in(grant))
        except OSError as error:
            why = error.strerror or "its gateway does not answer"
            raise Unenforceable(f"the session's private network could not be set up: {why}") from None
        command = os.urandom(6).hex()
        return Route(grant, self._namespaces, proxy_variables(answer, command), self, command)

    def _open(self, verb: str, lists: list[tuple[str, ...]]) -> str:
        self._ensure_running()
        return self.ask(verb, text_of(lists)) if any(lists) or verb == "narrow" else ""

    def ask(self, verb: str, argument: str) -> str:
        with self._lock:
            if (process := self._process) is None:
                raise ConnectionResetError
            number = str(next(self._numbers))
            if len(request := f"{number} {verb} {argument}".encode()) > LONGEST:
                raise Unenforceable(f"the lists of hosts are over {LONGEST // 1024} KiB long: use wildcards")
            with suppress(OSError):
                process.resume()
            process.socket.send(request, socket.MSG_NOSIGNAL)
            # The answer to a request that was interrupted may come first.
            while (answer := _text(process.socket.recv(LONGEST)).partition(" "))[0] != number:
                pass
        if answer[2].startswith("-"):
            raise Unenforceable(f"the proxy could not be started: {answer[2][1:]}")
        return answer[2][1:]

    def keep_only_socket(self) -> int:
        """For a worker that is about to close all else. Only `ask` works afterwards."""
        assert self._process is not None
        return self._process.keep_only_socket()

    def _ensure_running(self) -> None:
        with self._lock:
            if self._process is not None:
                hang_up = select.poll()
                hang_up.register(self._process.socket, 0)
                if not hang_up.poll(0):
                    return
                self._end()
            process = SideProcess("ralx_workers.sandbox.network.gateway", socket.SOCK_SEQPACKET)
            self._process = process
            try:
                process.socket.settimeout(_PATIENCE)
                socket.send_fds(process.socket, [os.fsencode(self._name)], self._namespaces)
                answer, fds = receive(process.socket, LONGEST)
                if not fds:
                    raise Unenforceable(_text(answer))
            except BaseException:
                self._end(kill=True)
                raise
            self._namespaces, self._held = tuple(fds), self._held + fds

    def _end(self, *, kill: bool = False) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.end(kill=kill)

    def close(self) -> None:
        with self._lock:
            self._end()
            self.disown()

    def disown(self) -> None:
        if self._process is not None:
            self._process.disown()
        while self._held:
            os.close(self._held.pop())
        self._process, self._namespaces = None, ()


def lists_in(grant: Grant) -> list[tuple[str, ...]]:
    return [layer.hosts for layer in grant if layer.hosts is not None]


def proxy_variables(answer: str, command: str) -> dict[str, str]:
    if not answer:
        return {}
    port, password, is_local = answer.split()
    return variables.naming(f"http://{command}:{password}@127.0.0.1:{port}", takes_loopback=is_local == "1")


def _text(message: bytes) -> str:
    if not message:
        raise ConnectionResetError(0, "its gateway ended unexpectedly")
    return os.fsdecode(message)


_gateways: dict[str, Gateway] = {}


def route(network: str, grant: Grant) -> Route:
    """For one command under a grant that has `hosts`. Raises `Unenforceable`."""
    if any(layer.offline for layer in grant):
        return Route(without_hosts(grant))
    return (_gateways.get(network) or _gateways.setdefault(network, Gateway(network))).route(grant)


def without_hosts(grant: Grant) -> Grant:
    return tuple(layer._replace(hosts=None) for layer in grant)


def close(network: str) -> None:
    """Let go of one session's network. Those of other sessions in this process go on."""
    if gateway := _gateways.pop(network, None):
        gateway.close()


def _disown() -> None:
    """A fork must neither keep its parent's gateways alive nor talk to them."""
    while _gateways:
        _gateways.popitem()[1].disown()


os.register_at_fork(after_in_child=_disown)
