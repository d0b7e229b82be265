"""A recording host, and what tasks use to keep step with a test. Workers import this too, so it is light."""

import contextlib
import os
import select
import threading
import time
from types import SimpleNamespace

from ralx_workers.cancellation import Cancellation
from ralx_workers.events import Born, Died, Output
from ralx_workers.host.supervisor import Supervisor
from ralx_workers.limits import Limits, Rules
from ralx_workers.options import SpawnOptions
from ralx_workers.system import open_process

PATIENCE = 30


class Host:
    """A supervisor, with all that it observed and showed, and a clock that can skip ahead."""

    def __init__(
        self, observe=None, *, grace=PATIENCE, max_workers=None, ceiling=3600, cluster=None, **options
    ):
        self.events = []
        self.shown = []
        self.skipped = 0
        self._also = observe
        self._changed = threading.Condition()
        rules = Rules(Limits(ceiling), max_workers, grace, self._clock, cluster=cluster)
        self.cluster = cluster
        self.supervisor = Supervisor(self._observe, rules, **{"preload": [__name__], **options})
        self.new_turn()

    def _clock(self):
        return time.monotonic() + self.skipped

    def _observe(self, event):
        with self._changed:
            self.events.append(event)
            self._changed.notify_all()
        if self._also:
            self._also(event)

    def new_turn(self):
        self.port = self.supervisor.port(lambda value, via: self.shown.append((value.value, via)))

    def skip(self, seconds):
        self.skipped += seconds
        self.look()

    def look(self):
        """Make the collector go round once, taking nothing from the inbox."""
        self.supervisor.fileno()

    def spawn(self, task, label="task", scope=None, waits=True, **options):
        """On a cluster a worker has its handle before its process. If this `waits`, it has both."""
        handle = self.port.spawn(task, SpawnOptions(label, **options), scope)
        if self.cluster and waits:
            id = handle.id
            self.supervisor._collector.until(lambda: self._has_started(id), scope, PATIENCE)
        return handle

    def _has_started(self, id):
        record = self.supervisor._collector.ledger.live.get(id)
        return record is None or record.attempt > 0

    def placed(self, outcome):
        """That outcome, as a worker has it on this host's backend."""
        return outcome._replace(machine=f"wide@{os.uname().nodename}" if self.cluster else "")

    def join(self, handle):
        return self.port.join([handle], Cancellation())[1]

    def run(self, task):
        report = self.join(self.spawn(task))
        assert report.outcome.kind == "ok", (report.outcome, report.stderr)
        return report.value()

    def boundary(self, timeout=0):
        deliveries = []
        if timeout != 0:
            self.supervisor.wait(timeout)
        assert self.supervisor.deliver(deliveries.append) == len(deliveries)
        return deliveries

    def drain(self):
        deliveries = []
        while more := self.boundary(PATIENCE):
            deliveries += more
        assert not self.supervisor.running()
        return deliveries

    def close(self):
        self.supervisor.close()

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def until(self, find):
        with self._changed:
            found = self._changed.wait_for(find, PATIENCE)
        assert found, f"still waiting, after {self.events[-10:]}"
        return found

    def id(self, label):
        return self.born(label).id

    def born(self, label):
        return self.until(lambda: [born.worker for born in self.of(Born) if born.worker.label == label])[0]

    def died(self, label):
        id = self.id(label)
        outcome = self.until(lambda: [died for died in self.of(Died) if died.worker.id == id])[0].outcome
        self.look()
        return outcome

    def said(self, label, lines=1):
        """Wait until that worker has written so many lines, and return them."""

        def written():
            data = b"".join(out.data for out in self.of(Output) if out.worker.label == label)
            return data.decode().splitlines() if data.count(b"\n") >= lines else None

        return self.until(written)


class Gate:
    """Tasks wait at it until the test opens it, for good."""

    def __init__(self, path):
        self._path = str(path)
        os.mkfifo(self._path)

    def open(self, text=""):
        with open(self._path + ".new", "w") as note:
            note.write(text)
        os.rename(self._path + ".new", self._path + ".open")
        os.close(os.open(self._path, os.O_RDWR))

    def wait(self, scope=None):
        """Return the text that the gate was opened with."""
        fd = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        while not os.path.exists(self._path + ".open"):
            wait_readable(fd, *([scope.fileno()] if scope else []))
            if scope:
                scope.check()
        os.close(fd)
        with open(self._path + ".open") as note:
            return note.read()


def wait_readable(*fds, timeout=None):
    poller = select.poll()
    for fd in fds:
        poller.register(fd, select.POLLIN)
    return bool(poller.poll(timeout and timeout * 1000))


def wait_gone(pid):
    with contextlib.suppress(ProcessLookupError):
        fd = open_process(pid)
        try:
            assert wait_readable(fd, timeout=PATIENCE), f"process {pid} lives on"
        finally:
            os.close(fd)


def wait_stopped(pid):
    wait_in_state(pid, "T")


def wait_in_state(pid, letter):
    """Only a parent is told of a stop, so anyone else has to look."""
    deadline = time.monotonic() + PATIENCE
    while True:
        with open(f"/proc/{pid}/stat") as stat:
            if stat.read().rpartition(")")[2].split()[0] == letter:
                return
        assert time.monotonic() < deadline, f"process {pid} never came to state {letter}"
        time.sleep(0.002)


def say(*words):
    os.write(1, " ".join(map(str, words)).encode() + b"\n")


def idle(port, scope):
    """A task that runs until it is cancelled."""
    wait_readable(scope.fileno())
    scope.check()


def surfacing(*values, gate=None, result=None):
    def task(port, scope):
        for value in values:
            port.surface(value)
        if gate:
            say("surfaced")
            gate.wait(scope)
        return result

    return task


def take_all(boundary, scope):
    taken = []
    while boundary.wait(None, scope):
        boundary.deliver(taken.append)
    return taken


def forged(id):
    """A handle made from a bare id, as only a side channel could pass one."""
    return SimpleNamespace(id=int(id))


def summary(deliveries):
    return [(delivery.label, [item.value for item in delivery.values]) for delivery in deliveries]
