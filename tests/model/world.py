"""One state of the model, and the steps that lead on from it."""

from signal import SIGKILL, SIGTERM

from model.collector import Collector
from model.invariants import check_collector, require
from model.processes import HostThread, Worker, step
from model.snapshots import Snapshots

FAULTS = (
    *("is_killed", "is_interrupted", "fails_to_start", "dies", "loses_its_server"),
    *("runs_an_old_task", "is_cut", "loses_its_scheduler"),
)
"""Steps that may happen, but that nobody can count on."""


class World:
    """The slots are not part of the state, except through the `processes`. Every other attribute is."""

    __slots__ = ("__dict__", "processes", "reached", "scenario", "snapshots")

    def __init__(self, scenario):
        self.scenario, self.reached = scenario, set()
        self.snapshots = Snapshots(self.new_collector(), check_collector)
        self.processes = {name: self.new_process(name) for name in scenario.roles}
        self.collector = 0
        """The number of its snapshot."""
        self.faults = scenario.faults
        self.clears = 0
        self.owed = self.shown = self.dropped = frozenset()
        self.current = frozenset()
        """The values that are owed, and that no clear has put an end to."""

    def new_collector(self):
        return Collector(self.scenario.max_workers, self.scenario.history, self.scenario.unselected)

    def new_process(self, name):
        return (HostThread if name.startswith("host") else Worker)(self, name)

    def copy(self):
        other = object.__new__(type(self))
        other.scenario, other.reached, other.snapshots = self.scenario, self.reached, self.snapshots
        other.processes = {name: process.copy(other) for name, process in self.processes.items()}
        other.__dict__ = self.__dict__.copy()
        return other

    def parts(self):
        return [tuple(vars(part).values()) for part in (self, *self.processes.values())]

    @property
    def workers(self):
        return [process for process in self.processes.values() if isinstance(process, Worker)]

    @property
    def missing(self):
        return self.owed - self.shown - self.dropped

    def remains(self, collector):
        """What must be gone at rest, beyond what `check_end` lists."""
        return {}

    def run(self, *call):
        self.collector, (result, effects) = self.snapshots.run(self.collector, call)
        for name, *args in effects:
            getattr(self, name)(*args)
        return result

    # The steps. Each is the name of a method, the process that it is about, and further arguments.

    def steps(self):
        faults = self.scenario.kinds_of_fault if self.faults else ()
        for name, process in self.processes.items():
            for choice in process.choices():
                yield "does", name, *choice
            if process.outbox:
                yield "is_heard", name
            if not isinstance(process, Worker) and process.steps and "is_interrupted" in faults:
                yield "is_interrupted", name
        for worker in self.workers:
            for event in _LIFE.get(worker.state, ()):
                if event in faults or event not in FAULTS:
                    yield event, worker.name
            if worker.cause and worker.state == "running" and not worker.is_deaf:
                yield "obeys_sigterm", worker.name

        after, (timeout, effects) = self.snapshots.run(self.collector, ("advance",))
        if after != self.collector or effects:
            yield "advances", None
        # Time stands still after the reaper's kill, which it would otherwise repeat without end.
        elif timeout and timeout <= self.scenario.patience and not any(w.was_sent_kill for w in self.workers):
            yield "sleeps", None, timeout

    def after(self, chosen):
        world, (method, name, *args) = self.copy(), chosen
        getattr(world, method)(world.processes.get(name), *args)
        return world

    @step()
    def does(self, process, *chosen):
        process.take(*chosen)

    @step()
    def is_heard(self, process):
        call, process.outbox = process.outbox[0], process.outbox[1:]
        self.run(*call)

    @step()
    def is_interrupted(self, thread):
        self.faults -= 1
        thread.interrupt()

    @step()
    def is_born(self, worker):
        self.run("born", worker.id)

    @step()
    def fails_to_start(self, worker):
        self.faults -= 1
        self.is_refused(worker)

    def is_refused(self, worker):
        worker.state = "gone"
        self.run("failed", worker.id)

    @step()
    def obeys_sigterm(self, worker):
        worker.obey()

    @step()
    def is_killed(self, worker):
        self.faults -= 1
        worker.die(-SIGKILL)

    @step()
    def is_reaped(self, worker):
        unread, worker.outbox, worker.state = worker.outbox, (), "exited"
        self.run("exited", worker.id, unread)

    @step()
    def settles(self, worker):
        code, worker.code, worker.state, worker.was_sent_kill = worker.code, None, "gone", False
        self.run("settle", worker.id, code)

    @step()
    def advances(self, _):
        self.run("advance")

    @step()
    def sleeps(self, _, timeout):
        self.run("sleep", timeout)

    # The collector's effects

    def reach(self, move):
        """Note a move of the inbox's table, for the test that all are taken."""
        self.reached.add(move)

    def number(self, name, id):
        self.processes[name].id = id

    def promise(self, name, what):
        self.owe(f"{name} {what}", self.processes[name].generation)

    def start(self, name, id):
        self.processes[name].state, self.processes[name].id = "starting", id

    def begin(self, name, handles):
        worker = self.processes[name]
        script = worker.role.scripts[min(worker.attempt, len(worker.role.scripts) - 1)]
        worker.state, worker.handles, worker.script = "running", handles, (*script, (("finish",),))
        worker.attempt += 1
        self.promise(name, "notice")

    def answer(self, name, ask, answer):
        if getattr(self.processes[name], "state", "running") == "running":
            self.processes[name].receive(ask, answer)

    def post(self, *call):
        self.processes["host"].post(*call)

    def signal(self, name, number, cause):
        worker = self.processes[name]
        if number == SIGTERM and worker.state in ("starting", "born", "running"):
            worker.cause = cause
        elif number == SIGKILL:
            if worker.state in ("born", "running"):
                worker.die(-SIGKILL)
            worker.was_sent_kill = True

    def hang_up(self):
        """The rest of `Collector._shut`, which is one callback."""
        for state, event in (
            ("running", lambda worker: worker.die(-SIGKILL)),
            ("dead", self.is_reaped),
            ("exited", self.settles),
            ("starting", self.is_refused),
        ):
            for worker in self.workers:
                if worker.state == state:
                    event(worker)
        self.run("drop_the_rest")

    def cleared(self):
        self.clears += 1
        self.current = frozenset()

    def drop(self, values):
        for value in values:
            require(value not in self.current, "lost", f"{value} is dropped with no clear or close")
            require(value not in self.dropped, "doubled", f"{value} is dropped twice")
            self.dropped |= {value}

    # What the user sees. A value is named like "a card 1", "a note 1.2", "a ready" or "a notice".

    def owe(self, value, generation):
        self.owed |= {value}
        if generation == self.clears:
            self.current |= {value}

    def take(self, values):
        """Each value and notice has one receiver."""
        for value in values:
            require(value not in self.shown, "doubled", value)
            self.shown |= {value}

    def check_current(self, values):
        for value in values:
            require(value in self.current, "cleared", f"{value} is shown after a clear")

    def show(self, values):
        self.check_current(values)
        for value in values:
            self.check_order(value)
            self.take([value])

    def check_order(self, value):
        before, _, number = value.rpartition(" ")
        if before.endswith("card") and number != "1":
            require(f"{before} {int(number) - 1}" in self.shown, "order", f"{value} comes early")
        if number == "notice" and (ready := f"{before} ready") in self.current:
            require(ready in self.shown, "order", f"{value} comes before {ready}")


_LIFE = {
    "starting": ("is_born", "fails_to_start"),
    "born": ("is_killed",),
    "running": ("is_killed",),
    "dead": ("is_reaped",),
    "exited": ("settles",),
}
