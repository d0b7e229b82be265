"""A named session, as a front end has it: a boundary whose workers and inbox are a server's (D18)."""

import socket
import time
from collections.abc import Callable, Sequence
from typing import Any

from ralx_workers.cancellation import Cancellation
from ralx_workers.client.connect import connect
from ralx_workers.client.connection import ServerConnection
from ralx_workers.client.port import FrontEndPort
from ralx_workers.data import Data
from ralx_workers.events import Born, Cleared, Died, Event, Queued
from ralx_workers.limits import Rules
from ralx_workers.options import SpawnOptions
from ralx_workers.port import HandOver, Port, Refused, Show, Task
from ralx_workers.results import Delivery, WorkerInfo
from ralx_workers.system import Wakeup
from ralx_workers.wire import messages, process_settings
from ralx_workers.wire import session_messages as session
from ralx_workers.wire.codec import Malformed, decode
from ralx_workers.wire.frames import with_values
from ralx_workers.wire.journal_rows import unpack_info
from ralx_workers.wire.pickling import pack, search_path
from ralx_workers.wire.session_folder import SessionFolder
from ralx_workers.worker.boundary import RemoteBoundary, RemoteHandOver
from ralx_workers.worker.connection import Received, Request

_LEAVING_PATIENCE = 5.0


class NotRunning(Refused):
    """The session has no server, and none was to be started."""


