"""Failing, leaving, and carrying on after a failure."""

from typing import NoReturn

from ralx.library.registry import builtin, prelude
from ralx.runtime.calls import caller
from ralx.runtime.context import Context
from ralx.runtime.errors import Exit, Failure, is_recoverable, recovered
from ralx.runtime.values import List, Map, Value


@builtin(
    "fail",
    "[status: Int, message: String, ...] -> graded a",
    "Fail with a message and a status other than 0.",
)
def fail(cx: Context, error: Map) -> NoReturn:
    if error["status"] == 0:
        raise Failure("fail: the status must be nonzero", hint="to succeed, use `return`")
    raise Failure(error["message"], status=_status(error["status"], "fail"))


@builtin("exit", "Int -> graded a", "End the script with a status, or 0 if none is given. No `try` stops it.")
def exit_(cx: Context, status: int) -> NoReturn:
    raise Exit(_status(status, "exit"))


@builtin("quit", "Int -> graded a", "Another name for `exit`.")
def quit_(cx: Context, status: int) -> NoReturn:
    raise Exit(_status(status, "quit"))


@prelude("attempt", "{graded a} -> Unit", "Run a block, and go on even if it fails.")
def attempt(cx: Context, body: Value) -> None:
    _completes(cx, body)


@prelude("succeeds", "{graded a} -> Bool", "Run a block, and say whether it got through without failing.")
def succeeds(cx: Context, body: Value) -> bool:
    return _completes(cx, body)


@prelude(
    "retry",
    "Int -> {graded a} -> graded a",
    "Run a block until it succeeds, at most `times` times, with no pause.",
)
def retry(cx: Context, times: int, body: Value) -> Value:
    run = caller(cx, body, 0)
    for _ in range(max(times, 1)):
        try:
            return run()
        except Exception as error:
            last = recovered(error)
        cx.scope.check()
    raise Failure(last.message, status=last.status, hint=last.hint, cmd="fail", location=last.location)


@prelude("succeeded", "Report a -> Bool", "Whether the body of an `audit` ended well.")
def succeeded(cx: Context, report: Map) -> bool:
    return bool(report["outcome"].tag == "ok")


@prelude("commands", "Report a -> [CommandRecord]", "The external commands in an `audit` report, in order.")
def commands(cx: Context, report: Map) -> List:
    return List([seen["what"].payload for seen in report["trail"] if seen["what"].tag == "command"])


def _status(status: int, who: str) -> int:
    if not -(2**31) <= status < 2**31:
        raise Failure(f"{who}: the status {status} is out of range: it must fit in 32 bits with a sign")
    return status


def _completes(cx: Context, body: Value) -> bool:
    try:
        caller(cx, body, 0)()
    except Exception as error:
        if not is_recoverable(error):
            raise
        return False
    return True
