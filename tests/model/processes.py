"""The threads of the host and the workers, each as a script of moves. A move may lead to further steps.

Every method that is marked `@step` is atomic, and anything else in the world can happen between two of them.
All attributes hold immutable values, and all are part of the state.
"""

from model.invariants import require
from ralx_workers.results import Outcome
from ralx_workers.wire import messages
from ralx_workers.wire.codec import encode, encode_record


def step(*, waits=False, on_interrupt=()):
    """A step that `waits` is given the answer to the open request, once that has come.

    If the process is interrupted first, the steps named in `on_interrupt` take its place, as in a `finally`.
    """

    def mark(method):
        method.waits, method.on_interrupt = waits, on_interrupt
        return method

    return mark


class Process:
    __slots__ = ("__dict__", "role", "world")

    def __init__(self, world, name):
        self.world, self.role, self.name = world, world.scenario.roles[name], name
        self.script = self.steps = ()
        self.outbox = ()
        """The calls of the collector that are in flight."""
        self.handles = ()
        self.asking = 0
        self.answer = None
        self.generation = 0
        self.values = self.attempt = 0

    def copy(self, world):
        other = object.__new__(type(self))
        other.world, other.role, other.__dict__ = world, self.role, self.__dict__.copy()
        return other

    @property
    def awaits_answer(self):
        return self.asking and self.answer is None

    def choices(self):
        if not self.steps:
            return self.script[0] if self.script else ()
        return () if self.answer is None and getattr(self, self.steps[0][0]).waits else self.steps[:1]

    def take(self, name, *args):
        self.script, self.steps = (self.script, self.steps[1:]) if self.steps else (self.script[1:], ())
        method = getattr(self, name)
        if method.waits:
            self.handles = tuple(sorted(self.handles + self.answer.handles))
            args, self.asking, self.answer = (self.answer.value, *args), 0, None
        method(*args)

    def then(self, *steps):
        self.steps = (*(each if isinstance(each, tuple) else (each,) for each in steps), *self.steps)

    def post(self, *call):
        self.outbox += (call,)

    def receive(self, ask, answer):
        if ask == self.asking:
            self.answer = answer
        else:
            self.let_go(answer.handles)

    def interrupt(self):
        self.steps = tuple((name,) for old, *_ in self.steps for name in getattr(self, old).on_interrupt)
        if not any(getattr(self, name).waits for (name,) in self.steps):
            self.let_go(self.answer.handles if self.answer else ())
            self.asking, self.answer = 0, None

    def held(self, labels):
        """A move passes over a handle that it does not have, as after a spawn that was refused."""
        return tuple(id for label in labels if (id := self.world.processes[label].id) in self.handles)

    def new_value(self, kind):
        self.values += kind == "card"
        number = self.values if kind == "card" else f"{self.attempt}.{len(self.script)}"
        value = f"{self.name} {kind} {number}"
        self.world.owe(value, self.generation)
        return encode(value)

    def prepare(self, label):
        """The options of a spawn, the handles that its task captures, and its needs."""
        child = self.world.processes[label]
        child.generation = self.generation
        return child.role.options, self.held(child.role.captures), self.held(child.role.needs)

    @step()
    def skip(self):
        pass

    @step(waits=True)
    def answered(self, value):
        pass

    @step(waits=True, on_interrupt=("withdraw", "answered"))
    def spawned(self, value):
        pass

    @step()
    def race(self, *labels):
        self.join(*labels)

    @step()
    def drop(self, *labels):
        ids = self.held(labels) if labels else self.handles
        self.let_go(tuple(id for id in self.handles if id in ids))
        self.handles = tuple(id for id in self.handles if id not in ids)

    # library/parallel.py. Of the items that have been spawned, `unsettled` are those with no news yet.

    @step()
    def par(self, *todo):
        self.feed(todo, (), (), has_room=True)

    def feed(self, todo, unsettled, uncollected, has_room):
        if todo and has_room:
            self.then(("fed", todo, unsettled, uncollected))
            self.spawn(todo[0])
        elif todo or unsettled:
            team = self.world.processes[(todo + unsettled)[0]].role.options.team
            self.then(("followed", team, todo, unsettled, uncollected))
            self.follow(team, bool(todo))

    @step()
    def fed(self, todo, unsettled, uncollected):
        if self.held(todo[:1]):
            self.feed(todo[1:], unsettled + todo[:1], uncollected + todo[:1], has_room=False)
        else:
            self.feed((), unsettled, uncollected, has_room=False)

    @step(waits=True, on_interrupt=("stop_asking",))
    def followed(self, news, team, todo, unsettled, uncollected):
        self.stop_asking()
        settled, has_room = news
        for label, kind in settled:
            require(label in unsettled, "news", f"{self.name} hears twice that {label} has settled")
            unsettled = tuple(other for other in unsettled if other != label)
            todo = () if kind != "ok" and team.fail_fast else todo
        self.collect(todo, unsettled, uncollected, has_room)

    @step()
    def collect(self, todo, unsettled, uncollected, has_room):
        if uncollected and uncollected[0] not in unsettled:
            self.then(("drop", uncollected[0]), ("collect", todo, unsettled, uncollected[1:], has_room))
            self.join(uncollected[0])
        else:
            self.feed(todo, unsettled, uncollected, has_room)


