"""A bus that a test feeds by hand, with the events that a session would give it."""

from time import monotonic

from ralx.host.bus import Bus
from ralx_workers import Born, Died, Output, WorkerInfo


class FedBus(Bus):
    def __init__(self):
        super().__init__()
        self.workers = {}

    def born(self, id, label, team=None):
        self.workers[id] = WorkerInfo(
            id, label, 0, None, monotonic(), None, "kept", team, False, True, False, None
        )
        self.observe(Born(self.workers[id]))

    def wrote(self, id, data):
        self.observe(Output(self.workers[id], "stdout", data))

    def died(self, id, outcome):
        self.observe(Died(self.workers[id], outcome))
