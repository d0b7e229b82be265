"""Trying a job's `ready` block until it succeeds. It runs in the job's own worker, on a second thread.

So it needs no seat, is on the job's machine, and ends with the attempt. The host keeps its time limit.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ralx.runtime.calls import EvalThread, apply
from ralx.runtime.context import Context, ShellState
from ralx.runtime.errors import Exit, recovered
from ralx.runtime.process.streams import PrefixSink, ready
from ralx.runtime.values import Value
from ralx_workers import Cancellation, Cancelled, Cause, Port

_FIRST_PAUSE = 0.01
_LONGEST_PAUSE = 0.25
_SAID = 300


@contextmanager
def trying(cx: Context, block: Value, is_service: bool) -> Iterator[None]:
    """Wrap the job's body in this. If that ends well first, a job that is no service waits to be ready."""
    shell, port = cx.shell(), cx.port
    with cx.scope.child() as scope:
        thread = EvalThread(lambda: _until_ready(shell, port, scope, block), scope)
        try:
            yield
            if not is_service:
                thread.result()
        finally:
            scope.cancel(Cause.CANCELLED)
            with suppress(Cancelled):
                thread.result()


def _until_ready(shell: ShellState, port: Port, scope: Cancellation, block: Value) -> None:
    pause = _FIRST_PAUSE
    while True:
        with scope.child() as own:
            complaint = _complaint(shell, port, own, block)
        scope.check()
        port.report_readiness(complaint)
        if not complaint:
            return
        ready(scope.fileno(), timeout=pause)
        pause = min(1.5 * pause, _LONGEST_PAUSE)


def _complaint(shell: ShellState, port: Port, scope: Cancellation, block: Value) -> str:
    """Why one try failed, if it did. What it writes stays out of the job's log."""
    said = PrefixSink(_SAID)
    try:
        if apply(Context(shell, port, scope, None, said, said), 0, block) is not False:
            return ""
        why = "its `ready` block gave false"
    except Exit as escape:
        if not escape.status:
            return ""
        why = f"its `ready` block called exit {escape.status}"
    except Exception as error:
        why = recovered(error).message or "its `ready` block failed"
    text = " ".join(said.head.decode(errors="replace").split())
    return f"{why} ({text})" if text else why
