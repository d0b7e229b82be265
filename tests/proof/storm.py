"""Workers that spawn and await each other at full speed, and are killed wherever they happen to be.

Nothing is in step, so the oracle is only this: a value whose call returned is shown once, one whose call was
cut short at most once, each worker's in order, and a notice at most once, after that worker's `notify`s.
A job starts only after its needs have succeeded, and has just the attempts that its `retries` call for.
"""

import os
import select
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from random import Random
from signal import SIGKILL
from typing import NamedTuple

from proof.model import Turn
from proof.puppet import round_trip
from proof.runner import REACH, spawn
from proof.stage import PATIENCE, Stage, account, send_signal, values_in
from ralx_workers.cancellation import Cancellation

KILL_RATE = 0.07
RETRIES = 2


class Shape(NamedTuple):
    """Each attempt spawns at most two workers. So by default a storm has at most 42, or 258 with jobs."""

    width: int = 6
    """How many the host spawns."""
    depth: int = 2
    moves: int = 6
    share_of_jobs: float = 0
    joins: int = 4
    """The weight of `join` among a worker's moves."""
    share_doomed: float = 0
    """These are sure to be killed. A worker that never waits may otherwise end before its kill comes."""


def child(random, shape, is_held=False):
    """Its plan, its options and its needs."""
    options, needs = {"held": is_held}, []
    if random.random() < shape.share_of_jobs:
        options |= {"is_job": True, "retries": RETRIES, "backoff": 0}
        needs = random.choices(range(REACH), k=random.choice([0, 0, 1, 2]))
    return plan(random, shape), options, needs


def plan(random, shape):
    if random.random() < shape.share_doomed:
        return [("doom",), *[("surface", 0)] * shape.moves, ("hang",)]
    moves = []
    for move in random.choices(["surface", "notify", "spawn", "join"], [5, 1, 3, shape.joins], k=shape.moves):
        if move == "join":
            moves.append((move, *random.choices(range(REACH), k=random.choice([1, 1, 2, 3]))))
        elif move != "spawn":
            # A padded value takes several writes, so a kill can tear its frame.
            moves.append((move, 300_000 if random.random() < 0.005 else 0))
        elif shape.depth and sum(earlier[0] == "spawn" for earlier in moves) < 2:
            moves.append((move, *child(random, shape._replace(depth=shape.depth - 1), random.random() < 0.5)))
    return [*moves, (random.choice(["return"] * 5 + ["fail", "exit", "segfault"]),)]


def weather(tally, random, storms, shape=Shape(), cluster=None):  # noqa: B008
    """Run so many storms in one session."""
    stage, labels = Stage(cluster), count()
    receipts = stage.fifo("receipts")
    calls = {"begun": set(), "returned": set()}
    dice = Random(random.random())  # How often these are thrown depends on races, and the plans must not.

    def host(children, races):
        handles = []
        for each in children:
            with stage.turn() as port:
                spawn(port, receipts.path, f"s{next(labels)}", *each, handles)
        for race in races:
            with stage.turn() as port:
                port.join([handles[index] for index in race], Cancellation())
        return port

    def boundaries(hosting):
        """With no timeout, a boundary is empty only if no worker is live and nothing is undelivered."""
        while not hosting.done():
            stage.session.boundary(None)
        while stage.session.boundary(None):
            pass

    def read_receipts():
        """Says whether the storm is over."""
        for line in receipts.read():
            if line == "calm":
                return True
            state, move, name, pid = line.split()
            if move in ("surface", "notify"):
                calls[state].add((move, name))
            if state == "begun" and (move == "doom" or dice.random() < KILL_RATE):
                send_signal(int(pid), SIGKILL)
        return False

    with ThreadPoolExecutor(2) as threads:
        try:
            for _ in range(storms):
                races = [
                    random.sample(range(shape.width), random.randint(1, 2)) for _ in range(shape.width // 3)
                ]
                children = [child(random, shape) for _ in range(shape.width)]
                hosting = threads.submit(host, children, races)
                draining = threads.submit(boundaries, hosting)
                draining.add_done_callback(lambda _: os.write(receipts.fd, b"calm\n"))
                while not read_receipts():
                    assert select.select([receipts.fd, stage.log.fd], [], [], PATIENCE)[0], "a stall"
                    stage.read_log()
                draining.result()
                round_trip(hosting.result())
            stage.read_log()
        finally:
            stage.close()
    _judge(tally, stage, **calls)
    _judge_jobs(stage)


def _judge(tally, stage, begun, returned):
    shown = values_in(stage.screen)
    account(tally, stage, returned | (begun & set(shown)), shown)
    assert not stage.intruders and not stage.dropped, (stage.intruders, stage.dropped)
    numbers = defaultdict(list)
    for verb, name in shown:
        label, _, number = name.rpartition(".")
        numbers[verb, label].append(int(number))
    assert not (disordered := [key for key, seen in numbers.items() if seen != sorted(seen)]), disordered
    announced = set()
    for turn in stage.screen:
        if isinstance(turn, Turn):
            assert turn.label not in announced, f"{turn} came after its worker's notice"
            if turn.ending:
                assert turn.ending == stage.endings[turn.label], turn
                announced.add(turn.label)


def _judge_jobs(stage):
    needs, attempts, outcomes = {}, Counter(), {}
    for record in stage.records:
        kind, id = record["kind"], record["worker"]
        most = RETRIES + 1 if stage.labels[id].endswith("-job") else 1
        assert id not in outcomes, f"{record} came after its worker had settled"
        if kind == "queued":
            needs[id] = record["needs"]
        elif kind in ("born", "attempt"):
            assert all(outcomes.get(need) == "ok" for need in needs.get(id, ())), f"{record} came too soon"
            attempts[id] += 1
            assert attempts[id] == record.get("attempt", 1) <= most, record
        elif kind == "retrying":
            assert record["outcome"] != "ok", record
        else:
            outcomes[id] = record["outcome"]
            has_failed_need = any(outcomes.get(need, "ok") != "ok" for need in needs.get(id, ()))
            assert ("skipped" in record) == has_failed_need == (not attempts[id]), record
            assert record["outcome"] == "ok" or attempts[id] in (0, most), f"{record} gave up early"
