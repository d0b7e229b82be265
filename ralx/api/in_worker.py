"""A Python callable's side of its worker: where it runs, how it is stopped, and how its exception leaves."""

import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, cast

from ralx_workers import Cancellation, Cancelled, Cause, Data, Port, Refused, TaskFailed
from ralx_workers.wire.pickling import Pickled, WorkerHandle, pack

_LONGEST_TEXT = 16_000
"""Characters. The texts of one exception then fit in a confined worker's frame, at four bytes each."""

_port: Port | None = None
"""A worker runs one task in its life, so this is the process's own."""


class Stopped(BaseException):
    """Unwinds a callable that is cancelled or out of time. `except Exception` lets it pass."""


class CallerEnvironment(NamedTuple):
    """What a callable finds as its caller had it."""

    cwd: str
    environment: bytes
    path: list[str]
    argv: list[str]

    @staticmethod
    def here() -> "CallerEnvironment":
        try:
            cwd = os.getcwd()
        except FileNotFoundError:
            raise FileNotFoundError(2, "it has been removed", "the working directory") from None
        path = [entry for entry in sys.path if isinstance(entry, str)]
        return CallerEnvironment(cwd, _environment(), path, [*sys.argv])

    def enter(self) -> None:
        os.chdir(self.cwd)
        sys.path[:], sys.argv[:] = self.path, self.argv
        for entry in self.path:
            # The launcher's finder for it may be of another directory, or from before it was made.
            if not (entry.startswith(os.sep) and sys.path_importer_cache.get(entry)):
                sys.path_importer_cache.pop(entry, None)
        if self.environment != _INHERITED:
            wanted = dict(entry.split(b"=", 1) for entry in self.environment.split(b"\0") if entry)
            for name in os.environb.keys() - wanted.keys():
                del os.environb[name]
            os.environb.update(wanted)
            time.tzset()


def _environment() -> bytes:
    """From the dict behind `os.environb`, whose own `items` makes six Python calls for each variable."""
    return b"\0".join(map(b"=".join, vars(os.environb)["_data"].copy().items()))


_INHERITED = _environment()
"""The launcher imports this module last, so a worker that is to have this environment has it already."""


@dataclass(slots=True)
class CallableTask:
    """The task. `work` is opened in the caller's surroundings, which imports may need."""

    work: Pickled
    caller: CallerEnvironment

    def __reduce__(self) -> tuple[Callable[..., "CallableTask"], tuple[object, ...]]:
        # Flat, because to name a class in a pickle costs more than all the rest of this.
        return _call, (*self.work, *self.caller)

    def __call__(self, port: Port, scope: Cancellation) -> object:
        global _port
        _port = port
        os.register_at_fork(after_in_child=_leave_worker)
        armed = True

        def unwind(cause: Cause) -> None:
            nonlocal armed
            if armed:
                armed = False
                raise Stopped

        try:
            try:
                scope.subscribe(unwind)
                value = self._run()
            finally:
                armed = False
        except BaseException as fault:
            if isinstance(fault, Stopped) and scope.cause is not None:
                raise Cancelled(scope.cause) from None
            raise _failure(fault) from None
        scope.check()
        return value

    def _run(self) -> object:
        self.caller.enter()
        if generator := sys.modules.get("numpy.random"):
            # Unlike `random`, it would give every worker of one launcher the same numbers.
            generator.seed()
        function, args, kwargs = cast(tuple[Callable[..., object], Any, Any], self.work.open())
        _furnish_main(function)
        return function(*args, **kwargs)


def _call(body: bytes, handles: dict[int, WorkerHandle], *caller: Any) -> CallableTask:
    return CallableTask(Pickled(body, handles), CallerEnvironment(*caller))


def call_each(function: Callable[..., object], rows: list[tuple[object, ...]]) -> list[object]:
    """One chunk of a `map`."""
    _furnish_main(function)
    return [function(*row) for row in rows]


def _furnish_main(function: object) -> None:
    """Put what came from the caller's `__main__` in ours, where `pickle` and `multiprocessing` look."""
    while isinstance(function, partial):
        function = function.func
    names = getattr(function, "__globals__", None)
    if isinstance(names, dict) and names.get("__name__") == "__main__":
        main = vars(sys.modules["__main__"])
        main[getattr(function, "__name__", "")] = function
        # With a `__file__`, the spawn start method would run the caller's script again.
        main.update({name: value for name, value in names.items() if not name.startswith("__")})