class HostThread(Process):
    """It mirrors host/port.py, `Supervisor`, `BoundaryPort.deliver` and the loans of `HostSession`."""

    def __init__(self, world, name):
        super().__init__(world, name)
        self.script = (*self.role.scripts[0], (("drop",),))
        self.interruptions = self.taken = self.shown = 0
        self.loan = None

    def choices(self):
        if (
            not (self.script or self.steps or self.outbox)
            and self.name == "host"
            and self.world.run("is_due")
        ):
            return [("deliver",)]
        return super().choices()

    def interrupt(self):
        self.interruptions += 1
        super().interrupt()

    def ask(self, method, *args):
        # Only an interruption leaves a request open, so this number is enough to tell a late answer.
        self.asking = self.interruptions + 1
        self.post(method, (self.name, self.asking), *args)

    def call(self, *call, then="answered"):
        self.ask("call", *call)
        self.then(then)

    def let_go(self, ids):
        if ids:
            self.post("drop", ids)

    @step()
    def spawn(self, label):
        options, handles, needs = self.prepare(label)
        self.ask("spawn", options, self.generation, handles, needs)
        self.then("spawned")

    @step(on_interrupt=("withdraw",))
    def withdraw(self):
        self.post("withdraw", self.name)

    @step()
    def submit(self, label):
        self.post("submit", self.prepare(label)[0])

    @step()
    def stop_task(self, label):
        self.post("stop_task", label)

    @step()
    def notify(self):
        self.call("notify", None, self.new_value("note"), self.generation)

    @step()
    def cancel(self, label):
        for id in self.held([label]):
            self.call("cancel", id)

    @step()
    def release(self, label):
        for id in self.held([label]):
            self.call("release", id)

    @step()
    def restart(self, label):
        self.prepare(f"{label}2")
        if id := self.world.processes[label].id:
            self.call("restart", id)

    # Waits that claim nothing

    @step()
    def wait_ready(self, label):
        for id in self.held([label]):
            self.ask("wait_ready", id)
            self.then("answered", "stop_asking")

    def follow(self, team, wants_room):
        self.ask("follow", team, wants_room)

    @step(on_interrupt=("stop_asking",))
    def stop_asking(self):
        self.end_join()

    # An await

    @step()
    def join(self, *labels):
        if ids := self.held(labels):
            self.ask("join", ids)
            self.then("joined", "end_join")

    @step(waits=True)
    def joined(self, won):
        for cards, notices in won:
            self.then(*(("show_card", card) for card in cards), ("awaited", notices))

    @step()
    def show_card(self, card):
        if self.world.run("is_current", self.name):
            self.world.show([card])
            self.shown += 1
        else:
            self.steps = self.steps[-1:]

    @step()
    def awaited(self, notices):
        self.world.take(notices)
        self.taken = 1

    @step(on_interrupt=("end_join",))
    def end_join(self):
        self.post("end_join", self.name, self.taken, self.shown)
        self.taken = self.shown = 0

    # A boundary

    @step()
    def deliver(self, newest=0):
        self.call("borrow", self.name, newest, 0, then="lent")

    @step(waits=True, on_interrupt=("end_hand_over",))
    def lent(self, newest):
        self.then("show_delivery", ("end_hand_over", newest))

    @step()
    def show_delivery(self):
        if values := self.world.run("next", self.name, self.taken):
            self.world.show(values)
            self.taken += 1
            self.then("show_delivery")

    @step(on_interrupt=("end_hand_over",))
    def end_hand_over(self, newest=0):
        self.post("end_hand_over", self.name, self.taken)
        if newest and self.taken and self.world.run("is_due"):
            self.then(("deliver", newest))
        self.taken = 0

    @step()
    def wait(self):
        """Take deliveries until only services and dormant jobs are left."""
        self.ask("wait")
        self.then("waited")

    @step(waits=True)
    def waited(self, is_due):
        if is_due:
            self.then("wait")
            self.deliver()

    # A loan, which stays open while the thread does other things

    @step()
    def borrow(self):
        self.call("borrow", "loan", 0, 1, then="loaned")

    @step(waits=True, on_interrupt=("loaned",))
    def loaned(self, newest):
        self.loan = self.world.run("next", "loan", 0) or ()
        self.world.check_current(self.loan)

    @step()
    def acknowledge(self):
        self.world.take(self.loan)
        self.post("end_hand_over", "loan", int(bool(self.loan)))
        self.loan = None

    @step()
    def give_back(self):
        self.post("end_hand_over", "loan", 0)
        self.loan = None

    # The session

    @step()
    def clear(self, how):
        self.call("clear", {"cancelling": True, "keeping": False}[how], then="next_turn")

    @step(waits=True, on_interrupt=("next_turn",))
    def next_turn(self, generation):
        self.generation = generation

    @step()
    def close(self):
        self.ask("close")
        self.then("answered", "deliver", "shut")

    @step(on_interrupt=("shut",))
    def shut(self):
        self.post("shut")


