"""Workers: starting them, waiting for them, and what they send to the host."""

from ralx.library.registry import builtin, prelude
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure
from ralx.runtime.spawning import failure_from, start, to_data
from ralx.runtime.values import HandleValue, List, Map, Value, Variant
from ralx.runtime.values.text import block_opening
from ralx_workers import Report, SpawnOptions, WorkerInfo, WorkerRef


@builtin(
    "spawn",
    "{graded a} -> Handle a",
    "Run a block in a new process. A label or a record of options may come before it.",
)
def spawn(cx: Context, body: Value) -> HandleValue:
    return start(cx, SpawnOptions(block_opening(body)), body)


@builtin("_spawn-labelled", "String -> {graded a} -> Handle a", "What `spawn` with a label stands for.")
def spawn_labelled(cx: Context, label: str, body: Value) -> HandleValue:
    return start(cx, SpawnOptions(label), body)


@builtin("watch", "String -> {graded a} -> Handle a", "Spawn a block, and print its lines as they come.")
def watch(cx: Context, label: str, body: Value) -> HandleValue:
    return start(cx, SpawnOptions(label, output="watched"), body)


@prelude("defer", "{graded a} -> Handle (Report a)", "Spawn a block under `audit`.")
def defer(cx: Context, body: Value) -> HandleValue:
    return start(cx, SpawnOptions(block_opening(body)), body, audited=True)


@builtin("await", "Handle a -> Done a", "Wait for a worker and show its cards now; fail if it failed.")
def await_(cx: Context, handle: HandleValue) -> Map:
    _, report = cx.port.join([handle.worker], cx.scope)
    _refuse_cancelled(report)
    return _result(cx, report, handle.worker)


@builtin("race", "[Handle a] -> Done a", "Await whichever worker settles first, and cancel the others.")
def race(cx: Context, handles: List) -> Map:
    runners = [handle.worker for handle in handles if not cx.port.info(handle.worker).cancelled]
    if not runners:
        raise Failure(f"race: {'every handle is cancelled' if len(handles) else 'the list is empty'}")
    while True:
        place, report = cx.port.join(runners, cx.scope)
        winner = runners.pop(place)
        if not (report.cancelled and runners):
            break
    for runner in runners:
        cx.port.cancel(runner)
    return _result(cx, report, winner)


@builtin(
    "poll",
    "Handle a -> <pending [stdout: Bytes, stderr: Bytes], "
    "settled [stdout: Bytes, stderr: Bytes, outcome: <ok a, err Error>]>",
    "Look at a worker without waiting.",
)
def poll(cx: Context, handle: HandleValue) -> Variant:
    report = cx.port.poll(handle.worker)
    _refuse_cancelled(report)
    outcome = report.outcome
    output: dict[str, Value] = {"stdout": report.stdout, "stderr": report.stderr}
    if outcome is None:
        return Variant("pending", output)
    if outcome.kind == "ok":
        return Variant("settled", {**output, "outcome": Variant("ok", report.value())})
    error = _failure(cx, report, handle.worker).record()
    return Variant("settled", {**output, "outcome": Variant("err", error)})


@prelude("is-done", "Handle a -> Bool", "Whether a worker has settled, well or badly.")
def is_done(cx: Context, handle: HandleValue) -> bool:
    _refuse_cancelled(worker := cx.port.info(handle.worker))
    if worker.is_dormant:
        cx.port.poll(handle.worker)
    return worker.outcome is not None


@builtin("cancel", "Handle a -> Unit", "Stop a worker, unless it has settled already.")
def cancel(cx: Context, handle: HandleValue) -> None:
    cx.port.cancel(handle.worker)


@builtin("surface", "<...> -> Unit", "Show a card: now in the foreground, or with this worker's batch.")
def surface(cx: Context, event: Variant) -> None:
    cx.port.surface(to_data(event, "surface", cx.scope))


@builtin(
    "notify",
    "a -> Unit",
    "Post a card or a plain value to the next boundary, without waiting for this worker to end.",
)
def notify(cx: Context, event: Value) -> None:
    cx.port.notify(to_data(event, "notify", cx.scope))


def _refuse_cancelled(worker: Report | WorkerInfo) -> None:
    if worker.cancelled:
        raise Failure(
            "handle is cancelled", hint="put `try` around the `await` of a worker that may be cancelled"
        )


def _result(cx: Context, report: Report, handle: WorkerRef) -> Map:
    assert report.outcome is not None
    if report.outcome.kind != "ok":
        raise _failure(cx, report, handle)
    return {"value": report.value(), "stdout": report.stdout, "stderr": report.stderr}


def _failure(cx: Context, report: Report, handle: WorkerRef) -> Failure:
    worker = cx.port.info(handle)
    failure = failure_from(report, f"job '{worker.label}'" if worker.is_job else "")
    if worker.output != "kept":  # Its lines have been shown already.
        failure.last_output = b""
    return failure
