"""How a callable's exception leaves its worker: as text, and as a pickle where that works."""

import os
import sys
from contextlib import suppress
from types import TracebackType
from typing import Any

from ralx.api import missing_directory
from ralx_workers import Data, TaskFailed
from ralx_workers.wire import by_value
from ralx_workers.wire.pickling import describe_fault, pack

_LONGEST_TEXT = 16_000
"""Characters. The texts of one exception then fit in a confined worker's frame, at four bytes each."""


def failure_of(fault: BaseException, is_confined: bool, stage: str = "call") -> TaskFailed:
    kind = type(fault)
    home = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
    name = (home + kind.__qualname__)[:200]
    try:
        text = str(fault)[:_LONGEST_TEXT]
    except Exception:
        text = "<its text could not be made>"
    if (
        is_confined
        and isinstance(fault, ImportError | PermissionError)
        and (entry := _unreadable_entry(fault))
    ):
        text += f" (cannot read {entry}: add it to the grant's `read` list)"
    frames = fault.__traceback__
    while frames is not None and frames.tb_frame.f_globals.get("__name__") == "ralx.api.in_worker":
        frames = frames.tb_next
    trace = "".join(_traceback_lines(fault, frames))[-_LONGEST_TEXT:]
    detail: dict[str, Data] = {"type": name, "message": text, "traceback": trace, "stage": stage}
    if not is_confined and (body := pickled_exception(fault)):
        detail["pickle"] = body
    code = fault.code if isinstance(fault, SystemExit) else 1
    status = code if type(code) is int and 0 < code < 256 else 1
    return TaskFailed(status, f"{name}: {text}".removesuffix(": ").partition("\n")[0], detail)


def _traceback_lines(fault: BaseException, frames: TracebackType | None) -> list[str]:
    try:
        from traceback import format_exception

        return format_exception(type(fault), fault, frames)
    except Exception:  # The task has used up its descriptors or replaced a builtin, say.
        lines = ["Traceback (most recent call last):\n"]
        while frames is not None:
            code = frames.tb_frame.f_code
            lines.append(f'  File "{code.co_filename}", line {frames.tb_lineno}, in {code.co_name}\n')
            frames = frames.tb_next
        return [*lines, describe_fault(fault)]


def explain_distance(fault: BaseException) -> None:
    """Add to the text of an error that may come only of running on another machine than the caller."""
    if type(fault) is ModuleNotFoundError and fault.name and "ralx copies" not in str(fault):
        fault.msg = f"{fault} on this machine: ralx copies no files, so install it on each machine"
        fault.args = (fault.msg,)
    elif type(fault) is FileNotFoundError and (cause := missing_directory.cause_of(fault)):
        fault.strerror, fault.args = cause, (fault.errno, cause)


def initializer_failure(fault: BaseException, is_confined: bool) -> TaskFailed:
    """It has no pickle, since the caller must not take it for an exception of the task's own."""
    outcome = failure_of(fault, is_confined).outcome
    assert isinstance(outcome.detail, dict)
    detail = {name: text for name, text in outcome.detail.items() if name != "pickle"}
    detail |= {"message": f"{detail['message']} (in the initializer)".lstrip(), "stage": "initializer"}
    return TaskFailed(outcome.status, f"the initializer failed: {outcome.message}", detail)


def pickled_exception(fault: BaseException) -> bytes | None:
    """Pickle the exception. Of the forms that load, prefer one that keeps its type and its text.

    An exception's own pickle calls the class with `args`, which fails or garbles the message whenever
    `__init__` takes something else. It also leaves out slots.
    """
    loadable, forms = None, [fault, _Uninitialised(fault)]
    for form in reversed(forms) if by_value.slots_of(fault) else forms:
        with suppress(Exception):
            pickled = pack(form, "the exception", None)
            if not pickled.handles and isinstance(copy := pickled.open(), BaseException):
                loadable = loadable or bytes(pickled.body)
                if type(copy) is type(fault) and str(copy) == str(fault):
                    return bytes(pickled.body)
    return loadable


class _Uninitialised:
    def __init__(self, fault: BaseException) -> None:
        self._fault = fault

    def __reduce__(self) -> tuple[Any, ...]:
        return by_value.without_init(self._fault)


def _unreadable_entry(fault: ImportError | PermissionError) -> str | None:
    """The unreadable entry of `sys.path` that holds the module. `import` treats such an entry as empty."""
    if isinstance(fault, ImportError):
        module = (fault.name or "").partition(".")[0]
    elif str(fault.filename).endswith(".py"):
        module = os.path.basename(fault.filename).removesuffix(".py")
    else:
        return None
    for entry in map(os.path.abspath, sys.path if module else ()):
        if any(os.path.exists(os.path.join(entry, module + suffix)) for suffix in ("", ".py")):
            try:
                os.close(os.open(entry, os.O_RDONLY))
            except PermissionError:
                return entry
    return None
