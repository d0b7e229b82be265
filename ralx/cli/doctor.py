"""`ralx doctor`: which parts of a grant this machine can enforce."""

import os
from contextlib import suppress

import click

from ralx_workers.sandbox.linux import probe
from ralx_workers.sandbox.policy import Unenforceable


@click.command()
@click.pass_context
def doctor(context: click.Context) -> None:
    """Show what this machine can enforce, by confining real processes.

    The status is 1 if `fs`, `exec` or `net` cannot be enforced.
    """
    try:
        found = probe.findings()
    except OSError as error:
        raise click.ClickException(f"the trials could not be run: {error}") from None
    system, abi = os.uname(), 0
    with suppress(Unenforceable):
        abi = probe.landlock_abi()
    version = f"Landlock ABI {abi}" if abi else "no Landlock"
    click.echo(f"Linux {system.release} on {system.machine}, {version}, user {os.geteuid()}")
    width = max(len(finding.subject) for finding in found)
    for subject, problem, _ in found:
        click.echo(f"{subject:{width}}  {'enforced' if problem is None else f'NO: {problem}'}")
    for needed, consequence in probe.STRICTER_BELOW.items():
        if 0 < abi < needed:
            click.echo(f"Below ABI {needed}, {consequence}.")
    context.exit(int(any(finding.problem and finding.is_essential for finding in found)))
