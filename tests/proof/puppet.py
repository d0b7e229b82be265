"""What runs in the workers of the proof. Each of them imports this, so it is light."""

import select
import signal
import socket
from contextlib import suppress
from multiprocessing.connection import Connection
from types import SimpleNamespace

from proof.runner import end
from ralx_workers.cancellation import Cancellation
from ralx_workers.data import Variant
from ralx_workers.port import Refused
from ralx_workers.wire.joined_flags import JoinedFlags

STEPS = ("answered", "holding the lock", "claimed")


def round_trip(port):
    """Return once the collector has dealt with all that this process sent before."""
    with suppress(Refused):
        port.info(SimpleNamespace(id=0))


class Announcing(Cancellation):
    """A `join` subscribes to its scope after it has asked, which is how a test knows that it waits."""

    def __init__(self, announce):
        super().__init__()
        self._announce = announce

    def subscribe(self, listener):
        self._announce()
        super().subscribe(listener)


def ending_of(outcome):
    return outcome and (outcome.kind, outcome.status)


class Puppet:
    """A task that does what the test says, one order at a time. It returns the handles that it has."""

    def __init__(self, address, label, handles):
        self.address, self.label = address, label
        self.handles = dict(handles)

    def __call__(self, port, scope):
        self.port, self.scope = port, scope
        with socket.socket(socket.AF_UNIX) as peer:
            peer.connect(self.address)
            self.test = Connection(peer.detach())
        self.test.send(self.label)
        while True:
            select.select([self.test, scope.fileno()], [], [])
            scope.check()
            order, *args = self.test.recv()
            if order == "end":
                end(*args)
                return self.handles
            self.test.send(getattr(self, order)(*args))

    def spawn(self, options, needs):
        child, needs = Puppet(self.address, options.label, self.handles), [*map(self.handles.get, needs)]
        self.handles[options.label] = self.port.spawn(child, options, None, needs)

    def report_readiness(self, complaint):
        self.port.report_readiness(complaint)
        round_trip(self.port)

    def surface(self, value):
        self.port.surface(Variant(*value))

    def overflow(self):
        self.port.surface(bytes(17 << 20))

    def notify(self, value):
        self.port.notify(Variant(*value))
        round_trip(self.port)

    def poll(self, label):
        return ending_of(self.port.poll(self.handles[label]).outcome)

    def cancel(self, label):
        self.port.cancel(self.handles[label])
        round_trip(self.port)

    def hang(self):
        self.test.send(None)
        while True:
            signal.pause()

    def join(self, labels):
        def announce():
            round_trip(self.port)
            self.test.send("waiting")

        self.scope.subscribe((scope := Announcing(announce)).cancel)
        index, report = self.port.join([self.handles[label] for label in labels], scope)
        round_trip(self.port)
        return labels[index], ending_of(report.outcome)

    def join_haltingly(self, label, step):
        """Halt at that step of the claim until told to go on."""
        claim, claimant = JoinedFlags.claim, JoinedFlags.claimant

        def reach(here):
            if here == step:
                self.test.send(step)
                self.test.recv()

        def claiming(*args):
            reach("answered")
            won = claim(*args)
            reach("claimed")
            return won

        def testing(*args):
            found = claimant(*args)
            reach("holding the lock")
            return found

        JoinedFlags.claim, JoinedFlags.claimant = claiming, testing
        self.port.join([self.handles[label]], self.scope)
        JoinedFlags.claim, JoinedFlags.claimant = claim, claimant
        round_trip(self.port)
