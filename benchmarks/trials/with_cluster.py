"""ralx and plain `client.submit`, on `dask scheduler` and `dask worker` processes that listen on loopback.

Each Dask worker has one thread. The clock starts once every machine has run a task of the contender's.
"""

import json
import os
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil

import ralx
from trials import gauges, tasks

PLACE = [
    "--host=127.0.0.1",
    "--no-dashboard",
    "--dashboard-address=127.0.0.1:0",
    "--scheduler-file=dask.json",
]
WORKER = ["worker", "--no-nanny", "--nthreads=1", "--local-directory=."]


@contextmanager
def _cluster(workers):
    with ExitStack() as stack:
        for number, role in enumerate([["scheduler", "--port=0"], *[WORKER] * workers]):
            log = stack.enter_context(open(f"log-{number}", "w"))
            process = stack.enter_context(subprocess.Popen(["dask", *role, *PLACE], stdout=log, stderr=log))
            stack.callback(process.kill)
        for number in range(workers):
            gauges.until(lambda number=number: "Registered to" in Path(f"log-{number + 1}").read_text(), 0.05)
        yield json.loads(Path("dask.json").read_text())["address"]


@contextmanager
def _submitter(contender, workers):
    """A function that submits a call and gives a future."""
    with _cluster(workers) as address, ExitStack() as stack:
        if contender == "ralx":
            submit = stack.enter_context(ralx.Executor(cluster=address, preload=[tasks.__name__])).submit
        else:
            import distributed

            submit = partial(stack.enter_context(distributed.Client(address)).submit, pure=False)
        for future in [submit(time.sleep, 0.5) for _ in range(2 * workers)]:
            future.result()
        yield submit


def round_trips(contender, count):
    with _submitter(contender, 2) as submit:
        return gauges.one_at_a_time(lambda number: submit(tasks.echo, number).result(), count)


def sleeps(contender, workers, seconds, each):
    """The time for `each` sleeps on every Dask worker."""
    with _submitter(contender, workers) as submit:
        began = time.perf_counter()
        for future in [submit(time.sleep, seconds) for _ in range(each * workers)]:
            future.result()
        return {"time": time.perf_counter() - began}


def values(count, is_remote):
    """From the spawn until the program has them as cards."""
    with (
        _cluster(1) if is_remote else ExitStack() as address,
        ralx.Session(cluster=address if is_remote else None, preload=[tasks.__name__]) as session,
    ):
        session.spawn(tasks.echo, 0).result()
        began = time.perf_counter()
        session.spawn(tasks.report, ralx.surface, count)
        [turn] = session.boundary(tasks.PATIENCE)
        elapsed = time.perf_counter() - began
    assert turn.cards == [tasks.reading(step) for step in range(count)]
    return {"time": elapsed}


def items(count):
    """The peak memory of a `par`'s host, with its Dask client, and their CPU time for each item."""
    code = f"echo !{{length !{{par {{ |n| $n }} !{{range 0 {count}}} [retries: 0]}}}}"
    with (
        _cluster(2) as address,
        psutil.Popen(["ralx", "--cluster", address, "-c", code], stdout=subprocess.PIPE) as host,
    ):
        peaks, pid = {}, 0
        while not pid:
            with suppress(psutil.Error, OSError):
                peaks |= {each.pid: _peak(each.pid) for each in (host, *host.children())}
            time.sleep(0.1)
            pid, _, usage = os.wait4(host.pid, os.WNOHANG)
        assert host.stdout.read() == b"%d\n" % count
    return {"memory": sum(peaks.values()), "time": (usage.ru_utime + usage.ru_stime) / count}


def _peak(pid):
    for line in Path(f"/proc/{pid}/status").read_text().splitlines():
        if line.startswith("VmHWM"):
            return int(line.split()[1]) / 1024
    raise psutil.NoSuchProcess(pid)
