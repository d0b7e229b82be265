"""Workers that spawn and await each other at full speed, and are killed wherever they happen to be.

Nothing is in step, so the oracle is only this: a value whose call returned is shown once, one whose call was
cut short at most once, each worker's in order, and a notice at most once, after that worker's `notify`s.
"""

import os
import select
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from signal import SIGKILL

from proof.model import Turn
from proof.puppet import Runner, round_trip
from proof.stage import PATIENCE, Stage, account, send_signal, values_in
from ralx_workers.cancellation import Cancellation
from ralx_workers.options import SpawnOptions

WIDTH = 6
DEPTH = 2
MAX_MOVES = 6
KILL_RATE = 0.07


def plan(random, depth=DEPTH):
    """With at most two spawns, so that a storm has at most 42 workers."""
    moves = []
    for move in random.choices(["surface", "notify", "spawn", "join"], [5, 1, 3, 4], k=MAX_MOVES):
        if move == "join":
            moves.append((move, *random.choices(range(4), k=random.choice([1, 1, 2, 3]))))
        elif move != "spawn":
            # A padded value takes several writes, so a kill can tear its frame.
            moves.append((move, 300_000 if random.random() < 0.005 else 0))
        elif depth and sum(earlier[0] == "spawn" for earlier in moves) < 2:
            moves.append((move, plan(random, depth - 1), random.random() < 0.5))
    return [*moves, (random.choice(["return"] * 5 + ["fail", "exit", "segfault"]),)]


def weather(tally, random, storms):
    """Run so many storms in one session."""
    stage, labels = Stage(), count()
    receipts = stage.fifo("receipts")
    calls = {"begun": set(), "returned": set()}

    def host(plans, races):
        handles = []
        for moves in plans:
            with stage.turn() as port:
                label = f"s{next(labels)}"
                handles.append(port.spawn(Runner(receipts.path, label, moves, handles), SpawnOptions(label)))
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
            if state == "begun" and random.random() < KILL_RATE:
                send_signal(int(pid), SIGKILL)
        return False

    with ThreadPoolExecutor(2) as threads:
        try:
            for _ in range(storms):
                races = [random.sample(range(WIDTH), random.randint(1, 2)) for _ in range(2)]
                hosting = threads.submit(host, [plan(random) for _ in range(WIDTH)], races)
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
