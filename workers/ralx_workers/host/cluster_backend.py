"""The backend for a Dask cluster: it grants claims, and gives up on machines (D20). Host, on the loop.

Each remote worker has a socket and two pipes here too, so the collector treats it as any other.
"""

import os
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from math import inf
from signal import SIGKILL
from time import monotonic

from ralx_workers import system
from ralx_workers.cancellation import Cause
from ralx_workers.cluster import Cluster
from ralx_workers.host.backend import CollectorEvents
from ralx_workers.host.dask_process import DaskProcess
from ralx_workers.host.event_loop import EventLoop
from ralx_workers.host.tickets import Load, Ticket, Tickets
from ralx_workers.host.tunnel import Tunnel, Windows
from ralx_workers.limits import Limits
from ralx_workers.state.record import Record
from ralx_workers.wire import cluster_messages as messages
from ralx_workers.wire.codec import Malformed
from ralx_workers.wire.pickling import describe_fault, is_installed, search_path

_KILLS_AT_THE_CLOSE = 3
"""A closing session gives up on a machine after so many, one a second, have had no effect."""
_LOAD_PAUSE = 0.5
_SLOT_PATIENCE = 2.0


@dataclass(eq=False)
class _Machine:
    link: int
    name: str
    id: str
    heard: float
    runs: dict[int, "_Run"] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class _Run:
    record: Record
    ticket: Ticket
    machine: _Machine
    number: int
    tunnel: Tunnel | None = None
    is_waiting: bool = False
    is_racing: bool = False
    since: float = inf
    """When it last began or ended a wait."""
    kills: int = 0


