"""The subcommands, and how a click command is run. Only the one that is asked for is imported."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import click

SUBCOMMANDS = {
    "agent": "Talk to a model that works in ral, and is woken by its workers.",
    "ci": "Run scripts, or folders of them, as a CI job.",
    "doctor": "Check that ralx works on this machine, and what its sandbox can enforce.",
    "job": "Run jobs that outlive the terminal, and hear of each once, in any shell.",
    "log": "Replay a session's event log, or draw its workers' timeline.",
    "lsp": "Serve an editor with diagnostics, types and completion, over LSP.",
    "mcp": "Serve a session to the agent that you already use, over MCP.",
}
"""Each one's summary. The module of that name has a click command of that name, and loads on use."""


def subcommand(name: str) -> "click.Command":
    command: click.Command = getattr(import_module(f"ralx.cli.{name}"), name)
    return command


def invoke(command: "click.Command", argv: list[str], name: str, **settings: Any) -> int:
    from click import ClickException

    try:
        status: int | None = command.main(
            argv, name, standalone_mode=False, help_option_names=["-h", "--help"], **settings
        )
    except ClickException as error:
        error.show()
        return error.exit_code
    return status or 0
