"""What runs around a Python callable in its worker: the caller's environment, and how it is stopped."""

import _pickle
import _thread
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, cast

from ralx.api import missing_directory, settings, spawned_children, task_end, warning_filters
from ralx.api.exceptions import explain_distance, failure_of, initializer_failure
from ralx_workers import Cancellation, Cancelled, Cause, Data, Port, Refused, Task, system
from ralx_workers.rehearsals import preparations, rehearsals
from ralx_workers.sandbox.policy import Grant
from ralx_workers.wire import namespaces
from ralx_workers.wire.pickling import Pickled, WithPickler, is_installed, pack
from ralx_workers.wire.surroundings import variables_of

_PLAIN_PICKLER = partial(_pickle.Pickler, protocol=5)

_port: Port | None = None
"""A worker runs only one task, so the port can be a global."""

_entered: "CallerEnvironment | None" = None
"""That of this worker's task."""

_sample = Pickled(b"", {})
"""A task to rehearse with."""

_forking = _thread._local()


class Stopped(BaseException):
    """This is raised in a callable that is cancelled or out of time. `except Exception` lets it pass."""


class _InitializerFailed(BaseException):
    """Its argument is what the initializer raised."""


class _NotLoaded(BaseException):
    """Its argument is what unpickling the call raised."""


class PackedCall(NamedTuple):
    work: Pickled
    initializer: Pickled | None
    settings: bytes

    @property
    def handles(self) -> list[int]:
        return [*(self.work.handles | self.initializer.handles if self.initializer else self.work.handles)]


class CallerEnvironment(NamedTuple):
    """The parts of the caller's state that a callable starts with."""

    cwd: str
    environment: bytes
    path: list[str]
    argv: list[str]
    chosen: tuple[bytes, ...] = ()
    """The variables that `env=` has set or removed. Only these go to another machine."""
    installation_at: int | None = None
    """For another machine: where its own installation goes in `path`."""
    is_captured: bool = False
    """Its prints are kept for its caller, and so those of the workers that it spawns must be too."""

    @staticmethod
    def here() -> "CallerEnvironment":
        try:
            cwd = missing_directory.wanted() or os.getcwd()
        except FileNotFoundError:
            raise FileNotFoundError(2, "it has been removed", "the working directory") from None
        path = [str(entry) for entry in sys.path if isinstance(entry, str)]
        return CallerEnvironment(cwd, _environment(), path, [*sys.argv], _entered.chosen if _entered else ())

    def under(self, grant: Grant) -> "CallerEnvironment":
        """Without the variables that the grant hides."""
        if all(layer.secrets is None for layer in grant):
            return self
        from ralx.api.confined_environment import to_send

        return self._replace(environment=to_send(grant, self.environment))

    def for_another_machine(self) -> "CallerEnvironment":
        """Without this machine's variables and installation. What a remote task has changed goes too."""
        variables, chosen = variables_of(self.environment), {*self.chosen}
        if is_remote():
            chosen |= {name for name, _ in variables.items() ^ variables_of(_INHERITED).items()}
        environment = b"\0".join(name + b"=" + value for name, value in variables.items() if name in chosen)
        installed = {*filter(is_installed, self.path)}
        if _entered and _entered.installation_at is not None:
            installed |= {*_INHERITED_PATH} - {*_entered.path}
        path = [entry for entry in self.path if entry not in installed]
        place = next((at for at, entry in enumerate(self.path) if entry in installed), len(path))
        return self._replace(
            environment=environment, path=path, chosen=(*sorted(chosen),), installation_at=place
        )

    def enter(self, host_environment: bytes) -> None:
        """A task that has come back to the host's machine has the `host_environment` of its ancestor."""
        global _entered
        _entered = self
        if (place := self.installation_at) is None:
            os.chdir(self.cwd)
        else:
            missing_directory.enter(self.cwd)
            base = variables_of(host_environment or _INHERITED)
            kept = [name + b"=" + value for name, value in base.items() if name not in self.chosen]
            path = dict.fromkeys([*self.path[:place], *_INHERITED_PATH, *self.path[place:]])
            self = self._replace(environment=b"\0".join([*kept, self.environment]), path=[*path])
        sys.path[:], sys.argv[:] = self.path, self.argv
        for entry in self.path:
            # The launcher's cached finder may be for another directory, or older than this directory.
            if not (entry.startswith(os.sep) and sys.path_importer_cache.get(entry)):
                sys.path_importer_cache.pop(entry, None)
        if self.environment != _INHERITED:
            wanted = variables_of(self.environment)
            for name in os.environb.keys() - wanted.keys():
                del os.environb[name]
            os.environb.update(wanted)
            time.tzset()


def _environment() -> bytes:
    """This reads the dict behind `os.environb`, whose own `items` makes six Python calls a variable."""
    return b"\0".join(map(b"=".join, vars(os.environb)["_data"].copy().items()))


