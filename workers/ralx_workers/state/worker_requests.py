"""The messages that only a worker sends, and the limits on one that is confined. Host, no I/O."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ralx_workers.events import Counted
from ralx_workers.port import Refused
from ralx_workers.results import Progress
from ralx_workers.state.entries import Boundary
from ralx_workers.state.inbox import Claim
from ralx_workers.state.ledger import Ledger
from ralx_workers.state.record import Record, Wait
from ralx_workers.state.requests import Requests
from ralx_workers.state.waits import Question
from ralx_workers.text import one_line
from ralx_workers.wire import messages, untrusted
from ralx_workers.wire.attachments import Attachment, Parcel
from ralx_workers.wire.codec import Bytes, Malformed


class WorkerRequests(Requests):
    def __init__(self, ledger: Ledger, record: Record, send: Callable[..., None]) -> None:
        super().__init__(ledger, record, send)
        self._record = record
        self._attachments: dict[int, Attachment] = {}
        self._progress: dict[int, Progress] = {}
        """Of each of its teams that is not over."""

    def start(self, pid: int) -> None:
        """The worker's process is there: tell the ledger, and send the task."""
        record, request = self._record, self._record.request
        assert request is not None and record.slot is not None
        self._ledger.born(record, pid)
        if isinstance(task := request.task, Parcel):
            self._attachments, task = dict(enumerate(task.attachments)), task.body
        start = messages.Start(
            *(record.slot, request.path, request.handles, [*record.grants]),
            has_attachments=bool(self._attachments),
            surroundings=record.options.surroundings,
            process_settings=b"" if record.cluster else record.front_end.process_settings,
            has_cluster=record.front_end.cluster is not None,
            is_remote=record.cluster is not None,
            host_environment=b"" if record.cluster else record.host_environment,
            network=self._ledger.rules.network,
            input=record.options.input,
        )
        self._send(start, task)

    def take_attachment(self, number: int) -> Attachment:
        """The answer to a `Fetch`. Raises `Malformed` unless it is this task's, and has not been taken."""
        if number not in self._attachments:
            raise Malformed("a request for an attachment that the task does not have")
        return self._attachments.pop(number)

    def finish(self) -> None:
        """The worker's last message has been handled. What it borrowed is due again (D9)."""
        self._attachments.clear()
        self._spawns.clear()
        self._waits.clear()
        while self._claims:
            self._acknowledge(self._claims.popitem()[1], 0)
        while self._progress:
            last = self._progress.popitem()[1]._replace(is_over=True)
            self._ledger.progressed(self._record, self._record.generation, last)

    def handle(self, message: Any, tail: Bytes) -> None:
        ledger, record = self._ledger, self._record
        match message:
            case messages.Finished(outcome, _) if record.confined:
                ledger.report(record, untrusted.sanitise_outcome(outcome, record.cause), tail, [])
            case messages.Finished(outcome, handles):
                ledger.report(record, messages.sendable(outcome), tail, handles)
            case messages.PacedNotify() if not record.confined:
                record.sender.paced = True
                ledger.notify(record, record.generation, tail)
            case messages.Readiness(complaint) if record.options.ready_timeout is not None:
                ledger.report_readiness(record, one_line(complaint, untrusted.MAX_LINE))
            case Progress() if not record.confined:
                self._progress[message.team] = message
                if message.is_over:
                    del self._progress[message.team]
                ledger.progressed(record, record.generation, message)
            case messages.Counts(counts) if record.own_boundary is not None and not record.confined:
                ledger.effects.observe(Counted(record.id, counts))
            case messages.Importing(name) | messages.Imported(name) if record.options.surroundings:
                ledger.effects.imports(record, message._replace(name=one_line(name, untrusted.MAX_LABEL)))
            case messages.Acknowledge(ask, taken):
                self._acknowledge(self._claims.pop(ask, Claim()), taken)
            case messages.Cancel(id):
                with suppress(Refused):
                    ledger.cancel(self._find(id))
            case _:
                super().handle(message, tail)

    def _request(self, request: Any, tail: Bytes) -> None:
        ledger, record, ask = self._ledger, self._record, request.ask
        match request:
            case messages.Spawn(_, options, _, handles, needs):
                spawn = self._spawn_request(request, tail)
                if record.confined:
                    self._check_held([*handles, *needs])
                    spawn = spawn._replace(options=untrusted.sanitise_options(options, len(record.grants)))
                self._spawn(ask, spawn)
            case messages.Join(_, ids):
                self._check_held(ids)
                if record.confined and max(len(self._waits) + 1, len(ids)) > untrusted.MAX_WAITS:
                    raise Refused(f"a confined worker may wait for {untrusted.MAX_WAITS} others at once")
                self._waits[ask] = wait = Wait(record, partial(self._report, ask))
                ledger.waits.join(wait, ids)
            case messages.WaitReady() | messages.WaitOutput() | messages.Follow() if record.confined:
                raise Refused("a confined worker can wait only for a worker's end")
            case messages.Describe(_, None):
                own = self._own_boundary()
                below = [each for each in ledger.unsettled.values() if own.covers(each.sender.boundary)]
                self._send(messages.Described(ask, [*map(ledger.info, below)], own.outstanding))
            case messages.Attend():
                own = self._own_boundary()
                self._attend(ask, Question(own.has_news, own.count), self._attended)
            case messages.Borrow():
                self._lend(request, self._own_boundary())
            case _:
                super()._request(request, tail)

    def _own_boundary(self) -> Boundary:
        if self._record.own_boundary is None:
            raise Refused("this worker has no boundary of its own")
        return self._record.own_boundary

    def _acknowledge(self, claim: Claim, taken: int) -> None:
        """The values of what a sub-agent has taken join its own batch, unless a clear came meanwhile."""
        entries = [entry for entry in claim.entries[: max(0, taken)] if entry.is_current]
        for entry in entries:
            for author, body, io in entry.contents:
                self._record.batch.add(body, io, author)
        self._ledger.inbox.acknowledge(claim, len(entries))

    def _find(self, id: int) -> Record:
        self._check_held([id])
        return self._ledger.references.find(id)

    def _check_held(self, ids: list[int]) -> None:
        """Ids are easy to guess, so a confined worker may name only those that it was given."""
        for id in ids if self._record.confined else ():
            if id not in self._record.holds:
                raise Refused(f"this worker holds no handle of worker {id}")
