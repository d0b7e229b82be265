"""Failures, `exit` and bugs in ralx: which of them a script can recover from, and where each one happened.

Generated code carries ral positions in place of Python's, so a failure costs nothing until it is caught:
its place and its command are then read from the traceback.
"""

import sys
from collections.abc import Callable
from itertools import islice
from types import CodeType, FrameType
from typing import Final

from ralx.checker.signatures import AS_WRITTEN
from ralx.runtime.values import Map, Variant, option
from ralx.syntax.diagnostics import Diagnostic
from ralx.syntax.source import Location, Source
from ralx_workers import Cancelled, Cause, Refused, last_lines, on_machine, shortage, visible

SOURCE: Final = "__path__"
"""The global under which generated code keeps its `Source`. Any pickler ships this one with a function."""

BUILTIN: Final = "ral "
"""What the name of a builtin's code object starts with."""

ARGUMENT_CHECKS: Final[dict[CodeType, Callable[[Map], bool]]] = {}
"""For each builtin and operator: given a call's local variables, whether its arguments have their types."""

_RAISED: Final = Variant("raised")
_BUG: Final = Variant("bug")
"""The reason of a failure that reports a bug in ralx, as a worker's may. Scripts never see it."""


class Failure(Exception):
    """An ordinary failure, which `try` and `?` recover from."""

    def __init__(
        self,
        message: str,
        *,
        status: int = 1,
        hint: str | None = None,
        reason: Variant = _RAISED,
        cmd: str | None = None,
        location: Location | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.hint = hint
        self.reason = reason
        self.cmd = cmd
        self.location = location
        self.causes: tuple[Diagnostic, ...] = ()
        """Diagnostics to show before this one, such as those of a module that did not compile."""
        self.subject = ""
        """The job or item whose failure this is. People are told, but the error record is unchanged."""
        self.last_output = b""
        """The end of what the worker wrote."""
        self.machine: str | None = None
        """If it came from a worker, where that ran, or "" for the host's machine. Only people are told."""

    @property
    def headline(self) -> str:
        return f"{self.subject}: {self.message}" if self.subject else self.message

    def described(self, prefix: str = "") -> str:
        """As lines for a stream, on which no worker's output can act."""
        quoted = [f"  │ {line}" for line in last_lines(self.last_output)]
        return "\n".join([visible(prefix + self.headline + on_machine(self.machine)), *quoted])

    @property
    def cause(self) -> Cause | None:
        """The cancellation that this failure reports, if it reports one."""
        if self.reason.tag != "cancelled":
            return None
        return Cause[self.reason.payload.tag.upper().replace("-", "_")]

    def record(self) -> Map:
        """What a `try` handler receives."""
        return {
            "cmd": self.cmd or "<runtime>",
            "status": self.status,
            "reason": _RAISED if self.reason == _BUG else self.reason,
            "message": self.message,
            "site": site(self.location),
        }

    def diagnostics(self) -> tuple[Diagnostic, ...]:
        output = tuple(last_lines(self.last_output))
        message = self.headline + on_machine(self.machine)
        own = Diagnostic("R0001", message, self.location, self.hint, output=output)
        return (*self.causes, own)


class MissingKey(Failure):
    def __init__(self, key: str, hint: str) -> None:
        super().__init__(f"key '{key}' not found", hint=hint)
        self.key = key


class Exit(Exception):
    """`exit`: it passes every handler, and ends the run."""

    def __init__(self, status: int) -> None:
        super().__init__(status)
        self.status = status


class IllTyped(Exception):
    """A value is not of the type that the checker gave it.

    Decoded data is checked only against the uses in the source that decodes it. So a script can misuse what
    a block from a module or an earlier run returns. That is a failure, and not a bug in ralx.
    """


_ORDINARY: Final = (Cancelled, Refused, OSError, RecursionError, MemoryError)
_OPERATIONS: Final = ("BINARY_OP", "COMPARE_OP", "DICT_UPDATE", "LOAD_ATTR")
"""The instructions by which generated code works on a value itself."""


def is_recoverable(error: BaseException) -> bool:
    """Whether `try` may catch this. It may not catch `exit`, or a bug in ralx."""
    if isinstance(error, Failure):
        return error.reason != _BUG
    return isinstance(error, _ORDINARY) or _is_ill_typed(error)


def recovered(error: Exception) -> Failure:
    """`caught`, for use inside a run. What a script may not recover from is raised again."""
    if not is_recoverable(error):
        raise error
    return caught(error)


def caught(error: BaseException) -> Failure:
    """What ended a run, as a failure that knows the innermost place and builtin that it passed through."""
    place, cmd = None, None
    trace = error.__traceback__
    while trace is not None:
        if _is_generated(trace.tb_frame):
            place = trace
        elif (name := trace.tb_frame.f_code.co_name).startswith(BUILTIN):
            cmd = AS_WRITTEN.get(name := name.removeprefix(BUILTIN), name)
        trace = trace.tb_next
    failure = _as_failure(error, f"{cmd}: " if cmd else "")
    failure.cmd = failure.cmd or cmd
    if failure.location is None and place is not None:
        failure.location = _locate(place.tb_frame, place.tb_lasti)
    return failure.with_traceback(None)


def cancellation(cause: Cause) -> Failure:
    tag = cause.name.lower().replace("_", "-")
    return Failure(cause.message, status=cause.status, reason=Variant("cancelled", Variant(tag)))


def not_runnable(message: str, hint: str | None) -> Failure:
    """The failure of a command that was found and could not be started."""
    return Failure(message, status=126, reason=Variant("not-runnable"), hint=hint)


def here() -> Location | None:
    """The place in ral source that this thread is evaluating."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and not _is_generated(frame):
        frame = frame.f_back
    return None if frame is None else _locate(frame, frame.f_lasti)


def site(location: Location | None) -> Variant:
    """A location as scripts see it."""
    return option(location and {"script": location.script, "line": location.line, "col": location.col})


def _as_failure(error: BaseException, prefix: str) -> Failure:
    match error:
        case Failure():
            return error
        case Cancelled():
            return cancellation(error.cause)
        case OSError():
            path = f"{error.filename}: " if error.filename else ""
            return Failure(f"{prefix}{path}{error.strerror or error}")
        case RecursionError():
            return Failure(f"{prefix}a value is nested too deeply")
        case MemoryError() | ImportError() if why := shortage(error):
            return Failure(f"{prefix}{why}")
        case Refused():
            return Failure(f"{prefix}{error}")
    if _is_ill_typed(error):
        return Failure(
            f"{prefix}a value is not of the type that this script uses it at",
            hint="it may be data that a module's or an earlier run's block decoded",
        )
    return Failure(f"{prefix}internal error, please report it: {error!a}", status=70, reason=_BUG)


def _is_ill_typed(error: BaseException) -> bool:
    """Python's own errors count only if the traceback shows that a script's value was at fault."""
    if not isinstance(error, (TypeError, AttributeError, LookupError, ValueError)):
        return isinstance(error, IllTyped)
    from opcode import opname

    called: list[FrameType] = []
    trace = error.__traceback__
    while trace is not None:
        if not _is_generated(frame := trace.tb_frame):
            called.append(frame)
        elif trace.tb_next is None:
            return opname[frame.f_code.co_code[trace.tb_lasti]] in _OPERATIONS
        else:
            called.clear()
        trace = trace.tb_next
    return any((fits := ARGUMENT_CHECKS.get(frame.f_code)) and not fits(frame.f_locals) for frame in called)


def _is_generated(frame: FrameType) -> bool:
    return isinstance(frame.f_globals.get(SOURCE), Source)


def _locate(frame: FrameType, instruction: int) -> Location:
    source = frame.f_globals[SOURCE]
    line, _, start, end = next(islice(frame.f_code.co_positions(), instruction // 2, None))
    line, start = line or 1, start or 1
    return Location(source.name, line, start, (end or start + 1) - start, source.lines[line - 1])
