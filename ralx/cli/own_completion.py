"""Completes ralx's own command line for bash, zsh and fish, through click's protocol."""

import glob

import click
from click.shell_completion import CompletionItem, get_completion_class

from ralx.cli.options import command
from ralx.cli.subcommands import SUBCOMMANDS, subcommand


class _Root(click.Group):
    """`ralx` as click must see it. When it runs it is no group, since its first word may be a script."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name in SUBCOMMANDS:
            return subcommand(cmd_name)
        return click.Command(cmd_name, add_help_option=False)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        items = [
            CompletionItem(name, help=summary)
            for name, summary in SUBCOMMANDS.items()
            if name.startswith(incomplete)
        ]
        if items:  # A shell cannot be asked for its own list of files beside these.
            paths = [*glob.glob(f"{incomplete}*.ral"), *glob.glob(f"{incomplete}*/")]
            items += [CompletionItem(path) for path in sorted(paths) if path.isprintable()]
        return items + super().shell_complete(ctx, incomplete)


def answer(request: str) -> int:
    """Print a shell's completion script, or the completions that the script asks for."""
    shell, _, action = request.partition("_")
    if (kind := get_completion_class(shell)) is None or action not in ("source", "complete"):
        click.echo(
            f"ralx: _RALX_COMPLETE is {request!a}: use bash_source, zsh_source or fish_source", err=True
        )
        return 2
    root = _Root("ralx", params=[param for param in command.params if isinstance(param, click.Option)])
    completion = kind(root, {"help_option_names": ["-h", "--help"]}, "ralx", "_RALX_COMPLETE")
    if action == "source":
        click.echo(completion.source())
        return 0
    try:
        words, stem = completion.get_completion_args()
    except (KeyError, ValueError):
        click.echo("ralx: _RALX_COMPLETE is set, but not by a shell's completion: unset it", err=True)
        return 2
    items = completion.get_completions(words, stem)
    if not items and not stem.startswith("-"):
        items = [CompletionItem(stem, type="file")]
    click.echo("\n".join(map(completion.format_completion, items)))
    return 0
