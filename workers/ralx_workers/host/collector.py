"""The collector: connects the ledger to the launcher, the workers' pipes and the threads that wait."""

import resource
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from signal import SIGKILL, SIGTERM
from typing import TypeVar

from ralx_workers import system as linux
from ralx_workers.events import Event
from ralx_workers.host.event_loop import EventLoop, report_fault
from ralx_workers.host.launcher_connection import LauncherConnection
from ralx_workers.host.output import OutputReader, WatchThread
from ralx_workers.host.worker_connection import WorkerConnection
from ralx_workers.one_shot import OneShot
from ralx_workers.port import Refused
from ralx_workers.state.inbox import Sender
from ralx_workers.state.ledger import CLOSED, Ledger, Rules
from ralx_workers.state.record import Record
from ralx_workers.system import Wakeup
from ralx_workers.wire.joined_flags import JoinedFlags

T = TypeVar("T")


class Collector:
    """Other threads use `start`, `call`, `until`, `owner` and `shut`. The rest runs on the loop."""

    def __init__(
        self,
        observe: Callable[[Event], None],
        rules: Rules,
        preload: Sequence[str],
        clock: Callable[[], float],
    ) -> None:
        self.loop = EventLoop(self._between)
        self._flags = JoinedFlags()
        self.ledger = Ledger(self, self._flags, rules, clock)
        self.foreground = Sender(None, "", self.ledger.inbox.host, False)
        self._observe = observe
        self._preload = preload
        self._descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._launcher: LauncherConnection | None = None
        self._workers: dict[int, tuple[WorkerConnection, OutputReader]] = {}
        self._started_by: dict[int, int] = {}
        self._dead: set[int] = set()
        self._echo = WatchThread()
        self._due: Wakeup | None = None
        self._conditions: dict[OneShot[None], Callable[[], object]] = {}
        self._shutting = False

    # For other threads

    def start(self) -> None:
        """Get the launcher going, so that it boots while the caller pickles its task."""
        if self._launcher is None:
            self.loop.start()
            self.loop.post(self._warm)

    def call(self, job: Callable[[], T]) -> T:
        reply: OneShot[T] = OneShot()

        def run() -> None:
            try:
                reply.give(job())
            except Refused as refusal:
                reply.give(refusal)
            except Exception as fault:
                reply.give(Refused(f"a fault in the executor: {fault!r}"))
                raise

        self.loop.submit(run)
        return reply.wait()

    def until(self, condition: Callable[[], object], wait: Callable[[OneShot[None]], None]) -> None:
        """Let `wait` wait on a reply that is given once `condition`, which is asked on the loop, holds."""
        reply: OneShot[None] = OneShot()
        try:
            self.loop.submit(self._conditions.__setitem__, reply, condition)
            wait(reply)
        except BaseException:
            self.loop.submit(self._conditions.pop, reply, None)
            raise

    def owner(self, id: int) -> None:
        self.loop.post(self.ledger.drop, None, [id])

    def shut(self) -> None:
        """Kill whatever still runs, drop whatever is undelivered, and give back every resource."""
        self.loop.submit(self._shut)
        self.loop.join()
        self._echo.stop(patience=1.0)

    # The ledger's effects

    def fork(self, record: Record) -> None:
        try:
            if record.watched:
                self._echo.start()
            launcher = self._launch()
        except (OSError, RuntimeError) as fault:
            self.loop.post(self.failed, record.id, getattr(fault, "strerror", None) or str(fault))
        else:
            self._flags.reset(record.slot)
            launcher.fork(record.id, record.limits)

    def signal(self, record: Record, number: int) -> None:
        if record.id in self._dead:
            if number == SIGKILL:
                self.loop.post(self._workers[record.id][1].abandon)
        elif self._launcher is not None:
            if number == SIGTERM and record.cause is not None:
                self._flags.set_cause(record.slot, record.cause)
            self._launcher.signal(record.id, number)

    def observe(self, event: Event) -> None:
        try:
            self._observe(event)
        except Exception:
            report_fault()

    def announce(self, due: bool) -> None:
        if self._due is not None:
            (self._due.ring if due else self._due.silence)()

    # The launcher's news

    def born(self, id: int, pid: int, fds: list[int]) -> None:
        record = self.ledger.live[id]
        self._started_by[id] = linux.boot_ticks()
        link = WorkerConnection(self.loop, self.ledger, record, fds[0], self.signal, self.catch_up)
        self._workers[id] = link, OutputReader(self.loop, self._echo, self.observe, record, fds[1:])
        link.start(self.ledger.born(record, pid))

    def failed(self, id: int, why: str) -> None:
        if record := self.ledger.live.get(id):
            self.ledger.refuse(record, f"cannot start a worker: {why}")

    def exceeded(self, id: int, why: str) -> None:
        if record := self.ledger.live.get(id):
            record.limit_exceeded = why

    def exited(self, id: int, code: int) -> None:
        if id in self._workers and id not in self._dead:
            self._dead.add(id)
            del self._started_by[id]
            link, streams = self._workers[id]
            link.finish()
            streams.finish(partial(self._settle, id, code))

    def launcher_gone(self, served: bool) -> None:
        self._launcher = None
        unborn = [record for record in self.ledger.live.values() if record.state == "forking"]
        for id, started_by in list(self._started_by.items()):
            # Only if the launcher and its keeper were killed together is any worker still there.
            linux.kill_stray(self.ledger.live[id].pid, started_by)
            self.exited(id, -SIGKILL)
        for record in unborn:
            # It was sent no task, so a new launcher may safely try again.
            if served and not self.ledger.closed:
                self.fork(record)
            else:
                self.failed(record.id, CLOSED if self.ledger.closed else "the launcher ended unexpectedly")
        if self._shutting:
            self._shut()

    # The rest

    def catch_up(self, record: Record) -> None:
        """Read the output that a running worker has written so far."""
        if record.id in self._workers and not record.watched:
            self._workers[record.id][1].catch_up()

    def start_echo(self) -> None:
        """Ahead of need, for tasks that may begin at exit, when Python 3.12 starts no thread."""
        # The first watched worker will try again, and say why it cannot.
        with suppress(RuntimeError):
            self._echo.start()

    def due_descriptor(self) -> int:
        if self._shutting:
            raise Refused("the session is closed")
        if self._due is None:
            try:
                self._due = Wakeup()
            except OSError as fault:
                raise Refused(f"cannot wait for deliveries: {fault.strerror}") from None
            if self.ledger.inbox.due:
                self._due.ring()
        return self._due.fd

    def _warm(self) -> None:
        # The spawn that follows will try again, and say why it cannot.
        with suppress(OSError):
            if not self.ledger.closed:
                self._launch()

    def _launch(self) -> LauncherConnection:
        if self._launcher is None:
            if self._flags.fd < 0:
                self._flags.create()
            self._launcher = LauncherConnection(
                self.loop, self, self._flags.fd, self._preload, self._descriptors
            )
        return self._launcher

    def _settle(self, id: int, code: int) -> None:
        del self._workers[id]
        self._dead.remove(id)
        self.ledger.settle(self.ledger.live[id], code)

    def _between(self) -> float | None:
        self.ledger.rouse()
        timeout = self.ledger.reaper.reap()
        for reply, condition in list(self._conditions.items()):
            if condition():
                del self._conditions[reply]
                reply.give(None)
        return timeout

    def _shut(self) -> None:
        self._shutting = True
        self.ledger.close()
        if self._launcher is not None:
            self._launcher.hang_up()
            return
        for _, streams in list(self._workers.values()):
            streams.abandon()
        self.ledger.inbox.clear("closed")
        self._flags.close()
        self._due = None
        self.loop.stop()
