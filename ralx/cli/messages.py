"""The phrases that several front ends print."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from ralx.host.session import HostSession
from ralx.runtime.values.text import counted
from ralx.ui.layout import clipped
from ralx.ui.terminal import Terminal
from ralx_workers import WorkerInfo


@contextmanager
def needing_extra(command: str, package: str) -> Iterator[None]:
    """If an import finds the extra of this subcommand missing, say how to install it, and exit."""
    try:
        yield
    except ImportError as error:
        if (error.name or "").startswith("ralx"):
            raise
        Terminal().warn(f"ralx {command} needs {package}: in ralx's clone, run pip install '.[{command}]'")
        raise click.exceptions.Exit(2) from None


def cut_short(session: HostSession) -> list[WorkerInfo]:
    """The workers that closing the session would cut short. In a named session they all go on."""
    running = session.running() if session.named is None else []
    return [worker for worker in running if not (worker.cancelled or worker.in_service)]


def still_running(session: HostSession) -> str:
    """Name the workers that would be `cut_short`. The text is empty if there are none."""
    labels = [f"'{worker.label}'" for worker in cut_short(session)]
    names = clipped(", ".join(labels), 60)
    return f"{counted(len(labels), 'worker')} still running ({names})" if labels else ""
