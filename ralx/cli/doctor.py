"""`ralx doctor`: whether ralx works on this machine, and which parts of a grant it can enforce."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress

import click

from ralx.cli.doctor_trial import STEPS, try_ralx
from ralx.cli.doctor_work import HOSTS, try_work
from ralx_workers import system
from ralx_workers.sandbox import shortfalls
from ralx_workers.sandbox.linux import landlock, probe
from ralx_workers.sandbox.policy import Unenforceable

_REQUIREMENTS: dict[str, Callable[[], None]] = {
    "pidfd": system.require_pidfd,
    "memfd": system.require_memfd,
    "/proc of this pid namespace": system.require_own_proc,
    "/proc's `children` files": system.require_children,
}
_HOSTS = "net: hosts"
_WORK = {
    "shared memory": "work: shared memory",
    "shared folder": "work: folders in /dev/shm",
    "terminal": "work: pseudo-terminals",
    "terminal by name": "work: terminals by name",
    "job control": "work: job control",
    "cache": "work: a cache for tools",
    "git": "work: git from a subdirectory",
    "earlier command": "work: kill an earlier command",
    "signal a group": "work: signal a process group",
    "unix server": "work: unix sockets",
    "datagram": "work: unix datagrams",
    "rename": "work: rename between folders",
    "truncate": "work: truncate by name",
    "chown": "work: root on others' files",
    "beside a secret": "work: files beside a secret",
}
_SUBJECT_WIDTH = 31


@click.command()
def doctor() -> int:
    """Try ralx and its sandbox on this machine, with real processes, and name whatever is missing.

    The status is 1 if commands or workers do not work, or if `fs`, `exec` or `offline` cannot be enforced.
    """
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, the trials' statuses are lost.
    kernel, abi = os.uname(), 0
    with suppress(Unenforceable):
        abi = landlock.abi()
    version = f"Landlock ABI {abi}" if abi else "no Landlock"
    click.echo(f"Linux {kernel.release} on {kernel.machine}, {version}, user {os.geteuid()}")
    is_well = True
    for show in (_show_sandbox, _show_requirements, _show_trial):
        try:
            is_well &= show()
        except OSError as error:
            click.ClickException(f"the trials could not be run: {error}").show()
            is_well = False
    return 0 if is_well else 1


def _show_sandbox() -> bool:
    found = probe.findings()
    is_well = not any(finding.problem and finding.is_essential for finding in found)
    rows = {subject: "enforced" if problem is None else f"NO: {problem}" for subject, problem, _ in found}
    has_network = rows[probe.LOOPBACK] == "enforced"
    rows[_HOSTS] = "not tried" if has_network else rows[probe.LOOPBACK]
    try:
        if is_well:
            rows |= _work(has_network)
    finally:
        fix = shortfalls.HOW_TO_PERMIT
        for subject, verdict in rows.items():
            _row(subject, verdict.replace(shortfalls.HOW_TO_PERMIT, fix))
            if shortfalls.HOW_TO_PERMIT in verdict:
                fix = "permit user namespaces, as above"
    return is_well


def _work(has_network: bool) -> dict[str, str]:
    """A trial decides, and the table of shortfalls explains."""
    problems, rows = try_work(has_network=has_network), {}
    if has_network:
        rows[_HOSTS] = f"NO: {problems[HOSTS]}" if problems[HOSTS] else "enforced"
    known: dict[str, str] = {}
    with suppress(OSError, Unenforceable):  # Then the trials have failed too, and say why.
        for topic, work, cause, fix in shortfalls.shortfalls(shortfalls.this_machine()):
            known[topic] = f"a command cannot {work}: {cause}; {fix}"
    for key, subject in _WORK.items():
        if problems.get(key) == "":
            rows[subject] = "works"
        elif problem := known.get(key) or problems.get(key):
            rows[subject] = f"NO: {problem}"
    return rows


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
