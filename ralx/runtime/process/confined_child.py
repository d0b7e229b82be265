"""Starting a command under a grant. Only a script that uses a grant loads this."""

import os
from typing import TYPE_CHECKING

from ralx.runtime.context import Context
from ralx.runtime.errors import not_runnable
from ralx.runtime.process import orphans
from ralx.runtime.process.child import Child
from ralx_workers.sandbox import caches, placeholders
from ralx_workers.sandbox.forker import client
from ralx_workers.sandbox.policy import Unenforceable

if TYPE_CHECKING:
    from ralx_workers.sandbox.network.client import Route

orphans.helper_closers.append(client.close)
orphans.after_helpers.add(placeholders.release)


class ConfinedCommand(Child):
    """The forker starts it, but as a child of this process."""

    def __init__(
        self,
        cx: Context,
        path: str,
        argv: list[str],
        env: dict[str, str],
        stdout: int,
        stderr: int,
        group: int | None,
    ) -> None:
        env = env | caches.variables(cx.grant, env)
        stdin = os.open(os.devnull, os.O_RDWR) if cx.stdin is None else cx.stdin
        try:
            route = self._route = _route(cx)
            request = client.CommandRequest(cx.grant, path, argv, env, cx.cwd, group)
            if route is not None:
                request = request._replace(grant=route.grant, env=route.environment(env))
            with placeholders.held(cx.grant):
                self.pid = client.start(request, (stdin, stdout, stderr), route.namespaces if route else ())
        except Unenforceable as error:
            raise not_runnable(
                f"{argv[0]}: not started, because the grant cannot be enforced: {error}",
                "`ralx doctor` shows what this machine can enforce",
            ) from None
        finally:
            if cx.stdin is None:
                os.close(stdin)

    def refused_hosts(self) -> list[str]:
        """Each `host:port` that the proxy has refused to this command or its children, up to 20."""
        return self._route.refused_hosts() if self._route else []


def _route(cx: Context) -> "Route | None":
    if all(layer.hosts is None for layer in cx.grant):
        return None
    from ralx_workers.sandbox.network import client as gateways

    if not orphans.network_closers:
        orphans.network_closers.append(gateways.close)
    return gateways.route(cx.port.network, cx.grant)
