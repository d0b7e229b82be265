"""The network of a Python callable. Its worker runs this, while it confines itself one grant at a time."""

import os

from ralx_workers.sandbox.network.client import Gateway, Route, lists_in, proxy_variables, without_hosts
from ralx_workers.sandbox.network.requests import text_of
from ralx_workers.sandbox.network.variables import is_for_a_proxy
from ralx_workers.sandbox.policy import Grant, Unenforceable
from ralx_workers.system import erase_initial_variables


class CallableNetwork:
    """The worker keeps its socket to the gateway, which from then on only narrows what it has allowed."""

    def __init__(self, name: str) -> None:
        self._gateway = Gateway(name)
        self.proxy: dict[str, str] | None = None
        """As `Route.proxy`, for all the grants so far."""
        self.keep: list[int] = []
        """The descriptors that must stay open."""

    def route(self, grant: Grant, *, again: bool, is_offline: bool) -> Route:
        """What to enforce for the next grant that has `hosts`. The namespaces are the caller's to close."""
        if is_offline:
            return Route(without_hosts(grant))
        if not again:
            route = self._gateway.route(grant, "narrow")
            erase_initial_variables({*map(os.fsencode, filter(is_for_a_proxy, os.environ))})
            self.proxy, self.keep = route.proxy, [self._gateway.keep_only_socket()]
            return route
        if self.proxy is None:
            raise Unenforceable(
                "a confined callable cannot move what it spawns into the session's private network: "
                "put `loopback` or the hosts in the outermost spawn's capabilities, or use `offline`"
            )
        try:
            self.proxy = proxy_variables(self._gateway.ask("narrow", text_of(lists_in(grant))), "callable")
        except OSError:
            raise Unenforceable("the gateway to the session's network ended unexpectedly") from None
        return Route(without_hosts(grant))
