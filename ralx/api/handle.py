"""Spawning a Python callable, from the host or from another, and the handle that gives its result."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, Generic, Literal, TypeAlias, TypeVar, cast

from ralx.api import forward_output
from ralx.api.in_worker import CallableTask, CallerEnvironment, is_captured, is_confined, is_remote, own_port
from ralx.api.options import Place, Profiles, Resources, grant_of, label_of, packed_grant, placed, size_of
from ralx.api.packing import Packer, own_packer
from ralx_workers import (
    BACKOFF,
    Cancellation,
    Cancelled,
    Cause,
    Limits,
    Outcome,
    Port,
    Refused,
    Report,
    SpawnOptions,
    WorkerRef,
)
from ralx_workers.sandbox.policy import Grant
from ralx_workers.wire.pickling import Pickled

T = TypeVar("T")

Connect: TypeAlias = Callable[[list[Any]], Port]
"""Gives a port whose `join` adds the cards that it pulls forward to that list."""

_unpickling_for: ContextVar[Connect] = ContextVar("unpickling_for")


class WorkerError(Exception):
    """A worker failed without an exception that could come back as itself.

    The worker crashed, was stopped, passed a limit or was skipped. Or it raised, but it was confined or its
    exception cannot be unpickled. `type_name` and `traceback` are set only if it raised. `signal` is set only
    if it was killed by a signal that the session did not send. `timed_out` says that it passed its time
    limit, which `status` cannot, since a worker may exit with any. `machine` is where it ran, if that was on
    a cluster. It is `lost` if that machine or the way to it failed, so nobody knows how far it got.
    """

    __module__ = "ralx"
    timed_out: bool = False
    lost: bool = False
    machine: str | None = None

    def __init__(
        self,
        message: str,
        status: int,
        type_name: str | None = None,
        traceback: str | None = None,
        signal: int | None = None,
    ) -> None:
        super().__init__(message, status, type_name, traceback, signal)
        self.signal = signal
        self.message = message
        self.status = status
        self.type_name = type_name
        self.traceback = traceback
        if traceback:
            self.add_note(f"In the worker:\n{traceback.rstrip()}")

    def __str__(self) -> str:
        text = f"{self.type_name}: {self.message}".removesuffix(": ") if self.type_name else self.message
        if self.machine is None:
            return text
        return f"lost on {self.machine}: {text}" if self.lost else f"{text} (on {self.machine})"


class Handle(Generic[T]):
    """One spawned callable. It may be passed to another, or returned by one that is not confined."""

    def __init__(self, connect: Connect, worker: WorkerRef) -> None:
        self._connect = connect
        self._worker = worker
        self._has_printed = False
        self.cards: list[Any] = []
        """The cards that `result` pulled forward in the host. In a worker, they join its own batch."""

    @property
    def pid(self) -> int | None:
        """Of its latest attempt, on its `machine`. None while it waits for its needs, a seat or the like."""
        with self._port() as port:
            return port.info(self._worker).pid or None

    @property
    def machine(self) -> str | None:
        """Where its latest attempt has run, if that is on a cluster."""
        with self._port() as port:
            return port.info(self._worker).machine or None

    def poll(self) -> Literal["ok", "err", "panic"] | None:
        """The outcome, or None while it runs. The worker still gets its turn at the boundary."""
        with self._port() as port:
            outcome = port.poll(self._worker).outcome if port.info(self._worker).outcome else None
        return None if outcome is None else outcome.kind

    def cancel(self) -> None:
        """Ask it to stop, without waiting. After a short grace for `finally`, its tree is killed."""
        with self._port() as port:
            port.cancel(self._worker)

    def result(self, timeout: float | None = None) -> T:
        """Wait for its value, or raise its exception or `WorkerError`.

        After `timeout` seconds this raises `TimeoutError`, and the worker goes on.
        """
        with self._port() as port:
            report = _join(port, self._worker, timeout)
        if not self._has_printed:
            # Only the workers of a confined or captured callable keep it. Others forward it as it comes.
            self._has_printed = True
            forward_output.write("stdout", report.stdout)
            forward_output.write("stderr", report.stderr)
        return cast(T, value_of(report, self._connect))

    def __repr__(self) -> str:
        return f"<ralx.Handle of worker {self._worker.id}>"

    def __reduce__(self) -> tuple[Callable[[WorkerRef], "Handle[Any]"], tuple[WorkerRef]]:
        return _unpickle_handle, (self._worker,)

    @contextmanager
    def _port(self) -> Iterator[Port]:
        try:
            yield self._connect(self.cards)
        except Refused as refusal:
            raise RuntimeError(str(refusal)) from None


Needs: TypeAlias = Handle[Any] | Iterable["Needs"]


def _unpickle_handle(worker: WorkerRef) -> Handle[Any]:
    return Handle(_unpickling_for.get(_from_worker), worker)


def _from_worker(cards: list[Any]) -> Port:
    return own_port("ralx.spawn")


def _join(port: Port, worker: WorkerRef, timeout: float | None) -> Report:
    if timeout is None or port.info(worker).outcome is not None:
        return port.join([worker], Cancellation())[1]
    try:
        with Cancellation().with_timeout(timeout) as scope:
            return port.join([worker], scope)[1]
    except Cancelled:
        raise TimeoutError(f"the worker is still running after {timeout:g} seconds") from None


def value_of(report: Report, connect: Connect) -> object:
    """Return a settled worker's value, or raise its exception or `WorkerError`."""
    assert report.outcome is not None
    if report.outcome.kind != "ok":
        raise _exception(report.outcome)
    token = _unpickling_for.set(connect)
    try:
        return report.value(takes_numpy=True)
    except Refused as refusal:
        raise WorkerError(str(refusal), 1) from refusal.__cause__
    finally:
        _unpickling_for.reset(token)


