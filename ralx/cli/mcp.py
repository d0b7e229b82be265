"""`ralx mcp`: one session, served to an MCP client over standard input and output."""

from functools import partial

import click

from ralx.cli.mcp_relay import fork_server
from ralx.cli.messages import needing_extra
from ralx.cli.process import owning_children
from ralx.cli.session_flags import SessionFlags, with_session_flags, with_session_name
from ralx.cli.signals import STOP_SIGNALS
from ralx.ui.terminal import Terminal
from ralx_workers import system


@click.command()
@with_session_name
@with_session_flags
def mcp(session_flags: SessionFlags) -> int:
    """Serve a ral session over standard input and output, with the tools ral, wait, jobs, cancel and guide.

    An MCP client starts this. Commands run under the workspace profile unless --capabilities says otherwise.
    """
    flags = session_flags.confined_by_default()
    try:
        system.require_pidfd()
    except system.Unsupported as lack:
        Terminal().warn(f"cannot start the server: {lack.strerror}")
        return 1
    if flags.session is None:
        connection = fork_server()
    else:
        from ralx.host.named import keep_server

        # Started after the fork, it would become the relay's child, and a client may kill that whole tree.
        with keep_server(flags.session):
            connection = fork_server()
    with needing_extra("mcp", "version 2 of the MCP SDK"):
        from ralx.agent.mcp.server import serve
        from ralx.agent.mcp.tools import Pace
    import asyncio

    with owning_children(None):  # The server opens and closes its own session.
        asyncio.run(
            serve(connection, partial(flags.open, sees_all=True), flags.confinement(), STOP_SIGNALS, Pace())
        )
    return 0
