"""Advice for a field that is read from a handle, or from what `poll` or `await` gives, and is not there."""

import re

from ralx.checker import types as t
from ralx.checker.types import Type, find

_ABOUT_THE_END = ("status", "code", "exit", "exit_code", "exit-code", "returncode", "ok", "outcome", "error")
_ABOUT_OUTPUT = ("output", "out", "log", "text")


def misreading(target: Type, label: str, written: str) -> tuple[str, str] | None:
    """What is wrong, and the hint. `written` is the whole of the indexing."""
    target = find(target)
    named = re.match(r"!\{\s*(?:poll|await)\s+(\$[\w-]+)\s*\}", written)
    job = named[1] if named else "$job"
    if target.head == t.HANDLE:
        problem, job = "a handle has no fields", written.rpartition("[")[0]
    elif target.head == t.VARIANT and set(target.fields) == {"pending", "settled"}:
        problem = "`poll` gives a variant, `pending or `settled, which only `case` takes apart"
    elif target.head == t.RECORD and set(target.fields) == {"value", "stdout", "stderr"}:
        if label not in (*_ABOUT_THE_END, *_ABOUT_OUTPUT):
            return None
        problem = "the fields of what `await` gives are `value`, `stdout` and `stderr`"
    else:
        return None
    if label in _ABOUT_THE_END:
        status = f"try {{ await {job}; return 0 }} {{ |e| return $e[status] }}"
        return (
            problem,
            f"`await` fails if the worker did: its status is `!{{{status}}}`; `is-done {job}` does not wait",
        )
    if label in ("stdout", "stderr", *_ABOUT_OUTPUT):
        stream = "stderr" if label == "stderr" else "stdout"
        return problem, (
            f"`!{{job-output {job}}}` is all that it has printed so far; "
            f"`!{{bytes-to-string !{{await {job}}}[{stream}]}}` waits for its end"
        )
    return (
        problem,
        f"`!{{await {job}}}[value]` waits for its value, and `is-done {job}` says whether it has ended",
    )
