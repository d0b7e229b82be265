"""The collector with the real `ClusterBackend` and `Tickets`, and stand-ins for all their I/O (D20).

A message is a tuple that begins with the name of its type, since two named tuples may be equal. What a
tunnel carries is a call of the collector on the way up, and an effect on the way down.
"""

import os
import pickle
from signal import SIGKILL, SIGTERM
from unittest.mock import patch

from model.collector import Collector, notices
from model.invariants import require
from ralx_workers.cluster import Cluster
from ralx_workers.host import cluster_backend
from ralx_workers.state.outcome import Loss
from ralx_workers.wire import cluster_messages as messages
from ralx_workers.wire.messages import Start, parse

CLUSTER = Cluster("model", "1.0", lost_after=10)


class Numbers:
    """An `itertools.count` that the fingerprint can see into."""

    last = 0

    def __next__(self):
        self.last += 1
        return self.last


class Tunnel:
    def __init__(self, events, run, send, sources, sinks, windows):
        self._collector, self._run, self._send = events.collector, run, send
        events.newest_tunnel = self
        for fd in (*sources.values(), *sinks.values()):
            os.close(fd)

    def handle(self, carry):
        method, *args = carry.data
        entries = [entry for entry in self._collector.entries if entry.state == "reserved"]
        asks_for_batch = method == "message" and getattr(parse(args[1])[0], "adopt", False)
        getattr(self._collector, method)(*args)
        for entry in entries:
            require(not (asks_for_batch and entry.state == "due"), "claim", "an awaited batch is left over")
            if entry.state == "delivered":  # The host has claimed it for this worker.
                self._collector.emit("take", notices(entry.delivery))

    def write(self, effect):
        if self._send:
            self._send(messages.Carry(self._run, 0, pickle.dumps(effect)))

    def flush(self):
        return True

    def close(self):
        self._send = None


class DaskProcess:
    def __init__(self, events, cluster, hear):
        self._collector, events.hear = events.collector, hear
        addresses = {name: name for name in ("machine1", "machine2")}
        events.post(hear, messages.Machines(dict.fromkeys(addresses, (2, {})), [], addresses))

    def send(self, batch):
        for message in batch:
            match message:
                case messages.Submit() | messages.Withdraw():
                    self._collector.emit(type(message).__name__.lower(), message.ticket)
                case messages.Relay(link, b""):
                    self._collector.emit("tell", link, "Close")
                case messages.Relay(link, inner):
                    for each in messages.from_batch(inner):
                        self._collector.tell_machine(link, each)

    def close(self, waits):
        pass


class Events:
    """The backend's loop, and the collector as the backend sees it."""

    def __init__(self, collector):
        self.collector, self.ledger = collector, collector.ledger
        self.posted = []
        self.hear = self.newest_tunnel = None

    def post(self, *call):
        self.posted.append(call)

    def warn(self, cluster, text):
        pass

    def born(self, id, pid, fds):
        for fd in fds:
            os.close(fd)
        require(id in self.collector.grants, "grant", f"worker {id} is born with no grant")
        self.collector.tunnels[id], self.newest_tunnel = self.newest_tunnel, None
        self.collector.born(id)

    def failed(self, id, why):
        self.collector.grants.pop(id, None)
        if id in self.ledger.live:
            self.collector.failed(id)

    def lost(self, id, why, dead_in):
        self.exited(id, Loss(why, dead_in))

    def exited(self, id, code):
        del self.collector.tunnels[id], self.collector.grants[id]
        self.collector.exited(id, ())
        self.collector.settle(id, code)