class Peer(Process):
    """A process that reaches the collector by messages: a worker, or a named session's front end."""

    def __init__(self, world, name):
        super().__init__(world, name)
        self.asks = 0
        self.unsent_drops = ()

    def send(self, message):
        self.write(message)
        if ids := self.unsent_drops:
            self.unsent_drops = ()
            self.send(messages.Drop([*ids]))

    def ask(self, request, *fields):
        self.asking = self.asks = self.asks + 1
        self.send(request(self.asks, *fields))

    def let_go(self, ids):
        self.unsent_drops += ids

    @step()
    def spawn(self, label):
        options, handles, needs = self.prepare(label)
        self.ask(messages.Spawn, options, [], [*handles], [*needs])
        self.then("spawned")

    @step()
    def withdraw(self):
        self.send(messages.Withdraw(self.asks))

    @step()
    def cancel(self, label):
        for id in self.held([label]):
            self.send(messages.Cancel(id))

    @step()
    def release(self, label):
        for id in self.held([label]):
            self.send(messages.Release(id))

    def follow(self, team, wants_room):
        self.ask(messages.Follow, team, wants_room)

    @step(on_interrupt=("stop_asking",))
    def stop_asking(self):
        self.leave()

    @step()
    def attend(self):
        """Take deliveries until nothing below is running or undelivered."""
        self.ask(messages.Attend)
        self.then("attended")

    @step(waits=True, on_interrupt=("leave",))
    def attended(self, outstanding):
        self.then("leave", *(["deliver", "attend"] if outstanding else []))

    @step()
    def deliver(self, newest=0):
        self.ask(messages.Borrow, newest, 0)
        self.then("lent")


