"""What threads of the host do with a collector: spawn, wait, and hand batches over.

Each hand-over counts its own progress on a `Claim` and ends it on both ways out. Ending twice does no harm,
so an interrupt that lands on the first ending still leaves the second.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from ralx_workers.cancellation import Cancellation, Cancelled
from ralx_workers.events import Delivery
from ralx_workers.host.collector import Collector
from ralx_workers.limits import Limits
from ralx_workers.one_shot import OneShot
from ralx_workers.port import Refused, Surfaced, Task, Team, Via, WorkerRef
from ralx_workers.sandbox.policy import Grant
from ralx_workers.state.buffers import surfaced
from ralx_workers.state.inbox import Claim
from ralx_workers.state.ledger import Ledger
from ralx_workers.state.record import Record, SpawnRequest, Wait
from ralx_workers.wire.pickling import (
    Pickled,
    WorkerHandle,
    WorkerReport,
    id_of,
    pack,
    pack_grant,
    search_path,
)


def spawn(
    collector: Collector,
    generation: int,
    task: Task,
    label: str,
    held: bool,
    watched: bool,
    team: Team | None,
    scope: Cancellation | None,
    limits: Limits,
    grant: Grant,
    own_boundary: bool,
) -> WorkerRef:
    parcel, path = pack(task, "the task", collector.owner), search_path()
    ids, packed = [*parcel.handles], pack_grant(grant)
    reply: OneShot[WorkerHandle | None] = OneShot()
    placed: list[Record] = []

    def answer(id: int | Refused | None) -> None:
        reply.give(WorkerHandle(id, collector.owner) if isinstance(id, int) else id)

    def place() -> None:
        order = SpawnRequest(
            label, held, watched, generation, path, ids, parcel.body, answer, team, limits, packed
        )
        try:
            placed.append(collector.ledger.spawn(None, order._replace(own_boundary=own_boundary)))
        except Refused as refusal:
            answer(refusal)

    def withdraw() -> None:
        for record in placed:
            collector.ledger.withdraw(record)

    try:
        collector.loop.submit(place)
        handle = reply.wait(scope)
    except BaseException as fault:
        collector.loop.submit(withdraw)
        if not isinstance(fault, Cancelled) or (handle := reply.outlast()) is None:
            raise
    assert handle is not None
    return handle


def snapshot(collector: Collector, record: Record) -> WorkerReport:
    """Runs on the loop, which is where the handles inside the result are counted."""
    collector.catch_up(record)
    outcome, stdout, stderr, value, ids = record.snapshot()
    handles = {id: WorkerHandle(id, collector.owner) for id in collector.ledger.retain(None, ids)}
    return WorkerReport(outcome, stdout, stderr, Pickled(value, handles), record.confined)


def join(
    collector: Collector,
    handles: Sequence[WorkerRef],
    scope: Cancellation,
    frame: Callable[[Surfaced, Via], None],
) -> tuple[int, WorkerReport]:
    ledger, inbox = collector.ledger, collector.ledger.inbox
    ids = [id_of(handle, collector.owner) for handle in handles]
    reply: OneShot[tuple[int, WorkerReport]] = OneShot()
    claim = Claim()

    def answer(index: int, winner: Record) -> None:
        if winner.entry is not None:
            inbox.take(claim, winner.entry)
        reply.give((index, snapshot(collector, winner)))

    wait = Wait(None, answer)

    def begin() -> None:
        try:
            ledger.join(wait, ids)
        except Refused as refusal:
            reply.give(refusal)

    def end() -> None:
        inbox.end(claim)
        ledger.leave(wait)

    try:
        collector.loop.submit(begin)
        result = reply.wait(scope)
        for entry in claim.entries:
            for item in entry.items:
                scope.check()
                if entry.generation != inbox.generation:
                    break
                frame(surfaced(item), "await")
                claim.shown += 1
            else:
                claim.whole = 1
        collector.loop.submit(end)
    except BaseException:
        collector.loop.submit(end)
        raise
    return result


def _is_idle(ledger: Ledger) -> bool:
    return not ledger.live and ledger.inbox.empty


def _await_news(collector: Collector, timeout: float | None, scope: Cancellation | None) -> None:
    ledger = collector.ledger
    with suppress(TimeoutError):
        collector.until(
            lambda: ledger.inbox.due or _is_idle(ledger), partial(OneShot.wait, scope=scope, timeout=timeout)
        )


def wait_for_due(collector: Collector, timeout: float | None, scope: Cancellation | None) -> bool:
    _await_news(collector, timeout, scope)
    return collector.ledger.inbox.due or not collector.call(lambda: _is_idle(collector.ledger))


def deliver(
    collector: Collector,
    receive: Callable[[Delivery], None],
    timeout: float | None,
    scope: Cancellation | None,
) -> int:
    deadline = None if timeout is None else time.monotonic() + timeout
    while True:
        left = None if deadline is None else max(0.0, deadline - time.monotonic())
        if left != 0:
            _await_news(collector, left, scope)
        handed, nothing_left = _hand_over(collector, receive)
        if handed or nothing_left or left == 0:
            return handed


def _hand_over(collector: Collector, receive: Callable[[Delivery], None]) -> tuple[int, bool]:
    """Returns how many deliveries were handed over, and whether there was nothing to wait for."""
    ledger, inbox = collector.ledger, collector.ledger.inbox
    handed, newest = 0, 0

    def take(claim: Claim) -> bool:
        nonlocal newest
        # Only what is due by now, or a worker that never stops notifying would keep the boundary open.
        newest, was_idle = newest or inbox.newest, _is_idle(ledger)
        inbox.take_due(claim, newest, inbox.host)
        return was_idle

    while True:
        claim = Claim()
        try:
            nothing_left = collector.call(partial(take, claim))
            entries = claim.entries
            for entry in entries:
                if entry.generation != inbox.generation:
                    break
                receive(entry.delivery())
                claim.whole += 1
            collector.loop.submit(inbox.end, claim)
        except BaseException:
            collector.loop.submit(inbox.end, claim)
            raise
        handed += claim.whole
        if not (entries and inbox.due):
            return handed, nothing_left
