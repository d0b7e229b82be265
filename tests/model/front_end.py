"""A named session's front end, as a script of moves. It mirrors client/."""

from model.collector import Answer
from model.invariants import require
from model.processes import Peer, step
from ralx_workers.client.connection import _ASKED_ONCE
from ralx_workers.wire import messages
from ralx_workers.wire import session_messages as session
from ralx_workers.wire.codec import decode_record, encode_record

_LOAN, _KEEPING = 100, 101
"""The numbers of the requests that stay open while it asks other things."""


class FrontEnd(Peer):
    """Its `link` is new, and then attached, cut off from a dead server until it attaches again, and gone."""

    def __init__(self, world, name, link="new"):
        super().__init__(world, name)
        self.link = link
        self.generation = name, 0
        """It changes at each clear, and with each server. Its workers inherit it."""
        self.unanswered = ()
        self.interruptions = self.taken = self.shown = 0
        self.loan = None
        self.was_answered = False
        """Noted only where there is a cap, which is all that depends on it."""
        self.teams = self.lost_teams = frozenset()
        if link == "new":
            moves = self.role.scripts[0]
            waits = moves[:1] if moves[0][0][0] == "after" else ()
            self.script = ((("attach", *(waits and waits[0][0][1:])),), *moves[len(waits) :], (("detach",),))

    @property
    def is_leaving(self):
        return self.steps == (("exit",),)

    def choices(self):
        if self.link == "new":
            others = [self.world.processes[name] for name in self.script[0][0][1:]]
            if any(other.link != "gone" or other.outbox for other in others):
                return ()
        return super().choices()

    def interrupt(self):
        self.interruptions += 1
        if self.is_leaving:
            self.die()
        else:
            super().interrupt()

    def die(self):
        """What it wrote still counts."""
        outbox = (*self.outbox, ("closed", self.name)) if self.link == "attached" else ()
        self.__init__(self.world, self.name, "gone")
        self.outbox = outbox

    # client/connection.py

    def write(self, message):
        if self.link == "attached":
            self.post("request", self.name, self.generation, encode_record(message))
        if isinstance(message, session.Clear):
            self.next_generation()

    def next_generation(self):
        self.generation = self.name, self.generation[1] + 1

    def ask(self, request, *fields, number=None):
        # Only an interruption leaves a request open, so this number is enough to tell a late answer.
        self.asks = self.interruptions + 1
        self.asking = number or self.asks
        request = request(self.asking, *fields)
        if isinstance(request, messages.Spawn) and request.options.team:
            self.teams |= {request.options.team}
        if isinstance(request, messages.Follow) and request.team in self.lost_teams:
            self.answer = Answer()
        else:
            self.open(request)

    def open(self, request):
        self.unanswered += ((request.ask, encode_record(request)),)
        self.send(request)

    def close(self, ask):
        self.unanswered = tuple(each for each in self.unanswered if each[0] != ask)

    def end(self, message):
        self.close(message.ask)
        self.send(message)

    def receive(self, ask, answer):
        if self.link != "gone":
            self.close(ask)
            self.was_answered = bool(self.world.scenario.max_workers)
            super().receive(ask, answer)

    @step()
    def attach(self, *after):
        """The first time, it waits until the front ends of its move `after` have gone."""
        cap = None if self.was_answered else self.world.scenario.max_workers
        self.world.run("attach", self.name, [*self.world.processes].index(self.name) + 1, cap)
        self.link = "attached"

    def attach_again(self):
        if self.is_leaving:
            self.die()
            return
        self.attach()
        self.next_generation()
        self.lost_teams = self.teams
        for ask, body in self.unanswered:
            if isinstance(request := decode_record(session.ToServer, body)[0], _ASKED_ONCE):
                self.close(ask)
                super().receive(ask, Answer())
            else:
                self.send(request)

    @step()
    def detach(self):
        self.unsent_drops = ()
        self.ask(session.Detach)
        self.then("exit")

    @step(waits=True)
    def exit(self, _):
        self.link = "gone"
        self.die()

    # Jobs

    @step()
    def start(self, label, replaces=None):
        options, ids = self.prepare(label)[0], dict(self.world.ids)
        needs = [ids[need] for need in self.world.processes[label].role.needs if need in ids]
        self.ask(session.StartJob, options, [], needs, ids.get(replaces))
        self.then("answered")

    @step()
    def notify(self):
        if self.link == "attached":
            self.post("notify", None, self.new_value("note"), self.name, self.generation)

    @step()
    def clear(self, how):
        self.loan = self.loan and ()
        self.ask(session.Clear, {"cancelling": True, "keeping": False}[how])
        self.then("answered")

    @step(waits=True, on_interrupt=("stop_asking",))
    def followed(self, news, *progress):
        if news is None:
            self.stop_asking()
        else:
            super().followed(news, *progress)

    @step(on_interrupt=("leave",))
    def leave(self):
        self.end(messages.Leave(self.asks))

    # An await of a handle shows only cards, one by one

    @step()
    def join(self, *labels):
        if ids := self.held(labels):
            self.ask(session.Await, [*ids], True, False)
            self.then("joined", "acknowledge")

    @step(waits=True)
    def joined(self, lent):
        for notices, cards, is_repeat in lent or ():
            require(not is_repeat, "doubled", f"{self.name} awaits a repeat, and has no way to mark it")
            self.then(*(("show_card", card) for card in cards), ("show_delivery", notices, (), False))

    @step()
    def show_card(self, card):
        self.world.display([card], is_marked=False)
        self.shown += 1

    # `ralx job wait` finds a job by its label, and shows whole deliveries

    @step()
    def wait(self, label, kept=None):
        """Meanwhile the batch of `kept` is held back from the boundaries."""
        if id := dict(self.world.ids).get(kept):
            self.open(session.Await(_KEEPING, [id], lends=False))
            self.then(("wait", kept), "stop_keeping")
        self.ask(session.Find, label)
        self.then("found")

    @step(waits=True)
    def found(self, id):
        if id:
            self.ask(session.Await, [id])
            self.then("waited", "acknowledge")

    @step(waits=True)
    def waited(self, lent):
        self.then(*(("show_delivery", *each) for each in lent or ()))

    @step(on_interrupt=("stop_keeping",))
    def stop_keeping(self):
        self.end(messages.Acknowledge(_KEEPING, 0))

    # A boundary

    @step(waits=True, on_interrupt=("acknowledge",))
    def lent(self, loan):
        newest, lent = loan
        self.then(*(("show_delivery", *each) for each in lent), ("acknowledge", newest))

    @step()
    def show_delivery(self, notices, cards, is_repeat):
        self.world.display((*notices, *cards), is_marked=is_repeat)
        self.taken += 1

    @step(on_interrupt=("acknowledge",))
    def acknowledge(self, newest=0):
        if newest and self.taken:
            self.then(("deliver", newest))
        self.end(messages.Acknowledge(self.asks, self.taken, self.shown))
        self.taken = self.shown = 0

    # A loan, which stays open while it does other things

    @step()
    def borrow(self):
        self.ask(messages.Borrow, 0, 1, number=_LOAN)
        self.then("loaned")

    @step(waits=True, on_interrupt=("loaned",))
    def loaned(self, loan):
        self.loan = loan[1]

    @step()
    def use_loan(self):
        for notices, cards, is_repeat in self.loan:
            self.world.display((*notices, *cards), is_marked=is_repeat)
        self.then(("give_back", len(self.loan)))

    @step()
    def give_back(self, taken=0):
        self.end(messages.Acknowledge(_LOAN, taken))
        self.loan = None
