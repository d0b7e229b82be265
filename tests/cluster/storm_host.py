"""A host that spawns the job on each line of its input, and those jobs. Both write to one diary."""

import fcntl
import json
import os
import subprocess
import time
from functools import partial
from pathlib import Path

from ralx.host.cluster import cluster_at
from ralx_workers import Rules, SpawnOptions
from ralx_workers.events import Born, Died, Retrying
from ralx_workers.host.supervisor import Supervisor
from sessions.storm_client import ending
from sessions.storm_client import note as append
from workers.rig import wait_readable

PACE = 0.05


def note(folder, kind, label, *fields):
    append(Path(folder, "diary"), kind, label, *fields)


def try_lock(file):
    """A job's file is locked for as long as a process of any of its attempts lives."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def job(folder, label, counts, port, scope):
    """Each start adds a byte to the job's file, and surfaces as many values as the next of `counts`."""
    with open(Path(folder, label), "ab", buffering=0) as file:
        if not try_lock(file):
            note(folder, "overlap", label)
        file.write(b".")
        subprocess.Popen(["sleep", "600"], stdin=file, start_new_session=True)
        note(folder, "started", label, os.getpid())
        for value in range(counts[min(file.tell(), len(counts)) - 1]):
            port.surface([os.getpid(), value])
            note(folder, "surfaced", label, os.getpid())
            if Path(folder, f"{label}.end").exists():
                break
            time.sleep(PACE)


def observe(folder, event):
    match event:
        case Born(worker):
            note(folder, "born", worker.label, worker.pid, worker.machine.partition("@")[0])
        case Retrying(worker, outcome) | Died(worker, outcome):
            note(folder, "ended", worker.label, ending(outcome), outcome.message, time.monotonic())


def show(folder, delivery):
    note(folder, "shown", delivery.label, ending(delivery.outcome), [each.value for each in delivery.values])


def main(folder, address, lost_after):
    rules = Rules(cluster=cluster_at(address, lost_after, preload=(__name__,)))
    supervisor = Supervisor(partial(observe, folder), rules)
    supervisor.reach_cluster()
    port, due = supervisor.port(print), supervisor.fileno()
    with open(0, "rb", buffering=0) as orders:
        while wait_readable(0, due):
            supervisor.deliver(partial(show, folder))
            if wait_readable(0, timeout=0):
                if not (line := orders.readline()):
                    break
                label, counts, options = json.loads(line)
                port.spawn(partial(job, folder, label, counts), SpawnOptions(label, is_job=True, **options))
    supervisor.close(partial(show, folder))
