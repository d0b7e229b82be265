"""How fast faults are noticed, and what floods, crowds and long sessions cost the host.

Usage: soak.py [TRIAL…]. Each trial checks its answers, and has a process of its own, which is the host.
"""

import json
import os
import resource
import select
import signal
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil

import ralx
from ralx_workers.system import open_process

RALX = Path(sys.executable).with_name("ralx")
MIB = 1 << 20
PATIENCE = 120
FLOOD_SECONDS = 5
HOST = psutil.Process()


def value(session, code):
    run = session.run(code, timeout=PATIENCE)
    assert run.status == 0, run.error
    return run.value


def drain(session):
    turns = []
    while more := session.boundary(PATIENCE):
        turns += more
    return turns


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.0005)


def births():
    records = map(json.loads, Path("log").read_text().splitlines())
    return [record["pid"] for record in records if record["kind"] == "born"]


def rss(process=HOST):
    return process.memory_info().rss / MIB


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def transfer(direction):
    """Stop a worker once 40 of 100 MB have crossed, use another worker, and then kill it."""
    with ralx.Session(events="log") as session:
        if direction == "sending":
            value(session, "let h = spawn { repeat 100000000 x }")
        else:
            value(session, "let big = repeat 100000000 x; let h = spawn { length $big }")
        worker = psutil.Process(births()[0])
        receiver, base = (HOST, rss()) if direction == "sending" else (worker, rss(worker.parent()))
        until(lambda: rss(receiver) > base + 40)
        worker.suspend()
        crossed = rss(receiver) - base
        assert crossed < 90, "the transfer was not caught half way"
        began = time.perf_counter()
        assert value(session, "!{await !{spawn { 42 }}}[value]") == 42
        killed = time.perf_counter()
        worker.kill()
        assert session.run("await $h").status == 137
        failed = time.perf_counter()
    return (
        f"stopped at {crossed:.0f} MiB; another worker served in {(killed - began) * 1000:.0f} ms; "
        f"kill to failed handle {(failed - killed) * 1000:.0f} ms"
    )


def host_killed(kill, workers=50):
    code = f"par {{ |_| sh -c 'setsid sleep 999 & echo >> ready; exec sleep 999' }} !{{range 0 {workers}}} 0"
    Path("ready").touch()
    with subprocess.Popen([RALX, "--events", "log", "-c", code], start_new_session=True) as host:
        try:
            until(lambda: os.path.getsize("ready") == workers)
            tree = [open_process(each.pid) for each in psutil.Process(host.pid).children(recursive=True)]
        finally:
            killed = time.perf_counter()
            kill(host.pid, signal.SIGKILL)
    assert all(select.select([pidfd], [], [], PATIENCE)[0] for pidfd in tree)
    elapsed = time.perf_counter() - killed
    assert len(births()) == workers and len(tree) > 3 * workers
    return f"{workers} workers, {len(tree)} processes; kill to the last one's end {elapsed * 1000:.0f} ms"


def flood(body):
    with ralx.Session() as session:
        value(session, "await !{spawn { () }}; ()")
        before = peak()
        value(session, f"let h = spawn {{ {body} }}")
        slowest, deadline = 0, time.perf_counter() + FLOOD_SECONDS
        while (began := time.perf_counter()) < deadline:
            assert value(session, "!{await !{spawn { 42 }}}[value]") == 42
            slowest = max(slowest, time.perf_counter() - began)
        during = peak()
        if body == "yes":
            assert value(session, "poll $h")["payload"]["stdout"].endswith(b" bytes lost]\n")
        value(session, "cancel $h")
        cards = [card for turn in drain(session) for card in turn.cards]
        assert body == "yes" or any(card["tag"] == "overflow" for card in cards)
    return (
        f"peak {before:.0f} MiB before, {during:.0f} in {FLOOD_SECONDS} s of it, "
        f"{peak():.0f} once delivered; slowest other spawn and await {slowest * 1000:.0f} ms"
    )


def crowd(workers=1000):
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with ralx.Session(events="log") as session:
        value(session, f"let hs = map {{ |n| spawn {{ sleep 999 }} }} !{{range 0 {workers}}}")
        pids = births()
        until(lambda: all(Path(f"/proc/{pid}/task/{pid}/children").read_text() for pid in pids))
        assert len(pids) == workers and not session.boundary()
        held = f"host {rss():.0f} MiB, {HOST.num_fds()} descriptors"
        value(session, "each { |h| cancel $h } $hs")
        assert len(drain(session)) == workers
    return f"{workers} at once from a soft limit of 1024; {held}"


def idle(workers=100, seconds=10):
    with ralx.Session() as session:
        value(session, f"each {{ |_| spawn {{ sleep 999 }} }} !{{range 0 {workers}}}")
        time.sleep(2)
        tree = HOST.children(recursive=True)

        def used():
            return sum(sum(process.cpu_times()[:2]) for process in tree)

        others, host = used(), time.process_time()
        assert session.boundary(seconds) == []
        host, others = 1000 * (time.process_time() - host), 1000 * (used() - others)
    return f"CPU in {seconds} s with {workers} sleeping workers: host {host:.1f} ms, the rest {others:.0f} ms"


def long_session(marks=(5_000, 50_000)):
    """Each round is 100 spawns: 25 awaited, 25 never awaited, 25 nested and 25 runs that rebind one name."""
    lines = []
    with ralx.Session() as session:
        value(session, "let work = { |n| surface `n $n; repeat 10000 x }")
        began = time.perf_counter()
        for spawns in range(100, marks[-1] + 1, 100):
            awaited = session.run("each { |n| await !{spawn { work $n }} } !{range 0 25}")
            value(session, "each { |n| spawn { work $n } } !{range 0 25}")
            value(session, "spawn { par $work !{range 0 24} 4 }; ()")
            for n in range(25):
                value(session, f"let h = spawn {{ work {n} }}")
            turns = drain(session)
            assert (len(awaited.cards), len(turns), sum(len(turn.cards) for turn in turns)) == (25, 51, 74)
            if spawns in marks:
                ledger = session._session._boundary._collector.ledger
                lines.append(
                    f"at {spawns} spawns ({time.perf_counter() - began:.0f} s): {rss():.1f} MiB, "
                    f"{HOST.num_fds()} descriptors, {HOST.num_threads()} threads, "
                    f"{ledger.references._slots_used} flag slots ever used, "
                    f"launcher {rss(HOST.children()[0].children()[0]):.1f} MiB"
                )
    return "; ".join(lines)


TRIALS = {
    "killed-sending": partial(transfer, "sending"),
    "killed-receiving": partial(transfer, "receiving"),
    "host-killed": partial(host_killed, os.kill),
    "group-killed": partial(host_killed, os.killpg),
    "flood-yes": partial(flood, "yes"),
    "flood-surface": partial(flood, "let again = { surface `n 1; again }; again"),
    "flood-notify": partial(flood, "let again = { notify `n 1; again }; again"),
    "flood-large": partial(flood, "let s = repeat 8000000 x; let again = { surface `n $s; again }; again"),
    "crowd": crowd,
    "idle": idle,
    "long-session": long_session,
}


def main(names):
    if unknown := set(names) - TRIALS.keys():
        sys.exit(f"no such trial: {', '.join(sorted(unknown))}; there are {', '.join(TRIALS)}")
    if len(names) == 1:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            print(f"{names[0]:17}{TRIALS[names[0]]()}", flush=True)
        return 0
    return max(subprocess.call([sys.executable, __file__, name]) for name in names or TRIALS)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
