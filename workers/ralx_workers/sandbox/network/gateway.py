"""The gateway: a process outside the sandbox that holds a session's network for one host or worker.

It also runs that owner's proxy, once a command needs it. It ends when its socket to the owner closes.
Requests are words of text, since the owner may be a confined callable.
"""

import os
import resource
import select
import socket
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

from ralx_workers.sandbox.network import meeting
from ralx_workers.sandbox.network.requests import LONGEST, lists_of
from ralx_workers.sandbox.policy import Unenforceable
from ralx_workers.sandbox.side_process import only_owner
from ralx_workers.system import receive

if TYPE_CHECKING:
    from ralx_workers.sandbox.network.proxy import Proxy


def main() -> NoReturn:
    """It starts with every signal blocked, so that it outlasts the cleanups of a cancelled worker."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    owner = only_owner()
    name, kept = receive(owner, LONGEST)
    try:
        member = meeting.enter(os.fsdecode(name), kept)
    except (Unenforceable, OSError) as error:
        owner.send(os.fsencode(str(error)))
    else:
        socket.send_fds(owner, [b"+"], member.fds)
        _Gateway(member).serve(owner)
    os._exit(0)


class _Gateway:
    def __init__(self, member: meeting.Member) -> None:
        self._member = member
        self._proxy: Proxy | None = None
        self._bounds: tuple[tuple[str, ...], ...] = ()
        """The lists that a `narrow` has put on everything that is asked for later."""

    def serve(self, owner: socket.socket) -> None:
        with suppress(ConnectionError):
            while True:
                if owner not in select.select([owner, self._member.listener], [], [])[0]:
                    self._member.welcome()
                elif request := owner.recv(LONGEST):
                    number, _, rest = request.decode("ascii", "replace").partition(" ")
                    try:
                        answer = f"+{self._answer(*rest.partition(' ')[::2])}"
                    except (Unenforceable, OSError, RuntimeError, ValueError) as error:
                        answer = f"-{error}"
                    owner.send(f"{number} {answer}".encode(errors="replace"))
                else:
                    break
        if self._proxy is not None:
            self._proxy.close()

    def _answer(self, verb: str, argument: str) -> str:
        if verb == "refused":
            return " ".join(self._proxy.passes.refused(argument) if self._proxy else ())
        lists = tuple(dict.fromkeys(self._bounds + lists_of(argument)))
        if verb == "narrow":
            self._bounds = lists
            if self._proxy is not None:
                self._proxy.passes.revoke_all()
        if not any(lists):
            return ""
        from ralx_workers.sandbox.network import hosts, proxy

        self._proxy = self._proxy or proxy.Proxy(self._member.fds)
        is_local = any(map(hosts.has_loopback, lists))
        return f"{self._proxy.port} {self._proxy.passes.issue(lists)} {is_local:d}"
