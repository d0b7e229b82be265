"""The long proof: the storms again, for 250,000 spawns and 25,000 kills. Only `make stress-long` collects it.

Each piece runs until it has its share, and leaves its counts in build/stress-long/ for `test_totals`.
`SEED` repeats the plans, though not the races, and `SCALE` multiplies every share.
"""

import json
import os
import time
from collections import Counter
from itertools import count
from pathlib import Path
from random import Random

import ralx
from cluster.dask_processes import Dask
from cluster.storm import Storm
from cluster.storm_diary import Diary
from proof.stage import PRELOAD
from proof.storm import Shape, weather
from ralx_workers import Cluster
from sessions import storm as session_storm
from sessions.connecting import folder  # noqa: F401

TESTS = Path(__file__).parent.parent
RESULTS = TESTS.parent / "build" / "stress-long"
SCALE = float(os.environ.get("SCALE") or 1)
TOTAL = 250_000, 25_000
SHARES = {
    "plain": (195_000, 14_500),
    "nested": (30_000, 4_000),
    "jobs": (20_000, 5_500),
    "session": (2_500, 600),
    "cluster": (2_500, 400),
    "machines": (50, 15),
}
"""Spawns and kills. A spawn counts if it had a process, and a worker's kill if the worker ended by it."""
COUNTS = ("spawns", "retries", "kills", "surfaced", "shown", "cut off", "lost", "doubled", "seconds", "seed")
"""A value is `cut off` if it died with a server or a machine, as D19 and D20 allow."""
STORMS = 200 if SCALE >= 0.1 else 20
"""In one session, whose whole history stays in memory until it is judged."""


def test_plain():
    shape = Shape(width=24, depth=0, moves=3, joins=0, share_doomed=0.08)
    run("plain", lambda tally, random: weather(tally, random, STORMS, shape))


def test_nested():
    run("nested", lambda tally, random: weather(tally, random, STORMS // 2))


def test_jobs():
    run("jobs", lambda tally, random: weather(tally, random, STORMS // 4, Shape(share_of_jobs=0.8)))


def test_session(folder, tmp_path):  # noqa: F811
    diaries = (tmp_path / f"diary-{number}" for number in count())

    def one_round(tally, random):
        tally += session_storm.weather(folder, next(diaries), random, kills=STORMS // 5, calm=0.6)

    run("session", one_round)


def test_cluster(tmp_path):
    with Dask(tmp_path) as dask:
        for name in ("one", "two"):
            dask.add_worker(name, threads=4, env={"PYTHONPATH": str(TESTS)}, waits=False)
        dask.wait_for("one", "two")
        cluster = Cluster(dask.address, ralx.__version__, PRELOAD)
        shape = Shape(depth=1, share_of_jobs=0.3)
        run("cluster", lambda tally, random: weather(tally, random, STORMS // 4, shape, cluster))


def test_machines(tmp_path_factory):
    def one_round(tally, random):
        with Diary(tmp_path_factory.mktemp("machines")) as diary:
            tally += Storm(diary, random).weather(rounds=1)

    run("machines", one_round)


def test_totals():
    tallies = {path.stem: Counter(json.loads(path.read_text())) for path in RESULTS.glob("*.json")}
    total = sum(tallies.values(), Counter())
    del total["seed"]
    print(f"\n{'':8}", *(f"{name:>9}" for name in COUNTS))
    for name, tally in [*((name, tallies[name]) for name in SHARES if name in tallies), ("total", total)]:
        print(f"{name:8}", *(f"{tally[each]:9,}" for each in COUNTS[:-1]), f"{tally.get('seed', ''):>9}")
    assert not [name for name in SHARES if not has_reached(tallies.get(name, Counter()), SHARES[name])]
    assert has_reached(total, TOTAL)
    assert total["surfaced"] == total["shown"] + total["cut off"]


def has_reached(tally, share):
    return tally["spawns"] >= share[0] * SCALE and tally["kills"] >= share[1] * SCALE


def run(name, one_round):
    """Each round checks its own invariants, and adds to the tally."""
    RESULTS.mkdir(parents=True, exist_ok=True)
    (result := RESULTS / f"{name}.json").unlink(missing_ok=True)
    seed = int(os.environ.get("SEED") or Random().randrange(10**6))
    print(f"\n{name}: seed {seed}", flush=True)
    random, tally, began = Random(seed), Counter(seed=seed), time.monotonic()
    while not has_reached(tally, SHARES[name]):
        one_round(tally, random)
        tally["spawns"] -= tally.pop("skipped", 0)
        tally["seconds"] = round(time.monotonic() - began)
        progress = ", ".join(f"{tally[each]:,} {each}" for each in ("spawns", "kills", "seconds"))
        print(f"{name}: {progress}", flush=True)
    result.write_text(json.dumps(tally))
