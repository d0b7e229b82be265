"""The world of a named session: front ends, a disk, and a server that may die and be replaced (D18, D19)."""

from typing import NamedTuple

from model.front_end import FrontEnd
from model.invariants import require
from model.processes import Worker, step
from model.server import Server
from model.world import FAULTS, World


class Account(NamedTuple):
    """What the server has taken on. It is kept apart from the journal, which is judged by it."""

    owed: frozenset = frozenset()
    """Each value that it has heard and each notice to come, with the generation that it belongs to."""
    silenced: frozenset = frozenset()
    """The generations that a clear has ended."""
    taken_in: frozenset = frozenset()
    """The notices that workers have received."""
    doubtful: frozenset = frozenset()
    """The deliveries that were on loan when their front end or their server died."""


class NamedWorld(World):
    __slots__ = ()

    def __init__(self, scenario):
        super().__init__(scenario)
        self.account = self.saved = Account()
        """As it is now, and as of the last commit, to which a crash takes it back."""
        self.rows = self.unmarked = frozenset()
        self.saved_inbox = ()
        self.ids = self.endings = frozenset()
        """Those that anyone may have been told, by label."""
        self.processes["last"].die()

    def new_collector(self):
        return Server()

    def new_process(self, name):
        return (Worker if len(name) == 1 else FrontEnd)(self, name)

    @property
    def front_ends(self):
        return [process for process in self.processes.values() if isinstance(process, FrontEnd)]

    @property
    def missing(self):
        account = self.account
        current = {value for value, generation in account.owed if generation not in account.silenced}
        return current - self.shown - account.taken_in

    def remains(self, collector):
        return collector.remains(self.rows)

    def steps(self):
        steps, faults = [*super().steps()], self.scenario.kinds_of_fault if self.faults else ()
        for front_end in self.front_ends:
            if front_end.link == "cut off":
                steps.append(("attaches_again", front_end.name))
            if front_end.link in ("attached", "cut off") and "dies" in faults:
                steps.append(("dies", front_end.name))
        after, ((changes, _, _, held), _) = self.snapshots.run(self.collector, ("commit",))
        if after != self.collector or self.account != self.saved:
            steps.append(("commits", None))
        if "loses_its_server" in faults:
            steps.append(("loses_its_server", None))
            # Or the commit reaches the disk, and only some of what waited for it is sent.
            steps += [("loses_its_server", None, sent) for sent in range(len(held) if changes else 0)]
        if all(step[0] in FAULTS for step in steps) and self.run("is_due"):
            steps.append(("comes", "last"))
        return steps

    @step()
    def attaches_again(self, front_end):
        front_end.attach_again()

    @step()
    def dies(self, front_end):
        self.faults -= 1
        front_end.die()

    @step()
    def comes(self, front_end):
        """When all else is over and something is due, somebody asks for it."""
        front_end.__init__(self, front_end.name)

    @step()
    def commits(self, _, sent=None):
        changes, self.saved_inbox, news, held = self.run("commit")
        rows = dict(self.rows) | dict(changes)
        self.rows = frozenset(row for row in rows.items() if row[1] is not None)
        doubtful = self.account.doubtful & {name for name, _ in self.saved_inbox}
        self.account = self.saved = self.account._replace(doubtful=doubtful)
        for method, *args in (*news, *held[:sent]):
            getattr(self, method)(*args)

    @step()
    def loses_its_server(self, _, sent=None):
        """Its workers die with it. The next server recovers at once, but commits in a step of its own."""
        if sent is not None:
            self.commits(None, sent)
        self.faults -= 1
        self.account = self.saved
        self.doubt(name for name, is_lent in self.saved_inbox if is_lent)
        self.saved = self.account
        accepted = {value.split()[0] for value, _ in self.saved.owed if value.endswith("notice")}
        self.endings |= {(label, "lost") for label in accepted - dict(self.endings).keys()}
        for worker in self.workers:
            generation = worker.generation
            worker.__init__(self, worker.name, "unborn" if worker.id is None else "gone")
            worker.id, worker.generation = dict(self.ids).get(worker.name), generation
        for front_end in self.front_ends:
            front_end.outbox = ()
            front_end.link = "cut off" if front_end.link == "attached" else front_end.link
        self.collector = 0
        found, saved = self.run("recover", self.rows), tuple(name for name, _ in self.saved_inbox)
        require({*saved} <= {*found}, "lost", f"of {saved}, the next server has only {found}")
        require(found[: len(saved)] == saved, "order", f"{saved} is recovered as {found}")

    # The server's effects

    def _add(self, **more):
        self.account = self.account._replace(
            **{field: getattr(self.account, field).union(new) for field, new in more.items()}
        )

    def owe(self, value, generation):
        """A crash may cost any value until the server has heard and saved it."""

    def hear(self, value, generation=None):
        self._add(owed=[(value, generation or self.processes[value.split()[0]].generation)])

    def promise(self, name, what):
        self.hear(f"{name} {what}")

    def start(self, name, id):
        require(name not in dict(self.endings), "attempts", f"{name} runs again")
        super().start(name, id)

    def await_task(self, name):
        self.processes[name].state = "born"

    def begin(self, name, handles):
        if self.processes[name].state == "born":
            super().begin(name, handles)

    def learn_id(self, label, id):
        others = [other for other, known in self.ids if known == id and other != label]
        require(not others, "id", f"{label} has the id of {others}")
        self.ids |= {(label, id)}

    def learn_ending(self, label, ending):
        known = dict(self.endings).get(label, ending)
        require(known == ending, "outcome", f"{label} ended as {known}, and now as {ending}")
        self.endings |= {(label, ending)}

    def silence(self, generation):
        self._add(silenced=[generation])

    def doubt(self, names):
        self._add(doubtful=names)

    def _silenced(self, values):
        generations = dict(self.account.owed)
        return [value for value in values if generations[value] in self.account.silenced]

    def check_cleared(self, labels):
        for label in labels:
            is_own = self.processes[label].generation in self.account.silenced
            require(is_own, "foreign", f"{label} is cancelled by another front end's clear")

    def drop(self, values):
        require(self._silenced(values[:1]), "foreign", f"{values[0]} is dropped, with no clear of its own")

    def check_loan(self, notices, cards, is_repeat):
        values = (*notices, *cards)
        require(not self._silenced(values), "cleared", f"{values[0]} is lent after a clear")
        if not is_repeat:
            self._check_new(values)
        is_doubtful = values[0] in self.account.doubtful
        require(
            is_doubtful or not is_repeat, "repeat", f"{values[0]} is marked, though no death cut it short"
        )

    # What the user sees

    def take(self, values):
        """A worker's own word counts for nothing, since a crash may undo it. See `take_in`."""

    def take_in(self, notices):
        self._check_new(notices)
        self._add(taken_in=notices)

    def display(self, values, *, is_marked):
        """A slow front end may show a dead server's loan after another has shown the repeat."""
        for value in values:
            if not is_marked:
                require(value not in self.unmarked, "doubled", f"{value} is shown twice with no mark")
                self.unmarked |= {value}
            self.check_order(value)
            self.shown |= {value}

    def _check_new(self, values):
        for value in values:
            is_new = value not in self.shown and value not in self.account.taken_in
            require(is_new, "doubled", f"{value} comes again, with no mark")
