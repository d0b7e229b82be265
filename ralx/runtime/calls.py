"""Applying blocks: currying, tail calls in constant space, and deep recursion on any Python stack.

A call at `depth` goes ahead directly while `depth <= cx.limit`. That one comparison makes three checks:
the limit drops below zero on cancellation, it never passes ral's recursion limit, and it never passes the
room that is left on this thread's stack.
"""

import sys
from collections.abc import Callable
from types import FrameType, FunctionType

from ralx.runtime.context import Context
from ralx.runtime.errors import Failure
from ralx.runtime.values import Native, Partial, Value, describe, written_arity
from ralx_workers import Cancellation, Cause, system

_FRAMES_A_LEVEL = 12
_FRAMES_IN_RESERVE = 250
_POLL = 0.05


def apply(cx: Context, depth: int, function: Value, args: tuple[Value, ...] = ()) -> Value:
    """Apply a block to `args`, or force it if there are none, and follow its tail calls to a value."""
    while True:
        if depth > cx.limit:
            return _past_the_limit(cx, depth, function, args)
        kind = type(function)
        if kind is FunctionType:
            arity = function.__code__.co_argcount - 2
        elif kind is Native:
            arity = function.arity
        elif kind is Partial:
            function, args = function.function, function.args + args
            continue
        else:
            raise Failure(f"cannot apply {describe(function)}: it is not a block")
        if arity > len(args):
            return Partial(function, args) if args else function
        if arity < len(args):
            function, args = apply(cx, depth + 1, function, args[:arity]), args[arity:]
        elif kind is Native:
            cx.depth = depth
            return function.function(cx, *args)
        else:
            result = function(cx, depth, *args)
            if type(result) is not tuple:
                return result
            function, args = result


def caller(cx: Context, block: Value, count: int = 1) -> Callable[..., Value]:
    """A block as a function of `count` arguments. A builtin must make all its callers before it calls one.

    The arguments are spelt out because a call with `*args` goes through C, at three times the cost.
    """
    depth = cx.depth + 1

    def of_one(first: Value) -> Value:
        result = block(cx, depth, first) if depth <= cx.limit else (block, (first,))
        return apply(cx, depth, result[0], result[1]) if type(result) is tuple else result

    def of_two(first: Value, second: Value) -> Value:
        result = block(cx, depth, first, second) if depth <= cx.limit else (block, (first, second))
        return apply(cx, depth, result[0], result[1]) if type(result) is tuple else result

    if type(block) is FunctionType and written_arity(block) == count and count in (1, 2):
        return of_one if count == 1 else of_two
    return lambda *args: apply(cx, depth, block, args)


def _past_the_limit(cx: Context, depth: int, function: Value, args: tuple[Value, ...]) -> Value:
    cx.scope.check()
    if depth > cx.recursion_limit:
        raise Failure(
            f"recursion limit exceeded ({cx.recursion_limit})",
            hint="make the recursive call the block's last act, or raise the limit with --recursion-limit",
        )
    levels = _levels_left()
    if levels < 1 and cx.limit >= 0:
        return _on_a_fresh_stack(cx, depth, function, args)
    outer = cx.limit
    cx.set_limit(min(depth + max(levels, 0), cx.recursion_limit))
    try:
        return apply(cx, depth, function, args)
    finally:
        cx.set_limit(outer)


def _levels_left() -> int:
    used = 0
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        used, frame = used + 1, frame.f_back
    # Calls through C count against Python's limit without leaving a frame, so each frame counts twice.
    return (min(sys.getrecursionlimit(), 10_000) - 2 * used - _FRAMES_IN_RESERVE) // _FRAMES_A_LEVEL


def _on_a_fresh_stack(cx: Context, depth: int, function: Value, args: tuple[Value, ...]) -> Value:
    """Continue on a new thread while this one waits, so that Python's recursion limit need not be raised."""
    outer = cx.limit
    cx.set_limit(-1)
    try:
        return EvalThread(lambda: apply(cx, depth, function, args), cx.scope).result()
    finally:
        cx.set_limit(outer)


class EvalThread:
    """Part of an evaluation, running on a thread of its own."""

    def __init__(self, work: Callable[[], Value], scope: Cancellation) -> None:
        from threading import Thread  # Most workers start none.

        self._scope = scope
        self._value: Value = None
        self._error: BaseException | None = None
        self._thread = Thread(target=self._run, args=(work,), name="ral", daemon=True)
        system.start_thread(self._thread)

    def _run(self, work: Callable[[], Value]) -> None:
        try:
            self._value = work()
        except BaseException as error:
            self._error = error

    def result_or_cancelled(self) -> Value:
        """As `result`, but a cancellation ends the wait, and leaves the work to finish unobserved."""
        while self._thread.is_alive():
            self._scope.check()
            self._thread.join(_POLL)
        return self.result()

    def result(self) -> Value:
        """Wait, then return or raise as the work did."""
        try:
            self._thread.join()
        except KeyboardInterrupt:
            self._scope.cancel(Cause.INTERRUPTED)
            self._thread.join()
            raise
        if self._error is not None:
            raise self._error
        return self._value
