"""The messages that workers and front ends both send, as calls on the ledger. Host, no I/O."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from ralx_workers.data import Data
from ralx_workers.port import Refused
from ralx_workers.results import Delivery, NewOutput, TeamNews, WorkerInfo
from ralx_workers.state import questions
from ralx_workers.state.entries import Boundary, FrontEnd
from ralx_workers.state.inbox import Claim
from ralx_workers.state.ledger import Ledger
from ralx_workers.state.record import Record, SpawnRequest, Wait
from ralx_workers.state.waits import Question
from ralx_workers.wire import messages
from ralx_workers.wire.codec import Bytes, Malformed

T = TypeVar("T")


class Requests(ABC):
    """Those of one process."""

    def __init__(self, ledger: Ledger, asker: Record | FrontEnd, send: Callable[..., None]) -> None:
        """`send` takes a message and the parts of its tail."""
        self.can_answer = True
        """False once the process is dead. Its last messages still count, but it observes nothing more."""
        self._ledger = ledger
        self._asker = asker
        self._worker = asker if isinstance(asker, Record) else None
        self._send = send
        self._spawns: dict[int, Record] = {}
        self._waits: dict[int, Wait] = {}
        self._claims: dict[int, Claim] = {}

    def handle(self, message: Any, tail: Bytes) -> None:
        """Raises `Malformed` for a message that no process of ours would send."""
        ledger = self._ledger
        match message:
            case messages.Drop(ids):
                ledger.references.drop(self._asker, ids)
            case messages.Leave(ask, adopt):
                if wait := self._waits.pop(ask, None):
                    if adopt:
                        ledger.waits.adopt(wait)
                    ledger.waits.leave(wait)
            case messages.Withdraw(ask):
                if ask in self._spawns:
                    ledger.endings.withdraw(self._spawns[ask])
            case messages.Release(id):
                with suppress(Refused):
                    ledger.references.release(self._find(id))
            case _ if hasattr(message, "ask"):
                if message.ask in self._spawns or message.ask in self._waits or message.ask in self._claims:
                    raise Malformed("a request's number is in use")
                try:
                    self._request(message, tail)
                except Refused as refusal:
                    self._send(messages.Refusal(message.ask, str(refusal)))
            case _:
                raise Malformed("an unexpected message")

    def _request(self, request: Any, tail: Bytes) -> None:
        """Raises `Refused`."""
        ledger, ask = self._ledger, request.ask
        match request:
            case messages.WaitReady(_, id):
                self._attend(ask, questions.readiness(ledger, self._find(id).id), self._described)
            case messages.Follow(_, team, wants_room):
                self._attend(ask, questions.team_news(ledger, self._asker, team, wants_room), self._followed)
            case messages.ReadLog(_, id, only_new):
                if self.can_answer:
                    self._send(messages.LogRead(ask), questions.read_log(ledger, self._find(id), only_new))
            case messages.WaitOutput(_, id, offset):
                self._attend(ask, questions.new_output(ledger, self._find(id), offset), self._output_came)
            case messages.TakeOutput(_, id, given, end):
                is_taken = self.can_answer and questions.take_output(self._find(id), given, end)
                self._send(messages.Taken(ask, is_taken))
            case messages.SendInput(_, id, closes):
                questions.send_input(ledger, self._find(id), bytes(tail), closes)
                self._send(messages.Taken(ask, True))
            case messages.Poll(_, id):
                self._report(ask, 0, self._find(id))
            case messages.Describe(_, int(id)):
                self._described(ask, ledger.info(self._find(id)))
            case _:
                raise Malformed("an unexpected message")

    @abstractmethod
    def _find(self, id: int) -> Record:
        """A worker that the asker may name. Raises `Refused`."""

    def _spawn_request(self, spawn: messages.Spawn, task: Bytes) -> SpawnRequest:
        try:
            spawn.options.checked()
        except ValueError:
            raise Malformed("not limits") from None
        generation, answer = self._asker.generation, partial(self._spawned, spawn.ask)
        return SpawnRequest(spawn.options, generation, spawn.path, spawn.handles, task, answer, spawn.needs)

    def _spawn(self, ask: int, request: SpawnRequest) -> None:
        if (spawned := self._ledger.spawn(self._worker, request)).answer is not None:
            self._spawns[ask] = spawned

    def _lend(self, borrow: messages.Borrow, own: Boundary, *others: Boundary) -> None:
        self._claims[borrow.ask] = claim = Claim()
        newest = self._ledger.inbox.lend_due(claim, own, borrow.newest, borrow.most, *others)
        self._send(messages.Lent(borrow.ask, newest, *contents_of(claim)))

    def _attend(self, ask: int, question: Question[T], tell: Callable[[int, T], None]) -> None:
        self._waits[ask] = wait = Wait(self._worker)
        self._ledger.waits.attend(wait, question, partial(tell, ask))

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

    def _output_came(self, ask: int, output: NewOutput) -> None:
        self._send(messages.OutputCame(ask, output))

    def _followed(self, ask: int, news: TeamNews) -> None:
        self._send(messages.Followed(ask, news))

    def _report(self, ask: int, index: int, target: Record, send: Callable[..., None] | None = None) -> None:
        """`send` takes the place of the usual one, unless the answer is a refusal."""
        if not self.can_answer:
            return
        try:
            stdout, stderr, value, handles = questions.look(self._ledger, target, self._asker)
        except Refused as refusal:
            self._send(messages.Refusal(ask, str(refusal)))
            return
        claim = self._waits[ask].claim if ask in self._waits else 0
        output = len(stdout), len(stderr), target.confined, target.last_output
        report = messages.Reported(
            ask, handles, target.outcome, *output, index, target.slot or 0, claim, target.cancelled
        )
        (send or self._send)(report, stdout, stderr, value)


def contents_of(claim: Claim) -> tuple[list[Delivery], list[Data]]:
    """The last two fields of `Lent`."""
    values = [[(by, bytes(body), io) for by, body, io in entry.contents] for entry in claim.entries]
    return [entry.delivery for entry in claim.entries], values
