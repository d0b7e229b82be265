"""The phrases about workers that several front ends print."""

from ralx.host.session import HostSession
from ralx.runtime.values.text import counted
from ralx.ui.layout import clipped
from ralx_workers import WorkerInfo


def cut_short(session: HostSession) -> list[WorkerInfo]:
    """The workers that closing the session would cut short. In a named session they all go on."""
    running = session.running() if session.named is None else []
    return [worker for worker in running if not (worker.cancelled or worker.in_service)]


def still_running(session: HostSession) -> str:
    """Name the workers that would be `cut_short`. The text is empty if there are none."""
    labels = [f"'{worker.label}'" for worker in cut_short(session)]
    names = clipped(", ".join(labels), 60)
    return f"{counted(len(labels), 'worker')} still running ({names})" if labels else ""
