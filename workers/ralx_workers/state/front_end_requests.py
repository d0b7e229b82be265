"""The messages of a named session's front end, as calls on the ledger (D18). Server, no I/O."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ralx_workers.port import Refused
from ralx_workers.results import WorkerInfo
from ralx_workers.state import recovery, restart
from ralx_workers.state.entries import Boundary, FrontEnd
from ralx_workers.state.inbox import Claim
from ralx_workers.state.journal import Journal
from ralx_workers.state.ledger import Ledger
from ralx_workers.state.record import Record, SpawnRequest, Wait
from ralx_workers.state.requests import Requests, contents_of
from ralx_workers.state.waits import Question
from ralx_workers.wire import messages
from ralx_workers.wire import session_messages as session
from ralx_workers.wire.codec import Bytes


class FrontEndRequests(Requests):
    def __init__(
        self, ledger: Ledger, journal: Journal, number: int, attach: session.Attach, send: Callable[..., None]
    ) -> None:
        """No other front end of this server has had the `number`."""
        own = Boundary(ledger.inbox.host)
        self.front_end = FrontEnd(
            number, own, attach.limits, attach.binds_services, attach.cluster, attach.process_settings
        )
        super().__init__(ledger, self.front_end, send)
        self._journal = journal
        self._waits_for_all = attach.waits_for_all
        ledger.seats.cap = attach.max_workers or ledger.seats.cap

    @property
    def has_loans(self) -> bool:
        return any(claim.entries for claim in self._claims.values())

    def is_due(self, *, quiet: bool = True) -> bool:
        return self.front_end.boundary.is_due(quiet=quiet) or self._ledger.inbox.is_due(quiet=quiet)

    def as_seen(self, worker: WorkerInfo) -> WorkerInfo:
        """Another front end's worker is not printed here, even if that one watches it."""
        if (origin := self._journal.origins.get(worker.id, (None,))[0]) is self.front_end:
            return worker
        return worker._replace(
            is_own=False, output="kept", reports_elsewhere=origin is not None and origin.is_attached
        )

    def finish(self) -> None:
        """It has left or died, and its last message has been handled. A second call does nothing."""
        ledger, self.can_answer = self._ledger, False
        if not self.front_end.is_attached:
            return
        for claim in self._claims.values():
            ledger.inbox.mark_as_repeats(claim)
        for ask in [*self._claims, *self._waits]:
            self._acknowledge(ask, 0, 0)
        while self._spawns:
            ledger.endings.withdraw(self._spawns.popitem()[1])
        ledger.detach(self.front_end)

    def handle(self, message: Any, tail: Bytes) -> None:
        match message:
            case messages.Acknowledge(ask, taken, values_shown):
                self._acknowledge(ask, taken, values_shown)
            case messages.Cancel(id):
                if (record := self._ledger.references.records.get(id)) and record.has_handle:
                    self._ledger.cancel(record)
            case _:
                super().handle(message, tail)

    def _request(self, request: Any, tail: Bytes) -> None:
        ledger, journal, front_end, ask = self._ledger, self._journal, self.front_end, request.ask
        match request:
            case messages.Spawn():
                self._spawn(ask, self._own_request(request, tail))
            case session.StartJob(_, options, path, needs, replaces):
                spawn = messages.Spawn(ask, options._replace(is_job=True), path, [], needs)
                job = self._start_job(self._own_request(spawn, tail)._replace(answer=None), replaces)
                self._described(ask, ledger.info(job))
            case session.Restart(_, id):
                old = ledger.unsettled.get(id) or ledger.history.get(id)
                if old is None or old.front_end is not front_end:
                    raise Refused(f"job {id} is another front end's, or ended too long ago to be restarted")
                self._described(ask, ledger.info(restart.restart(ledger, old, front_end)))
            case session.Await(_, ids):
                self._waits[ask] = wait = Wait(None, partial(self._joined, request))
                ledger.waits.join(wait, [self._find(id).id for id in ids])
            case messages.Describe(_, None):
                workers = [self.as_seen(ledger.info(each)) for _, each in sorted(ledger.unsettled.items())]
                self._send(messages.Described(ask, workers, self._outstanding()))
            case messages.Attend():
                self._attend(ask, Question(self._has_news, self._outstanding), self._attended)
            case messages.Borrow():
                self._lend(request, front_end.boundary, ledger.inbox.host)
            case session.Find(_, name) if (found := journal.find(name)) is not None:
                record = ledger.unsettled.get(found)
                worker = self.as_seen(ledger.info(record) if record else journal.info(found))
                self._send(session.Found(ask, worker), journal.jobs[found].recipe)
            case session.Find():
                self._send(session.Found(ask, None))
            case session.ListSettled():
                self._list_settled(ask)
            case session.Clear(_, cancel):
                ledger.clear(cancel, front_end)
                journal.cleared(front_end)
                self._send(session.Done(ask))
            case session.Detach():
                self.finish()
                self._send(session.Done(ask))
            case _:
                super()._request(request, tail)

    def _find(self, id: int) -> Record:
        """Any job that is listed. One that is named without a handle is held until the front end leaves."""
        references = self._ledger.references
        if id not in references.records:
            recovery.revive(self._ledger, self._journal.info(id))
        record = references.find(id)
        if id not in self.front_end.holds:
            references.retain(self.front_end, [id])
        return record

    def _own_request(self, spawn: messages.Spawn, task: Bytes) -> SpawnRequest:
        for id in (*spawn.handles, *spawn.needs):
            self._find(id)
        return self._spawn_request(spawn, task)._replace(front_end=self.front_end)

    def _start_job(self, request: SpawnRequest, replaces: int | None) -> Record:
        if replaces is not None:
            return restart.replace(self._ledger, self._find(replaces).latest(), request)
        job = self._ledger.spawn(None, request)
        self._ledger.references.drop(self.front_end, [job.id])
        return job

    def _joined(self, request: session.Await, index: int, winner: Record) -> None:
        def send(report: messages.Reported, *tail: Bytes) -> None:
            self._claims[ask] = claim = Claim()
            if winner.entry is not None and (request.takes_repeat or not winner.entry.delivery.is_repeat):
                inbox.set_flag(claim, winner.entry)
                inbox.lend_if_won(claim, winner.entry)
            worker = self.as_seen(self._ledger.info(winner))
            self._send(session.Joined(ask, report.handles, report, worker, *contents_of(claim)), *tail)

        inbox, ask = self._ledger.inbox, request.ask
        if request.lends:
            self._report(ask, index, winner, send)

    def _acknowledge(self, ask: int, taken: int, values_shown: int) -> None:
        self._ledger.inbox.acknowledge(self._claims.pop(ask, Claim()), taken, values_shown)
        if wait := self._waits.pop(ask, None):
            self._ledger.waits.leave(wait)

    def _list_settled(self, ask: int) -> None:
        listed = session.Listed(ask, [], [])
        for id, job in sorted(self._journal.jobs.items()):
            front_end, generation = self._journal.origins.get(id, (None, None))
            if job.is_settled and front_end is not self.front_end:
                listed.others.append(job.info)
            elif job.is_settled and generation == self.front_end.generation:
                listed.own.append(job.info)
        self._send(listed)

    def _has_news(self) -> bool:
        return self.is_due() or not self._outstanding()

    def _outstanding(self) -> int:
        shared = self._ledger.inbox.host
        others = shared.outstanding if self._waits_for_all else len(shared.due)
        return self.front_end.boundary.outstanding + others
