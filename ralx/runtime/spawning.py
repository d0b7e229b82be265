"""A block on its way to a worker, and its outcome on the way back."""

from ralx.runtime import audit
from ralx.runtime.calls import apply
from ralx.runtime.context import Context, ShellState
from ralx.runtime.errors import Exit, Failure, cancellation, caught, here
from ralx.runtime.polling import polled
from ralx.runtime.process import orphans
from ralx.runtime.process.streams import FileSink, KeptSink
from ralx.runtime.values import MAPS, HandleValue, List, Value, Variant, describe
from ralx.syntax.source import Location
from ralx_workers import BARE, Cancellation, Data, Outcome, Port, SpawnOptions, TaskFailed

_SCALARS = frozenset((type(None), bool, int, float, str, bytes))


class BlockTask:
    """What a worker runs: a block with its arguments, and the shell as it stood at the spawn."""

    def __init__(
        self, block: Value, args: tuple[Value, ...], shell: ShellState, is_audited: bool, is_watched: bool
    ) -> None:
        self._block = block
        self._args = args
        self._shell = shell
        self._is_audited = is_audited
        self._is_watched = is_watched

    def __call__(self, port: Port, scope: Cancellation) -> Value:
        orphans.adopt()
        cx = Context(
            self._shell, port, scope, None, FileSink(1), FileSink(2) if self._is_watched else KeptSink(2)
        )
        try:
            value = (
                audit.audit(cx, 0, self._block) if self._is_audited else apply(cx, 0, self._block, self._args)
            )
            scope.check()
        except Exit as escape:
            raise TaskFailed(
                escape.status, f"the worker called exit {escape.status}", cause=scope.cause
            ) from None
        except Exception as error:
            failure = caught(error)
            if scope.cause is not None and failure.cause is not scope.cause:
                failure = cancellation(scope.cause)
            detail = [failure.cmd, failure.reason, failure.hint, failure.location and list(failure.location)]
            raise TaskFailed(failure.status, failure.message, detail, scope.cause) from None
        return value


def start(
    cx: Context, options: SpawnOptions, block: Value, *args: Value, audited: bool = False
) -> HandleValue:
    cx.scope.check()
    began, place = audit.now(), here()
    task = BlockTask(block, args, cx.shell(), audited, options.output == "watched")
    worker = cx.port.spawn(task, options._replace(site=place and [*place]), cx.scope)
    audit.observe(cx, began, "worker", id=worker.id, cmd=options.label, **{"class": Variant("worker")})
    if place is None or options.output == "watched":
        return HandleValue(worker, options.label)
    return HandleValue(worker, f"block at {place.script}:{place.line}:{place.col}")


def failure_of(outcome: Outcome) -> Failure:
    """What awaiting a worker that did not succeed raises."""
    if outcome.signal is not None:
        return Failure(
            f"worker crashed: {outcome.message}",
            status=outcome.status,
            reason=Variant("signaled", outcome.signal),
        )
    match outcome.detail:
        case [cmd, Variant() as reason, hint, place]:
            location = place and Location(*place)
            return Failure(
                outcome.message, status=outcome.status, hint=hint, reason=reason, cmd=cmd, location=location
            )
    if outcome.cause is not None:
        return cancellation(outcome.cause)
    return Failure(outcome.message, status=outcome.status or 1)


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
