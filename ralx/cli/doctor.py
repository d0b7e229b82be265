"""`ralx doctor`: which parts of a grant this machine can enforce."""

import os
from contextlib import suppress

import click

from ralx_workers.sandbox.linux import landlock
from ralx_workers.sandbox.linux.probe import findings
from ralx_workers.sandbox.linux.syscalls import Unenforceable

_STRICTER_BELOW = {
    landlock.REFER_ABI: "a confined command cannot rename or link a file into another folder",
    landlock.TRUNCATE_ABI: "under `fs`, a file can be truncated only by opening it for writing",
    landlock.UNIX_ABI: "under `fs`, a command cannot make unix sockets other than connected pairs",
}


@click.command()
@click.pass_context
def doctor(context: click.Context) -> None:
    """Show what this machine can enforce, by confining real processes.

    The status is 1 if `fs`, `exec` or `net` cannot be enforced.
    """
    try:
        found = findings()
    except OSError as error:
        raise click.ClickException(f"the trials could not be run: {error}") from None
    system, abi = os.uname(), 0
    with suppress(Unenforceable):
        abi = landlock.abi()
    version = f"Landlock ABI {abi}" if abi else "no Landlock"
    click.echo(f"Linux {system.release} on {system.machine}, {version}, user {os.geteuid()}")
    width = max(len(finding.subject) for finding in found)
    for subject, problem, _ in found:
        click.echo(f"{subject:{width}}  {'enforced' if problem is None else f'NO: {problem}'}")
    for needed, consequence in _STRICTER_BELOW.items():
        if 0 < abi < needed:
            click.echo(f"Below ABI {needed}, {consequence}.")
    context.exit(int(any(finding.problem and finding.is_essential for finding in found)))
