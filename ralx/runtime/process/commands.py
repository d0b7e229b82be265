"""Running a command with its arguments. It goes to a handler, to `echo`, or to a program on disk."""

import os

from ralx.runtime import audit
from ralx.runtime.calls import apply
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure, not_runnable, recovered
from ralx.runtime.handlers import HandlerSet, find_catch_all, find_named, without
from ralx.runtime.paths import find_program, require_directory
from ralx.runtime.polling import polled
from ralx.runtime.process.redirects import Redirects, bound, report_unopened
from ralx.runtime.process.streams import PrefixSink, Sink
from ralx.runtime.values import List, Value, Variant, describe, option
from ralx.runtime.values.text import first_few, to_text
from ralx_workers import signal_name

_HOSTS_SHOWN = 3


def dispatch(cx: Context, depth: int, name: str, args: list[Value]) -> Value:
    """Run a command whose name is a bare word and not a binding."""
    cx.scope.check()
    try:
        if cx.handlers and (handler_set := find_named(cx.handlers, name)):
            return _run_handler(
                cx, depth, handler_set, handler_set.named[name], List(_rendered(cx, name, args))
            )
        if name == "echo":
            return cx.write_text(f"{' '.join(_rendered(cx, name, args))}\n")
        if cx.handlers and (handler_set := find_catch_all(cx.handlers)):
            return _run_handler(
                cx, depth, handler_set, handler_set.catch_all, name, List(_rendered(cx, name, args))
            )
    except Exception as error:
        raise _failure_of_command(error, name) from None
    return external(cx, name, args)


def redirected(
    cx: Context, depth: int, name: str, args: list[Value], is_bare: bool, redirects: Redirects
) -> Value:
    """Redirects are part of a command: one that cannot be opened or committed is that command's failure."""
    if not is_bare or not (name == "echo" or find_named(cx.handlers, name) or find_catch_all(cx.handlers)):
        return external(cx, name, args, redirects)
    try:
        cx.scope.check()
        with bound(cx, redirects):
            return dispatch(cx, depth, name, args)
    except Exception as error:
        raise _failure_of_command(error, name) from None


def _run_handler(cx: Context, depth: int, handler_set: HandlerSet, arm: Value, *args: Value) -> Value:
    """Run a handler without its own set on the stack, so that it can call the command that it replaces."""
    position = next(at for at, other in enumerate(cx.handlers) if other is handler_set)
    cx.handlers = without(cx.handlers, handler_set)
    try:
        return apply(cx, depth, arm, args)
    finally:
        cx.handlers = (*cx.handlers[:position], handler_set, *cx.handlers[position:])


def _rendered(cx: Context, name: str, args: list[Value]) -> list[str]:
    if None in args:
        raise Failure(
            f"{name}: () is not a word, so it cannot be an argument", hint="write '()' for that text"
        )
    return [to_text(arg, cx.scope) for arg in polled(args, cx.scope)]


def _failure_of_command(error: Exception, name: str) -> Failure:
    failure = recovered(error)
    failure.cmd = failure.cmd or name
    return failure


def external(cx: Context, name: str, args: list[Value], redirects: Redirects | None = None) -> None:
    """Run a program, and fail unless it succeeds. No target is opened for one that is not found."""
    cx.scope.check()
    argv = [name, *_os_arguments(cx, name, args)]
    audited = None if cx.trail is None else _AuditedCommand()
    run = _run if audited is None else audited.run
    failure = denial = None
    refused_hosts: list[str] = []
    try:
        try:
            path = _locate(cx, name)
            if cx.grant:
                from ralx.runtime.grants.denials import check_program

                if denial := check_program(cx, path, argv):
                    raise denial
        except Failure:
            report_unopened(cx, redirects)
            raise
        if redirects is None:
            run(cx, path, argv, cx.stdout, cx.stderr, refused_hosts)
        else:
            with bound(cx, redirects):
                run(cx, path, argv, cx.stdout, cx.stderr, refused_hosts)
    except Exception as error:
        failure = _failure_of_command(error, name)
    for host in refused_hosts:
        import shlex

        # The resources are a closed variant, and a new one would break every script's `case` on them.
        audit.check(cx, "exec", "denied", name=name, resolved=path, args=shlex.join(argv[1:]), host=host)
    if audited is not None:
        audited.record(cx, argv, failure)
    event: dict[str, Value] = {"argv": argv, "status": failure.status if failure else 0}
    if denial:
        event["denied"] = denial.message
    if refused_hosts:
        event["refused_hosts"] = refused_hosts
    cx.port.surface(Variant("exec", event), io=True)
    if failure:
        raise failure


