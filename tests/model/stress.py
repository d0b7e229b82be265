"""The long scenarios, which only `make stress` collects. The Makefile bounds their memory."""

import time

import pytest

from model import cluster_scenarios, named_scenarios
from model.cluster_world import ClusterWorld
from model.named_world import NamedWorld
from model.scenarios import LONG
from model.search import explore
from model.world import World

MOST_STATES = 1_000_000
"""For one scenario. This many fit in the memory that the Makefile allows."""


@pytest.mark.timeout(1800)
def test_no_interleaving_of_a_million_states_breaks_an_invariant():
    assert search(World, LONG) >= 1_000_000


def test_no_interleaving_of_a_named_session_breaks_an_invariant():
    assert search(NamedWorld, named_scenarios.LONG) >= 500_000


def test_no_interleaving_on_a_cluster_breaks_an_invariant():
    assert search(ClusterWorld, cluster_scenarios.LONG) >= 100_000


def search(world, scenarios):
    def row(name, *cells):
        print(f"{name:56}", *(f"{cell:>12}" for cell in cells), flush=True)

    print()
    row("", "states", "transitions", "of ledger", "CPU seconds")
    results = []
    for name, scenario in scenarios.items():
        began = time.process_time()
        results.append((*explore(world(scenario), MOST_STATES), round(time.process_time() - began)))
        row(name, *(f"{count:,}" for count in results[-1]))
    totals = [sum(column) for column in zip(*results, strict=True)]
    row("total", *(f"{count:,}" for count in totals))
    return totals[0]
