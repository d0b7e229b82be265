"""The collector: joins the ledger to the backend, the workers' sockets and the threads that wait. Host."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from signal import SIGKILL, SIGTERM
from typing import TYPE_CHECKING, Any, TypeVar

from ralx_workers.cancellation import Cancellation
from ralx_workers.cluster import Cluster
from ralx_workers.events import ClusterTrouble, Event
from ralx_workers.host.backend import Backend, LearningBackend, MakeBackend
from ralx_workers.host.event_loop import EventLoop
from ralx_workers.host.output import CallbackThread, OutputReader
from ralx_workers.host.send_buffer import Gate
from ralx_workers.host.worker_connection import WorkerConnection
from ralx_workers.limits import Rules
from ralx_workers.one_shot import OneShot
from ralx_workers.port import ExecutorFault, Refused
from ralx_workers.state.ledger import Ledger
from ralx_workers.state.outcome import Loss
from ralx_workers.state.record import Record, SpawnRequest
from ralx_workers.system import Wakeup, report_exception
from ralx_workers.text import shortage
from ralx_workers.wire.joined_flags import JoinedFlags
from ralx_workers.wire.messages import Imported, Importing
from ralx_workers.wire.pickling import describe_fault

if TYPE_CHECKING:
    from ralx_workers.host.cluster_backend import ClusterBackend
    from ralx_workers.host.input import InputWriter

T = TypeVar("T")


class Collector:
    def __init__(
        self,
        observe: Callable[[Event], None],
        rules: Rules,
        make_backend: MakeBackend,
        gate: Gate | None = None,
    ) -> None:
        """All that is sent to workers passes the `gate`."""
        self._gate = gate
        self.loop = EventLoop(self._between, self._fail)
        self._flags = JoinedFlags()
        self.ledger = Ledger(self, self._flags, rules)
        self.watch_thread = CallbackThread("ralx-watch")
        self.fault: ExecutorFault | None = None
        self.has_raised_fault = False
        self.on_fault: dict[Callable[[ExecutorFault], object], None] = {}
        """Whoever waits for the collector is in here, and looks at `fault` after adding itself."""
        self._backend = make_backend(self.loop, self, self._flags)
        self._warming = self._backend if isinstance(self._backend, LearningBackend) else None
        self.steps: list[Callable[[], float | None]] = [self._warming.advance] if self._warming else []
        """Each runs whenever the ledger is at rest, and returns how long it is until its next deadline."""
        self._clusters: dict[Cluster, ClusterBackend] = {}
        self._observe = observe
        self._workers: dict[int, tuple[WorkerConnection, OutputReader]] = {}
        self._inputs: dict[int, InputWriter] = {}
        """Of those that are starting or running, and have one."""
        self._exited: set[int] = set()
        self._paused: set[WorkerConnection] = set()
        self._conditions: dict[OneShot[None], Callable[[], object]] = {}
        self._due: dict[bool, tuple[Wakeup, bool]] = {}
        """With and without quiet batches: the descriptor, and whether it is readable now."""
        self._is_started = self._is_shut = False

    # For other threads

    def prepare(self) -> None:
        """Start the thread, and have the backend boot while the caller pickles its task."""
        if not self._is_started:
            if self.ledger.host.cluster:  # No launcher will have made them.
                self.create_flags()
            try:
                self.loop.start()
            except OSError as fault:
                raise Refused(f"cannot start a worker: {describe_fault(fault)}") from None
            self.loop.post(self._warm_up)
            self._is_started = True

    @contextmanager
    def expecting(self) -> Iterator[OneShot[Any]]:
        """An answer that the loop is to give. If the collector fails instead, that is the answer."""
        answer: OneShot[Any] = OneShot()
        try:
            self.on_fault[answer.give] = None
            if self.fault is not None:
                answer.give(self.fault)
            yield answer
        except ExecutorFault:
            self.has_raised_fault = True
            raise
        finally:
            self.on_fault.pop(answer.give, None)

    def call(self, callback: Callable[[], T]) -> T:
        with self.expecting() as answer:
            self.loop.submit(answer.attempt, lambda: answer.give(callback()))
            result: T = answer.wait()
        return result

    def until(
        self, condition: Callable[[], object], scope: Cancellation | None = None, timeout: float | None = None
    ) -> None:
        """Wait for a condition, which is asked on the loop. It raises as `OneShot.wait` does."""
        with self.expecting() as answer:
            try:
                self.loop.submit(self._conditions.__setitem__, answer, condition)
                answer.wait(scope, timeout)
            except BaseException:
                self.loop.submit(self._conditions.pop, answer, None)
                raise

    def owner(self, id: int) -> None:
        self.loop.post(self.ledger.references.drop, None, [id])

    def shut(self) -> None:
        """Kill whatever still runs, drop whatever is undelivered, and give back every resource."""
        self.loop.submit(self._shut)
        self.loop.join()
        self.watch_thread.stop(patience=1.0)
        self._due = {}

    # The ledger's effects

    def start(self, record: Record) -> None:
        try:
            if record.options.output != "kept":
                self.watch_thread.start()
            if record.input is not None:
                from ralx_workers.host.input import InputWriter

                is_terminal = record.options.input == "terminal"
                self._inputs[record.id] = InputWriter(self.loop, record.input, is_terminal)
        except OSError as fault:
            self.loop.post(self.failed, record.id, fault.strerror)
        else:
            self._backend_of(record).start(record.id, record.limits)

    def signal(self, record: Record, number: int) -> None:
        if record.id not in self._exited:
            if number == SIGTERM and record.cause is not None and record.slot is not None:
                self._flags.set_cause(record.slot, record.cause)
            self._backend_of(record).signal(record.id, number)
        elif number == SIGKILL:
            self.loop.post(self._workers[record.id][1].abandon)

    def observe(self, event: Event) -> None:
        try:
            self._observe(event)
        except Exception:  # The observer's own. It has left nothing of ours half made.
            report_exception()

    def catch_up(self, record: Record) -> None:
        if record.id in self._workers and record.options.output == "kept":
            self._workers[record.id][1].catch_up()

    def feed(self, record: Record) -> None:
        if record.id in self._inputs and record.id in self._workers:
            self._inputs[record.id].flush()

    def collects_lines(self, record: Record) -> bool:
        return record.id not in self._inputs or self._inputs[record.id].collects_lines

    def imports(self, record: Record, report: Importing | Imported) -> None:
        if self._warming is not None and (news := self._warming.heard(record.id, report)):
            self._observe_aside(news)

    def follow(self, record: Record) -> None:
        assert record.cluster is not None
        self.cluster_backend(record.cluster).follow(record)

    # The backend's events

    def born(self, id: int, pid: int, fds: list[int]) -> None:
        record = self.ledger.live[id]
        if (input := self._inputs.get(id)) and (terminal := input.take_output()) is not None:
            os.close(fds[1])
            fds[1] = terminal
        far_end = input.far_end if input else None
        connection = WorkerConnection(
            self.loop, self.ledger, record, fds[0], self._paused, self._gate, far_end
        )
        self._workers[id] = (
            connection,
            OutputReader(self.loop, self.watch_thread, self.ledger, record, fds[1:]),
        )
        connection.requests.start(pid)
        self.feed(record)

    def failed(self, id: int, why: str) -> None:
        self._close_input(id)
        if record := self.ledger.live.get(id):
            self.ledger.endings.refuse(record, f"cannot start a worker: {why}")

    def exceeded(self, id: int, why: str) -> None:
        self.ledger.live[id].limit_exceeded = why

    def drain(self, id: int) -> None:
        connection, output = self._workers[id]
        connection.drain()
        output.catch_up()

    def lost(self, id: int, why: str, dead_in: float) -> None:
        self.exited(id, Loss(why, dead_in))

    def warn(self, cluster: Cluster, text: str) -> None:
        """A server has a gate. It must hear at once, or the front end that is the cause may have left."""
        (self._observe_aside if self._gate is None else self.observe)(ClusterTrouble(cluster, text))

    def exited(self, id: int, code: int | Loss) -> None:
        self._exited.add(id)
        connection, output = self._workers[id]
        connection.finish()
        output.finish(partial(self._settle, id, code))

    # The rest, which also runs on the loop

    def spawn(self, request: SpawnRequest) -> Record:
        """For the host. A job may settle with no launcher ever started, and its batch still has a flag."""
        if request.options.is_job and not self._is_shut:
            self.create_flags()
        return self.ledger.spawn(None, request)

    def create_flags(self) -> None:
        try:
            self._flags.create()
        except OSError as fault:
            raise Refused(f"cannot start a worker: {describe_fault(fault)}") from None

    def due_descriptor(self, quiet: bool) -> int:
        if self._is_shut:
            raise Refused("the session is closed")
        if quiet not in self._due:
            try:
                self._due[quiet] = Wakeup(), False
            except OSError as fault:
                raise Refused(f"cannot wait for deliveries: {fault.strerror}") from None
        self._show_due()
        return self._due[quiet][0].fd

    def cluster_backend(self, cluster: Cluster) -> "ClusterBackend":
        if cluster not in self._clusters:
            from ralx_workers.host.cluster_backend import ClusterBackend

            self._clusters[cluster] = ClusterBackend(self.loop, self, cluster)
        return self._clusters[cluster]

    def _backend_of(self, record: Record) -> Backend:
        return self.cluster_backend(record.cluster) if record.cluster else self._backend

    def _warm_up(self) -> None:
        if not (self.ledger.is_closed or self.ledger.host.cluster):
            self._backend.warm_up()

    def _hang_up(self) -> None:
        for backend in (self._backend, *self._clusters.values()):
            backend.hang_up()
        self._clusters.clear()

    def _observe_aside(self, event: Event) -> None:
        with suppress(OSError):
            self.watch_thread.start()
            self.watch_thread.post(partial(self.observe, event))

    def _settle(self, id: int, code: int | Loss) -> None:
        self._close_input(id)
        del self._workers[id]
        self._exited.remove(id)
        self.ledger.endings.settle(self.ledger.live[id], code)

    def _close_input(self, id: int) -> None:
        if input := self._inputs.pop(id, None):
            input.close()

    def _between(self) -> float | None:
        for connection in list(self._paused):
            connection.resume()
        timeout = self.ledger.advance()
        ends = [each.repeat_end for each in self._inputs.values()]
        for step in (*self.steps, *ends, *[each.advance for each in self._clusters.values()]):
            if (wait := step()) is not None:
                timeout = wait if timeout is None else min(wait, timeout)
        self._show_due()
        for answer, condition in list(self._conditions.items()):
            if condition():
                del self._conditions[answer]
                answer.give(None)
        return timeout

    def _show_due(self) -> None:
        for quiet, (wakeup, was_due) in self._due.items():
            if (is_due := self.ledger.inbox.is_due(quiet=quiet)) != was_due:
                (wakeup.ring if is_due else wakeup.silence)()
                self._due[quiet] = wakeup, is_due

    def _shut(self) -> None:
        self._is_shut = True
        self.ledger.close()
        self._hang_up()
        for id in sorted(self._workers.keys() - self._exited):
            self.exited(id, -SIGKILL)
        for _, output in list(self._workers.values()):
            output.abandon()
        for id in list(self.ledger.live):
            self.failed(id, "the session is closed")
        self.ledger.inbox.clear("closed")
        self._flags.close()
        self.loop.stop()

    def _fail(self, fault: BaseException) -> None:
        """The ledger may be half way through a change, so from here on nothing reads or changes it."""
        # First, since the rest needs memory. The first fault is the one to report, so later ones are ignored.
        with suppress(Exception):
            self._flags.close()
        for parts in (*self._workers.values(), self._inputs.values()):
            for part in parts:
                with suppress(Exception):
                    part.close()
        trace = fault.__traceback__
        while trace is not None and trace.tb_next is not None:
            trace = trace.tb_next
        place = trace and f" at {os.path.basename(trace.tb_frame.f_code.co_filename)}:{trace.tb_lineno}"
        why = f"internal error, please report it: the collector failed with {describe_fault(fault)}{place}"
        self.fault = ExecutorFault(
            f"{shortage(fault) or why}; every worker is killed, and what was undelivered is lost"
        )
        for wakeup, _ in self._due.values():
            wakeup.ring()
        for tell in self.on_fault.copy():
            tell(self.fault)
        with suppress(Exception):
            self._hang_up()
