"""The forms that run a block under some rule: `try`, `?`, `guard`, `within` and capture."""

from types import FunctionType

from ralx.runtime.calls import apply
from ralx.runtime.context import Context
from ralx.runtime.errors import Exit, Failure, IllTyped, is_recoverable, recovered
from ralx.runtime.handlers import HandlerSet, check_arm, without
from ralx.runtime.paths import directory_to_enter
from ralx.runtime.process.streams import CaptureSink, without_terminator
from ralx.runtime.values import MAPS, Map, Value, describe, written_arity
from ralx.runtime.values.text import leaf_text, to_text


def poll(cx: Context) -> None:
    cx.scope.check()


def recover(cx: Context, depth: int, body: Value, handler: Value) -> Value:
    """`try`. The result may be a tail call."""
    try:
        return apply(cx, depth, body)
    except Exception as error:
        record = recovered(error).record()
    # A direct call skips the check for cancellation, so the handler runs even after one.
    if type(handler) is FunctionType and written_arity(handler) == 1:
        return handler(cx, depth, record)
    return handler, (record,)


def fall_back(cx: Context, depth: int, *alternatives: Value) -> Value:
    """`?`. The last alternative is a tail call."""
    for alternative in alternatives[:-1]:
        try:
            return apply(cx, depth, alternative)
        except Exception as error:
            if not is_recoverable(error):
                raise
    return alternatives[-1], ()


def guard(cx: Context, depth: int, body: Value, cleanup: Value) -> Value:
    bug = None
    try:
        return apply(cx, depth, body)
    except Exception as error:
        bug = None if isinstance(error, Exit) or is_recoverable(error) else error
        raise
    finally:
        try:
            with cx.shielded():
                # One level up, so that a body which met the recursion limit still has its cleanup run.
                apply(cx, depth - 1, cleanup)
        except Exception as error:
            raise bug or error from None  # A cleanup's failure replaces the body's, but must not hide a bug.


def capture(cx: Context, depth: int, body: Value) -> str:
    outer, buffer = cx.stdout, CaptureSink()
    cx.stdout = buffer
    try:
        apply(cx, depth, body)
    except Exception:
        outer.write(bytes(buffer.data), cx.scope)
        raise
    finally:
        cx.stdout = outer
    try:
        return without_terminator(bytes(buffer.data)).decode()
    except UnicodeDecodeError as error:
        raise Failure(
            f"captured output is not valid UTF-8 (at byte {error.start})",
            hint="keep it as bytes, with `| from-bytes`",
        ) from None


def within(cx: Context, depth: int, options: Map, body: Value) -> Value:
    cwd, env, env_set = cx.cwd, cx.env, cx.env_set
    inner_cwd = (
        directory_to_enter(cx, to_text(options["dir"], cx.scope), "within") if "dir" in options else cwd
    )
    overrides = _overrides(options["env"]) if "env" in options else None
    handler_set = _handler_set(options)
    cx.cwd = inner_cwd
    if overrides:
        cx.env, cx.env_set = {**env, **overrides}, {**env_set, **overrides}
    if handler_set is not None:
        cx.handlers += (handler_set,)
    try:
        return apply(cx, depth, body)
    finally:
        cx.env, cx.env_set = env, env_set
        if "dir" in options:
            cx.cwd = cwd
        if handler_set is not None:
            cx.handlers = without(cx.handlers, handler_set)


def _overrides(env: Value) -> dict[str, str]:
    if not isinstance(env, MAPS):
        raise Failure(f"within: env must be a record or a map, and this is {describe(env)}")
    for name, value in env.items():
        if name in ("PWD", "OLDPWD"):
            raise Failure(f"within: {name} cannot be set through env", hint="use `cd` or `within [dir: …]`")
        if not name or "=" in name or "\0" in name:
            raise Failure(f"within: {name!r} cannot name an environment variable")
        if not isinstance(value, (str, int, float)):
            raise Failure(
                f"within: env {name} must be text, a number or a Bool, and this is {describe(value)}"
            )
        if "\0" in leaf_text(value):
            raise Failure(f"within: env {name} cannot contain a NUL character")
    return {name: leaf_text(value) for name, value in env.items()}


def _handler_set(options: Map) -> HandlerSet | None:
    if not isinstance(named := options.get("handlers", {}), MAPS):
        raise IllTyped
    for name, arm in named.items():
        check_arm(arm, f"within: the handler for '{name}'", "args")
    if "handler" in options:
        check_arm(options["handler"], "within: the catch-all handler", "name", "args")
    return HandlerSet(named, options.get("handler")) if named or "handler" in options else None
