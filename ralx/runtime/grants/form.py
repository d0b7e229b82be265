"""The `grant` form, which runs a body, and the work that it starts, under one more layer."""

from functools import partial

from ralx.runtime import audit
from ralx.runtime.calls import apply
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure, here
from ralx.runtime.grants.decode import decode
from ralx.runtime.grants.file_access import FileAccess
from ralx.runtime.values import Map, Native, Value, written_arity
from ralx_workers.sandbox.judge import judge_program
from ralx_workers.sandbox.paths import is_under
from ralx_workers.sandbox.policy import Grant


def grant(cx: Context, depth: int, options: Map, body: Value) -> Value:
    origin = f"the grant at {at.script}:{at.line}" if (at := here()) else "a grant"
    try:
        layer = decode(options, origin, cx.cwd, cx.env)
    except Failure as failure:
        raise Failure(f"grant: {failure.message}", hint=failure.hint) from None
    return _under((layer,), cx, depth, body, ()) if layer.restricts else apply(cx, depth, body)


def bound_by(kept: Grant, block: Value) -> Native:
    """Wrap `block` so that it runs under `kept` wherever it is called."""
    return Native("granted block", partial(_call, kept, block), written_arity(block))


def _under(added: Grant, cx: Context, depth: int, block: Value, args: tuple[Value, ...]) -> Value:
    outer = cx.grant
    fresh = tuple(layer for layer in added if layer not in outer)
    try:
        cx.grant = outer + fresh
        if cx.trail is not None and any(layer.exec or layer.fs for layer in fresh):
            _flag_deputies(cx)
        return apply(cx, depth, block, args)
    finally:
        cx.grant = outer


def _call(kept: Grant, block: Value, cx: Context, *args: Value) -> Value:
    return _under(kept, cx, cx.depth + 1, block, args)


def _flag_deputies(cx: Context) -> None:
    """Record each directory in which the grant lets programs be both written and run."""
    access = FileAccess(cx)
    written = [prefix for layer in cx.grant if layer.fs for prefix in layer.fs.write]
    for directory in dict.fromkeys(path for layer in cx.grant if layer.exec for path in layer.exec.dirs):
        overlaps = [
            max(directory, prefix, key=len)
            for prefix in written
            if is_under(directory, prefix) or is_under(prefix, directory)
        ]
        if any(not access.judge("write", path) and not judge_program(cx.grant, path) for path in overlaps):
            audit.check(cx, "deputy", "flagged", prefix=directory)
