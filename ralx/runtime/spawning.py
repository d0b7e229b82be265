"""A block on its way to a worker, and its outcome on the way back."""

from collections.abc import Sequence
from typing import cast

from ralx.runtime import audit, placement
from ralx.runtime.block_task import BlockTask
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure, cancellation, here
from ralx.runtime.pickler import ValuePickler
from ralx.runtime.polling import polled
from ralx.runtime.values import MAPS, HandleValue, List, Value, Variant, describe
from ralx.runtime.values.text import to_text
from ralx.syntax.source import Location
from ralx_workers import (
    BARE,
    Cancellation,
    Data,
    Outcome,
    Report,
    SpawnOptions,
    Task,
    WorkerRef,
    abridged,
    one_line,
    visible,
)
from ralx_workers.wire.pickling import WithPickler

_SCALARS = frozenset((type(None), bool, int, float, str, bytes))
_LABEL = 100


def start(
    cx: Context,
    options: SpawnOptions,
    block: Value,
    *args: Value,
    audited: bool = False,
    needs: Sequence[WorkerRef] = (),
    ready: Value = None,
) -> HandleValue:
    cx.scope.check()
    began, place = audit.now(), here()
    shell, options = placement.departing(cx, options)
    task = cast(Task, WithPickler(BlockTask(block, args, shell, options, audited, ready), ValuePickler))
    worker = cx.port.spawn(task, options._replace(site=place and [*place]), cx.scope, needs)
    lifetime = Variant("durable" if options.service else "worker")
    audit.observe(cx, began, "worker", id=worker.id, cmd=options.label, **{"class": lifetime})
    if place is None or options.output == "watched":
        return HandleValue(worker, options.label)
    return HandleValue(worker, f"block at {place.script}:{place.line}:{place.col}")


def is_same_run(one: str, other: str) -> bool:
    """Of two values of `ShellState.run`. Two attempts of one job count as two runs."""
    for depth, (mine, theirs) in enumerate(zip(one.split("/"), other.split("/"), strict=False)):
        if mine != theirs:
            return depth % 2 == 1  # The odd parts name jobs.
    return True


def failure_of(outcome: Outcome) -> Failure:
    """What awaiting a worker that did not succeed raises."""
    failure = _failure_of(outcome)
    if failure.machine is None:
        failure.machine = outcome.machine
    return failure


def _failure_of(outcome: Outcome) -> Failure:
    if outcome.is_lost:
        return Failure(f"the worker was lost: {outcome.message}", status=outcome.status)
    if outcome.signal is not None:
        return Failure(
            f"worker crashed: {outcome.message}",
            status=outcome.status,
            reason=Variant("signaled", outcome.signal),
        )
    match outcome.detail:
        case [cmd, Variant() as reason, hint, place, str(subject), *further]:
            message = outcome.message.removeprefix(f"{subject}: ") if subject else outcome.message
            location = place and Location(*place)
            failure = Failure(
                message, status=outcome.status, hint=hint, reason=reason, cmd=cmd, location=location
            )
            failure.subject = subject
            failure.machine = str(further[0]) if further else None  # That of a worker which it awaited.
            return failure
    if outcome.cause is not None:
        return cancellation(outcome.cause)
    return Failure(outcome.message, status=outcome.status or 1)


def failure_from(report: Report, subject: str) -> Failure:
    """As `failure_of`, with what people need in order to see why. `subject` names a job or an item."""
    outcome = report.outcome
    assert outcome is not None
    if outcome.is_skipped:
        return Failure(visible(f"{subject} was {outcome.message}"), status=outcome.status)
    failure = failure_of(outcome)
    if subject and outcome.attempts > 1:
        subject += f", attempt {outcome.attempts}"
    failure.subject = ": ".join(filter(None, [subject, failure.subject]))
    failure.last_output = report.last_output
    return failure


def item_label(item: Value) -> str:
    """An item as the label of its worker. The two ends of a long path say more than its start does."""
    if isinstance(item, str):
        return one_line(abridged(item, _LABEL - 1, lambda _: "…"), 2 * _LABEL)
    return one_line(to_text(item, Cancellation(), _LABEL), _LABEL)


def to_data(value: Value, who: str, scope: Cancellation) -> Data:
    """A value as plain data, which is all that may be surfaced."""
    if value is None or isinstance(value, (str, int, float, bytes)):
        return value
    # Nobody mutates a record, so one of scalars need not be copied.
    if type(value) is dict and _SCALARS.issuperset(map(type, value.values())):
        return value
    scope.check()
    if isinstance(value, Variant):
        return value if value.payload is BARE else Variant(value.tag, to_data(value.payload, who, scope))
    if isinstance(value, List):
        return [to_data(item, who, scope) for item in polled(value, scope)]
    if isinstance(value, MAPS):
        return {key: to_data(item, who, scope) for key, item in polled(value.items(), scope)}
    raise Failure(f"{who}: only data can be sent to the host, and this value holds {describe(value)}")
