"""`ralx job`: the commands of a named session, and their options. Each imports what it needs when it runs."""

import functools
import os
from collections.abc import Callable
from typing import Any

import click

from ralx.cli.job.target import Target
from ralx.cli.output import write_out
from ralx.cli.shared_flags import DURATION, SIZE, load_grant, with_cluster_flags, with_confinement_flags
from ralx_workers import Refused

_SESSION = click.option(
    "--session", metavar="NAME", help="Use this session, and not RALX_SESSION's or `default`."
)
_MAX_WORKERS = click.option(
    "--max-workers",
    type=click.IntRange(1),
    metavar="N",
    help="From now on, the session runs at most N jobs at once. The others wait their turn.",
)
_CEILING = click.option(
    "--ceiling",
    type=DURATION,
    help="How long it and its workers may live. By default an hour, and a service for ever.",
)


def _with_target(command: Callable[..., int]) -> Callable[..., int]:
    """Give a command the session that it or its group names, as `target`."""

    @functools.wraps(command)
    def run(session: str | None, max_workers: int | None = None, **given: Any) -> int:
        group = click.get_current_context().find_root().params
        session = group["session"] if session is None else session
        for name in ("cluster", "lost_after"):
            if name in given and given[name] is None:
                given[name] = group[name]
        return command(Target(session, max_workers or group["max_workers"]), **given)

    return _SESSION(run)


@click.group(no_args_is_help=True)
@_SESSION
@_MAX_WORKERS
@with_cluster_flags
def job(**_: Any) -> None:
    """Run jobs that outlive the terminal, and hear once of how each ended, in any shell.

    \b
      eval "$(ralx job hook bash)"    # in .bashrc; also zsh and fish
      ralx job start --label build -- make -j8
      ralx job log build

    NAME is a job's id, or the label of the newest job that has it.
    """


@job.command(context_settings={"allow_interspersed_args": False}, short_help="Start a job, and print its id.")
@click.option("-c", "code", metavar="CODE", help="Run this ral code. Any further words are its `args`.")
@click.option("--label", metavar="TEXT", help="Its name. By default that is the start of the command.")
@click.option(
    "--needs",
    multiple=True,
    metavar="NAME",
    help="Start when this job has succeeded, and not at all if it fails. It may be repeated.",
)
@click.option("--timeout", type=DURATION, help="How long each attempt may run: 90s, 10m.")
@click.option(
    "--retries",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="How many more attempts may follow a failure.",
)
@click.option("--service", is_flag=True, help="It is meant to keep running, and takes no seat.")
@_CEILING
@click.option("--memory", type=SIZE, help="Kill it if its tree uses more: 512M, 2G.")
@with_confinement_flags
@with_cluster_flags
@_MAX_WORKERS
@_with_target
@click.argument("argv", nargs=-1, type=click.UNPROCESSED, metavar="[--] COMMAND [ARG]...")
def start(
    target: Target,
    argv: tuple[str, ...],
    code: str | None,
    label: str | None,
    needs: tuple[str, ...],
    **options: Any,
) -> int:
    """Start a job in this directory and environment, print its id, and return.

    The command gets its arguments as they are. For pipes or redirects, use -c, or `sh -c`.
    """
    from ralx.cli.job import starting
    from ralx.host.recipe import Recipe

    if code is None and not argv:
        raise click.UsageError("give a command, as in: ralx job start -- make -j8")
    if label is not None and not label.strip():
        raise click.BadParameter("it cannot be empty", param_hint="'--label'")
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        raise Refused("cannot start a job here: the working directory has been removed") from None
    label = label or starting.default_label(argv if code is None else [code])
    grant = load_grant(*map(options.pop, ("capabilities", "allow_write", "allow_host", "allow_env")))
    return starting.start(target, Recipe(label, cwd, argv, code, needs, grant=grant, **options))


@job.command(short_help="Run a job again, and print the new id.")
@_CEILING
@with_cluster_flags
@_MAX_WORKERS
@_with_target
@click.argument("name")
def restart(target: Target, name: str, **changes: Any) -> int:
    """Run a job from `ralx job start` again, as a new job. If the old one still runs, it is cancelled.

    It keeps its directory, options, cluster and grant, and takes the present environment.
    """
    from ralx.cli.job import starting

    return starting.restart(target, name, **changes)


@job.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print an array, with an object for each job.")
@click.option("--all", "is_all", is_flag=True, help="On a terminal, also show the older jobs.")
@_MAX_WORKERS
@_with_target
def list_(target: Target, as_json: bool, is_all: bool) -> int:
    """List the waiting, running and recent jobs."""
    from ralx.cli.job import listing

    return listing.list_jobs(target, as_json, is_all)


@job.command()
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the job ends.")
@_with_target
@click.argument("name")
def log(target: Target, name: str, follow: bool) -> int:
    """Print what a job has written, on both streams."""
    from ralx.cli.job.logs import show_log

    return show_log(target, name, follow)


@job.command(short_help="Wait for jobs, in place of their notices.")
@_with_target
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
def wait(target: Target, names: tuple[str, ...]) -> int:
    """Wait for these jobs and show their cards. No notice follows.

    The exit status is that of the first listed job that failed. Ctrl-C leaves the jobs running.
    """
    from ralx.cli.job import receiving

    return receiving.wait(target, names)


@job.command()
@_with_target
def notices(target: Target) -> int:
    """Print the notices that are due, once."""
    from ralx.cli.job import receiving

    return receiving.notices(target)


@job.command()
@_with_target
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
def cancel(target: Target, names: tuple[str, ...]) -> int:
    """Stop jobs, and return when they are gone."""
    from ralx.cli.job import stopping

    return stopping.cancel(target, names)


@job.command()
@_with_target
@click.argument("name", required=False, metavar="[SESSION]")
def stop(target: Target, name: str | None) -> int:
    """End a session and all its jobs."""
    from ralx.cli.job import stopping

    return stopping.stop(target if name is None else Target(name, None))


@job.command()
@click.option("--json", "as_json", is_flag=True, help="Print an array, with an object for each session.")
@_with_target
def sessions(target: Target, as_json: bool) -> int:
    """List the sessions."""
    from ralx.cli.job import listing

    return listing.list_sessions(as_json)


@job.command(short_help="Print the code that shows notices at a shell's prompt.")
@_with_target
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def hook(target: Target, shell: str) -> int:
    """Print the code that shows notices before a shell's prompt. When none is due, it starts no process.

    \b
      eval "$(ralx job hook bash)"    # in ~/.bashrc
      eval "$(ralx job hook zsh)"     # in ~/.zshrc
      ralx job hook fish | source     # in ~/.config/fish/config.fish

    Without --session, it follows RALX_SESSION as that is at each prompt.
    """
    from ralx.cli.job.hooks import hook_code

    write_out(os.fsencode(hook_code(shell, target.folder.name if target.is_given else None)))
    return 0
