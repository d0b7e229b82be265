"""The host's end of a boundary that a worker keeps: lending it what is due, and passing the rest up (D8).

A delivery stays in the inbox until the worker says that it has it, so the worker's death loses none (D9).
"""

from ralx_workers.data import Data
from ralx_workers.port import Refused
from ralx_workers.state.inbox import Boundary, Claim, Entry
from ralx_workers.state.ledger import Ledger
from ralx_workers.state.record import Record


class SubagentBoundary:
    def __init__(self, ledger: Ledger, record: Record) -> None:
        self._ledger = ledger
        self._inbox = ledger.inbox
        self._record = record
        self._lent: dict[int, Claim] = {}

    @property
    def boundary(self) -> Boundary:
        if self._record.own_boundary is None:
            raise Refused("this worker has no boundary of its own")
        return self._record.own_boundary

    def lend(self, ask: int, newest: int) -> Data:
        """One claim's worth of what was due by `newest`, or by now if that is 0."""
        boundary, newest = self.boundary, newest or self._inbox.newest
        claim = self._lent.setdefault(ask, Claim())
        self._inbox.take_due(claim, newest, boundary)
        return [newest, [_fields(entry) for entry in claim.entries]]

    def end(self, ask: int, taken: int) -> None:
        """The values of the first `taken` join the worker's batch, and the rest are due again."""
        if (claim := self._lent.pop(ask, None)) is None:
            return
        for entry in claim.entries[: max(0, taken)]:
            if entry.generation != self._inbox.generation:
                break
            for worker, body, io in entry.contents:
                self._record.batch.add(body, io, worker)
            claim.whole += 1
        self._inbox.end(claim)

    def finish(self) -> None:
        for ask in list(self._lent):
            self.end(ask, 0)

    def running(self) -> Data:
        boundary = self.boundary
        records = self._ledger.live.values()
        return [[*r.info()] for r in records if r.state == "running" and boundary.covers(r.sender.boundary)]


def _fields(entry: Entry) -> Data:
    source, outcome = entry.source, entry.outcome and [*entry.outcome]
    items = [[worker, bytes(body), io] for worker, body, io in entry.contents]
    rest = entry.elapsed, entry.stderr_tail, entry.ceiling, source.has_boundary
    # Flat, so that an outcome's detail lies no deeper than in the answer to a `join`.
    return [source.worker, source.label, items, *rest, *(outcome or ())]