class ClusterBackend:
    def __init__(self, loop: EventLoop, events: CollectorEvents, cluster: Cluster) -> None:
        self._loop = loop
        self._events = events
        self._cluster = cluster
        self._ledger = events.ledger
        self._silence = messages.SILENCE * cluster.lost_after
        self._tickets = Tickets(self._tell_dask, partial(events.warn, cluster), self._fail)
        self._windows = Windows()
        self._dask: DaskProcess | None = None
        self._is_reached = False
        self._on_reached: list[Callable[[str], None]] = []
        self._machines: dict[int, _Machine] = {}
        self._runs: dict[int, _Run] = {}
        """By the worker's id."""
        self._unsent: list[messages.ClusterMessage] = []
        self._for_machines: dict[_Machine, list[messages.ClusterMessage]] = {}
        self._next_check = self._next_load = 0.0

    def reach(self, then: Callable[[str], None]) -> None:
        """Call `then` with the reason why the scheduler cannot be reached, or with none once it is."""
        self._tickets.forget_warnings()  # This front end has heard none of them.
        if self._is_reached:
            then("")
        else:
            self._on_reached.append(then)
            self.warm_up()

    # As a backend

    def warm_up(self) -> None:
        try:
            self._dask = self._dask or DaskProcess(self._loop, self._cluster, self._hear)
        except OSError as fault:
            self._loop.post(self._unreachable, f"cannot start a Dask client: {describe_fault(fault)}")

    def start(self, id: int, limits: Limits) -> None:
        self.warm_up()
        self._tickets.request(self._ledger.live[id])

    def signal(self, id: int, number: int) -> None:
        if run := self._runs.get(id):
            cause = run.record.cause or Cause.TERMINATED
            self._send(run.machine, messages.Signal(run.number, int(number), int(cause)))
            run.kills += number == SIGKILL
            if run.kills >= _KILLS_AT_THE_CLOSE and self._ledger.is_closed:
                self._loop.post(self._lose, run.machine, "its machine stopped answering")

    def hang_up(self) -> None:
        """Each machine kills our workers when it hears of this, or else when its lease ends."""
        if dask := self._dask:
            dask.close(waits=True)
        for run in self._runs.values():
            if run.tunnel is not None:
                run.tunnel.close()
        self._dask, self._machines, self._runs, self._for_machines = None, {}, {}, {}

    def follow(self, record: Record) -> None:
        """Call this whenever a worker is told to stop, or begins or ends a wait."""
        if (run := self._runs.get(record.id)) is None:
            if record.cause is not None:
                self._tickets.withdraw(record, "")
        elif run.tunnel is not None and run.is_waiting != record.is_blocked:
            run.is_waiting, run.since = record.is_blocked, monotonic()
            self._send(run.machine, messages.Waiting(run.number, run.is_waiting, self._patience(run)))
            run.is_racing = any(len(wait.targets) > 1 for wait in record.waits)

    def advance(self) -> float | None:
        """A step of the collector's."""
        if (now := monotonic()) >= self._next_check:
            for machine in [each for each in self._machines.values() if each.heard + self._silence <= now]:
                self._loop.post(self._lose, machine, "its machine stopped answering")
            self._next_check = (
                min((each.heard for each in self._machines.values()), default=now) + self._silence
            )
        self._tickets.issue_due()
        if now >= self._next_load:
            self._next_load = now + _LOAD_PAUSE
            self._tickets.see_load(self._load(now - _LOAD_PAUSE))
        for machine, batch in self._for_machines.items():
            self._tell_dask(messages.Relay(machine.link, messages.to_batch(batch)))
        if self._unsent and self._dask is not None:
            self._dask.send(self._unsent)
        self._unsent, self._for_machines = [], {}
        due = min(self._next_check if self._machines else inf, self._next_load if self._tickets else inf)
        return max(due - now, 0) if due < inf else None

    def _patience(self, run: _Run) -> float:
        """The slots may all be taken by workers that will end only when this one cancels them."""
        if run.is_racing:
            return 0.0
        return _SLOT_PATIENCE if any(id in self._ledger.live for id in run.record.holds) else inf

    def _load(self, before: float) -> Load:
        """A wait, or a run after one, counts only if it has lasted since `before`."""
        load = Load(set(), {})
        for machine in self._machines.values():
            address = self._tickets.address_of(machine.id)
            busy = [run for run in machine.runs.values() if not run.is_waiting]
            if len(busy) >= self._tickets.slots_of(address) and any(run.since < before for run in busy):
                load.full.add(address)
            for run in machine.runs.values():
                if run.is_waiting and run.since < before and run.record.options.resources:
                    load.holders.setdefault(address, []).append(run.record)
        return load

    # What the Dask client says

    def _hear(self, message: messages.ClusterMessage) -> None:
        match message:
            case messages.Relay(link, batch) if batch:
                try:
                    heard = messages.from_batch(batch)
                except Malformed:
                    self._refuse_link(link)
                else:
                    for each in heard:
                        self._hear_machine(link, each)
            case messages.Relay(link) if link in self._machines:
                self._lose(self._machines[link], "its machine stopped answering")
            case messages.Machines():
                self._is_reached = True
                self._tickets.see(message)
                # A Dask worker that shuts down waits for its tasks, and ours end only with their workers.
                for machine in [each for each in self._machines.values() if each.id not in message.addresses]:
                    self._lose(machine, "its machine stopped answering")
                self._ledger.line.resize(self._cluster, self._tickets.slots)
                self._tell_reached("")
            case messages.TaskEnded():
                self._tickets.task_ended(message)
            case messages.Unreachable(why):
                self._unreachable(why)

    def _unreachable(self, why: str) -> None:
        """A scheduler that was reached may have been restarted, so what waits gets one more try."""
        was_reached, self._is_reached = self._is_reached, False
        if dask := self._dask:
            self._dask = None
            dask.close(waits=False)
        self._tickets.see(None)
        for machine in [*self._machines.values()]:
            self._lose(machine, why)
        self._unsent, self._for_machines = [], {}
        if not was_reached:
            self._tickets.withdraw_all(why)
            self._tell_reached(why)
        elif self._tickets:
            self.warm_up()

    def _tell_reached(self, why_not: str) -> None:
        waiting, self._on_reached = self._on_reached, []
        for then in waiting:
            then(why_not)

    # What a machine says

    def _hear_machine(self, link: int, message: messages.ClusterMessage) -> None:
        if isinstance(message, messages.Hello):
            self._machines[link] = machine = _Machine(link, message.name, message.id, monotonic())
            path = [entry for entry in search_path() if not is_installed(entry)]
            self._send(machine, messages.Welcome([*self._cluster.preload], path, self._ledger.rules.grace))
        elif link in self._machines:
            machine = self._machines[link]
            machine.heard = monotonic()
            if isinstance(message, messages.Ping):
                self._send(machine, message)
            elif isinstance(message, messages.Claim):
                self._judge(machine, message)
            elif run := machine.runs.get(getattr(message, "run", 0)):
                self._hear_of_run(run, message)

    def _refuse_link(self, link: int) -> None:
        what = "sent a message that cannot be read"
        if machine := self._machines.get(link):
            self._tickets.shun(machine.id, f"the machine {machine.name} {what}")
            self._lose(machine, f"its machine {what}")
        else:
            self._tickets.say("unreadable", f"a machine {what}; check that each has the host's ralx")
            self._tell_dask(messages.Relay(link, b""))

    def _judge(self, machine: _Machine, claim: messages.Claim) -> None:
        ticket = self._tickets.redeem(claim.ticket)
        if ticket is None or not self._ledger.fetch_task(ticket.record):
            self._send(machine, messages.Deny(claim.run))
            return
        record = ticket.record
        assert record.slot is not None
        self._runs[record.id] = machine.runs[claim.run] = _Run(record, ticket, machine, claim.run)
        self._send(machine, messages.Grant(claim.run, record.slot, *record.limits))

    def _hear_of_run(self, run: _Run, message: messages.ClusterMessage) -> None:
        id = run.record.id
        match message:
            case messages.Carry() | messages.Carried() if run.tunnel:
                run.tunnel.handle(message)
            case messages.Forked(_, pid):
                self._born(run, pid)
            case messages.NotForked(_, why):
                self._forget(run)
                self._events.failed(id, f"on {run.machine.name}, {why}")
            case messages.Exceeded(_, why):
                self._events.exceeded(id, why)
            case messages.TimedOut():
                self._ledger.reaper.stop(run.record, Cause.TIMED_OUT)
            case messages.Exited(_, code):
                self._forget(run)
                self._events.exited(id, code)

    def _born(self, run: _Run, pid: int) -> None:
        fds: list[int] = []
        try:
            fds += [end.detach() for end in socket.socketpair()]
            fds.append(os.dup(fds[1]))
            fds += os.pipe()
            fds += os.pipe()
        except OSError as fault:
            for fd in fds:
                os.close(fd)
            self._send(run.machine, messages.Signal(run.number, int(SIGKILL), 0))  # It has been sent no task.
            self._forget(run)
            self._events.failed(
                run.record.id, f"{describe_fault(fault)}: await some workers, or raise the limit"
            )
            return
        system.make_room_for_files(fds[-1])
        near, far, far_copy, stdout, to_stdout, stderr, to_stderr = fds
        send = partial(self._send, run.machine)
        sinks = {0: far_copy, 1: to_stdout, 2: to_stderr}
        run.tunnel = Tunnel(self._loop, run.number, send, {0: far}, sinks, self._windows)
        run.record.machine = run.machine.name
        self._events.born(run.record.id, pid, [near, stdout, stderr])

    def _forget(self, run: _Run) -> None:
        """The collector is given all that has arrived."""
        del self._runs[run.record.id], run.machine.runs[run.number]
        if run.tunnel is not None:
            while not run.tunnel.flush():
                self._events.drain(run.record.id)
            run.tunnel.close()

    def _lose(self, machine: _Machine, why: str) -> None:
        if self._machines.get(machine.link) is not machine:
            return
        del self._machines[machine.link]
        self._for_machines.pop(machine, None)
        self._tell_dask(messages.Relay(machine.link, b""))
        for run in [*machine.runs.values()]:
            self._forget(run)
            self._tell_dask(messages.Withdraw(run.ticket.number))
            if run.tunnel is not None:
                # A connection may break at this end alone, and the workers then live until the lease ends.
                self._events.lost(run.record.id, why, max(machine.heard + self._silence - monotonic(), 0))
            else:  # It has been sent no task, so another machine may have it.
                self._tickets.issue(run.ticket, f"on {machine.name}, {why}")

    def _fail(self, record: Record, why: str) -> None:
        self._loop.post(self._events.failed, record.id, why)

    def _tell_dask(self, message: messages.ClusterMessage) -> None:
        self._unsent.append(message)

    def _send(self, machine: _Machine, message: messages.ClusterMessage) -> None:
        if self._machines.get(machine.link) is machine:
            self._for_machines.setdefault(machine, []).append(message)
