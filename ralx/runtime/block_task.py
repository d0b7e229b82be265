"""Running a block as a worker's task. The worker runs this, and its launcher rehearses it."""

import os
from contextlib import suppress
from types import FunctionType
from typing import cast

from ralx.runtime import audit, placement
from ralx.runtime.calls import apply
from ralx.runtime.context import Context, ShellState
from ralx.runtime.errors import SOURCE, Exit, cancellation, caught
from ralx.runtime.pickler import ValuePickler
from ralx.runtime.process import orphans
from ralx.runtime.process.streams import FileSink, KeptSink
from ralx.runtime.values import Value
from ralx.syntax.source import Source
from ralx_workers import Cancellation, Cancelled, Port, SpawnOptions, TaskFailed
from ralx_workers.rehearsals import rehearsals
from ralx_workers.wire.pickling import PickledOnce, WithPickler, pack

_PLAIN_TERMINAL = {
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PYTHON_BASIC_REPL": "1",
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER"), "cat"),
}
"""A job's terminal is read as text, so programs are asked not to draw or page on it."""


class BlockTask:
    """What a worker runs: a block with its arguments, and the shell as it stood at the spawn."""

    def __init__(
        self,
        block: Value,
        args: tuple[Value, ...],
        shell: ShellState,
        options: SpawnOptions,
        is_audited: bool,
        ready: Value,
    ) -> None:
        self._block, self._args, self._shell, self._ready = block, args, shell, ready
        self._is_audited = is_audited
        self._is_watched = options.output == "watched"
        self._is_service = options.service
        self._input = options.input
        self._has_log = options.team is None
        self._job = os.urandom(6).hex()

    def __call__(self, port: Port, scope: Cancellation) -> Value:
        orphans.adopt(is_subreaper=True)
        return self._run(port, scope)

    def _run(self, port: Port, scope: Cancellation) -> Value:
        shell = placement.arrived(self._shell, port)
        if self._input == "terminal":
            shell = shell._replace(env={**shell.env, **_PLAIN_TERMINAL, **shell.env_set})
        out, err = FileSink(1), FileSink(2) if self._is_watched else KeptSink(2)
        out.is_log = err.is_log = self._has_log
        cx = Context(shell, port, scope, 0 if self._input else None, out, err)
        if self._input == "terminal":
            from ralx.runtime.terminal.foreground import JobForeground

            cx.terminal = JobForeground(0)
        cx.run += f"/{self._job}/{os.urandom(6).hex()}"
        try:
            value = self._evaluate(cx)
            scope.check()
        except Exit as escape:
            raise TaskFailed(
                escape.status, f"the worker called exit {escape.status}", cause=scope.cause
            ) from None
        except Exception as error:
            failure = caught(error)
            if cx.grant:
                from ralx.runtime.grants.remedies import explain_removal

                explain_removal(failure, cx.grant, cx.env)
            if scope.cause is not None and failure.cause is not scope.cause:
                failure = cancellation(scope.cause)
            if failure.subject and failure.last_output:
                with suppress(Cancelled, OSError):  # So that it is in this worker's own log and notice.
                    cx.stderr.write(failure.last_output, scope)
            place = failure.location and list(failure.location)
            detail = [failure.cmd, failure.reason, failure.hint, place, failure.subject]
            if failure.machine is not None and port.has_cluster:
                detail.append(failure.machine)
            raise TaskFailed(failure.status, failure.headline, detail, scope.cause) from None
        return WithPickler(value, ValuePickler)

    def _evaluate(self, cx: Context) -> Value:
        if self._ready is None:
            return (
                audit.audit(cx, 0, self._block) if self._is_audited else apply(cx, 0, self._block, self._args)
            )
        from ralx.runtime.readiness import trying

        with trying(cx, self._ready, self._is_service):
            return apply(cx, 0, self._block)


def _rehearse() -> None:
    """An item of a `par`, which needs no port."""
    code = (lambda cx, depth, item: item).__code__
    block = FunctionType(code, {"__name__": "__main__", SOURCE: Source("", "")})
    sent = PickledOnce(pack(WithPickler(block, ValuePickler), "", None))
    task = BlockTask(sent, (1,), ShellState("/", {"PATH": ""}), SpawnOptions(""), False, None)
    task = cast(BlockTask, pack(WithPickler(task, ValuePickler), "", None).open())
    pack(task._run(cast(Port, None), Cancellation()), "", None)


rehearsals.append(_rehearse)
