"""The quick, seeded profile of the proof. `make stress` runs the long one."""

from collections import Counter
from random import Random

import pytest

from proof.machine import explore
from proof.storm import Shape, weather


@pytest.mark.parametrize("seed", [1, 2])
def test_any_sequence_of_moves_shows_what_the_model_allows(seed):
    explore(tally := Counter(), runs=25, seed=seed)
    assert all(tally[count] for count in ("kills", "shown", "dropped", "overflowed")), tally
    assert all(tally[count] for count in ("retries", "ready", "skipped")), tally


def test_kills_at_random_instants_lose_and_double_nothing():
    weather(tally := Counter(), Random(1), storms=15, shape=Shape(share_of_jobs=0.5))
    assert all(tally[count] for count in ("kills", "shown", "retries", "skipped")), tally
