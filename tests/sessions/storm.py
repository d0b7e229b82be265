"""Killing a session's workers, front ends and server at random, and accounting for every batch (D18, D19)."""

import json
import os
import re
import select
import subprocess
import sys
import time
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from signal import SIGKILL

from proof.stage import send_signal
from sessions import storm_client
from sessions.commands import server_of
from sessions.connecting import kill
from workers.rig import PATIENCE, wait_gone

CLIENTS = 3
KILL_RATE = 0.4


def weather(folder, diary, random, kills, calm=0.08):
    """Returns the counts of what happened. Up to `calm` seconds lie between two of the `kills`."""
    diary.touch()
    tally, clients = Counter(), [_client(diary, random) for _ in range(CLIENTS)]
    try:
        while tally["clients killed"] + tally["servers killed"] < kills:
            victim = random.choice(clients)
            _see_it_move(victim)
            _kill_workers(diary, random, random.uniform(0, calm))
            if random.random() < 0.5:
                _end(victim)
                clients[clients.index(victim)] = _client(diary, random)
                tally["clients killed"] += 1
            elif pid := server_of(folder):
                kill(pid)
                tally["servers killed"] += 1
    finally:
        for client in clients:
            _end(client)
    last = storm_client.attach(str(diary))
    while last.wait(PATIENCE):
        last.deliver(partial(storm_client.show, diary))
    server = server_of(folder)
    last.stop()
    wait_gone(server)
    assert not os.path.lexists(folder.status) and not Path(folder.errors).read_text()
    tally["kills"] = kills
    return tally + _account(map(json.loads, diary.read_text().splitlines()))


def _client(diary, random):
    code = f"from sessions.storm_client import main; main({str(diary)!r}, {random.getrandbits(32)})"
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
    return subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, env=environment)


def _see_it_move(client):
    """Twice, since the first read may give only old moves."""
    for _ in range(2):
        assert select.select([client.stdout], [], [], PATIENCE)[0], "a client is stuck"
        assert os.read(client.stdout.fileno(), 1 << 16), "a client has failed"


def _kill_workers(diary, random, seconds):
    """Some of those that start in this time. It sets where the next kill falls, and waits for nothing."""
    end = time.monotonic() + seconds
    with open(diary) as lines:
        lines.seek(0, os.SEEK_END)
        while time.monotonic() < end:
            time.sleep(0.004)
            for pid in re.findall(r'"ran", "[^"]*", \[(\d+),', lines.read()):
                if random.random() < KILL_RATE:
                    send_signal(int(pid), SIGKILL)


def _end(client):
    with client:
        client.kill()


def _account(diary):
    lines = defaultdict(list)
    for kind, *fields in diary:
        lines[kind].append(fields)
    assert not lines["trouble"]
    batches, unmarked, names = {}, Counter(), {*map(tuple, lines["started"])}
    for id, label, kind, values, is_repeat in lines["shown"]:
        names.add((id, label))
        unmarked[id, kind == "notified"] += not is_repeat
        if kind != "notified":
            assert batches.setdefault(id, (kind, values)) == (kind, values), f"job {id} ended in two ways"
    assert len(names) == len(dict(names)) == len({label for _, label in names}), "an id was used again"
    doubled = [key for key, count in unmarked.items() if count > 1]
    assert not doubled, "these came twice with no mark"
    assert not dict(names).keys() - batches.keys(), "these were never announced"
    assert not [id for id, kind in lines["settled"] if batches[id][0] != kind], "these settled, and were lost"
    for id, (kind, values) in batches.items():
        count = {"ok": storm_client.VALUES, "skipped": 0, "lost": len(values), "panic": len(values)}[kind]
        assert values == [*range(count)], f"job {id} has a gap"
        assert count <= 3 or (id, True) in unmarked, f"job {id} lost what it notified"
    runs = Counter(label for label, _ in lines["ran"])
    assert max(runs.values()) == 1 and runs.keys() <= {label for _, label in names}
    for _, pids in lines["ran"]:
        for pid in pids:
            wait_gone(pid)
    tally = Counter(f"jobs {kind}" for kind, _ in batches.values())
    tally.update(spawns=len(batches), repeats=sum(line[-1] for line in lines["shown"]), doubled=len(doubled))
    tally.update(skipped=len(batches) - len(runs), kills=tally["jobs panic"])
    returned = Counter(label for (label,) in lines["surfaced"])
    for id, label in names:
        kind, values = batches[id]
        missing = max(returned[label] - len(values), 0)
        tally.update(surfaced=len(values) + missing, shown=len(values))
        tally["cut off" if kind == "lost" else "lost"] += missing
    assert not tally["lost"], "a job that did not die with its server lacks a value (D3)"
    return tally
