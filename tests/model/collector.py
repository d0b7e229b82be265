"""The real ledger, with what `host/` does to it on the collector's thread, less the I/O.

Each method is one callback of that thread, or one look at its state from elsewhere. What it does to the rest
of the world is a list of effects, each the name of a method of `World` and its arguments.
"""

from contextlib import suppress
from functools import partial
from math import ceil
from signal import SIGTERM
from typing import NamedTuple

from model.invariants import check_move
from model.jobs import Jobs
from ralx_workers.events import Dropped, Queued, Ready
from ralx_workers.host.port import HostHandOver
from ralx_workers.limits import Rules
from ralx_workers.port import Refused
from ralx_workers.state.endings import Endings
from ralx_workers.state.inbox import Claim, Inbox
from ralx_workers.state.ledger import Ledger
from ralx_workers.state.questions import find_listed, look, readiness, team_news
from ralx_workers.state.record import SpawnRequest, Wait
from ralx_workers.state.restart import restart
from ralx_workers.state.worker_requests import WorkerRequests
from ralx_workers.wire import messages
from ralx_workers.wire.frames import surfaced
from ralx_workers.wire.joined_flags import JoinedFlags


class Answer(NamedTuple):
    handles: tuple = ()
    """The receiver now holds a reference to each of these."""
    value: object = None


def notices(delivery):
    if delivery.is_ready:
        return (f"{delivery.label} ready",)
    return (f"{delivery.label} notice",) if delivery.outcome else ()


def news_of(news):
    return tuple((worker.label, worker.outcome.kind) for worker in news.settled), news.has_room


def cards(items):
    return tuple(surfaced(item).value for item in items)


class Flags:
    """`JoinedFlags`, with the three steps of a claim apart so that a worker can take them one by one."""

    release = JoinedFlags.release
    claimant = JoinedFlags.claimant
    reset = JoinedFlags.reset

    def __init__(self):
        self._cells = [0] * 8
        self.locks = {}

    def lock(self, holder, slot):
        return self.locks.setdefault(slot, holder) == holder

    def write(self, slot, claim):
        self._cells[2 * slot] = self.claimant(slot) or claim
        return self.claimant(slot) == claim

    def unlock(self, holder):
        self.locks = {slot: other for slot, other in self.locks.items() if other != holder}

    def claim(self, slot, claim):
        return slot not in self.locks and self.write(slot, claim)