class ClusterCollector(Collector):
    emit = Collector._emit

    def __init__(self, *args):
        super().__init__(*args)
        self.ledger.host.cluster = CLUSTER
        self.events = Events(self)
        self.backend = cluster_backend.ClusterBackend(self.events, self.events, CLUSTER)
        self.backend._tickets._numbers = Numbers()
        self.tunnels = {}
        self.grants = {}
        """The link that has each attempt, by its worker's id."""

    def run(self, *call):
        with patch.dict(vars(cluster_backend), Tunnel=Tunnel, DaskProcess=DaskProcess, monotonic=self.clock):
            return super().run("then_send", *call)

    def then_send(self, method, *args):
        result = getattr(self.flags if method in ("lock", "write", "unlock") else self, method)(*args)
        self.backend.advance()
        return result

    # The ledger's effects

    def start(self, record):
        if not record.cluster:
            return super().start(record)
        self._tell_jobs("started", record.id, self.now)
        self._emit("seek_machine", record.options.label, record.id)
        return self.backend.start(record.id, record.limits)

    def signal(self, record, number):
        if not record.cluster:
            return super().signal(record, number)
        if number == SIGTERM:
            self._tell_jobs("terminated", record.id)
        return self.backend.signal(record.id, number)

    def follow(self, first, *rest):
        """The ledger's effect has the name of a host's request."""
        return super().follow(first, *rest) if rest else self.backend.follow(first)

    def _send(self, record, attempt, message, *tail):
        before = len(self._effects)
        super()._send(record, attempt, message, *tail)
        if record.cluster and self._effects[before:]:
            effect = self._effects.pop()
            if isinstance(message, Start):
                self._emit("promise", record.options.label, "notice")
            if tunnel := self.tunnels.get(record.id):
                tunnel.write(effect)

    def tell_machine(self, link, message):
        match message:
            case messages.Grant(run, slot):
                (record,) = [each for each in self.ledger.live.values() if each.slot == slot]
                label, other = record.options.label, self.grants.get(record.id)
                require(record.cause is None, "stopped", f"{label} is granted after it was stopped")
                require(other not in self.links(), "grant", f"{label} is granted twice")
                self.grants[record.id] = link
                self._emit("tell", link, "Grant", run, label)
            case messages.Deny(run):
                self._emit("tell", link, "Deny", run)
            case messages.Signal(run, number, cause) if number in (SIGTERM, SIGKILL):
                self._emit("tell", link, "Signal", run, number, cause)
            case messages.Carry(run, _, data):
                self._emit("tell", link, "Carry", run, pickle.loads(data))
            case messages.Ping(sent):
                self._emit("renew", link, sent)

    # What comes from Dask

    def links(self):
        return (*self.backend._machines,)

    def hear(self, link, *batch):
        """An empty batch says that the link has closed."""
        batch = [getattr(messages, kind)(*fields) for kind, *fields in batch]
        self.events.hear(messages.Relay(link, messages.to_batch(batch) if batch else b""))

    def task_ended(self, ticket):
        self.events.hear(messages.TaskEnded(ticket, "it got no answer"))

    def unreachable(self):
        self.events.posted = [call for call in self.events.posted if call[0] != self.events.hear]
        self.events.hear(messages.Unreachable("the scheduler stopped answering"))

    def has_scheduler(self):
        return self.backend._dask is not None

    # Time

    def advance(self):
        """Only the end of a pause is worth waiting for: the reaper would repeat its kill without end."""
        if self.events.posted:
            callback, *args = self.events.posted.pop(0)
            callback(*args)
        super().advance()
        pauses = [when - self.now for when, step, _ in self.ledger.reaper._next.values() if step == "retry"]
        return min(pauses, default=None)

    def next_check(self):
        return self.backend.advance()

    def pass_time(self, now, pinging):
        self.now = now
        for link in pinging:
            self.hear(link, ("Ping", now))

    def remains(self):
        backend, tickets = self.backend, self.backend._tickets
        return {
            "tickets": len(tickets) or tickets._by_record or tickets._backlog._out,
            "runs": backend._runs or any(machine.runs for machine in backend._machines.values()),
            "tunnels": self.tunnels or self.grants,
        }
