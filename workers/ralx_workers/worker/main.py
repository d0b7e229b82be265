"""A worker's life: it receives one task, runs it on the main thread, reports how it ended, and exits."""

import os
import select
import sys
from typing import TYPE_CHECKING, cast

from ralx_workers import on_demand, system
from ralx_workers.cancellation import Cancellation, Cancelled, Cause
from ralx_workers.data import Data
from ralx_workers.limits import show_size
from ralx_workers.port import Refused, Task
from ralx_workers.rehearsals import rehearsals
from ralx_workers.results import FinalMessage, Outcome, TaskFailed
from ralx_workers.sandbox.policy import Grant
from ralx_workers.wire.codec import WriteNumpy, encode
from ralx_workers.wire.frames import FrameReader
from ralx_workers.wire.joined_flags import JoinedFlags
from ralx_workers.wire.messages import SUCCEEDED, Finished, Start, control_frame, sendable
from ralx_workers.wire.pickling import Pickled, describe_fault, pack
from ralx_workers.wire.untrusted import MAX_LINE, MAX_PAYLOAD
from ralx_workers.worker.connection import HostConnection
from ralx_workers.worker.imports import ImportWatch
from ralx_workers.worker.port import WorkerPort

if TYPE_CHECKING:
    from ralx_workers.sandbox.network.callables import CallableNetwork

_NOTHING = Pickled(b"", {})
_SAMPLE = b"".join(control_frame(Start(0, [], [], []), b"N."))
"""A task's frame, with a pickle of None."""


class Worker:
    """Made once, in the launcher, where every signal is blocked. Each forked process runs its own copy."""

    def __init__(self, flags: JoinedFlags) -> None:
        self._flags = flags
        self._scope = Cancellation()
        self._slot: int | None = None
        self._fd = system.out_of_reach(os.open(os.devnull, os.O_RDONLY))
        """In a worker, the connection takes this number."""
        self._host = HostConnection(self._fd)
        self._port = WorkerPort(self._host, flags)
        self._has_task = select.poll()
        self._has_task.register(self._fd, select.POLLIN)
        rehearsals.append(self._rehearse_own_part)

    def stop(self, number: int, frame: object) -> None:
        """The handler of SIGTERM."""
        # A confined worker cannot see why. The host puts the true cause in its outcome.
        self._scope.cancel(Cause.TERMINATED if self._slot is None else self._flags.cause(self._slot))

    def connect(self, connection: int) -> None:
        os.dup2(connection, self._fd, False)

    def rehearse(self) -> None:
        """Touch the pages that a task will, for as long as none has come."""
        for rehearsal in rehearsals:
            if self._has_task.poll(0):
                return
            rehearsal()

    def run(self) -> None:
        start, *task = self._host.receive_task()
        self._slot = None if start.grants else start.slot
        system.unblock_signals()
        outcome, (body, handles) = self._perform(start, task)
        if self._scope.cause is Cause.TIMED_OUT and outcome.cause is not Cause.TIMED_OUT:
            outcome, (body, handles) = _failure(Cancelled(Cause.TIMED_OUT)), _NOTHING
        if start.grants:
            outcome = outcome._replace(message=outcome.message[: MAX_LINE + 1])
        for stream in (sys.stdout, sys.stderr):
            try:  # noqa: SIM105  `suppress` would be three more functions, and their pages.
                stream.flush()
            except Exception:
                pass
        is_usual = outcome is SUCCEEDED.outcome and not handles
        self._host.send(SUCCEEDED if is_usual else Finished(outcome, [*handles]), body)

    def _perform(self, start: Start, task: list[Pickled]) -> tuple[Outcome, Pickled]:
        """The task is popped from its list, so that a large pickle is freed as soon as it has been read."""
        outcome = SUCCEEDED.outcome
        try:
            self._prepare(start)
            value = cast(Task, task.pop().open())(self._port, self._scope)
        except BaseException as fault:
            return _failure(fault), _NOTHING
        if type(value) is FinalMessage:
            outcome, value = Outcome("ok", 0, value.message), None
        try:
            result = _plain(value) if start.grants else pack(value, "the return value", self._host.owner)
        except Refused as refusal:
            return Outcome("err", 1, str(refusal), detail={"stage": "result"}), _NOTHING
        except SystemExit as escape:
            return _exit_in_pickling(escape), _NOTHING
        return outcome, result

    def _rehearse_own_part(self) -> None:
        for _, body in FrameReader().feed(_SAMPLE):
            start, task = self._host.read_start(body)
            self._prepare(start._replace(path=sys.path))
            control_frame(SUCCEEDED, task.body)
            task.open()

    def _prepare(self, start: Start) -> None:
        port, grants = self._port, start.grants
        if start.input:
            from ralx_workers.worker.input import take_input

            take_input(self._fd, start.input)
        if start.process_settings:
            from ralx_workers.wire import process_settings

            process_settings.adopt(start.process_settings)
        if grants:
            port.grant, self._network = _confine(grants, self._fd, self._flags, start)
            port.confined, port.proxy_variables = True, self._network.proxy if self._network else None
        if grants or start.is_remote:
            port.flags = None
        sys.path[:] = [*dict.fromkeys([*sys.path, *start.path])] if start.has_cluster else start.path
        if start.surroundings:
            ImportWatch(self._host.send, start.surroundings)
        port.has_cluster, port.is_remote = start.has_cluster, start.is_remote
        port.host_environment, port.network = start.host_environment, start.network


