"""Jobs: spawns with options, their readiness, and the log of any worker."""

from collections.abc import Iterator

from ralx.checker.job_options import SPAWN_OPTIONS
from ralx.library.concurrency import await_
from ralx.library.job_options import job_options, read_options
from ralx.library.registry import builtin
from ralx.library.strings import excerpt
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure, IllTyped, cancellation
from ralx.runtime.spawning import failure_of, start
from ralx.runtime.values import HandleValue, List, Map, Value, describe
from ralx.runtime.values.text import block_opening, to_bytes
from ralx_workers import READY_TIMEOUT, TAIL_BYTES, Cancelled, Cause, WorkerRef

_NO_NEWLINE = 'the last `send-input` did not end its line, and none is added: send "\\n", in double quotes'


@builtin("_spawn-job", "[...] -> {graded a} -> Handle a", "What `spawn` with options stands for.")
def spawn_job(cx: Context, written: Map, body: Value) -> HandleValue:
    given = read_options("spawn", written, SPAWN_OPTIONS)
    options = job_options(given.get("label", block_opening(body)), given)._replace(
        service=given.get("service", False),
        ready_timeout=given.get("ready-timeout", READY_TIMEOUT) if "ready" in given else None,
        input=given.get("input"),
    )
    needs = list(_workers(given.get("needs", List([]))))
    return start(cx, options, body, needs=needs, ready=given.get("ready"))


@builtin(
    "await-ready",
    "Handle a -> Unit",
    "Wait until the jobs that need this one may start; fail if they never can.",
)
def await_ready(cx: Context, handle: HandleValue) -> None:
    worker = cx.port.wait_ready(handle.worker, cx.scope)
    if worker.outcome is not None and worker.outcome.kind != "ok":
        await_(cx, handle)


@builtin("job-output", "Handle a -> Command", "Write what a worker has printed so far, on both streams.")
def job_output(cx: Context, handle: HandleValue) -> None:
    cx.write(cx.port.read_log(handle.worker))


@builtin(
    "new-output",
    "Handle a -> Command",
    "Write what a worker has printed since the last `new-output` or `await-output`.",
)
def new_output(cx: Context, handle: HandleValue) -> None:
    cx.write(cx.port.read_log(handle.worker, only_new=True))


@builtin(
    "await-output",
    "Handle a -> String -> Command",
    "Wait until a worker's new output matches a regular expression, and write it up to the match's end; "
    "fail if the worker ends first.",
)
def await_output(cx: Context, handle: HandleValue, pattern: str) -> None:
    from ralx.library.output_search import OutputSearch

    search, part = OutputSearch(pattern, cx.scope), None
    try:
        while True:
            is_first = part is None
            part = cx.port.wait_output(handle.worker, None if is_first else search.offset, cx.scope)
            if is_first:
                search.begin_at(part.given)
            if part.given != search.given:  # Someone else has taken some of it meanwhile.
                part = None
            elif search.feed(part):
                if cx.port.take_output(handle.worker, search.given, search.offset):
                    return cx.write(search.seen())
                part = None
            elif part.is_settled:
                failure = _ended_first(cx, handle, pattern)
                break
    except Cancelled as stop:
        if stop.cause is not Cause.TIMED_OUT:
            raise
        failure = cancellation(stop.cause)
        failure.cmd = "await-output"
        failure.hint = f"no new output has matched {excerpt(pattern)}; `new-output` writes what has come"
    if part is not None and part.has_open_line and not part.is_settled:
        failure.hint = _NO_NEWLINE
    if search.unsearched:
        failure.hint = f"the log had dropped {search.unsearched:,} bytes before they could be searched"
    failure.last_output = search.seen()[-TAIL_BYTES:]
    raise failure


def _ended_first(cx: Context, handle: HandleValue, pattern: str) -> Failure:
    worker = cx.port.info(handle.worker)
    assert worker.outcome is not None
    why = "" if worker.outcome.kind == "ok" else f": {failure_of(worker.outcome).message}"
    return Failure(
        f"await-output: '{worker.label}' ended before its new output matched {excerpt(pattern)}{why}",
        hint="`new-output` writes all that did come",
    )


@builtin(
    "send-input",
    "Handle a -> z -> Unit",
    'Send text or bytes to a job that was spawned with `input`. No newline is added: write "text\\n".',
)
def send_input(cx: Context, handle: HandleValue, text: Value) -> None:
    if not isinstance(text, (str, bytes)):
        raise Failure(f"send-input: it takes text or bytes, and not {describe(text)}")
    cx.port.send_input(handle.worker, to_bytes(text) if isinstance(text, str) else text)
    if isinstance(text, str) and text.endswith("\\n"):
        cx.warn('send-input: this text ends in a backslash and an n; a newline is "\\n", in double quotes')


@builtin("close-input", "Handle a -> Unit", "End a job's input, once it has read what was sent.")
def close_input(cx: Context, handle: HandleValue) -> None:
    cx.port.send_input(handle.worker, b"", closes=True)


def _workers(needs: Value) -> Iterator[WorkerRef]:
    if isinstance(needs, HandleValue):
        yield needs.worker
    elif isinstance(needs, List):
        for need in needs:
            yield from _workers(need)
    else:
        raise IllTyped