class NamedSession(RemoteBoundary):
    """It has its own workers' batches, and those whose front end has left. Any call may raise `Refused`."""

    def __init__(
        self,
        folder: SessionFolder,
        version: str,
        preload: Sequence[str],
        *,
        warn: Callable[[str], None],
        rules: Rules = Rules(),  # noqa: B008
        observe: Callable[[Event], None] | None = None,
        sees_all: bool = False,
        waits_for_all: bool = False,
        starts: bool = True,
    ) -> None:
        """`rules` are for this front end's jobs, except that any `max_workers` becomes the session's.

        `warn` and `observe` run on another thread, and may not call the session. With `sees_all`, `observe`
        also hears of other front ends' workers, beginning with those that are there already.
        With `waits_for_all`, `wait` also waits for the workers of front ends that have left.
        """
        rules = rules.checked()
        self.name, self.network = folder.name, folder.network()
        self.generation = 0
        self.has_cluster = rules.cluster is not None
        self.observe: Callable[[Event], None] = observe or (lambda _: None)
        self._warn = warn
        self._unsettled: set[int] = set()
        self._due = session.Due(False, False)
        self._wakeups = [Wakeup(), Wakeup()]
        """One for each field of `Due`."""
        attach = session.Attach(
            *(rules.limits, rules.binds_services, rules.max_workers, process_settings.read()),
            sees="none" if observe is None else "all" if sees_all else "own",
            waits_for_all=waits_for_all,
            cluster=rules.cluster,
        )

        def reach_server() -> tuple[socket.socket, session.Attach]:
            nonlocal starts
            if (peer := connect(folder, version, preload, starts=starts)) is None:
                raise NotRunning(f"the session '{self.name}' is not running")
            first = attach._replace(last_seen=sorted(self._unsettled))
            self._unsettled.clear()
            starts = True
            return peer, first

        self._server = ServerConnection(self.name, reach_server, self._hear)
        super().__init__(self._server)
        try:
            if rules.cluster:
                self._ask(session.ReachCluster(self._server.new_ask()))
        except BaseException:
            self.close()
            raise

    # As a boundary

    def port(self, show: Show) -> Port:
        return FrontEndPort(self, self._server, show)

    def hand_over(self) -> HandOver:
        return _FrontEndHandOver(self, self._server)

    def fileno(self, *, quiet: bool = True) -> int:
        if not (wakeups := self._wakeups):
            raise Refused(f"this front end has left the session '{self.name}'")
        return wakeups[not quiet].fd

    def finished(self) -> list[WorkerInfo]:
        """The session's recent jobs, less those that this front end has cleared."""
        listed: session.Listed = self._ask(session.ListSettled(self._server.new_ask())).message
        epoch = time.time() - time.monotonic()
        try:
            own = [unpack_info(packed, epoch) for packed in listed.own]
            others = [unpack_info(packed, epoch)._replace(is_own=False) for packed in listed.others]
        except Malformed as fault:
            raise Refused(f"the journal has a job that cannot be read: {fault}") from None
        return sorted([*own, *others], key=lambda worker: worker.id)

    def read_log(self, worker: int) -> bytes:
        parts: list[bytes] = []
        self.follow_log(worker, parts.append, Cancellation(), to_its_end=False)
        return b"".join(parts)

    def restart(self, worker: int) -> WorkerInfo:
        """Only for a worker that `is_own`. For another, `start` one that `replaces` it."""
        return self._described(session.Restart(self._server.new_ask(), worker))

    def clear(self, cancel: bool = True) -> None:
        """It touches only this front end's workers."""
        self.generation += 1
        self._ask(session.Clear(self._server.new_ask(), cancel))

    def close(self, receive: Callable[[Delivery], None] | None = None) -> None:
        """Leave. Nothing is stopped, and `receive` gets nothing: what is undelivered is for whoever asks."""
        if self._server.is_ours:
            self._server.close(_LEAVING_PATIENCE)
            self._wakeups = []

    def answer_delay(self) -> float:
        """How long a call has been waiting for the server, whose answer comes only once `observe` returns."""
        return self._server.answer_delay()

    # For a front end that holds no handles

    def find(self, name: str) -> WorkerInfo | None:
        """The job with this id, or else the newest with this label."""
        found: session.Found = self._ask(session.Find(self._server.new_ask(), name)).message
        return found.worker

    def recipe(self, id: int) -> Data:
        """Its `SpawnOptions.recipe`. This may come from a journal that was forged."""
        received = self._ask(session.Find(self._server.new_ask(), str(id)))
        if (worker := received.message.worker) is None or worker.id != id:
            raise Refused(f"job {id} ended too long ago to be still known")
        try:
            return decode(received.tail, printable=True)[0]
        except Malformed as fault:
            raise Refused(f"the journal's record of job {id} cannot be read: {fault}") from None

    def start(
        self,
        task: Task | bytes,
        options: SpawnOptions,
        needs: Sequence[int] = (),
        replaces: int | None = None,
    ) -> WorkerInfo:
        """Start a job, and return once it is in the journal.

        One that `replaces` another is as a `restart` of that one, with this task.
        A task that is pickled already saves the import of cloudpickle.
        """
        request = session.StartJob(self._server.new_ask(), options.checked(), search_path(), needs, replaces)
        return self._described(
            request, task if isinstance(task, bytes) else pack(task, "the task", None).body
        )

    def await_each(
        self, ids: Sequence[int], receive: Callable[[WorkerInfo, Delivery | None], None], scope: Cancellation
    ) -> None:
        """Await these in order, and keep all their batches from the boundaries meanwhile.

        A batch that was delivered before is None. One for which `receive` raises stays due.
        """
        server = self._server
        keeping = [session.Await(server.new_ask(), [id], lends=False) for id in ids[1:]]
        try:
            for request in keeping:
                server.ask(request)
            for id in ids:
                request, taken = session.Await(server.new_ask(), [id]), 0
                try:
                    joined: session.Joined = server.ask(request).wait(scope).message
                    receive(joined.worker, next(map(with_values, joined.deliveries, joined.values), None))
                    taken = 1
                finally:
                    server.end(messages.Acknowledge(request.ask, taken))
        finally:
            for request in keeping:
                server.end(messages.Acknowledge(request.ask, 0))

    def follow_log(
        self, id: int, write: Callable[[bytes], None], scope: Cancellation, *, to_its_end: bool
    ) -> None:
        """Give `write` what the job has written so far or, `to_its_end`, all until it settles."""
        offset, end = 0, None
        while end is None or offset < end:
            request = session.ReadLogFile(self._server.new_ask(), id, offset, to_its_end)
            try:
                received = self._server.ask(request).wait(scope)
            except BaseException:
                self._server.end(messages.Leave(request.ask))
                raise
            part: session.LogPart = received.message
            if received.tail:
                write(bytes(received.tail))
            offset = part.next_offset
            if end is None and (part.is_settled or not to_its_end):
                end = part.size

    def stop(self) -> int:
        """End the session, and count the jobs that this cancels. Their notices stay due."""
        done: session.Done = self._ask(session.Stop(self._server.new_ask())).message
        self._server.outlast_server()
        return done.jobs_stopped

    def _ask(self, request: Request, *tail: Any) -> Received:
        return self._server.ask(request, *tail).wait()

    def _described(self, request: Request, *tail: Any) -> WorkerInfo:
        described: messages.Described = self._ask(request, *tail).message
        return described.workers[0]

    def _hear(self, message: Any) -> None:
        match message:
            case session.Due():
                for wakeup, was_due, is_due in zip(self._wakeups, self._due, message, strict=False):
                    if is_due != was_due:
                        (wakeup.ring if is_due else wakeup.silence)()
                self._due = message
                return
            case session.Trouble(text):
                self._warn(text)
                return
            case Queued(worker) | Born(worker):
                self._unsettled.add(worker.id)
            case Died(worker):
                self._unsettled.discard(worker.id)
            case Cleared():
                message = Cleared(self.generation)
        self.observe(message)


class _FrontEndHandOver(RemoteHandOver):
    def __init__(self, named: NamedSession, server: ServerConnection) -> None:
        super().__init__(server)
        self._named = named
        self._generation = named.generation

    def next(self) -> Delivery | None:
        return super().next() if self._generation == self._named.generation else None