def _leave_worker() -> None:
    """A process that the callable forks, such as a pool's, dies of SIGTERM as its maker expects."""
    global _port
    if _port is not None:
        _port = None
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def own_port(who: str) -> Port:
    if _port is None:
        raise RuntimeError(f"{who} works only inside a callable that a ralx session has spawned")
    return _port


def surface(value: Any) -> None:
    """Add plain data to this worker's batch. Once this returns, the value survives even a SIGKILL."""
    _send(own_port("ralx.surface").surface, value)


def notify(value: Any) -> None:
    """Post plain data to the session's next boundary, without waiting for this worker to end."""
    _send(own_port("ralx.notify").notify, value)


def _send(send: Callable[[Data], None], value: Data) -> None:
    try:
        send(value)
    except Refused as refusal:
        raise TypeError(str(refusal)) from None


def _failure(fault: BaseException) -> TaskFailed:
    kind = type(fault)
    home = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
    name = (home + kind.__qualname__)[:200]
    try:
        text = str(fault)[:_LONGEST_TEXT]
    except Exception:
        text = "<its text could not be made>"
    if isinstance(fault, ImportError | PermissionError) and (entry := _unreadable_entry(fault)):
        text += f" (cannot read {entry}: add it to the grant's `fs: [read: […]]`)"
    frames = fault.__traceback__
    while frames is not None and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    trace = "".join(traceback.format_exception(kind, fault, frames))[-_LONGEST_TEXT:]
    detail: dict[str, Data] = {"type": name, "message": text, "traceback": trace}
    if not is_confined() and (body := _pickled(fault)):
        detail["pickle"] = body
    code = fault.code if isinstance(fault, SystemExit) else 1
    status = code if type(code) is int and 0 < code < 256 else 1
    return TaskFailed(status, f"{name}: {text}".removesuffix(": ").partition("\n")[0], detail)


def _pickled(fault: BaseException) -> bytes | None:
    """A pickle that gives the exception back, with the same text if any does.

    An exception's own pickle calls the class with `args`, which fails or garbles the message whenever
    `__init__` takes something else.
    """
    loadable = None
    for form in (fault, _Uninitialised(fault)):
        with suppress(Exception):
            parcel = pack(form, "the exception", None)
            if not parcel.handles and isinstance(copy := parcel.open(), BaseException):
                loadable = loadable or bytes(parcel.body)
                if type(copy) is type(fault) and str(copy) == str(fault):
                    return bytes(parcel.body)
    return loadable


class _Uninitialised:
    """Pickles as the exception, made as its nearest built-in class would make it."""

    def __init__(self, fault: BaseException) -> None:
        self._fault = fault

    def __reduce__(self) -> tuple[Any, ...]:
        base: Any = next(kind for kind in type(self._fault).__mro__ if kind.__module__ == "builtins")
        _, args, *state = base.__reduce__(self._fault)
        return _rebuild, (type(self._fault), base, args, dict(*state))


def _rebuild(kind: type, base: Any, args: tuple[object, ...], state: dict[str, object]) -> object:
    fault = base.__new__(kind, *args)
    base.__init__(fault, *args)
    for name, value in state.items():
        object.__setattr__(fault, name, value)
    return fault


def is_confined() -> bool:
    return bool(getattr(_port, "confined", False))


def _unreadable_entry(fault: ImportError | PermissionError) -> str | None:
    """The entry of `sys.path` that holds the module. To `import`, one that it cannot list looks empty."""
    if isinstance(fault, ImportError):
        module = (fault.name or "").partition(".")[0]
    elif str(fault.filename).endswith(".py"):
        module = os.path.basename(fault.filename).removesuffix(".py")
    else:
        return None
    for entry in map(os.path.abspath, sys.path if module and is_confined() else ()):
        if any(os.path.exists(os.path.join(entry, module + suffix)) for suffix in ("", ".py")):
            try:
                os.close(os.open(entry, os.O_RDONLY))
            except PermissionError:
                return entry
    return None
