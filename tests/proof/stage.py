"""A real session, with a display that records, a clock that skips, and its event log read as it grows."""

import fcntl
import json
import os
import select
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress

import psutil

from proof.model import Turn
from proof.puppet import ending_of
from ralx.host.cards import Card
from ralx.host.config import SessionConfig, starting_shell
from ralx.host.session import HostSession
from ralx_workers import Limits, Rules
from ralx_workers.system import stat_fields

PATIENCE = 20
CEILING = 1e13
GRACE = 100
PRELOAD = ("proof.runner",)


class Interrupt(BaseException):
    """Stands for Ctrl-C, which would end the test run if it got loose."""


class Lines:
    """A FIFO, with room for all that one step of a test writes to it."""

    def __init__(self, path):
        os.mkfifo(path)
        self.path, self.fd = path, os.open(path, os.O_RDWR | os.O_NONBLOCK)
        fcntl.fcntl(self.fd, fcntl.F_SETPIPE_SZ, 1 << 20)
        self._partial = b""

    def read(self):
        with suppress(BlockingIOError):
            self._partial += os.read(self.fd, 1 << 20)
        *lines, self._partial = self._partial.split(b"\n")
        return [line.decode() for line in lines]


class Stage:
    def __init__(self, cluster=None):
        self.cleanup = ExitStack()
        self.folder = self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="proof"))
        self.log = self.fifo("events")
        self.screen = []
        self.intruders = []
        """Boundary turns that came inside a turn."""
        self.allowed = None
        """How many more things the display takes before it is interrupted."""
        self.in_turn = False
        self.skipped = 0
        self.labels, self.pids, self.endings, self.dropped = {None: ""}, {}, {}, []
        self.unsettled, self.retries, self.kinds = set(), {}, Counter()
        self.records = []
        """Those of the event log that tell of a worker's life."""
        rules = Rules(Limits(CEILING), grace=GRACE, clock=self.now, binds_services=True, cluster=cluster)
        self.session = HostSession(self, SessionConfig(starting_shell(), rules, self.log.path, PRELOAD))

    def fifo(self, name):
        lines = Lines(f"{self.folder}/{name}")
        self.cleanup.callback(os.close, lines.fd)
        return lines

    def now(self):
        return time.monotonic() + self.skipped

    @contextmanager
    def turn(self):
        with self.session.turn("proof"):
            self.in_turn = True
            try:
                yield self.session._port
            finally:
                self.in_turn = False

    def show(self, item):
        if isinstance(item, Card):
            self._take(_plain(item))

    def announce(self, turn):
        if self.in_turn:
            self.intruders.append(turn)
        values = [_plain(item) for item in turn.items if isinstance(item, Card)]
        self._take(Turn(turn.label, ending_of(turn.outcome), values))

    def warn(self, message):
        raise AssertionError(message)

    def _take(self, shown):
        if self.allowed == 0:
            raise Interrupt
        if self.allowed is not None:
            self.allowed -= 1
        self.screen.append(shown)

    @contextmanager
    def interrupted_after(self, count):
        self.allowed = count
        with suppress(Interrupt):
            yield
        self.allowed = None

    def read_log(self):
        for record in map(json.loads, self.log.read()):
            self.kinds[record["kind"]] += 1
            if record["kind"] in ("queued", "born", "attempt", "retrying", "died"):
                self.records.append(record)
            if record["kind"] in ("queued", "born"):
                self.labels[record["worker"]] = record["label"]
                self.unsettled.add(record["worker"])
            if record["kind"] in ("born", "attempt"):
                self.pids[self.labels[record["worker"]]] = record["pid"]
            elif record["kind"] == "retrying":
                del self.pids[label := self.labels[record["worker"]]]
                self.retries[label] = (record["outcome"], record["status"]), record["pause"]
            elif record["kind"] == "died":
                self.kinds["skipped"] += "skipped" in record
                self.unsettled.remove(record["worker"])
                self.endings[self.labels[record["worker"]]] = record["outcome"], record["status"]
            elif record["kind"] == "dropped":
                self.dropped.append(self.labels[record["worker"]])

    def logged(self, facts, label):
        """Wait for the event log to give a worker's pid, retry or ending."""
        while label not in facts:
            assert select.select([self.log.fd], [], [], PATIENCE)[0], f"no news of {label}"
            self.read_log()
        return facts[label]

    def id_of(self, label):
        return next(id for id, other in self.labels.items() if other == label)

    def close(self):
        """With no grace, since a worker that a failed test left hanging would use all of it."""
        with self.cleanup:
            for worker in self.session.running():
                if worker.pid:
                    send_signal(worker.pid, 9)
            self.session.close(deliver=False)


def send_signal(pid, number):
    """Only ever to a descendant, even if the worker has gone and its pid is another's."""
    with suppress(psutil.NoSuchProcess, IndexError):
        process = psutil.Process(pid)
        while pid not in (0, os.getpid()):
            pid = int(stat_fields(f"/proc/{pid}/stat")[1])
        if pid:
            process.send_signal(number)


def _plain(card):
    """A tag and a name or count, without the padding that some values carry."""
    payload = card.value.payload
    return card.value.tag, payload[0] if isinstance(payload, list) else payload


def values_in(screen):
    return [value for shown in screen for value in (shown.values if isinstance(shown, Turn) else [shown])]


def account(tally, stage, surfaced, shown, dropped=(), oversized=0):
    """Add a finished session to the tally, and fail if any value was lost or doubled."""
    assert not stage.unsettled, f"never settled: {stage.unsettled}"
    fates = [*shown, *dropped]
    marked = sum(count for tag, count in fates if tag == "overflow")
    times = Counter(value for value in fates if value[0] != "overflow")
    lost = [value for value in surfaced if not times[value]]
    doubled = [value for value, count in times.items() if count > 1]
    tally.update(
        spawns=len(stage.labels) - 1,
        retries=stage.kinds["attempt"],
        ready=stage.kinds["ready"],
        skipped=stage.kinds["skipped"],
        kills=sum((each.get("outcome"), each.get("status")) == ("panic", 137) for each in stage.records),
        surfaced=len(surfaced) + oversized,
        shown=sum(value[0] != "overflow" for value in shown),
        dropped=sum(value[0] != "overflow" for value in dropped),
        overflowed=marked,
        lost=len(lost) + max(0, oversized - marked),
        doubled=len(doubled) + max(0, marked - oversized),
    )
    assert (lost, doubled, marked) == ([], [], oversized), f"{lost=} {doubled=} {marked=} {oversized=}"
    assert times.keys() <= set(surfaced), f"never surfaced: {times.keys() - set(surfaced)}"
