"""`ralx mcp`: one session, served to an MCP client over standard input and output."""

import os

import click

from ralx.agent.mcp.relay import fork_server
from ralx.cli.script_run import complain
from ralx.cli.session_flags import SessionFlags, with_session_flags
from ralx.cli.signals import end_descendants
from ralx.runtime.process import orphans
from ralx_workers.system import children, kill_trees


@click.command()
@with_session_flags
def mcp(session_flags: SessionFlags) -> int:
    """Serve a ral session over standard input and output, with the tools ral, wait, jobs and cancel.

    An MCP client starts this. Commands run under the workspace profile unless --capabilities says otherwise.
    """
    flags = session_flags.confined_by_default()
    line = fork_server()
    try:
        from ralx.agent.mcp.server import serve
    except ImportError as error:
        if (error.name or "").startswith("ralx"):
            raise
        complain("ralx mcp needs version 2 of the MCP SDK: in ralx's clone, run pip install '.[mcp]'")
        return 2
    import asyncio

    orphans.adopt()
    try:
        asyncio.run(serve(line, flags.open, flags.ceiling))
    finally:
        kill_trees(set(children(os.getpid())))  # The run's thread has children of its own.
        end_descendants()
    return 0