def _exception(outcome: Outcome) -> BaseException:
    match outcome.detail:
        case {"type": str(name), "message": str(message), "traceback": str(trace)}:
            stand_in = WorkerError(message, outcome.status, name, trace)
            stand_in.machine = outcome.machine or None
        case _:
            ended = WorkerError(outcome.message, outcome.status, signal=outcome.signal)
            ended.timed_out = outcome.stopped is Cause.TIMED_OUT
            ended.machine, ended.lost = outcome.machine or None, outcome.is_lost
            return ended
    # The host keeps only the text in a confined worker's detail, so this pickle never comes from one.
    if isinstance(body := outcome.detail.get("pickle"), bytes):
        with suppress(Exception):
            if isinstance(original := Pickled(body, {}).open(), BaseException):
                object.__setattr__(original, "__cause__", stand_in)  # It may be a frozen dataclass.
                return original
    return stand_in


def spawn(
    function: Callable[..., T],
    /,
    *args: Any,
    label: str | None = None,
    timeout: float | None = None,
    memory: int | str | None = None,
    max_processes: int | None = None,
    capabilities: Profiles = (),
    retries: int = 0,
    backoff: float = BACKOFF,
    needs: Needs | None = None,
    on: Place | None = None,
    resources: Resources | None = None,
) -> Handle[T]:
    """`Session.spawn` from inside a callable. The limits and capabilities can only narrow its own."""
    limits = Limits(timeout, size_of(memory), max_processes)
    options = SpawnOptions(label_of(function, label), limits=limits, retries=retries, backoff=backoff)
    options = placed(options, on, resources)
    grant = grant_of(capabilities, _from_worker([]).has_cluster)
    return start(_from_worker, own_packer(), function, args, options, grant, needs)


def start(
    connect: Connect,
    packer: Packer,
    function: Callable[..., T],
    args: tuple[Any, ...],
    options: SpawnOptions,
    grant: Grant,
    needs: Needs | None,
) -> Handle[T]:
    port, needed = connect([]), [] if needs is None else _workers_of(needs)
    is_kept = connect is _from_worker and (is_confined() or is_captured())
    options = options._replace(
        output="kept" if is_kept else "printed",
        grant=packed_grant(grant, port.has_cluster),
        is_job=bool(options.retries) or needs is not None,
    )
    caller, is_away = CallerEnvironment.here().under(grant), connect is _from_worker and is_remote()
    if is_distant := is_away or (port.has_cluster and not options.is_local):
        options = options._replace(host_environment=b"" if is_away else caller.environment)
        caller = caller.for_another_machine()
    call, loans = packer.pack(function, args, {}, options, bool(options.grant) or is_confined(), is_distant)
    try:
        worker = port.spawn(
            CallableTask(call, caller._replace(is_captured=is_kept)).to_send(), options, needs=needed
        )
    except Refused as refusal:
        loans.end()
        raise RuntimeError(str(refusal)) from None
    if loans:
        loans.end_after(lambda: port.wait_ready(worker, Cancellation()))
    return Handle(connect, worker)


def _workers_of(needs: Needs) -> list[WorkerRef]:
    if isinstance(needs, Handle):
        return [needs._worker]
    if isinstance(needs, str) or not isinstance(needs, Iterable):
        raise TypeError(f"needs takes handles from `spawn`, not a value of type {type(needs).__name__}")
    return [worker for need in needs for worker in _workers_of(need)]
