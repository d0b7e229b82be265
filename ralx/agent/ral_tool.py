"""The `ral` tool: one run in a session, and its result in words that a model can act on."""

import json
from collections.abc import Iterable, Mapping
from threading import TIMEOUT_MAX
from typing import Any

from ralx.agent.clipping import Ends, both_ends, value_text
from ralx.agent.conversation import Tool, ToolError, object_schema
from ralx.host.session import HostSession, Stdio
from ralx.library.discovery import topics as builtins
from ralx.runtime.environment import is_text
from ralx.runtime.errors import Failure
from ralx.syntax.diagnostics import Diagnostic, StaticError
from ralx.syntax.source import Source
from ralx.ui.diagnostics import diagnostic_lines
from ralx.ui.layout import plain
from ralx_workers import Cancellation, Cause

TIMEOUT = 60

DESCRIPTION = """\
Run a script in ral, a typed shell that is not bash. Bindings, the directory and workers last from call to \
call. Input is empty, and the first failing command stops the script. Gives status, stdout, stderr and the \
last statement's value; a long one keeps its start and its end.
Single-quote any argument with punctuation.
Start long work with `let job = spawn {{ cmd }}`, then {after_spawn}: a notice comes when it ends. \
Never poll."""

_STATIC_TOPICS = {"L": "quoting", "P": "bash", "T": "values"}
"""By the first letter of a diagnostic's code."""


def schema(timeout: float) -> dict[str, Any]:
    return object_schema(
        "cmd",
        cmd={"type": "string", "description": "The ral script, of one line or many."},
        timeout={"type": "number", "description": f"Seconds until it is stopped. Default {timeout:g}."},
    )


def ral_tool(session: HostSession, *, after_spawn: str = "end your turn", has_guide: bool = False) -> Tool:
    """Each call is one run of the caller's current `session.turn`, on the calling thread.

    Cards and io events go to the session's display. A cancelled call says so in its result.
    `after_spawn` is what the model is told to do once it has spawned long work. With `has_guide`, an error
    names the topic of the `guide` tool that explains it.
    """

    def perform(arguments: Mapping[str, Any], scope: Cancellation) -> str:
        code = arguments.get("cmd")
        if not isinstance(code, str) or not code.strip():
            raise ToolError('`cmd` must be the script to run, as a string: {"cmd": "ls -l"}')
        if not is_text(code):
            raise ToolError("`cmd` holds half of a surrogate pair, which is not text")
        return _run(session, code, timeout_of(arguments, TIMEOUT), scope, after_spawn, has_guide)

    return Tool("ral", DESCRIPTION.format(after_spawn=after_spawn), schema(TIMEOUT), perform)


def timeout_of(arguments: Mapping[str, Any], default: float, *, may_be_zero: bool = False) -> float:
    given = arguments.get("timeout")
    if given is None:
        return default
    if type(given) not in (int, float) or not (given > 0 or (may_be_zero and given == 0)):
        raise ToolError(f"`timeout` must be a number of seconds above 0, not {json.dumps(given)[:80]}")
    return float(min(given, TIMEOUT_MAX))


def _run(
    session: HostSession, code: str, timeout: float, outer: Cancellation, after_spawn: str, has_guide: bool
) -> str:
    def see(topic: str) -> str:
        return f'(more: `guide` with {{"topic": "{topic}"}})' if has_guide and topic else ""

    try:
        program = session.compile(Source(code, "cmd"))
    except StaticError as refusal:
        errors = _described(refusal.diagnostics) + see(_STATIC_TOPICS.get(refusal.diagnostics[0].code[0], ""))
        return f"status: {refusal.status} (nothing was run)\n{errors}".rstrip("\n")
    out, err = Ends(), Ends()
    with outer.with_timeout(timeout) as scope:
        result = session.run(program, Stdio(None, out, err), scope)
    failure = result.failure
    value = "" if result.value is None else value_text(result.value)
    parts = [f"status: {result.status}\n", _described(program.warnings, is_warning=True)]
    for name, text in (("stdout", out.text()), ("stderr", err.text()), ("value", value)):
        parts += [f"{name}:\n", text, "" if text.endswith("\n") else "\n"] if text else []
    parts.append(_described(failure.diagnostics() if failure else ()))
    if failure is not None and scope.cause is Cause.TIMED_OUT and outer.cause in (None, Cause.TIMED_OUT):
        parts.append(f"The run was stopped after {timeout:g} s; workers that it spawned go on.")
        if failure.cmd != "await-output":  # Its job is spawned already, and may never end by itself.
            parts.append(
                f" Start long work with `let job = spawn {{ … }}` and {after_spawn}: a notice comes when it "
                "ends. Never poll, sleep or `await` to pass the time."
            )
    elif failure is not None:
        parts.append(see(_topic(failure)))
    return "".join(parts).rstrip("\n").encode(errors="backslashreplace").decode()


def _topic(failure: Failure) -> str:
    """Empty if a program merely failed, which is no mistake in the use of ral."""
    if "--allow-" in (failure.hint or "") or "denied by " in failure.message:
        return "sandbox"
    if failure.reason.tag == "not-found":
        return "bash"
    if failure.machine is not None or failure.subject:
        return "workers"
    if failure.reason.tag != "raised":
        return ""
    if failure.cmd == "string-replace":
        return "files"
    return failure.cmd if failure.cmd in builtins() and failure.cmd != "fail" else ""


def _described(diagnostics: Iterable[Diagnostic], *, is_warning: bool = False) -> str:
    return both_ends("".join(plain(diagnostic_lines(item, is_warning=is_warning)) for item in diagnostics))