def _confine(
    grants: list[bytes], fd: int, flags: JoinedFlags, start: Start
) -> tuple[Grant, "CallableNetwork | None"]:
    """A confined worker may have made any grant but the first, so each is opened under those before it.

    The result is all the layers, and a network whose gateway ends if it is not kept.
    """
    from ralx_workers.sandbox.linux.enforce import confine
    from ralx_workers.sandbox.policy import Unenforceable

    flags.close()
    on_demand.ask_for_all()
    os.chdir("/")
    network, is_offline = None, False
    whole: Grant = ()
    for depth, packed in enumerate(grants):
        grant = cast(Grant, Pickled(packed, {}).open())
        namespaces: tuple[int, ...] = ()
        is_offline |= any(layer.offline for layer in grant)
        try:
            outer, grant = whole, _prepared(grant, start.is_remote)
            whole += grant
            if any(layer.hosts is not None for layer in grant):
                from ralx_workers.sandbox.network.callables import CallableNetwork

                network = network or CallableNetwork(start.network)
                grant, namespaces = network.route(grant, again=depth > 0, is_offline=is_offline)[:2]
            confine(grant, keep=(fd, *(network.keep if network else ())), outer=outer, network=namespaces)
        except Unenforceable as refusal:
            raise TaskFailed(126, str(refusal)) from None
    return whole, network


def _prepared(grant: Grant, is_remote: bool) -> Grant:
    """Make what the kernel's rules will name, and add the secrets of a cluster's machine."""
    if any(layer.tools for layer in grant):
        from ralx_workers.sandbox import caches

        caches.make(grant)
    if any(layer.placeholders for layer in grant):
        from ralx_workers.sandbox import placeholders

        placeholders.hold_until_closed(grant)
    if is_remote and any(layer.secrets is not None for layer in grant):
        from ralx_workers.sandbox.secret_files import with_this_machines

        return with_this_machines(grant)
    return grant


def _plain(value: object) -> Pickled:
    try:
        body = encode(value, _numpy_writer())
        if len(body) <= MAX_PAYLOAD:
            return Pickled(body, {})
    except Refused as refusal:
        raise Refused(f"a confined worker can return only plain data, and {refusal}") from None
    except OverflowError:
        pass
    raise Refused(f"a confined worker can return at most {show_size(MAX_PAYLOAD)}: write more to a file")


def _numpy_writer() -> WriteNumpy | None:
    # A thread that the task left may be half way through importing it.
    if not hasattr(sys.modules.get("numpy"), "ndarray"):
        return None
    from ralx_workers.wire.numpy_values import Writer

    return Writer()


def _exit_in_pickling(escape: SystemExit) -> Outcome:
    """The value's own `__reduce__` called `sys.exit`. The detail is as if the task had."""
    body = pack(SystemExit(escape.code if isinstance(escape.code, int) else str(escape)), "", None).body
    detail: Data = {"type": "SystemExit", "message": str(escape), "traceback": "", "pickle": bytes(body)}
    return Outcome("err", 1, describe_fault(escape), detail=detail)


def _failure(fault: BaseException) -> Outcome:
    if isinstance(fault, Cancelled):
        return Outcome("err", fault.cause.status, fault.cause.message, fault.cause)
    return (
        sendable(fault.outcome)
        if isinstance(fault, TaskFailed)
        else Outcome("panic", 1, describe_fault(fault))
    )
