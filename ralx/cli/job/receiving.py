"""`ralx job notices` and `wait`: the two ways in which the command line takes a job's batch."""

import signal
from collections.abc import Sequence
from contextlib import suppress

from ralx.cli.job.page import Page
from ralx.cli.job.target import Target
from ralx.cli.output import end_interrupted_line, say
from ralx.host.notices import afterword, boundary_turn, ending
from ralx_workers import Cancellation, Cancelled, Cause, Delivery, WorkerInfo, last_lines
from ralx_workers.client.named_session import NotRunning


def notices(target: Target) -> int:
    if not target.folder.exists():
        return 0
    page = Page()
    with suppress(NotRunning), target.attached(starts=target.folder.needs_attention()) as session:
        session.deliver(lambda delivery: page.announce(boundary_turn(delivery)))
    return 0


def wait(target: Target, names: Sequence[str]) -> int:
    page = Page()
    statuses: list[int] = []

    def receive(job: WorkerInfo, delivery: Delivery | None) -> None:
        outcome = job.outcome
        assert outcome is not None
        for item in boundary_turn(delivery).items if delivery else ():
            page.show(item)
        has_failed, is_repeat = outcome.kind != "ok", delivery is not None and delivery.is_repeat
        if has_failed or is_repeat:
            say(f"'{job.label}' {ending(outcome, job.ceiling)}{afterword(outcome, is_repeat)}")
        if has_failed:
            statuses.append(min(max(outcome.status, 1), 255))
            if delivery is not None and not outcome.is_quiet:
                for line in last_lines(delivery.stderr_tail) or last_lines(delivery.stdout_tail):
                    say(line, prefix="  │ ")
                for line in boundary_turn(delivery).hint.splitlines():
                    say(line, prefix="  hint: ")

    with target.holding(names[0]) as session, Cancellation() as scope:
        ids = dict.fromkeys(target.find(session, name).id for name in names)
        _cancel_on_first_interrupt(scope)
        try:
            session.await_each([*ids], receive, scope)
        except Cancelled as stop:
            end_interrupted_line()
            return stop.cause.status
    return statuses[0] if statuses else 0


def _cancel_on_first_interrupt(scope: Cancellation) -> None:
    """What has been shown is then acknowledged, and does not come again. A second Ctrl-C ends the process."""

    def cancel(*_: object) -> None:
        signal.signal(signal.SIGINT, earlier)
        scope.cancel(Cause.INTERRUPTED)

    earlier = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, cancel)
