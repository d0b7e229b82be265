"""Jobs: spawns with options, their readiness, and the log of any worker."""

from collections.abc import Iterator, Sequence
from typing import Any

from ralx.checker.job_options import SPAWN_OPTIONS, read_option
from ralx.library.concurrency import await_
from ralx.library.registry import builtin
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure, IllTyped
from ralx.runtime.spawning import start
from ralx.runtime.values import MAPS, HandleValue, List, Map, Value
from ralx.runtime.values.text import block_opening
from ralx_workers import BACKOFF, READY_TIMEOUT, Limits, SpawnOptions, WorkerRef


@builtin("_spawn-job", "[...] -> {graded a} -> Handle a", "What `spawn` with options stands for.")
def spawn_job(cx: Context, written: Map, body: Value) -> HandleValue:
    given = read_options("spawn", written, SPAWN_OPTIONS)
    options = job_options(given.get("label", block_opening(body)), given)._replace(
        service=given.get("service", False),
        ready_timeout=given.get("ready-timeout", READY_TIMEOUT) if "ready" in given else None,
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


@builtin("new-output", "Handle a -> Command", "Write what a worker has printed since the last `new-output`.")
def new_output(cx: Context, handle: HandleValue) -> None:
    cx.write(cx.port.read_log(handle.worker, only_new=True))


def read_options(who: str, written: Map, known: Sequence[str]) -> dict[str, Any]:
    if unknown := [name for name in written if name not in known]:
        raise Failure(f"{who} has no option `{unknown[0]}`")
    try:
        return {
            name: read_option(name, dict(value.items()) if isinstance(value, MAPS) else value)
            for name, value in written.items()
        }
    except ValueError as error:
        raise Failure(f"{who}: {error}") from None


def job_options(label: str, given: dict[str, Any]) -> SpawnOptions:
    """From the options that `spawn` and `par` share."""
    return SpawnOptions(
        label,
        limits=Limits(given.get("timeout"), given.get("memory"), given.get("max-processes")),
        narrows=True,
        is_job=True,
        retries=given.get("retries", 0),
        backoff=given.get("backoff", BACKOFF),
        is_local="on" in given,
        resources=given.get("resources"),
    )


def _workers(needs: Value) -> Iterator[WorkerRef]:
    if isinstance(needs, HandleValue):
        yield needs.worker
    elif isinstance(needs, List):
        for need in needs:
            yield from _workers(need)
    else:
        raise IllTyped
