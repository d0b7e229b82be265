"""The long profile of the proof, which only `make stress` collects. `make stress SEED=7` repeats its moves.

At most 42 workers live at once. The Makefile bounds each process's memory, and the whole run's time.
"""

import os
import time
from collections import Counter
from random import Random

from proof.machine import explore
from proof.storm import weather

ROUNDS = 30
MIN_SPAWNS = 20_000
MIN_KILLS = 2_000
COUNTS = (
    "spawns",
    "retries",
    "ready",
    "skipped",
    "kills",
    "surfaced",
    "shown",
    "dropped",
    "overflowed",
    "lost",
    "doubled",
)


def test_deliver_once_holds_at_length():
    seed = int(os.environ.get("SEED") or Random().randrange(10**6))
    print(f"\nseed {seed}")
    random, machine, storms, began = Random(seed), Counter(), Counter(), time.monotonic()
    try:
        for _ in range(ROUNDS):
            explore(machine, runs=15, seed=random.getrandbits(32))
            weather(storms, random, storms=50)
    finally:
        total = machine + storms
        print(" " * 13, *(f"{count:>10}" for count in COUNTS))
        for name, tally in (("state machine", machine), ("storms", storms), ("total", total)):
            print(f"{name:13}", *(f"{tally[count]:10,}" for count in COUNTS))
        print(f"{time.monotonic() - began:.0f} s")
    assert total["spawns"] >= MIN_SPAWNS and total["kills"] >= MIN_KILLS
    assert total["surfaced"] == total["shown"] + total["dropped"] + total["overflowed"]
