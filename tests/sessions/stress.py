"""The long storm of kills, which only `make stress` collects. Three clients and three jobs run at once."""

import os
import time
from random import Random

from sessions.connecting import folder  # noqa: F401
from sessions.storm import weather

KILLS = 500


def test_a_named_session_delivers_through_many_kills(folder, tmp_path):  # noqa: F811
    seed = int(os.environ.get("SEED") or Random().randrange(10**6))
    print(f"\nseed {seed}")
    began = time.monotonic()
    tally = weather(folder, tmp_path / "diary", Random(seed), KILLS)
    print(
        *(f"{name}: {count:,}" for name, count in tally.items()),
        f"{time.monotonic() - began:.0f} s",
        sep="\n",
    )
    assert min(tally[name] for name in ("jobs ok", "jobs lost", "repeats")) > KILLS // 20
