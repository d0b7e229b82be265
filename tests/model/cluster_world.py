"""The world of a cluster: Dask's tasks, machines with their links and leases, and remote workers (D20)."""

from math import ceil
from signal import SIGKILL, SIGTERM
from typing import NamedTuple

from model.cluster_collector import CLUSTER, ClusterCollector
from model.invariants import require
from model.processes import Process, Worker, step
from model.world import FAULTS, World
from ralx_workers.cancellation import Cause
from ralx_workers.wire import cluster_messages as messages
from ralx_workers.wire.codec import decode, encode

CUTS = ("both ways", "down", "at the host", "at the machine")
"""A link falls silent, or closes at one end and the other is not told."""


class Run(NamedTuple):
    ticket: int
    worker: str = ""
    """Once it is granted, and so forked."""
    has_task: bool = False
    cause: Cause | None = None
    """Of a SIGTERM that came before its task."""


class Machine(Process):
    """It mirrors machine/host_link.py, and its launcher. `outbox` and `inbox` are in flight on its link."""

    def __init__(self, world, name):
        super().__init__(world, name)
        self.link = self.lease = 0
        self.inbox = ()
        self.runs = ()
        """By their numbers, from 1. One that is over is None."""
        self.sends = self.receives = True

    @property
    def is_well(self):
        return bool(self.link and self.sends and self.receives)

    def choices(self):
        yield from (("claim", ticket) for ticket in sorted(self.world.tasks))
        if self.inbox:
            yield "handle", *self.inbox[0]
        if self.link and not self.is_well:
            yield ("end",)  # Its lease, which cannot end later than `World.sleeps` allows.

    def send(self, *batch):
        if self.sends:
            self.post("hear", self.link, *batch)
        else:
            self.world.forgive(batch)

    def set_run(self, number, run):
        self.runs = (*self.runs[: number - 1], run, *self.runs[number:])

    def number_of(self, worker):
        """Of the run whose process is that worker's, or 0."""
        found = (
            n for n, run in enumerate(self.runs, 1) if run and run.has_task and run.worker == worker.name
        )
        return next(found, 0)

    @step()
    def claim(self, ticket):
        world, hello = self.world, [] if self.link else [("Hello", self.name, self.name)]
        world.withdraw(ticket)
        if hello:
            self.link = world.links = world.links + 1
            world.renew(self.link, world.run("clock"))
        self.runs += (Run(ticket),)
        self.send(*hello, ("Claim", len(self.runs), ticket))

    @step()
    def handle(self, kind, number=0, *fields):
        self.inbox = self.inbox[1:]
        if kind == "Close":
            self.end()
        elif run := self.runs[number - 1]:
            getattr(self, f"on_{kind.lower()}")(number, run, *fields)

    def on_grant(self, number, run, name):
        self.set_run(number, run._replace(worker=name))
        self.send(("Forked", number, 1000))

    def on_deny(self, number, run):
        self.set_run(number, None)

    def on_signal(self, number, run, signal, cause):
        worker = self.world.processes[run.worker]
        if not run.has_task:
            self.set_run(number, run._replace(cause=Cause(cause)))
        elif worker.state == "running" and signal == SIGTERM:
            worker.cause = Cause(cause)
        elif worker.state == "running":
            worker.die(-SIGKILL)

    def on_carry(self, number, run, effect):
        worker, (method, *args) = self.world.processes[run.worker], effect
        getattr(self.world, method)(*args)
        if method == "begin":
            self.set_run(number, run._replace(has_task=True, cause=None))
            worker.cause = run.cause

    @step()
    def end(self):
        """Its workers are killed, and each task that had no answer says so. The next one makes a new link."""
        for run in filter(None, self.runs):
            if run.has_task:
                (worker := self.world.processes[run.worker]).die(None)
                worker.state = "gone"
            elif not run.worker:
                self.world.ended_tasks |= {run.ticket}
        outbox = self.outbox
        self.__init__(self.world, self.name)
        self.outbox = outbox

    def stop_sending(self):
        for _, _, *batch in self.outbox:
            self.world.forgive(batch)
        self.sends = self.receives = False
        self.outbox = self.inbox = ()


class RemoteWorker(Worker):
    """It has no flags, and what it writes waits on its machine's link."""

    @property
    def place(self):
        return next(((each, n) for each in self.world.machines if (n := each.number_of(self))), None)

    def post(self, *call):
        machine, number = self.place
        machine.send(("Carry", number, 0, call))

    def new_value(self, kind):
        """Each attempt counts from 1, since a lost one may leave only a prefix."""
        self.values += 1
        self.world.owe(value := f"{self.name} {self.attempt} {kind} {self.values}", self.generation)
        return encode(value)

    def die(self, code):
        super().die(code)
        self.values = 0

    @step(waits=True)
    def joined(self, offer, labels):
        """It asks for the batch, and is never told whether the host's claim for it won."""
        self.taken = ((),) if offer else ()


