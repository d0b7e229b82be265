"""Every interleaving of each quick scenario, and the checks that the search sees all that it should."""

from collections import deque
from itertools import cycle, islice
from random import Random

import pytest

from model.collector import Collector
from model.processes import HostThread, Worker
from model.scenarios import QUICK
from model.search import explore
from model.snapshots import fingerprint
from model.world import World
from ralx_workers.state.inbox import _MOVES


@pytest.mark.parametrize("name", QUICK)
def test_no_interleaving_breaks_an_invariant(name):
    assert explore(World(QUICK[name])).states > 200


def test_the_search_reaches_every_move_of_the_inbox():
    explore(world := World(QUICK["one batch takes every move"]))
    assert world.reached == {f"{old} to {new}" for old, moves in _MOVES.items() for new in moves}


def kinds(world, method, name, *args):
    return {(World, method), (type(world.processes.get(name)), *args[:1])}


def test_the_scenarios_reach_every_step():
    """The search takes every path, so it reaches whatever a random walk does."""
    missing = set()
    for kind in (World, HostThread, Worker):
        missing |= {(kind, name) for name in dir(kind) if hasattr(getattr(kind, name), "waits")}
    random = Random(0)
    for world in islice(cycle(map(World, QUICK.values())), 500):
        while missing and (steps := list(world.steps())):
            step = random.choice([step for step in steps if kinds(world, *step) & missing] or steps)
            missing -= kinds(world, *step)
            world = world.after(step)
    assert not missing


@pytest.mark.parametrize(
    "change",
    [
        lambda ledger: setattr(ledger.seats, "added_later", 0),
        lambda ledger: setattr(ledger.inbox.host, "is_sorted", False),
        lambda ledger: ledger.references._free_slots.reverse(),
        lambda ledger: ledger.seats.queue.move_to_end(1),
        lambda ledger: setattr(ledger.teams, "_rosters", ledger.live),
        lambda ledger: setattr(ledger.seats, "_start", ledger.cancel),
    ],
    ids=["a new attribute", "a slot", "a list's order", "a dict's order", "sharing", "a callback"],
)
def test_the_fingerprint_sees_a_change(change):
    one, other = Collector(None), Collector(None)
    for collector in (one, other):
        collector.ledger.references._free_slots += [0, 1]
        collector.ledger.seats.queue.update({1: None, 2: None})
    assert fingerprint(one) == fingerprint(other)
    change(other.ledger)
    assert fingerprint(one) != fingerprint(other)


@pytest.mark.parametrize("opaque", [lambda: None, deque(), iter(()), cycle(())])
def test_the_fingerprint_refuses_what_it_cannot_see_into(opaque):
    with pytest.raises(TypeError, match="cannot see into"):
        fingerprint([opaque])
