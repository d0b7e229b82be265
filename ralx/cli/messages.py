"""The phrases about workers that several front ends print."""

from ralx.host.session import HostSession
from ralx.runtime.values.text import counted
from ralx.ui.layout import clipped


def still_running(session: HostSession) -> str:
    """Name the workers that closing the session would cut short. The text is empty if there are none."""
    labels = [
        f"'{worker.label}'" for worker in session.running() if not (worker.cancelled or worker.in_service)
    ]
    names = clipped(", ".join(labels), 60)
    return f"{counted(len(labels), 'worker')} still running ({names})" if labels else ""
