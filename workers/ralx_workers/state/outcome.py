"""The one rule for how a worker ended (D4, D12). Host, no I/O."""

from signal import SIGKILL, SIGTERM

from ralx_workers.cancellation import Cause
from ralx_workers.port import Outcome
from ralx_workers.text import signal_name


def of_report(reported: Outcome, stopped: Cause | None) -> Outcome:
    """From the worker's own account. `stopped` is why the session had told it to stop by then, if it had."""
    if reported.kind == "ok":
        return reported._replace(stopped=None)
    if stopped is None and reported.cause is Cause.TERMINATED:
        # It obeyed a SIGTERM that nobody in the session sent.
        return _killed_by(SIGTERM)
    return reported._replace(cause=reported.cause and stopped, stopped=stopped)


def of_exit(code: int, stopped: Cause | None, limit_exceeded: str | None) -> Outcome:
    """For a worker that gave no account. `code` is its exit status, or minus the signal that killed it."""
    if limit_exceeded is not None:
        return Outcome("err", 128 + SIGKILL, limit_exceeded)
    if stopped is not None and -code in (SIGTERM, SIGKILL):
        return Outcome("err", stopped.status, stopped.message, stopped, stopped=stopped)
    if code < 0:
        return _killed_by(-code)._replace(stopped=stopped)
    return Outcome("panic", code or 1, f"exited with status {code} before it gave a result", stopped=stopped)


def _killed_by(number: int) -> Outcome:
    return Outcome("panic", 128 + number, f"killed by {signal_name(number)}", signal=int(number))
