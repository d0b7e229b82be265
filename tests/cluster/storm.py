"""Killing each kind of process of a cluster at random, on loopback, while it runs six jobs at a time."""

import shutil
import time
from collections import Counter
from contextlib import ExitStack, suppress
from itertools import count
from signal import SIGCONT, SIGSTOP

import psutil

from cluster.dask_processes import Dask
from cluster.storm_diary import LOST_AFTER, is_gone, until

MOST_JOBS = 6


class Storm:
    def __init__(self, diary, random):
        self._diary, self._random = diary, random
        self._file = diary.folder / "scheduler.json"
        self._numbers = count()
        self._clusters = ExitStack()

    def weather(self, rounds):
        """Each round has every kind of fault, in a new order. Returns the counts of what happened."""
        faults = [self.kill_dask_worker, self.stop_dask_worker, self.kill_scheduler, self.kill_host]
        faults += [self.kill_dask_worker, *[self.kill_worker] * 10]
        tally = Counter()
        with self._clusters:
            self._start_cluster()
            self._diary.start_host(self._file)
            for _ in range(rounds):
                for fault in self._random.sample(faults, len(faults)):
                    self._see_it_move()
                    # This sets where the fault falls, and waits for nothing.
                    time.sleep(self._random.uniform(0, 0.2))
                    fault()
                    tally[fault.__name__.replace("_", " ")] += 1
                    # A worker's kill counts only if its attempt is seen to end by it.
                    tally["kills"] += fault not in (self.kill_worker, self.stop_dask_worker)
            until(lambda: not self._diary.unshown(), "the last batches")
            return tally + self._diary.finish(self._dask)

    def kill_worker(self):
        pids = [pid for label in self._diary.unshown() for pid, _ in self._diary.lines("born", label)]
        below = psutil.Process().children(recursive=True)  # A pid that is used again is not among these.
        with suppress(psutil.NoSuchProcess, IndexError):
            self._random.choice([each for each in below if each.pid in pids]).kill()

    def kill_dask_worker(self):
        self._dask.workers.pop(self._random.choice([*self._dask.workers])).kill()
        self._add_machine()

    def stop_dask_worker(self):
        """Its connections stay open, so only the lease ends its workers. It may wake before that or after."""
        victim = self._random.choice([*self._dask.workers.values()])
        victim.send_signal(SIGSTOP)
        time.sleep(self._random.uniform(0.4, 1.2) * LOST_AFTER)
        victim.send_signal(SIGCONT)

    def kill_scheduler(self):
        """Its workers leave by themselves. The next cluster may be there in time for the retries, or not."""
        self._dask.scheduler.kill()
        with self._clusters.pop_all():
            self._start_cluster()

    def kill_host(self):
        labels, deadline = self._diary.unshown(), time.monotonic() + LOST_AFTER
        self._diary.kill_host()
        self._diary.start_host(self._file)
        pids = {pid for label in labels for pid, _ in self._diary.lines("born", label)}
        until(lambda: all(map(is_gone, pids)), "a dead host's workers to end", deadline)

    def _start_cluster(self):
        self._dask = self._clusters.enter_context(Dask(self._diary.folder / f"dask-{next(self._numbers)}"))
        for _ in range(2):
            self._add_machine()
        assert self._dask.address
        shutil.copy(self._dask.file, self._file.with_suffix(".new")).replace(self._file)

    def _add_machine(self):
        self._dask.add_worker(f"machine-{next(self._numbers)}", waits=False)

    def _see_it_move(self):
        """Keep the host supplied until one of the new jobs has started."""
        diary, new = self._diary, []

        def has_moved():
            for _ in range(MOST_JOBS - len(diary.unshown())):
                new.append(f"job-{next(self._numbers)}")
                diary.spawn(new[-1], self._random.choice([1, 4, 12]), retries=self._random.randrange(3))
            return any(diary.lines("started", label) for label in new)

        until(has_moved, "a new job to start")
