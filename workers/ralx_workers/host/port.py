"""What threads of the host do with a collector: spawn, await, and take hand-overs. Host, on their thread."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from ralx_workers.cancellation import GRACE, Cancellation, Cancelled
from ralx_workers.events import Awaited
from ralx_workers.host.collector import Collector
from ralx_workers.options import SpawnOptions, Team
from ralx_workers.port import HandOver, Refused, Show, Task, WorkerRef
from ralx_workers.results import Delivery, NewOutput, TeamNews, WorkerInfo
from ralx_workers.state import questions
from ralx_workers.state.inbox import Claim
from ralx_workers.state.record import Record, SpawnRequest, Wait
from ralx_workers.state.restart import restart
from ralx_workers.state.waits import Question
from ralx_workers.wire.frames import surfaced, with_values
from ralx_workers.wire.handles import WorkerHandle, id_of
from ralx_workers.wire.pickling import Pickled, WorkerReport, pack, search_path

T = TypeVar("T")


def report_of(collector: Collector, record: Record) -> WorkerReport:
    """Call this on the loop, where the handles inside the result are counted."""
    stdout, stderr, value, ids = questions.look(collector.ledger, record, None)
    handles = {id: WorkerHandle(id, collector.owner) for id in ids}
    result = Pickled(value, handles)
    return WorkerReport(
        record.outcome, stdout, stderr, result, record.confined, record.last_output, record.cancelled
    )


class HostRequests:
    """The calls of a host's port that need the collector. `Port` describes each."""

    def __init__(self, collector: Collector) -> None:
        self.collector = collector
        self._ledger = collector.ledger

    def spawn(
        self,
        task: Task,
        options: SpawnOptions,
        generation: int,
        scope: Cancellation | None,
        needs: Sequence[WorkerRef],
    ) -> WorkerHandle:
        collector, ledger = self.collector, self._ledger
        needed = [id_of(need, collector.owner) for need in needs]
        collector.prepare()
        pickled = pack(task, "the task", collector.owner, scope)
        placed: list[Record] = []

        def tell(id: int | Refused | None) -> None:
            answer.give(WorkerHandle(id, collector.owner) if isinstance(id, int) else id)

        def withdraw() -> None:
            for record in placed:
                ledger.endings.withdraw(record)

        request = SpawnRequest(
            options, generation, search_path(), [*pickled.handles], pickled.body, tell, needed
        )
        with collector.expecting() as answer:
            try:
                collector.loop.submit(answer.attempt, lambda: placed.append(collector.spawn(request)))
                handle: WorkerHandle = answer.wait(scope)
            except BaseException as fault:
                collector.loop.submit(withdraw)
                if not isinstance(fault, Cancelled):
                    raise
                try:
                    handle = answer.wait_again(GRACE)
                except TimeoutError:  # The backend is stuck. If the worker is ever born, it is stopped.
                    for record in placed:
                        collector.loop.submit(ledger.cancel, record)
                    raise fault from None
                if handle is None:
                    raise
        return handle

    def join(self, handles: Sequence[WorkerRef], scope: Cancellation, show: Show) -> tuple[int, WorkerReport]:
        collector, ledger, inbox = self.collector, self._ledger, self._ledger.inbox
        ids = [id_of(handle, collector.owner) for handle in handles]
        claim, taken, shown = Claim(), 0, 0

        def tell(index: int, winner: Record) -> None:
            if winner.entry is not None:
                inbox.set_flag(claim, winner.entry)
                inbox.lend_if_won(claim, winner.entry)
            answer.attempt(lambda: answer.give((index, report_of(collector, winner), ledger.info(winner))))

        wait = Wait(None, tell)

        def end() -> None:
            inbox.acknowledge(claim, taken, shown)
            ledger.waits.leave(wait)

        # Ended on both ways out, so an interrupt that lands on the first `end` still leaves the second.
        with collector.expecting() as answer:
            try:
                collector.loop.submit(answer.attempt, lambda: ledger.waits.join(wait, ids))
                index, report, info = answer.wait(scope)
                for entry in claim.entries:
                    for item in entry.items:
                        scope.check()
                        if not entry.is_current:
                            break
                        show(surfaced(item), "await")
                        shown += 1
                    else:
                        taken = 1
                        collector.observe(Awaited(info))
                collector.loop.submit(end)
            except BaseException:
                collector.loop.submit(end)
                raise
        return index, report

    def wait_ready(self, handle: WorkerRef, scope: Cancellation) -> WorkerInfo:
        id = id_of(handle, self.collector.owner)
        return self._attend(lambda: questions.readiness(self._ledger, id), scope)

    def follow(self, team: Team, scope: Cancellation, wants_room: bool) -> TeamNews:
        return self._attend(lambda: questions.team_news(self._ledger, None, team, wants_room), scope)

    def _attend(self, question: Callable[[], Question[T]], scope: Cancellation) -> T:
        collector, waits = self.collector, self._ledger.waits
        wait = Wait(None)
        scope.check()
        with collector.expecting() as answer:
            try:
                collector.loop.submit(answer.attempt, lambda: waits.attend(wait, question(), answer.give))
                result: T = answer.wait(scope)
                if wait.source is not None:
                    collector.loop.submit(waits.leave, wait)
            except BaseException:
                collector.loop.submit(waits.leave, wait)
                raise
        return result

    def read_log(self, handle: WorkerRef, only_new: bool) -> bytes:
        return self.with_record(handle, lambda record: questions.read_log(self._ledger, record, only_new))

    def wait_output(self, handle: WorkerRef, offset: int | None, scope: Cancellation) -> NewOutput:
        ledger, id = self._ledger, id_of(handle, self.collector.owner)
        return self._attend(lambda: questions.new_output(ledger, ledger.references.find(id), offset), scope)

    def take_output(self, handle: WorkerRef, given: int, end: int) -> bool:
        return self.with_record(handle, lambda record: questions.take_output(record, given, end))

    def send_input(self, handle: WorkerRef, data: bytes, closes: bool) -> None:
        self.with_record(handle, lambda record: questions.send_input(self._ledger, record, data, closes))

    def read_listed_log(self, id: int) -> bytes:
        ledger = self._ledger
        return self.collector.call(lambda: questions.read_log(ledger, questions.find_listed(ledger, id)))

    def restart(self, id: int) -> WorkerInfo:
        ledger = self._ledger
        return self.collector.call(lambda: ledger.info(restart(ledger, questions.find_listed(ledger, id))))

    def poll(self, handle: WorkerRef) -> WorkerReport:
        return self.with_record(handle, lambda record: report_of(self.collector, record))

    def with_record(self, handle: WorkerRef, use: Callable[[Record], T]) -> T:
        id = id_of(handle, self.collector.owner)
        return self.collector.call(lambda: use(self._ledger.references.find(id)))


class HostHandOver(HandOver):
    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._inbox = collector.ledger.inbox
        self._claim = Claim()

    def borrow(self, newest: int = 0, most: int = 0) -> int:
        inbox = self._inbox
        return self._collector.call(lambda: inbox.lend_due(self._claim, inbox.host, newest, most))

    def next(self) -> Delivery | None:
        for entry in self._claim.entries[self.taken : self.taken + 1]:
            if entry.is_current:
                return with_values(entry.delivery, entry.contents)
        return None

    def end(self) -> None:
        self._collector.loop.submit(self._inbox.acknowledge, self._claim, self.taken)
