"""What runs around a Python callable in its worker: the caller's environment, and how it is stopped."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, cast

from ralx.api.exceptions import failure_of
from ralx_workers import Cancellation, Cancelled, Cause, Data, Port, Refused
from ralx_workers.wire.pickling import Pickled

_port: Port | None = None
"""A worker runs only one task, so the port can be a global."""

_forking = threading.local()


class Stopped(BaseException):
    """This is raised in a callable that is cancelled or out of time. `except Exception` lets it pass."""


class CallerEnvironment(NamedTuple):
    """The parts of the caller's state that a callable starts with."""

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
            # The launcher's cached finder may be for another directory, or older than this directory.
            if not (entry.startswith(os.sep) and sys.path_importer_cache.get(entry)):
                sys.path_importer_cache.pop(entry, None)
        if self.environment != _INHERITED:
            wanted = dict(entry.split(b"=", 1) for entry in self.environment.split(b"\0") if entry)
            for name in os.environb.keys() - wanted.keys():
                del os.environb[name]
            os.environb.update(wanted)
            time.tzset()


def _environment() -> bytes:
    """This reads the dict behind `os.environb`, whose own `items` makes six Python calls a variable."""
    return b"\0".join(map(b"=".join, vars(os.environb)["_data"].copy().items()))


_INHERITED = _environment()
"""The launcher imports this module last, so every worker starts with exactly this environment."""


@dataclass(slots=True)
class CallableTask:
    """The task. `work` is opened in the caller's environment, which imports may need."""

    work: Pickled
    caller: CallerEnvironment

    def __reduce__(self) -> tuple[Callable[..., "CallableTask"], tuple[object, ...]]:
        # The fields are flattened, because naming a class in a pickle costs more than all the rest.
        return _call, (*self.work, *self.caller)

    def __call__(self, port: Port, scope: Cancellation) -> object:
        global _port
        _port = port
        os.register_at_fork(
            before=_block_sigterm, after_in_parent=_restore_mask, after_in_child=_leave_worker
        )
        armed = True

        def raise_stopped(cause: Cause) -> None:
            nonlocal armed
            if armed:
                armed = False
                raise Stopped

        try:
            try:
                scope.subscribe(raise_stopped)
                value = self._run()
            finally:
                armed = False
        except BaseException as fault:
            if isinstance(fault, Stopped) and scope.cause is not None:
                raise Cancelled(scope.cause) from None
            raise failure_of(fault, is_confined()) from None
        scope.check()
        return value

    def _run(self) -> object:
        self.caller.enter()
        if generator := sys.modules.get("numpy.random"):
            # Unlike `random`, it would give every worker of one launcher the same numbers.
            generator.seed()
        function, args, kwargs = cast(tuple[Callable[..., object], Any, Any], self.work.open())
        _fill_main(function)
        return function(*args, **kwargs)


def _call(body: bytes, handles: Any, *caller: Any) -> CallableTask:
    return CallableTask(Pickled(body, handles), CallerEnvironment(*caller))


def call_each(function: Callable[..., object], rows: list[tuple[object, ...]]) -> list[object]:
    """One chunk of a `map`."""
    _fill_main(function)
    return [function(*row) for row in rows]


def _fill_main(function: object) -> None:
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
    """A process that the callable forks, such as a pool's, must die of SIGTERM as usual."""
    global _port
    if _port is not None:
        _port = None
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _restore_mask()


def _block_sigterm() -> None:
    """Python forgets a signal that reaches a new child before its fork hooks have run."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})


def _restore_mask() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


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


def is_confined() -> bool:
    return bool(getattr(_port, "confined", False))
