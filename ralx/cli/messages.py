"""The phrases about workers that several front ends print."""

from ralx.host.session import HostSession
from ralx.ui.layout import clipped


def still_running(session: HostSession) -> str:
    """Name the workers that closing the session would cancel. The text is empty if there are none."""
    labels = [f"'{worker.label}'" for worker in session.running() if not worker.cancelled]
    return f"{workers_text(len(labels))} still running ({clipped(', '.join(labels), 60)})" if labels else ""


def workers_text(count: int) -> str:
    return "1 worker" if count == 1 else f"{count} workers"
