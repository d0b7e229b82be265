"""Attempts that wait for a machine, as Dask tasks, and why they may wait. Host, on the collector's thread.

Dask may run a task twice, or on two machines. So a task carries only a ticket, which can be redeemed once.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from ralx_workers.host.backlog import Backlog
from ralx_workers.state.record import Record
from ralx_workers.text import one_line
from ralx_workers.wire import cluster_messages as messages

_MOST_TRIES = 5
_LONGEST_LABEL = 100
_MOST_NAMES = 100
_SPARE_TASKS = 500
"""Dask gets so many waiting tasks of a kind, and four for each slot, so an adaptive cluster grows."""
_PER_DEPTH = 1 << 40


@dataclass(slots=True)
class Ticket:
    record: Record
    tries: int = 0
    number: int = 0
    only_on: list[str] | None = None
    """As it was last submitted."""


class Load(NamedTuple):
    """What Dask leaves out when it chooses a machine, since it takes a task that has waited once for idle."""

    full: set[str]
    """The addresses of machines that seem to have a free slot and have none."""
    holders: dict[str, list[Record]]
    """By address, the workers that hold resources while they wait for others."""


class Tickets:
    def __init__(
        self,
        send: Callable[[messages.Submit | messages.Withdraw], None],
        warn: Callable[[str], None],
        fail: Callable[[Record, str], None],
    ) -> None:
        self._send, self._warn, self._fail = send, warn, fail
        self._tickets: dict[int, Ticket] = {}
        self._by_record: dict[Record, int] = {}
        self._backlog = Backlog()
        self._numbers = count(1)
        self.slots = 0
        self._machines: messages.Machines | None = None
        self._unfit: dict[str, str] = {}
        """Why no task of ours can run on each of these, by address."""
        self._usable: dict[str, tuple[int, dict[str, float]]] = {}
        self._only_on: list[str] = []
        self._known_places: dict[Hashable, list[str]] = {}
        """By the resources wanted, until the machines or their load change."""
        self._load = Load(set(), {})
        self._said: set[str] = set()
        self._names: set[str] = set()

    def __len__(self) -> int:
        return len(self._tickets) + len(self._backlog)

    def request(self, record: Record) -> None:
        self._backlog.add(record)

    def issue_due(self) -> None:
        for record in self._backlog.due(_SPARE_TASKS + 4 * self.slots):
            self.issue(Ticket(record))

    def issue(self, ticket: Ticket, after_failure: str = "") -> None:
        """`after_failure` is why the ticket came to nothing before, which may happen only so often."""
        self._by_record[ticket.record] = ticket.number = number = next(self._numbers)
        self._tickets[number] = ticket
        self._backlog.count(ticket.record, 1)
        if after_failure:
            self._try_again(number, after_failure)
        else:
            self._submit(number)

    def redeem(self, number: int) -> Ticket | None:
        """None if that has been done, or the ticket is withdrawn."""
        if ticket := self._tickets.pop(number, None):
            del self._by_record[ticket.record]
            self._backlog.count(ticket.record, -1)
        return ticket

    def withdraw(self, record: Record, why: str) -> None:
        if number := self._by_record.get(record):
            self.redeem(number)
            self._send(messages.Withdraw(number))
            self._fail(record, why)
        elif self._backlog.remove(record):
            self._fail(record, why)

    def withdraw_all(self, why: str) -> None:
        for record in [*self._by_record, *self._backlog]:
            self.withdraw(record, why)

    def forget_warnings(self) -> None:
        self._said.clear()
        self._known_places.clear()

    def task_ended(self, ending: messages.TaskEnded) -> None:
        if self.address_of(ending.unfit):
            self.shun(ending.unfit, ending.why)
        elif ending.ticket in self._tickets:
            self._try_again(ending.ticket, ending.why)

    def shun(self, id: str, why: str) -> None:
        """Submit every task again, for the other machines."""
        if (address := self.address_of(id)) and address not in self._unfit:
            self._unfit[address] = why
            self.see(self._machines, submits_all=True)
            if self._usable:
                self._warn(f"{why}; it gets no work")

    def see(self, machines: messages.Machines | None, *, submits_all: bool = False) -> None:
        """None means that there is no scheduler for now. The next has none of the tasks."""
        submits_all, self._machines = submits_all or self._machines is None, machines
        if machines is None:
            self._usable = {}
            return
        present = {*machines.answering, *machines.silent}
        self._unfit = {address: why for address, why in self._unfit.items() if address in present}
        self._usable = {key: each for key, each in machines.answering.items() if key not in self._unfit}
        self.slots = sum(slots for slots, _ in self._usable.values())
        self._only_on = sorted(self._usable) if machines.silent or self._unfit else []
        if self._usable:
            self._said.discard("")
        if not machines.paused:
            self._said.discard("paused")
        self._review(submits_all=submits_all)

    def see_load(self, load: Load) -> None:
        # With a long line no other machine is idle, and moving the tasks would cost more than it saves.
        if len(self._tickets) > self.slots:
            load.full.clear()
        if load != self._load:
            self._load = load
            self._review(submits_all=False)

    def address_of(self, id: str) -> str:
        """Empty if the scheduler has no such Dask worker."""
        return self._machines.addresses.get(id, "") if self._machines else ""

    def slots_of(self, address: str) -> int:
        return self._usable.get(address, (0, {}))[0]

    def _review(self, *, submits_all: bool) -> None:
        self._known_places.clear()
        for number, ticket in [*self._tickets.items()] if self._machines else ():
            if submits_all or ticket.only_on != self._places(ticket.record):
                self._submit(number)

    def _places(self, record: Record) -> list[str]:
        """It also says why such attempts must wait, if they must."""
        wanted = record.options.resources or {}
        if (kind := (*wanted.items(),)) not in self._known_places:
            self._explain_wait(record)
            self._known_places[kind] = self._find_places(wanted)
        return self._known_places[kind]

    def _find_places(self, wanted: dict[str, float]) -> list[str]:
        if not (self._load.full or (wanted and self._load.holders)):
            return self._only_on
        enough = self._with_unheld(wanted)
        return [address for address in enough if address not in self._load.full] or enough or self._only_on

    def _with_unheld(self, wanted: dict[str, float]) -> list[str]:
        """The machines that have these resources, apart from what waiting workers hold."""

        def held(address: str, name: str) -> float:
            holders = self._load.holders.get(address, ())
            return float(sum(holder.options.resources.get(name, 0) for holder in holders))

        return sorted(
            address
            for address, (_, has) in self._usable.items()
            if all(has.get(name, 0) - held(address, name) >= amount for name, amount in wanted.items())
        )

    def _key(self, record: Record) -> tuple[str, ...]:
        """The dashboard and Dask's estimates go by its first part, of which the scheduler forgets none."""
        label = one_line(record.options.label, _LONGEST_LABEL) or "spawn"
        if record.options.team is not None and record.options.held:
            return "par", label
        if len(self._names) < _MOST_NAMES:
            self._names.add(label)
        return (label,) if label in self._names else ("spawn", label)

    def _try_again(self, number: int, why: str) -> None:
        ticket = self._tickets[number]
        ticket.tries += 1
        if ticket.tries < _MOST_TRIES and ticket.record.cause is None:
            self._submit(number)
        else:
            self.withdraw(ticket.record, why)

    def _submit(self, number: int) -> None:
        record = (ticket := self._tickets[number]).record
        if self._machines is None:
            return
        if self._unfit and not self._usable:
            self.withdraw(record, next(iter(self._unfit.values())))
            return
        key, ticket.only_on = self._key(record), self._places(record)
        # What a worker waits for goes ahead of new work, and otherwise the oldest goes first.
        priority = record.depth * _PER_DEPTH - record.id
        self._send(messages.Submit(number, key, priority, record.options.resources or {}, ticket.only_on))

    def _explain_wait(self, record: Record) -> None:
        wanted = record.options.resources or {}
        if not self._usable:
            if self._unfit:
                return  # It is about to fail, and that says why.
            lack = "no worker of the cluster answers" if self._machines and self._machines.silent else ""
            self.say("", f"{lack or 'the cluster has no workers yet'}; waiting for one")
        elif wanted and not self._with_unheld(wanted):
            listed = one_line(", ".join(f"{name}: {amount:g}" for name, amount in wanted.items()), 200)
            needs = f"the resources that '{one_line(record.options.label, _LONGEST_LABEL)}' needs ({listed})"
            holders = [
                holder
                for address, (_, has) in self._usable.items()
                if all(has.get(name, 0) >= amount for name, amount in wanted.items())
                for holder in self._load.holders.get(address, ())
                if holder.options.resources.keys() & wanted.keys()
            ]
            if holders:
                holder = one_line(holders[0].options.label, _LONGEST_LABEL)
                text = f"'{holder}' holds {needs} while it waits for others; waiting for a machine with more"
                self.say(f"held {listed}", text)
            else:
                self.say(listed, f"no machine has {needs}; waiting for one")
        elif self._machines and {*self._machines.paused}.issuperset(self._with_unheld(wanted)):
            which = f"that could run '{one_line(record.options.label, _LONGEST_LABEL)}'"
            self.say("paused", f"Dask has paused every machine {which}, for lack of memory; waiting for one")

    def say(self, topic: str, text: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            self._warn(text)