_INHERITED = _environment()
"""The launcher imports this module last, so every worker starts with exactly this environment."""
_INHERITED_PATH = [*sys.path]


class CallableTask:
    """The task. Its call is opened in the caller's environment, which imports may need."""

    __slots__ = ("call", "caller")

    def __init__(self, call: PackedCall, caller: CallerEnvironment) -> None:
        self.call = call
        self.caller = caller

    def to_send(self) -> Task:
        """All that needs the full pickler is inside `call` already."""
        return cast(Task, WithPickler(self, _PLAIN_PICKLER))

    def __reduce__(self) -> tuple[Callable[..., "CallableTask"], tuple[object, ...]]:
        # The fields are flattened, because naming a class in a pickle costs more than all the rest.
        work, initializer, chosen = self.call
        return _call, (*work, initializer and tuple(initializer), chosen, *self.caller)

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
                try:
                    value = self._run(port)
                finally:
                    system.fit_to_stack()  # The result may be nested deeper than the caller's limit allows.
                    task_end.finish(is_stopped=scope.cause is not None)
            finally:
                armed = False
                if not is_confined():
                    task_end.save_coverage()
        except BaseException as fault:
            if isinstance(fault, Stopped) and scope.cause is not None:
                raise Cancelled(scope.cause) from None
            if self.caller.installation_at is not None:
                explain_distance(
                    fault.args[0] if isinstance(fault, _InitializerFailed | _NotLoaded) else fault
                )
            if isinstance(fault, _InitializerFailed):
                raise initializer_failure(fault.args[0], is_confined()) from None
            if isinstance(fault, _NotLoaded):
                raise failure_of(fault.args[0], is_confined(), stage="load") from None
            raise failure_of(fault, is_confined()) from None
        scope.check()
        return value

    def _run(self, port: Port) -> object:
        self.caller.enter(port.host_environment)
        if any(layer.secrets is not None or layer.tools for layer in getattr(port, "grant", ())):
            from ralx.api import confined_environment

            confined_environment.adopt(getattr(port, "grant", ()), self.caller)
        if (proxy := getattr(port, "proxy_variables", None)) is not None:
            from ralx_workers.sandbox.network.variables import is_for_a_proxy

            for name in [*filter(is_for_a_proxy, os.environ)]:
                del os.environ[name]
            os.environ.update(proxy)
        # Unlike `random`, these would give the same numbers in every task that has them preloaded.
        if generator := sys.modules.get("numpy.random"):
            generator.seed()
        if torch := sys.modules.get("torch"):
            torch.default_generator.seed()
        work, initializer, chosen = self.call
        settings.adopt(chosen, may_lack_locale=is_confined() or self.caller.installation_at is not None)
        spawned_children.pass_on_modules()
        if initializer is not None:
            _initialize(initializer)
        try:
            function, args, kwargs = _open(work)
        except Stopped:
            raise
        except BaseException as fault:
            raise _NotLoaded(fault) from None
        return function(*args, **kwargs)


def _call(body: bytes, handles: Any, initializer: Any, chosen: bytes, *caller: Any) -> CallableTask:
    call = PackedCall(Pickled(body, handles), initializer and Pickled(*initializer), chosen)
    return CallableTask(call, CallerEnvironment(*caller))


def _open(pickled: Pickled) -> Any:
    return warning_filters.keeping_order(partial(namespaces.open_task, pickled.open))


def _initialize(initializer: Pickled) -> None:
    """It runs before the task is even loaded, which may need what it sets up."""
    try:
        _open(initializer)()
    except Stopped:
        raise
    except BaseException as fault:
        import logging

        logging.getLogger("concurrent.futures").critical("Exception in initializer:", exc_info=True)
        raise _InitializerFailed(fault) from None


def _prepare() -> None:
    global _sample
    task_end.note_preloaded_files()
    work = pack((call_each, (len, []), {}), "", None)
    task = CallableTask(
        PackedCall(work, None, settings.inherited()), CallerEnvironment(".", _INHERITED, [], [])
    )
    _sample = pack(task.to_send(), "", None)


def _rehearse() -> None:
    global _entered
    task: Any = _sample.open()
    with suppress(OSError):  # The launcher may be in a directory that its user cannot enter.
        task.caller._replace(path=sys.path, argv=sys.argv).enter(b"")
    _entered = None
    settings.adopt(task.call.settings, may_lack_locale=False)
    function, args, kwargs = warning_filters.keeping_order(task.call.work.open)
    pack(function(*args, **kwargs), "", None)
    task_end.rehearse()


preparations.append(_prepare)
rehearsals.append(_rehearse)


def call_each(function: Callable[..., object], rows: list[tuple[object, ...]]) -> list[object]:
    """One chunk of a `map`."""
    return [function(*row) for row in rows]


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


def is_captured() -> bool:
    return _entered is not None and _entered.is_captured


def is_remote() -> bool:
    return bool(getattr(_port, "is_remote", False))
