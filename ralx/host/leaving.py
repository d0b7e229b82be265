"""What a front end says as it leaves a named session."""

import shlex
from collections.abc import Callable
from contextlib import suppress

from ralx.host.session import HostSession
from ralx.runtime.values.text import counted
from ralx_workers import Refused, one_line

_MOST_NAMED = 5
_LONGEST_LABEL = 40


def say_what_stays(session: HostSession, say: Callable[[str], None]) -> None:
    """Call it just before `close`. An embedded session, or one in which nothing runs, gives nothing."""
    if session.named is None:
        return
    with suppress(Refused):
        running = [worker for worker in session.running() if not worker.cancelled]
        # The job that runs a `par` stands for its items.
        labels = [
            f"'{one_line(worker.label, _LONGEST_LABEL)}'"
            for worker in running
            if worker.team is None or worker.parent is None
        ]
        if running:
            names = ", ".join(labels[:_MOST_NAMED] + ["…"] * (len(labels) > _MOST_NAMED or not labels))
            command = f"ralx --session {shlex.quote(session.named.name)}"
            say(
                f"detached with {counted(len(labels or running), 'job')} still running ({names}); "
                f"come back with `{command}`"
            )