class Worker(Peer):
    """It mirrors worker/. Each attempt takes its `state` through starting, running, dead, exited and gone.

    In a named session it is also born, until the commit that lets its task through.
    """

    def __init__(self, world, name, state="unborn"):
        super().__init__(world, name)
        self.state = state
        self.id = self.code = None
        self.taken = ()
        """For each delivery that it has won or taken, the notices in it."""
        self.cause = None
        """Of a SIGTERM that it has yet to obey."""
        self.is_deaf = self.is_stopping = self.was_sent_kill = False

    def die(self, code):
        """All that is left is what it wrote. The kernel frees its lock."""
        if any(name in ("write_flag", "unlock") for name, *_ in self.steps):
            self.world.run("unlock", self.name)
        kept = {name: vars(self)[name] for name in ("id", "outbox", "generation", "values", "attempt")}
        self.__init__(self.world, self.name, "dead")
        vars(self).update(kept, code=code)

    def obey(self):
        self.interrupt()
        self.script, self.cause, self.is_stopping = ((("stop", self.cause),),), None, True

    def write(self, message):
        self.post("message", self.id, encode_record(message))

    def report(self, outcome, handles=()):
        self.send(messages.Finished(outcome, [*handles]))
        self.die(0)

    @step()
    def surface(self):
        self.post("card", self.id, self.new_value("card"))

    @step()
    def notify(self):
        self.post("notify", self.id, self.new_value("note"))

    @step()
    def poll(self, label):
        for id in self.held([label]):
            self.ask(messages.Poll, id)
            self.then("answered")

    @step()
    def get_ready(self):
        self.send(messages.Readiness(""))

    # Waits that claim nothing

    @step()
    def wait_ready(self, label):
        for id in self.held([label]):
            self.ask(messages.WaitReady, id)
            self.then("answered", "stop_asking")

    # An await, and its claim

    @step()
    def join(self, *labels):
        if labels := tuple(label for label in labels if self.held([label])):
            self.ask(messages.Join, [*self.held(labels)])
            self.then(("joined", labels), "leave")

    @step(waits=True)
    def joined(self, offer, labels):
        if offer:
            slot, claim, winner = offer
            self.then(("lock", slot, claim, labels[winner]))

    @step()
    def lock(self, slot, claim, label):
        if self.world.run("lock", self.name, slot):
            self.then(("write_flag", slot, claim, label))

    @step(on_interrupt=("unlock",))
    def write_flag(self, slot, claim, label):
        self.then(("unlock", label) if self.world.run("write", slot, claim) else "unlock")

    @step(on_interrupt=("unlock",))
    def unlock(self, won=None):
        self.world.run("unlock", self.name)
        self.taken = ((f"{won} notice",),) if won else ()

    @step(on_interrupt=("leave",))
    def leave(self):
        self.end(messages.Leave(self.asks, adopt=bool(self.taken)))

    def end(self, message):
        """A notice is this worker's once the message that says so is written."""
        self.send(message)
        self.world.take(sum(self.taken, ()))
        self.taken = ()

    # A sub-agent's boundary

    @step(waits=True, on_interrupt=("acknowledge",))
    def lent(self, loan):
        newest, deliveries = loan
        self.then(*(("take_delivery", notices) for notices in deliveries), ("acknowledge", newest))

    @step()
    def take_delivery(self, notices):
        self.taken += (notices,)

    @step(on_interrupt=("acknowledge",))
    def acknowledge(self, newest=0):
        if newest and self.taken:
            self.then(("deliver", newest))
        self.end(messages.Acknowledge(self.asks, len(self.taken)))

    # Its end

    @step()
    def finish(self, *labels):
        """Return a result that holds the handles of `labels`."""
        self.report(Outcome("ok", 0), self.held(labels))

    @step()
    def fail(self):
        self.report(Outcome("err", 1))

    @step()
    def stop(self, cause):
        self.report(Outcome("err", cause.status, cause.message, cause))

    @step()
    def hang(self):
        """Wait for what never comes."""
        self.then("answered")

    @step()
    def ignore_sigterm(self):
        self.is_deaf = True
