"""What ordinary work cannot do under a grant on this machine, why, and what to do about it.

`ralx doctor` prints the table, and the process that ran a failed command picks a hint from it.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

from ralx_workers.sandbox.forker import client
from ralx_workers.sandbox.linux import landlock
from ralx_workers.sandbox.linux.base_rules import Duty
from ralx_workers.sandbox.linux.namespaces import HOW_TO_PERMIT as HOW_TO_PERMIT
from ralx_workers.sandbox.policy import Unenforceable

_OfFiles: TypeAlias = Literal["git", "rename", "truncate", "beside a secret", "chown"]
_OfDevices: TypeAlias = Literal["terminal", "terminal by name", "shared memory", "shared folder"]
_OfProcesses: TypeAlias = Literal["signal a group", "outside signal", "job control"]
_OfSockets: TypeAlias = Literal["unix server", "datagram", "outside socket"]
Topic: TypeAlias = _OfFiles | _OfDevices | _OfProcesses | _OfSockets

_BY_DUTY: dict[Duty, tuple[Topic, str, str]] = {
    "shared_memory": ("shared memory", "use shared memory, as `multiprocessing` does", HOW_TO_PERMIT),
    "terminals": ("terminal", "open a pseudo-terminal", HOW_TO_PERMIT),
    "job_control": ("job control", "use job control in a pseudo-terminal", "use a shell without it"),
    "sockets": ("unix server", "use unix sockets", "use a kernel with Landlock ABI 9"),
    "group_signals": ("signal a group", "signal its own process group, as `timeout` does", "use Linux 6.12"),
    "metadata": ("chown", "change owners, or the modes of other users' files", "run as the files' owner"),
}


class Machine(NamedTuple):
    abi: int
    no_namespaces: str | None = None
    """Why it has no user namespaces."""
    lacking: tuple[tuple[Duty, str], ...] = ()
    """The duties of the broker that commands need and cannot have, each with the reason."""


class Shortfall(NamedTuple):
    topic: Topic
    work: str
    """It completes "a confined command cannot"."""
    cause: str
    fix: str

    def __str__(self) -> str:
        return f"a confined command cannot {self.work}: {self.cause}\nto do that, {self.fix}"


def this_machine() -> Machine:
    """The first call starts a process. It may raise `OSError` or `Unenforceable`."""
    found = client.abilities()
    return Machine(landlock.abi(), found.no_namespaces, found.lacking)


def shortfalls(machine: Machine) -> Iterator[Shortfall]:
    """At most one for each topic."""
    for duty, reason in machine.lacking:
        topic, work, fix = _BY_DUTY[duty]
        yield Shortfall(topic, work, reason, f"remove that cause, or {fix}")
    if machine.no_namespaces is not None:
        yield from _without_namespaces(f"this machine refuses user namespaces ({machine.no_namespaces})")
    yield from _by_landlock(machine)


def about(topic: Topic) -> str | None:
    """This machine's row on a topic, as a hint."""
    try:
        return next((str(row) for row in shortfalls(this_machine()) if row.topic == topic), None)
    except (OSError, Unenforceable):
        return None


def _without_namespaces(cause: str) -> Iterator[Shortfall]:
    yield Shortfall(
        "git",
        "change a repository from a subdirectory or a linked worktree",
        f"{cause}, which would keep its hooks and config read-only",
        f"start ralx at the repository's root, or {HOW_TO_PERMIT}",
    )
    yield Shortfall(
        "beside a secret",
        "remove, rename or read back a file directly in a folder that holds a hidden secret",
        cause,
        f"work in a folder below that one, or {HOW_TO_PERMIT}",
    )
    yield Shortfall(
        "terminal by name",
        "open a pseudo-terminal by its name, except with O_NOCTTY while it holds the master",
        cause,
        f"use /dev/tty, or {HOW_TO_PERMIT}",
    )
    yield Shortfall(
        "shared folder", "make folders or plain files in /dev/shm", cause, f"use TMPDIR, or {HOW_TO_PERMIT}"
    )


def _by_landlock(machine: Machine) -> Iterator[Shortfall]:
    if (abi := machine.abi) < landlock.REFER_ABI:
        yield Shortfall(
            "rename",
            "rename or link a file into another folder",
            f"Landlock ABI {abi} refuses that"
            + ("" if machine.no_namespaces else " under every grant but `offline` alone"),
            "copy the file and remove it, as `mv` does, or use Linux 5.19 or later",
        )
    if abi < landlock.TRUNCATE_ABI:
        yield Shortfall(
            "truncate",
            "truncate a file by its name under `fs`",
            f"Landlock ABI {abi} cannot check that",
            "open the file for writing first, or use Linux 6.2 or later",
        )
    if abi < landlock.UNIX_ABI:
        yield Shortfall(
            "datagram",
            "use unix datagram sockets under `fs`, or any unix socket under a plain `fs` or `read-only`",
            f"Landlock ABI {abi} cannot check where they lead",
            "use stream sockets under `workspace`, or a kernel with Landlock ABI 9",
        )
    yield Shortfall(
        "outside socket",
        "connect to the unix socket of a program outside",
        "that program would act for it without the grant",
        "the person who starts ralx can name the socket with `--allow-write`",
    )
    yield Shortfall(
        "outside signal",
        "signal a process outside" if abi >= landlock.SCOPE_ABI else "signal ralx or its parents",
        "only the commands of one worker, or of the foreground, may signal each other",
        "use `cancel` for a job, or send the signal from outside the grant",
    )