class Collector:
    def __init__(self, max_workers, history=0, unselected=None):
        """Only a world with jobs has `unselected`. The others keep no `Jobs`, which would multiply states."""
        self.now = 0
        self.flags = Flags()
        self.jobs = None if unselected is None else Jobs(unselected)
        selects = self.jobs.selects if unselected else None
        rules = Rules(max_workers=max_workers, clock=self.clock, selects=selects, history=history)
        self.ledger = Ledger(self, self.flags, rules)
        self.ledger.inbox._move = self._move
        if self.jobs:
            self.ledger.spawn, self.ledger.endings.stop = self._spawn, self._stop
        self.entries = []
        """Those that are neither delivered nor dropped, in the order that they came."""
        self.requests = {}
        self.spawns = {}
        self.joins = {}
        self.hand_overs = {}
        self.closers = []
        self.idlers = []
        self._effects = []
        self._moving = None

    @property
    def boundaries(self):
        """Those that are no worker's."""
        return [self.ledger.inbox.host]

    def run(self, method, *args):
        owner = self.flags if method in ("lock", "write", "unlock") else self
        result = getattr(owner, method)(*args)
        effects, self._effects, self._moving = tuple(self._effects), [], None
        return result, effects

    def _emit(self, *effect):
        self._effects.append(effect)

    def _move(self, entry, state):
        """Watch each move of the inbox on its way to the real method."""
        check_move(self, entry, state)
        self._emit("reach", f"{entry.state} to {state}")
        if entry.state == "new":
            self.entries.append(entry)
        if state in ("delivered", "dropped") and entry in self.entries:
            self.entries.remove(entry)
        self._moving = entry
        Inbox._move(self.ledger.inbox, entry, state)

    def _tell_jobs(self, method, *args):
        if self.jobs:
            getattr(self.jobs, method)(*args)

    def _spawn(self, parent, request, replaces=None):
        """Watch each spawn. A restart of `a` plays the role `a2`."""
        if replaces:
            request = request._replace(options=request.options._replace(label=f"{request.options.label}2"))
        id = self.ledger.last_id + 1
        self.jobs.spawned(id, request.options, request.needs, replaces and replaces.id, parent and parent.id)
        try:
            self._emit("number", request.options.label, id)
            return Ledger.spawn(self.ledger, parent, request, replaces)
        except Refused:
            self._emit("number", request.options.label, None)
            del self.jobs.all[id]
            raise

    def _stop(self, records, *args):
        """Watch the stops that the ledger decides on by itself, as when a team fails."""
        self.jobs.stop([record.id for record in records])
        Endings.stop(self.ledger.endings, records, *args)

    # The ledger's effects

    def clock(self):
        return self.now

    def start(self, record):
        self._tell_jobs("started", record.id, self.now)
        self._emit("start", record.options.label, record.id)

    def signal(self, record, number):
        if number == SIGTERM:
            self._tell_jobs("terminated", record.id)
        self._emit("signal", record.options.label, number, record.cause)

    def observe(self, event):
        self._tell_jobs("observe", event, self.now)
        if isinstance(event, Queued):
            self._emit("promise", event.worker.label, "notice")
        if isinstance(event, Ready) and self.ledger.live[event.worker.id].options.ready_timeout:
            self._emit("promise", event.worker.label, "ready")
        if isinstance(event, Dropped) and event.id == (entry := self._moving).sender.worker:
            self._emit("drop", (*notices(entry.delivery), *cards(entry.contents)))

    def catch_up(self, record):
        """No worker of the model prints."""

    # host/collector.py and host/worker_connection.py

    def advance(self):
        timeout = self.ledger.advance()
        while self.closers and not self.ledger.live:
            self._emit("answer", *self.closers.pop(), Answer())
        while self.idlers and ((is_due := self.is_due()) or self.ledger.is_idle):
            if not is_due:
                self._tell_jobs("told_idle")
            self._emit("answer", *self.idlers.pop(), Answer(value=is_due))
        return timeout

    def sleep(self, timeout):
        self.now = ceil(self.now + timeout)
        self.advance()

    def born(self, id):
        record = self.ledger.live[id]
        self.requests[id] = WorkerRequests(
            self.ledger, record, partial(self._send, record, record.attempt + 1)
        )
        self.requests[id].start(1000 + id)

    def failed(self, id):
        self._tell_jobs("gone", id)
        self._tell_jobs("stop", [id])
        self.ledger.endings.refuse(self.ledger.live[id], "cannot start a worker")

    def card(self, id, body):
        self.ledger.live[id].batch.add(body, False)

    def notify(self, id, body, generation=None):
        record = self.ledger.live.get(id)
        self.ledger.notify(record, record.generation if record else generation, body)

    def message(self, id, body):
        self._tell_jobs("heard", id, message := messages.parse(body)[0])
        self.requests[id].handle(message, b"")

    def exited(self, id, unread):
        self.requests[id].can_answer = False
        for method, *args in unread:
            getattr(self, method)(*args)
        self.requests.pop(id).finish()

    def settle(self, id, code):
        self._tell_jobs("gone", id)
        self.ledger.endings.settle(self.ledger.live[id], code)

    def _send(self, record, attempt, message, *tail):
        if attempt != record.attempt:  # Each attempt has a socket of its own.
            return
        name = record.options.label
        handles, value = tuple(getattr(message, "handles", ())), None
        match message:
            case messages.Start():
                self._emit("begin", name, handles)
                return
            case messages.Reported() if message.claim:
                value = message.slot, message.claim, message.winner
            case messages.Described(_, [worker]):
                self._tell_jobs("told_of_readiness", worker.id)
            case messages.Followed():
                value = news_of(message.news)
            case messages.Described():
                value = message.outstanding
            case messages.Lent():
                value = message.newest, tuple(map(notices, message.deliveries))
        self._emit("answer", name, message.ask, Answer(handles, value))

    # host/supervisor.py and host/port.py. An `asker` is a thread's name and the number of its request.

    def call(self, asker, method, *args):
        self._emit("answer", *asker, Answer(value=getattr(self, method)(*args)))

    def spawn(self, asker, options, generation, handles, needs):
        self._place(asker[0], options, generation, handles, partial(self._spawned, asker), needs)

    def _place(self, key, options, generation, handles, tell, needs=()):
        try:
            request = SpawnRequest(options, generation, [], [*handles], b"", tell, needs)
            record = self.ledger.spawn(None, request)
        except Refused as refusal:
            tell(refusal)
        else:
            if record.answer is not None:
                self.spawns[key] = record

    def _spawned(self, asker, id):
        self.spawns.pop(asker[0], None)
        self._emit("answer", *asker, Answer((id,) if isinstance(id, int) else ()))

    def withdraw(self, thread):
        if thread in self.spawns:
            self.ledger.endings.withdraw(self.spawns[thread])

    def join(self, asker, ids):
        claim = Claim()
        wait = Wait(None, partial(self._joined, asker, claim))
        self.joins[asker[0]] = wait, claim
        self._tell_jobs("want", ids)
        self.ledger.waits.join(wait, [*ids])

    def wait_ready(self, asker, id):
        self._tell_jobs("want", [id])
        self._attend(asker, readiness(self.ledger, id), self._ready)

    def _ready(self, asker, worker):
        self._tell_jobs("told_of_readiness", worker.id)
        self._emit("answer", *asker, Answer())

    def follow(self, asker, team, wants_room):
        self._attend(asker, team_news(self.ledger, None, team, wants_room), self._followed)

    def _followed(self, asker, news):
        self._emit("answer", *asker, Answer(value=news_of(news)))

    def _attend(self, asker, question, tell):
        self.joins[asker[0]] = (wait := Wait(None)), Claim()
        self.ledger.waits.attend(wait, question, partial(tell, asker))

    def wait(self, asker):
        self.idlers.append(asker)

    def restart(self, id):
        with suppress(Refused):
            restart(self.ledger, find_listed(self.ledger, id))

    def _joined(self, asker, claim, index, winner):
        if winner.entry is not None:
            self.ledger.inbox.set_flag(claim, winner.entry)
            self.ledger.inbox.lend_if_won(claim, winner.entry)
        won = tuple((cards(entry.items), notices(entry.delivery)) for entry in claim.entries)
        self._emit("answer", *asker, Answer(tuple(look(self.ledger, winner, None)[3]), won))

    def is_current(self, thread):
        return self.joins[thread][1].entries[0].generation == self.ledger.inbox.generation

    def end_join(self, thread, taken, shown):
        wait, claim = self.joins.pop(thread)
        self.ledger.inbox.acknowledge(claim, taken, shown)
        self.ledger.waits.leave(wait)

    def borrow(self, key, newest, most):
        self.hand_overs[key] = hand_over = HostHandOver(self)
        return self.ledger.inbox.lend_due(hand_over._claim, self.ledger.inbox.host, newest, most)

    def next(self, key, taken):
        self.hand_overs[key].taken = taken
        delivery = self.hand_overs[key].next()
        self.hand_overs[key].taken = 0
        return delivery and (*notices(delivery), *(item.value for item in delivery.values))

    def end_hand_over(self, key, taken):
        self.ledger.inbox.acknowledge(self.hand_overs.pop(key)._claim, taken)

    def is_due(self):
        return self.ledger.inbox.is_due()

    def cancel(self, id):
        self._tell_jobs("stop", [id])
        self.ledger.cancel(self.ledger.references.find(id))

    def release(self, id):
        self.ledger.references.release(self.ledger.references.find(id))

    def drop(self, ids):
        self.ledger.references.drop(None, ids)

    def clear(self, cancel):
        self._emit("cleared")
        if cancel:
            self._tell_jobs("stop_all")
        self.ledger.clear(cancel)
        return self.ledger.inbox.generation

    def close(self, asker):
        self._tell_jobs("close")
        self.ledger.close()
        self.closers.append(asker)

    def shut(self):
        self.closers.clear()
        self._tell_jobs("close")
        self.ledger.close()
        self._emit("hang_up")

    def drop_the_rest(self):
        self._emit("cleared")
        self.ledger.inbox.clear("closed")

    # host/task_queue.py

    def submit(self, options):
        label = options.label
        self._place(label, options, self.ledger.inbox.generation, (), partial(self._task_began, label))

    def _task_began(self, label, id):
        if isinstance(id, int):
            self.joins[label] = Wait(None, partial(self._task_ended, label)), Claim()
            self.ledger.waits.join(self.joins[label][0], [id])
        else:
            self.spawns.pop(label, None)

    def _task_ended(self, label, index, record):
        del self.spawns[label]
        self._emit("post", "end_join", label, 0, 0)
        self._emit("post", "drop", (*look(self.ledger, record, None)[3], record.id))

    def stop_task(self, label):
        if record := self.spawns.get(label):
            self.ledger.cancel(record)
