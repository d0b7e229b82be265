"""Stages joined by pipes. Each runs on its own thread, over its own copy of the context."""

from contextlib import ExitStack
from functools import partial

from ralx.runtime.calls import EvalThread, apply
from ralx.runtime.context import Context
from ralx.runtime.errors import Exit, caught, is_recoverable
from ralx.runtime.process.streams import StagePipe
from ralx.runtime.values import Value
from ralx_workers import Cancellation, Cause


def relayed_pipeline(cx: Context, depth: int, *stages: Value) -> Value:
    """One whose later stages pass everything on at once, as in `cmd | tee file`."""
    return pipeline(cx, depth, *stages, is_log=cx.stdout.is_log)


def pipeline(cx: Context, depth: int, *stages: Value, is_log: bool = False) -> Value:
    cx.scope.check()
    with ExitStack() as stack:
        scope = stack.enter_context(cx.scope.child())
        pipes: list[StagePipe] = []
        for _ in stages[1:]:
            pipes.append(StagePipe())
            stack.callback(pipes[-1].close)
            pipes[-1].is_log = is_log

        runs = []
        for stage, before, after in zip(stages, [None, *pipes], [*pipes, None], strict=True):
            own = Context(
                cx.shell(),
                cx.port,
                stack.enter_context(scope.child()),
                cx.stdin if before is None else before.reader,
                after or cx.stdout,
                cx.stderr,
            )
            own.trail, own.terminal, own.inherited = cx.trail, cx.terminal, cx.inherited
            own.is_stage, own.remarks = True, cx.remarks
            if after is None:
                own.set_limit(cx.limit)  # The last stage runs on this thread's stack.
            runs.append(partial(_run_stage, own, depth, stage, before, after, scope))

        threads: list[EvalThread] = []
        try:
            for run in runs[:-1]:
                threads.append(EvalThread(run, scope))
            last = runs[-1]()
        except BaseException:
            scope.cancel(Cause.INTERRUPTED)
            for thread in threads:
                thread.result()
            raise
        outcomes = [*[thread.result() for thread in threads], last]

    errors = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
    if errors:
        # A bug in ralx comes first, then `exit`, then the earliest stage's failure.
        raise min(errors, key=lambda error: (is_recoverable(error), isinstance(error, Exit)))
    return last


def _run_stage(
    cx: Context,
    depth: int,
    stage: Value,
    before: StagePipe | None,
    after: StagePipe | None,
    whole: Cancellation,
) -> Value:
    """The stage's value, or the exception that stopped it. A bug in ralx stops the whole pipeline."""
    try:
        return apply(cx, depth, stage)
    except Exit as escape:
        return escape
    except Exception as error:
        if not is_recoverable(error):
            whole.cancel(Cause.INTERRUPTED)
            return error
        failure = caught(error)
        is_expected = after is not None and after.is_cut and failure.cause is Cause.READER_GONE
        return None if is_expected else failure
    finally:
        if after is not None:
            after.end_writer()
        if before is not None:
            before.end_reader()
