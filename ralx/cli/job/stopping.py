"""`ralx job cancel` and `stop`."""

from collections.abc import Sequence
from contextlib import suppress

from ralx.cli.job.target import Target
from ralx.cli.output import say
from ralx.runtime.values.text import counted
from ralx_workers import Cancellation, Refused, WorkerInfo
from ralx_workers.client.named_session import NotRunning


def cancel(target: Target, names: Sequence[str]) -> int:
    """As with `kill`, a name that is wrong does not spare the others."""
    status = 0
    jobs: dict[int, WorkerInfo] = {}
    with target.holding(names[0]) as session, Cancellation() as scope:
        running = {job.label: job for job in session.running()}
        for name in names:
            try:
                job = target.find(session, name)
            except Refused as refusal:
                say(str(refusal))
                status = 1
                continue
            if job.outcome is not None and name != str(job.id):
                job = running.get(job.label, job)  # An older one of that name may be the one to stop.
            if job.outcome is None:
                jobs[job.id] = job
            else:
                say(f"'{job.label}' has already ended")
        # Those that wait go first, or one would take the seat of another, or be skipped for its sake.
        for job in sorted(jobs.values(), key=lambda job: -job.id if job.waits_for else 0):
            session.cancel(job.id)
        for id in jobs:  # Unlike an await, this leaves the notice due.
            session.follow_log(id, lambda _: None, scope, to_its_end=True)
    return status


def stop(target: Target) -> int:
    name = target.folder.name
    if target.folder.exists():
        with suppress(NotRunning), target.attached(starts=False) as session:
            count = session.stop()
            say(f"stopped the session '{name}'" + (f" and {counted(count, 'job')}" if count else ""))
            return 0
    say(f"the session '{name}' is not running")
    return 0