class _AuditedCommand:
    """A command under `audit`, whose record has its times and the start of its output."""

    def __init__(self) -> None:
        self._start = audit.now()
        self._out = self._err = PrefixSink(audit.OUTPUT_KEPT)

    def run(
        self, cx: Context, path: str, argv: list[str], out: Sink, err: Sink, refused_hosts: list[str]
    ) -> None:
        self._out, self._err = PrefixSink(audit.OUTPUT_KEPT, out), PrefixSink(audit.OUTPUT_KEPT, err)
        # Merged streams share one pipe, or watching them would change their order.
        _run(cx, path, argv, self._out, self._out if err is out else self._err, refused_hosts)

    def record(self, cx: Context, argv: list[str], failure: Failure | None) -> None:
        audit.observe(
            cx,
            self._start,
            "command",
            argv=List(argv.copy()),
            status=failure.status if failure else 0,
            origin=Variant("external"),
            stdout=bytes(self._out.head),
            stdout_total=self._out.total,
            stderr=bytes(self._err.head),
            stderr_total=self._err.total,
            error=option(failure and failure.message),
        )


def _os_arguments(cx: Context, name: str, args: list[Value]) -> list[str]:
    for arg in polled(args, cx.scope):
        if arg is not None and not isinstance(arg, (str, int, float, Variant)):
            hint = (
                "spread it, as `...$list`" if isinstance(arg, List) else "pipe it in, or convert it to text"
            )
            raise Failure(f"cannot pass {describe(arg)} to external command '{name}'", hint=hint, cmd=name)
    words = _rendered(cx, name, args)
    for word in polled(words, cx.scope):
        if "\0" in word:
            message = f"{name}: an argument contains a NUL character"
            raise Failure(message, hint="send it through a pipe", cmd=name)
    return words


def _run(cx: Context, path: str, argv: list[str], out: Sink, err: Sink, refused_hosts: list[str]) -> None:
    """It adds to `refused_hosts` however the command ends."""
    from ralx.runtime.process.processes import run_process

    hint = None
    if cx.grant and any(layer.confines for layer in cx.grant):
        from ralx.runtime.process.watching import run_watched

        code, hint = run_watched(cx, path, argv, out, err, refused_hosts)
    else:
        code = run_process(cx, path, argv, out, err)
    name = argv[0]
    refusal = f"; the grant refused it {first_few(refused_hosts, _HOSTS_SHOWN)}" if refused_hosts else ""
    if code > 0:
        message = f"{name}: exited with status {code}{refusal}"
        raise Failure(message, status=code, reason=Variant("exited", code), hint=hint)
    if code < 0:
        raise Failure(
            f"{name}: killed by signal {-code} ({signal_name(-code)}){refusal}",
            status=128 - code,
            reason=Variant("signaled", -code),
            hint=hint,
        )


def _locate(cx: Context, name: str) -> str:
    try:
        require_directory(cx, name)
    except Failure as missing:
        raise not_runnable(missing.message, missing.hint) from None
    path = None if "\0" in name else find_program(cx, name)
    if path is None:
        raise Failure(f"{name}: command not found", status=127, reason=Variant("not-found"))
    if not os.access(path, os.X_OK):
        raise not_runnable(
            f"{name}: permission denied" + ("" if "/" in name else f" ({path} is not executable)"),
            "make it executable with `chmod +x`",
        )
    return path
