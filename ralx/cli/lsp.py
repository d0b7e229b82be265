"""`ralx lsp`: the language server, over standard input and output."""

import click

from ralx.cli.messages import needing_extra
from ralx.host.config import SessionConfig, starting_shell
from ralx.host.session import HostSession
from ralx.ui.terminal import Terminal


@click.command()
@click.option("--stdio", is_flag=True, expose_value=False, help="The only transport. Some editors pass this.")
def lsp() -> int:
    """Serve an editor over standard input and output, with diagnostics, types, definitions and completion.

    An editor starts this. It never runs a script.
    """
    with needing_extra("lsp", "pygls"):
        from ralx.lsp.server import serve
    session = HostSession(Terminal(), SessionConfig(starting_shell()))
    try:
        return serve(session)
    finally:
        session.close(deliver=False)
