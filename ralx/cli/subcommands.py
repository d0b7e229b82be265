"""The subcommands, and how a click command is run. Only the one that is asked for is imported."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import click

SUBCOMMANDS = {
    "agent": ("ralx.cli.agent", "Talk to a model that works in ral, and is woken by its workers."),
    "ci": ("ralx.cli.ci", "Run scripts, or folders of them, as a CI job."),
    "doctor": ("ralx.cli.doctor", "Check that ralx works on this machine, and what its sandbox can enforce."),
    "job": ("ralx.cli.job", "Run jobs that outlive the terminal, and hear of each once, in any shell."),
    "log": ("ralx.cli.log", "Replay a session's event log, or draw its workers' timeline."),
    "lsp": ("ralx.cli.lsp", "Serve an editor with diagnostics, types and completion, over LSP."),
    "mcp": ("ralx.cli.mcp", "Serve a session to the agent that you already use, over MCP."),
}
"""Each subcommand's module and summary. The module has a click command of that name, and loads on use."""


def subcommand(name: str) -> "click.Command":
    command: click.Command = getattr(import_module(SUBCOMMANDS[name][0]), name)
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
