"""An MCP server whose `Pace` is its first three arguments, so that no test waits for a minute."""

import asyncio
import sys

from ralx.cli.mcp_relay import fork_server
from ralx.cli.process import owning_children
from ralx.cli.signals import STOP_SIGNALS
from ralx.host.config import SessionConfig, starting_shell
from ralx.host.session import HostSession


def open_session(display, observers):
    return HostSession(display, SessionConfig(starting_shell()), observers)


if __name__ == "__main__":
    connection = fork_server()
    from ralx.agent.mcp.server import serve
    from ralx.agent.mcp.tools import Pace

    with owning_children(None):
        asyncio.run(serve(connection, open_session, "", STOP_SIGNALS, Pace(*map(float, sys.argv[1:4]))))
