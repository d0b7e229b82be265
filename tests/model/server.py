"""A named session's server: the real ledger, journal and requests, with what `server/` does to them.

What it tells anyone is held until the next commit, as by `Saver`. The rest of its effects are at once.
"""

from functools import partial

from model.collector import Answer, Collector, cards, news_of, notices
from model.invariants import require
from ralx_workers.events import Born, Died, Queued
from ralx_workers.limits import Limits
from ralx_workers.state import recovery
from ralx_workers.state.front_end_requests import FrontEndRequests
from ralx_workers.state.journal import Journal
from ralx_workers.state.ledger import Ledger
from ralx_workers.wire import journal_rows, messages
from ralx_workers.wire import session_messages as session
from ralx_workers.wire.codec import decode, decode_record


def name_of(entry):
    """A delivery goes by its notice, or else by its one value."""
    return (notices(entry.delivery) or cards(entry.contents))[0]


def ending(outcome):
    return "lost" if outcome.is_lost else f"{outcome.kind} {outcome.status}"


class Server(Collector):
    def __init__(self):
        super().__init__(None, history=2)
        self.journal = Journal(self.ledger, self.clock, self._forget_log)
        self.ledger.inbox.on_change = self.journal.changed
        self.ledger.spawn = self._spawn
        self.front_ends = {}
        self.held = []
        """The messages that wait for a commit, in order."""
        self.news = []
        """What a front end that sees every event would be told by then."""
        self._is_for_worker = False

    @property
    def boundaries(self):
        attached = [each.front_end for each in self.front_ends.values() if each.front_end.is_attached]
        return [*super().boundaries, *(each.boundary for each in attached)]

    def run(self, method, *args):
        self._is_for_worker = method in ("message", "exited")
        result = super().run(method, *args)
        self._is_for_worker = False
        return result

    def _emit(self, *effect):
        if effect[0] in ("answer", "begin"):
            self.held.append(effect)
        else:
            super()._emit(*effect)

    def _announce(self, *news):
        self.news = sorted({*self.news, news})

    def _mute(self, name):
        self.held = [effect for effect in self.held if effect[1] != name]

    def _move(self, entry, state):
        if state == "delivered" and self._is_for_worker:
            self._emit("take_in", notices(entry.delivery))
        super()._move(entry, state)

    def _spawn(self, parent, request, replaces=None):
        record = Ledger.spawn(self.ledger, parent, request, replaces)
        self._emit("number", request.options.label, record.id)
        return record

    def _forget_log(self, id):
        """No worker of the model prints."""

    def observe(self, event):
        self.journal.observe(event)
        super().observe(event)
        if isinstance(event, Queued | Born):
            self._emit("promise", event.worker.label, "notice")
            self._announce("learn_id", event.worker.label, event.worker.id)
        elif isinstance(event, Died):
            self._announce("learn_ending", event.worker.label, ending(event.outcome))

    # server/server.py and server/saving.py

    def recover(self, rows):
        recovery.recover(self.ledger, self.journal, recovery.read_rows(dict(rows)))
        return tuple(map(name_of, self.entries))

    def commit(self):
        """The changes, what the inbox has and has lent now, and what may be told once they are saved."""
        self.advance()
        changes = tuple(self.journal.take().items())
        inbox = tuple((name_of(each), each.state == "lent") for each in self.entries if each.is_current)
        news, held, self.news, self.held = self.news, self.held, [], []
        return changes, inbox, tuple(news), tuple(held)

    def remains(self, rows):
        journal, numbers = self.journal, (journal_rows.LAST_ID, journal_rows.MAX_WORKERS)
        recent = {id for ids in journal._recent.values() for id in ids}
        listed = {(journal_rows.JOB, id, 0) for id in recent if journal.jobs[id].is_settled}
        return {
            "front ends": self.front_ends,
            "history": self.ledger.history.records(),
            "rows": {key for key, _ in rows if key not in numbers} ^ listed,
            "journal": journal._running or journal._parts or journal._saved,
            "jobs": {*journal.jobs, *journal.origins} - recent,
        }

    # Workers

    def born(self, id):
        self._emit("await_task", self.ledger.live[id].options.label)
        super().born(id)

    def card(self, id, body):
        self._emit("hear", decode(body)[0])
        super().card(id, body)

    def notify(self, id, body, name=None, generation=None):
        self._emit("hear", decode(body)[0], generation)
        sender = self.ledger.live[id] if name is None else self.front_ends[name].front_end
        self.ledger.notify(sender, sender.generation, body)

    def exited(self, id, unread):
        super().exited(id, unread)
        self._mute(self.ledger.live[id].options.label)

    # server/attached.py

    def attach(self, name, number, max_workers):
        attach = session.Attach(Limits(), False, max_workers, waits_for_all=True)
        requests = FrontEndRequests(self.ledger, self.journal, number, attach, partial(self._answer, name))
        self.front_ends = dict(sorted({**self.front_ends, name: requests}.items()))

    def request(self, name, generation, body):
        message, records = (
            decode_record(session.ToServer, body)[0],
            [*self.ledger.references.records.values()],
        )
        spared = [record for record in records if not record.cancelled]
        if isinstance(message, session.Clear):
            self._emit("silence", generation)
        self.front_ends[name].handle(message, b"")
        match message:
            case session.Clear():
                self._emit("check_cleared", tuple(each.options.label for each in spared if each.cancelled))
            case messages.Cancel(id):
                ignored = [each for each in spared if each.id == id and not (each.cancelled or each.outcome)]
                require(not ignored, "stopped", f"{name} cancels job {id}, which goes on")
            case session.Detach():
                del self.front_ends[name]

    def closed(self, name):
        """The front end has died."""
        if requests := self.front_ends.pop(name, None):
            lent = [entry for claim in requests._claims.values() for entry in claim.entries]
            self._emit("doubt", tuple(map(name_of, lent)))
            requests.finish()
        self._mute(name)

    def _answer(self, name, message, *tail):
        value = None
        match message:
            case messages.Lent():
                self._check_turns(name, self.front_ends[name]._claims[message.ask].entries)
                value = message.newest, self._lent(message)
            case session.Joined():
                self._announce("learn_ending", message.worker.label, ending(message.report.outcome))
                value = self._lent(message)
            case session.Found(_, worker) if worker:
                self._announce("learn_id", worker.label, worker.id)
                value = worker.id
            case messages.Spawned(_, [id]):
                label = self.ledger.references.records[id].options.label
                self._announce("learn_id", label, id)
            case messages.Described():
                value = message.outstanding
            case messages.Followed():
                value = news_of(message.news)
        self._emit("answer", name, message.ask, Answer(tuple(getattr(message, "handles", ())), value))

    def _lent(self, message):
        """For each delivery: its notices, its cards, and whether it is marked as a repeat."""
        lent = []
        for delivery, values in zip(message.deliveries, message.values, strict=True):
            if delivery.outcome:
                self._announce("learn_ending", delivery.label, ending(delivery.outcome))
            lent.append((notices(delivery), cards(values), delivery.is_repeat))
            self._emit("check_loan", *lent[-1])
        return tuple(lent)

    def _check_turns(self, name, lent):
        """A front end has two boundaries, its own and the session's, and one order across them."""
        boundaries = self.front_ends[name].front_end.boundary, self.ledger.inbox.host
        for entry in self.entries[: self.entries.index(lent[-1])] if lent else ():
            is_passed_over = entry.state == "due" and entry.sender.boundary.nearest_open in boundaries
            require(not is_passed_over, "order", f"{name_of(lent[-1])} is lent before {name_of(entry)}")
