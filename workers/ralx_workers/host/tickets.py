"""Attempts that wait for a machine, as Dask tasks, and why they may wait. Host, on the collector's thread.

Dask may run a task twice, or on two machines. So a task carries only a ticket, which can be redeemed once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

from ralx_workers.state.record import Record
from ralx_workers.text import one_line
from ralx_workers.wire import cluster_messages as messages

_MOST_TRIES = 5
_LONGEST_LABEL = 100
_PER_DEPTH = 1 << 40


@dataclass(slots=True)
class Ticket:
    record: Record
    tries: int = 0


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
        self._numbers = count(1)
        self._machines: messages.Machines | None = None
        self._unfit: dict[str, str] = {}
        """Why no task of ours can run on each of these, by address."""
        self._only_on: list[str] = []
        self._said: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._tickets)

    @property
    def slots(self) -> int:
        return sum(slots for slots, _ in self._usable().values())

    def issue(self, ticket: Ticket, after_failure: str = "") -> None:
        """`after_failure` is why the ticket came to nothing before, which may happen only so often."""
        self._by_record[ticket.record] = number = next(self._numbers)
        self._tickets[number] = ticket
        if after_failure:
            self._try_again(number, after_failure)
        else:
            self._submit(number)

    def redeem(self, number: int) -> Ticket | None:
        """None if that has been done, or the ticket is withdrawn."""
        if ticket := self._tickets.pop(number, None):
            del self._by_record[ticket.record]
        return ticket

    def withdraw(self, record: Record, why: str) -> None:
        if number := self._by_record.get(record):
            self.redeem(number)
            self._send(messages.Withdraw(number))
            self._fail(record, why)

    def withdraw_all(self, why: str) -> None:
        for record in [*self._by_record]:
            self.withdraw(record, why)

    def forget_warnings(self) -> None:
        self._said.clear()

    def task_ended(self, ending: messages.TaskEnded) -> None:
        if ending.unfit and ending.unfit not in self._unfit and self._machines:
            self._unfit[ending.unfit] = ending.why
            if self._usable():
                self._warn(f"{ending.why}; it gets no work")
            self.see(self._machines, submits_all=True)
        elif ending.ticket in self._tickets and not ending.unfit:  # If unfit, it was submitted again above.
            self._try_again(ending.ticket, ending.why)

    def see(self, machines: messages.Machines | None, *, submits_all: bool = False) -> None:
        """None means that there is no scheduler for now. The next has none of the tasks."""
        submits_all, self._machines = submits_all or self._machines is None, machines
        if machines is None:
            return
        present = {*machines.answering, *machines.silent}
        self._unfit = {address: why for address, why in self._unfit.items() if address in present}
        only_on = sorted(self._usable()) if machines.silent or self._unfit else []
        submits_all, self._only_on = submits_all or only_on != self._only_on, only_on
        if self._usable():
            self._said.discard("")
        for number, ticket in [*self._tickets.items()]:
            if submits_all:
                self._submit(number)
            else:
                self._explain_wait(ticket.record)

    def _try_again(self, number: int, why: str) -> None:
        ticket = self._tickets[number]
        ticket.tries += 1
        if ticket.tries < _MOST_TRIES and ticket.record.cause is None:
            self._submit(number)
        else:
            self.withdraw(ticket.record, why)

    def _usable(self) -> dict[str, tuple[int, dict[str, float]]]:
        answering = self._machines.answering if self._machines else {}
        return (
            {key: each for key, each in answering.items() if key not in self._unfit}
            if self._unfit
            else answering
        )

    def _submit(self, number: int) -> None:
        record = self._tickets[number].record
        if self._machines is None:
            return
        if self._unfit and not self._usable():
            self.withdraw(record, next(iter(self._unfit.values())))
            return
        self._explain_wait(record)
        # The dashboard and Dask's estimates go by a key's first part, of which the scheduler forgets none.
        label = one_line(record.options.label, _LONGEST_LABEL) or "spawn"
        key = (label,) if record.options.team is None or not record.options.held else ("par", label)
        # What a worker waits for goes ahead of new work, and otherwise the oldest goes first.
        priority = record.depth * _PER_DEPTH - record.id
        self._send(messages.Submit(number, key, priority, record.options.resources or {}, self._only_on))

    def _explain_wait(self, record: Record) -> None:
        usable, wanted = self._usable().values(), record.options.resources or {}
        if not usable:
            lack = "no worker of the cluster answers" if self._machines and self._machines.silent else ""
            self._say("", f"{lack or 'the cluster has no workers yet'}; waiting for one")
        elif not any(all(has.get(name, 0) >= amount for name, amount in wanted.items()) for _, has in usable):
            listed = one_line(", ".join(f"{name}: {amount:g}" for name, amount in wanted.items()), 200)
            label = one_line(record.options.label, _LONGEST_LABEL)
            self._say(
                listed, f"no machine has the resources that '{label}' needs ({listed}); waiting for one"
            )

    def _say(self, topic: str, text: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            self._warn(text)
