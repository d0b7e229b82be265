"""Workers: starting them, waiting for them, and what they send to the host."""

from collections import deque

from ralx.library.registry import builtin
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure, recovered
from ralx.runtime.spawning import failure_of, start, to_data
from ralx.runtime.values import HandleValue, List, Map, Value, Variant
from ralx.runtime.values.text import block_opening
from ralx_workers import Refused, Report, SpawnOptions, Team


@builtin("spawn", "{graded a} -> Handle a", "Run a block in a new process; `spawn 'label' { … }` names it.")
def spawn(cx: Context, body: Value) -> HandleValue:
    return start(cx, SpawnOptions(block_opening(body)), body)


@builtin("_spawn-labelled", "String -> {graded a} -> Handle a", "What `spawn` with a label stands for.")
def spawn_labelled(cx: Context, label: str, body: Value) -> HandleValue:
    return start(cx, SpawnOptions(label), body)


@builtin("watch", "String -> {graded a} -> Handle a", "Spawn a block, and print its lines as they come.")
def watch(cx: Context, label: str, body: Value) -> HandleValue:
    return start(cx, SpawnOptions(label, output="watched"), body)


@builtin("defer", "{graded a} -> Handle (Report a)", "Spawn a block under `audit`.", prelude=True)
def defer(cx: Context, body: Value) -> HandleValue:
    return start(cx, SpawnOptions(block_opening(body)), body, audited=True)


@builtin("await", "Handle a -> Done a", "Wait for a worker and show its cards now; fail if it failed.")
def await_(cx: Context, handle: HandleValue) -> Map:
    _, report = cx.port.join([handle.worker], cx.scope)
    _refuse_cancelled(cx, handle)
    return _result(report)


@builtin("race", "[Handle a] -> Done a", "Await whichever worker settles first, and cancel the others.")
def race(cx: Context, handles: List) -> Map:
    runners = [handle.worker for handle in handles if not cx.port.info(handle.worker).cancelled]
    if not runners:
        raise Failure(f"race: {'every handle is cancelled' if len(handles) else 'the list is empty'}")
    report = None
    while report is None:
        winner, report = cx.port.join(runners, cx.scope)
        if cx.port.info(runners.pop(winner)).cancelled and runners:
            report = None
    for runner in runners:
        cx.port.cancel(runner)
    return _result(report)


@builtin(
    "poll",
    "Handle a -> <pending [stdout: Bytes, stderr: Bytes], "
    "settled [stdout: Bytes, stderr: Bytes, outcome: <ok a, err Error>]>",
    "Look at a worker without waiting.",
)
def poll(cx: Context, handle: HandleValue) -> Variant:
    report = cx.port.poll(handle.worker)
    _refuse_cancelled(cx, handle)
    outcome = report.outcome
    output: dict[str, Value] = {"stdout": report.stdout, "stderr": report.stderr}
    if outcome is None:
        return Variant("pending", output)
    if outcome.kind == "ok":
        return Variant("settled", {**output, "outcome": Variant("ok", report.value())})
    return Variant("settled", {**output, "outcome": Variant("err", failure_of(outcome).record())})


@builtin("is-done", "Handle a -> Bool", "Whether a worker has settled, well or badly.", prelude=True)
def is_done(cx: Context, handle: HandleValue) -> bool:
    has_settled = cx.port.info(handle.worker).outcome is not None
    _refuse_cancelled(cx, handle)
    return has_settled


@builtin("cancel", "Handle a -> Unit", "Stop a worker, unless it has settled already.")
def cancel(cx: Context, handle: HandleValue) -> None:
    cx.port.cancel(handle.worker)


@builtin(
    "par",
    "{a -> b} -> [a] -> Int -> [b]",
    "Map with one worker an item, at most `jobs` at a time; 0 sets no bound.",
    prelude=True,
)
def par(cx: Context, f: Value, items: List, jobs: int) -> List:
    """The workers are a team, so the host paces them and stops them. This only collects, in input order."""
    options = SpawnOptions(block_opening(f), held=True, team=Team.new(max(jobs, 0)))
    uncollected: deque[HandleValue] = deque()
    results: list[Value] = []
    failures: list[Failure] = []

    def collect_oldest() -> None:
        _, report = cx.port.join([uncollected[0].worker], cx.scope)
        uncollected.popleft()
        try:
            results.append(_value(report))
        except Failure as failure:
            recovered(failure)
            failures.append(
                Failure(failure.message, status=failure.status, hint=failure.hint, location=failure.location)
            )

    refusal = None
    try:
        for item in items:
            try:
                newest = start(cx, options, f, item)
            except Refused as refused:
                outcomes = (cx.port.poll(handle.worker).outcome for handle in uncollected)
                if not failures and all(outcome is None or outcome.kind == "ok" for outcome in outcomes):
                    # No item has failed, so the refusal is itself the failure.
                    refusal = refused
                    for handle in uncollected:
                        cx.port.cancel(handle.worker)
                break
            uncollected.append(newest)
            while len(uncollected) > 1 and cx.port.info(uncollected[0].worker).outcome:
                collect_oldest()
        while uncollected:
            collect_oldest()
    finally:
        for handle in uncollected:
            cx.port.cancel(handle.worker)
            cx.port.release(handle.worker)
    if refusal or failures:
        raise refusal or failures[0]
    return List(results)


@builtin("surface", "<...> -> Unit", "Show a card: now in the foreground, or with this worker's batch.")
def surface(cx: Context, event: Variant) -> None:
    cx.port.surface(to_data(event, "surface", cx.scope))


@builtin(
    "notify", "<...> -> Unit", "Post a card to the next boundary, without waiting for this worker to end."
)
def notify(cx: Context, event: Variant) -> None:
    cx.port.notify(to_data(event, "notify", cx.scope))


def _refuse_cancelled(cx: Context, handle: HandleValue) -> None:
    if cx.port.info(handle.worker).cancelled:
        raise Failure(
            "handle is cancelled", hint="put `try` around the `await` of a worker that may be cancelled"
        )


def _value(report: Report) -> Value:
    assert report.outcome is not None
    if report.outcome.kind != "ok":
        raise failure_of(report.outcome)
    return report.value()


def _result(report: Report) -> Map:
    return {"value": _value(report), "stdout": report.stdout, "stderr": report.stderr}