class ClusterWorld(World):
    __slots__ = ()

    def __init__(self, scenario):
        super().__init__(scenario)
        self.links = 0
        self.tasks = frozenset()
        """The tickets of the tasks that Dask has yet to start."""
        self.old_tasks = frozenset()
        """Those that it has started, or that were withdrawn."""
        self.ended_tasks = frozenset()
        """Those that ended unclaimed, of which the host has yet to hear."""

    def new_collector(self):
        return ClusterCollector(self.scenario.max_workers, self.scenario.history, self.scenario.unselected)

    def new_process(self, name):
        if name.startswith("machine"):
            return Machine(self, name)
        is_remote = len(name) == 1 and not self.scenario.roles[name].options.stays_here
        return RemoteWorker(self, name) if is_remote else super().new_process(name)

    @property
    def machines(self):
        return [process for process in self.processes.values() if isinstance(process, Machine)]

    def remains(self, collector):
        return {**collector.remains(), "processes": [run for m in self.machines for run in m.runs if run]}

    def look(self, *call):
        return self.snapshots.run(self.collector, call)[1][0]

    def steps(self):
        steps, faults = [*super().steps()], self.scenario.kinds_of_fault if self.faults else ()
        # Nobody could tell what a worker does once its machine cannot send, so it just stays alive.
        unheard = {run.worker for m in self.machines if not m.sends for run in m.runs if run and run.has_task}
        sleeps = [step for step in steps if step[0] == "sleeps"]
        steps = [step for step in steps if step[0] != "sleeps" and step[1] not in unheard]
        steps += [("hears_of_task", None, ticket) for ticket in sorted(self.ended_tasks)]
        for machine in self.machines:
            if "runs_an_old_task" in faults:
                steps += [("runs_an_old_task", machine.name, ticket) for ticket in sorted(self.old_tasks)]
            if "is_cut" in faults and machine.is_well:
                steps += [("is_cut", machine.name, how) for how in CUTS]
        if "loses_its_scheduler" in faults and self.look("has_scheduler"):
            steps.append(("loses_its_scheduler", None))
        # Time passes only when all else is done, but for leases. A message that is that late is a cut.
        if any(step[0] not in FAULTS and step[2:] != ("end",) for step in steps):
            return steps
        if {*self.look("links")} - {machine.link for machine in self.machines if machine.is_well}:
            sleeps.append(("sleeps", None, self.look("next_check")))
        return steps + sorted(sleeps)[:1]

    @step()
    def is_heard(self, process):
        if isinstance(process, Machine) and process.outbox[0][1] not in self.look("links"):
            self.forgive(process.outbox[0][2:])  # The host has given up on that link.
        super().is_heard(process)

    @step()
    def is_reaped(self, worker):
        if not isinstance(worker, RemoteWorker):
            return super().is_reaped(worker)
        machine, number = worker.place
        machine.send(("Exited", number, int(worker.code)))
        worker.state, worker.code = "gone", None
        return machine.set_run(number, None)

    @step()
    def sleeps(self, _, timeout):
        """A link that is well has carried pings all the while. Any other machine's lease runs down."""
        now = ceil(self.look("clock") + timeout)
        self.run("pass_time", now, tuple(machine.link for machine in self.machines if machine.is_well))
        for machine in self.machines:
            if machine.link and machine.lease <= now:
                machine.end()

    @step()
    def hears_of_task(self, _, ticket):
        self.ended_tasks -= {ticket}
        self.run("task_ended", ticket)

    @step()
    def runs_an_old_task(self, machine, ticket):
        self.faults -= 1
        machine.claim(ticket)

    @step()
    def is_cut(self, machine, how):
        self.faults -= 1
        if how == "at the machine":
            machine.end()
        elif how == "down":
            machine.receives, machine.inbox = False, ()
        else:
            machine.stop_sending()
        if how == "at the host":
            self.run("hear", machine.link)

    @step()
    def loses_its_scheduler(self, _):
        """The next one has none of the tasks, and the machines are not told."""
        self.faults -= 1
        self.tasks = self.old_tasks = self.ended_tasks = frozenset()
        for machine in self.machines:
            machine.stop_sending()
            machine.sends = machine.receives = not machine.link
        self.run("unreachable")

    def forgive(self, batch):
        """The values in these messages will never reach the host."""
        for kind, *fields in batch:
            if kind == "Carry" and (call := fields[-1])[0] in ("card", "notify"):
                self.owed -= {value := decode(call[2])[0]}
                self.current -= {value}

    # The collector's effects

    def seek_machine(self, name, id):
        worker = self.processes[name]
        require(worker.state != "running", "overlap", f"{name} is tried again while its process lives")
        worker.id = id

    def begin(self, name, handles):
        require(self.processes[name].state != "running", "overlap", f"{name} has two processes")
        owed = self.owed, self.current
        super().begin(name, handles)
        if isinstance(self.processes[name], RemoteWorker):  # The host made its promise as it sent the task.
            self.owed, self.current = owed

    def submit(self, ticket):
        self.tasks |= {ticket}

    def withdraw(self, ticket):
        self.tasks -= {ticket}
        if self.faults and "runs_an_old_task" in self.scenario.kinds_of_fault:
            self.old_tasks |= {ticket}

    def tell(self, link, *message):
        for machine in self.machines:
            if machine.link == link and machine.receives:
                machine.inbox += (message,)

    def renew(self, link, sent):
        for machine in self.machines:
            if machine.link == link:
                machine.lease = sent + messages.LEASE * CLUSTER.lost_after
