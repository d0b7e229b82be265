"""`ralx doctor`: whether ralx works on this machine, and which parts of a grant it can enforce."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import click

from ralx.cli.doctor_trial import STEPS, try_ralx
from ralx_workers import system
from ralx_workers.sandbox.linux import probe
from ralx_workers.sandbox.policy import Unenforceable

_REQUIREMENTS: dict[str, Callable[[], None]] = {
    "pidfd": system.require_pidfd,
    "memfd": system.require_memfd,
    "/proc of this pid namespace": system.require_own_proc,
    "/proc's `children` files": system.require_children,
}
_SUBJECT_WIDTH = 31


@click.command()
def doctor() -> int:
    """Try ralx and its sandbox on this machine, with real processes, and name whatever is missing.

    The status is 1 if commands or workers do not work, or if `fs`, `exec` or `net` cannot be enforced.
    """
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, the trials' statuses are lost.
    kernel, abi = os.uname(), 0
    with suppress(Unenforceable):
        abi = probe.landlock_abi()
    version = f"Landlock ABI {abi}" if abi else "no Landlock"
    click.echo(f"Linux {kernel.release} on {kernel.machine}, {version}, user {os.geteuid()}")
    is_well = True
    for show in (partial(_show_sandbox, abi), _show_requirements, _show_trial):
        try:
            is_well &= show()
        except OSError as error:
            click.ClickException(f"the trials could not be run: {error}").show()
            is_well = False
    return 0 if is_well else 1


def _show_sandbox(abi: int) -> bool:
    found = probe.findings()
    for subject, problem, _ in found:
        _row(subject, "enforced" if problem is None else f"NO: {problem}")
    for needed, consequence in probe.STRICTER_BELOW.items():
        if 0 < abi < needed:
            click.echo(f"Below ABI {needed}, {consequence}.")
    return not any(finding.problem and finding.is_essential for finding in found)


def _show_requirements() -> bool:
    click.echo()
    lacks: set[str | None] = set()
    for subject, require in _REQUIREMENTS.items():
        try:
            require()
        except system.Unsupported as lack:
            _row(subject, "not tried" if lack.strerror in lacks else f"NO: {lack.strerror}")
            lacks.add(lack.strerror)
        else:
            _row(subject, "present")
    return not lacks


def _show_trial() -> bool:
    passed, why = try_ralx()
    for at, step in enumerate(STEPS):
        _row(step, "works" if at < passed else f"NO: {why}" if at == passed else "not tried")
    return passed == len(STEPS)


def _row(subject: str, verdict: str) -> None:
    click.echo(f"{subject:{_SUBJECT_WIDTH}}  {verdict}")
