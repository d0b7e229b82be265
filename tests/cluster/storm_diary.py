"""Giving jobs to the host of storm_host.py, and accounting for all that it and they wrote down (D20)."""

import json
import os
import subprocess
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

import psutil

from cluster.storm_host import try_lock
from workers.rig import PATIENCE

LOST_AFTER = 6


def until(find, what, deadline=None):
    """Neither a file nor a lock gives an event to wait on. The last look begins after the deadline."""
    deadline = deadline or time.monotonic() + PATIENCE
    while True:
        is_late = time.monotonic() > deadline
        if found := find():
            return found
        assert not is_late, f"still waiting for {what}"
        time.sleep(0.02)


def is_gone(pid):
    """An orphan is a child of the test, which does not reap it before its end."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Diary:
    """Use it in a `with`. It has one host at a time."""

    def __init__(self, folder):
        self.folder = folder
        self.retries = {}
        """Of each job, by its label."""
        self.orphans = set()
        """The jobs that were not shown before their host was killed."""
        self._host = None
        self._lines = defaultdict(list)
        self._read = 0
        (folder / "diary").touch()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._host:
            self.kill_host()

    def start_host(self, address, under=()):
        arguments = str(self.folder), str(address), LOST_AFTER
        command = [*under, sys.executable, "-c", f"from cluster.storm_host import main; main{arguments}"]
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
        self._host = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, env=environment)

    def kill_host(self):
        with self._host:
            self._host.kill()
        self._host = None
        self.orphans |= {*self.unshown()}

    def finish(self, dask):
        """Close the host, and see that it leaves nothing on a machine. Returns the counts of the run."""
        self._host.stdin.close()
        assert self._host.wait(PATIENCE) == 0
        self._host = None
        machines = [(each, psutil.Process(each.pid)) for each in dask.workers.values() if each.poll() is None]
        until(
            lambda: not any(each.poll() is None and it.children() for each, it in machines), "the launchers"
        )
        return self._account()

    def spawn(self, label, *counts, retries=0, resources=None):
        self.retries[label] = retries
        options = {"retries": retries, "backoff": 0, "resources": resources}
        self._host.stdin.write(json.dumps([label, counts, options]).encode() + b"\n")

    def lines(self, kind, label):
        assert self._host is None or self._host.poll() is None, "the host has failed"
        with open(self.folder / "diary", "rb") as file:
            file.seek(self._read)
            for line in file.read().split(b"\n")[:-1]:
                self._read += len(line) + 1
                self._lines[tuple((fields := json.loads(line))[:2])].append(fields[2:])
        return self._lines[kind, label]

    def first(self, kind, label):
        return until(lambda: self.lines(kind, label), f"'{label}' to be {kind}")[0]

    def unshown(self):
        return [each for each in self.retries if not (each in self.orphans or self.lines("shown", each))]

    def has_process(self, label):
        """By the lock, so ask only when no attempt of it can be starting."""
        with open(self.folder / label, "ab") as file:
            return not try_lock(file)

    def _account(self):
        tally = Counter(spawns=len(self.retries))
        for label, retries in self.retries.items():
            assert not self.has_process(label), f"'{label}' has a process left"
            assert not self.lines("overlap", label), f"'{label}' had two attempts alive at once"
            starts, born = (self.folder / label).stat().st_size, [pid for pid, _ in self.lines("born", label)]
            assert starts <= len(born) <= retries + 1, f"'{label}' started {starts} times, as {born}"
            assert {pid for (pid,) in self.lines("started", label)} <= {*born}, f"'{label}' ran unasked"
            tally.update(skipped=not born, retries=len(born[1:]))
            if label not in self.orphans:
                tally += self._account_for_batch(label, born)
        return tally

    def _account_for_batch(self, label, born):
        shown, endings = self.lines("shown", label), self.lines("ended", label)
        assert len(shown) == 1, f"'{label}' was shown {len(shown)} times"
        (last, values), kinds = shown[0], [kind for kind, *_ in endings]
        assert last == kinds[-1] and "ok" not in kinds[:-1], f"'{label}' ended as {endings}"
        if last == "err":  # No job fails by itself, but the next attempt may find no scheduler.
            assert endings[-1][1].startswith("cannot start a worker") and "scheduler" in endings[-1][1], (
                endings
            )
            kinds.pop()
        else:
            assert last == "ok" or len(born) > self.retries[label], f"'{label}' gave up early: {endings}"
        counts, surfaced = Counter(pid for pid, _ in values), self.lines("surfaced", label)
        assert values == [[pid, n] for pid in born for n in range(counts[pid])], f"'{label}' has a gap"
        tally = Counter([f"jobs {last}", *(f"attempts {kind}" for kind in kinds)])
        for pid, kind in zip(born, kinds, strict=True):
            missing = max(surfaced.count([pid]) - counts[pid], 0)
            tally.update(surfaced=counts[pid] + missing, shown=counts[pid], kills=kind == "panic")
            tally["cut off" if kind == "lost" else "lost"] += missing
        assert not tally["lost"], f"'{label}' lacks a value (D3)"
        return tally
