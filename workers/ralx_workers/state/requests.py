"""One worker's messages, as calls on the ledger, and the answers to them. Host, no I/O."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from ralx_workers.port import Progress, Refused, TeamNews, WorkerInfo
from ralx_workers.state import questions
from ralx_workers.state.inbox import Boundary, Claim
from ralx_workers.state.ledger import Ledger
from ralx_workers.state.record import Record, SpawnRequest, Wait
from ralx_workers.state.waits import Question
from ralx_workers.text import one_line
from ralx_workers.wire import messages, untrusted
from ralx_workers.wire.attachments import Attachment, Parcel
from ralx_workers.wire.codec import Bytes, Malformed

T = TypeVar("T")


class Requests:
    def __init__(self, ledger: Ledger, record: Record, send: Callable[..., None]) -> None:
        """`send` takes a message and the parts of its tail."""
        self.can_answer = True
        """False once the worker is dead. Its last messages still count, but it observes nothing more."""
        self._ledger = ledger
        self._record = record
        self._send = send
        self._attachments: dict[int, Attachment] = {}
        self._spawns: dict[int, Record] = {}
        self._waits: dict[int, Wait] = {}
        self._claims: dict[int, Claim] = {}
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
            *(bool(self._attachments), record.options.surroundings),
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

    def handle(self, message: messages.Message, tail: Bytes) -> None:
        """Raises `Malformed` for a message that no worker of ours would send."""
        ledger, record = self._ledger, self._record
        match message:
            case messages.Finished(outcome, _) if record.confined:
                ledger.report(record, untrusted.sanitise_outcome(outcome, record.cause), tail, [])
            case messages.Finished(outcome, handles):
                ledger.report(record, messages.sendable(outcome), tail, handles)
            case messages.Drop(ids):
                ledger.references.drop(record, ids)
            case messages.Leave(ask, adopt):
                if wait := self._waits.pop(ask, None):
                    if adopt:
                        ledger.waits.adopt(wait)
                    ledger.waits.leave(wait)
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
            case messages.Importing(name) | messages.Imported(name) if record.options.surroundings:
                ledger.effects.imports(record, message._replace(name=one_line(name, untrusted.MAX_LABEL)))
            case messages.Acknowledge(ask, taken):
                self._acknowledge(self._claims.pop(ask, Claim()), taken)
            case messages.Withdraw(ask):
                if ask in self._spawns:
                    ledger.withdraw(self._spawns[ask])
            case messages.Cancel(id):
                with suppress(Refused):
                    ledger.cancel(self._find(id))
            case messages.Release(id):
                with suppress(Refused):
                    ledger.references.release(self._find(id))
            case _ if isinstance(message, messages.Request):
                try:
                    self._request(message, tail)
                except Refused as refusal:
                    self._send(messages.Refusal(message.ask, str(refusal)))
            case _:
                raise Malformed("an unexpected message")

    def _request(self, request: messages.Request, tail: Bytes) -> None:
        ledger, record, ask = self._ledger, self._record, request.ask
        if ask in self._spawns or ask in self._waits or ask in self._claims:
            raise Malformed("a request's number is in use")
        match request:
            case messages.Spawn(_, options, path, handles, needs):
                try:
                    options.checked()
                except ValueError:
                    raise Malformed("not limits") from None
                if record.confined:
                    self._check_held([*handles, *needs])
                    options = untrusted.sanitise_options(options, len(record.grants))
                answer = partial(self._spawned, ask)
                spawned = ledger.spawn(
                    record, SpawnRequest(options, record.generation, path, handles, tail, answer, needs)
                )
                if spawned.answer is not None:
                    self._spawns[ask] = spawned
            case messages.Join(_, ids):
                self._check_held(ids)
                if record.confined and max(len(self._waits) + 1, len(ids)) > untrusted.MAX_WAITS:
                    raise Refused(f"a confined worker may wait for {untrusted.MAX_WAITS} others at once")
                self._waits[ask] = wait = Wait(record, partial(self._report, ask))
                ledger.waits.join(wait, ids)
            case messages.WaitReady(_, id) if not record.confined:
                self._attend(ask, questions.readiness(ledger, id), self._described)
            case messages.Follow(_, team, wants_room) if not record.confined:
                self._attend(ask, questions.team_news(ledger, record, team, wants_room), self._followed)
            case messages.ReadLog(_, id, only_new):
                if self.can_answer:
                    self._send(messages.LogRead(ask), questions.read_log(ledger, self._find(id), only_new))
            case messages.Poll(_, id):
                self._report(ask, 0, self._find(id))
            case messages.Describe(_, int(id)):
                self._described(ask, ledger.info(self._find(id)))
            case messages.Describe():
                own = self._own_boundary()
                below = [each for each in ledger.unsettled.values() if own.covers(each.sender.boundary)]
                self._send(messages.Described(ask, [*map(ledger.info, below)], own.outstanding))
            case messages.Attend():
                own = self._own_boundary()
                self._attend(ask, Question(own.has_news, own.count), self._attended)
            case messages.Borrow(_, newest, most):
                own = self._own_boundary()
                self._claims[ask] = claim = Claim()
                newest = ledger.inbox.lend_due(claim, own, newest, most)
                values = [
                    [(by, bytes(body), io) for by, body, io in entry.contents] for entry in claim.entries
                ]
                self._send(messages.Lent(ask, newest, [entry.delivery for entry in claim.entries], values))
            case _:
                raise Refused("a confined worker can wait only for a worker's end")

    def _attend(self, ask: int, question: Question[T], tell: Callable[[int, T], None]) -> None:
        self._waits[ask] = wait = Wait(self._record)
        self._ledger.waits.attend(wait, question, partial(tell, ask))

    def _own_boundary(self) -> Boundary:
        if self._record.own_boundary is None:
            raise Refused("this worker has no boundary of its own")
        return self._record.own_boundary

    def _acknowledge(self, claim: Claim, taken: int) -> None:
        """The values of what a sub-agent has taken join its own batch, unless a clear came meanwhile."""
        inbox = self._ledger.inbox
        entries = [entry for entry in claim.entries[: max(0, taken)] if entry.generation == inbox.generation]
        for entry in entries:
            for author, body, io in entry.contents:
                self._record.batch.add(body, io, author)
        inbox.acknowledge(claim, len(entries))

    def _find(self, id: int) -> Record:
        self._check_held([id])
        return self._ledger.references.find(id)

    def _check_held(self, ids: list[int]) -> None:
        """Ids are easy to guess, so a confined worker may name only those that it was given."""
        for id in ids if self._record.confined else ():
            if id not in self._record.holds:
                raise Refused(f"this worker holds no handle of worker {id}")

    def _spawned(self, ask: int, answer: int | Refused | None) -> None:
        self._spawns.pop(ask, None)
        if isinstance(answer, Refused):
            self._send(messages.Refusal(ask, str(answer)))
        else:
            self._send(messages.Spawned(ask, [answer] if answer else []))

    def _attended(self, ask: int, outstanding: int) -> None:
        self._send(messages.Described(ask, [], outstanding))

    def _described(self, ask: int, worker: WorkerInfo) -> None:
        self._send(messages.Described(ask, [worker]))

    def _followed(self, ask: int, news: TeamNews) -> None:
        self._send(messages.Followed(ask, news))

    def _report(self, ask: int, index: int, target: Record) -> None:
        if not self.can_answer:
            return
        try:
            stdout, stderr, value, handles = questions.look(self._ledger, target, self._record)
        except Refused as refusal:
            self._send(messages.Refusal(ask, str(refusal)))
            return
        claim = self._waits[ask].claim if ask in self._waits else 0
        sizes, flag = (len(stdout), len(stderr)), (target.slot or 0, claim)
        report = messages.Reported(
            ask, handles, target.outcome, *sizes, target.confined, target.last_output, index, *flag
        )
        self._send(report, stdout, stderr, value)
