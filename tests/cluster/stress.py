"""A cluster under kills and cut links (D20), which only `make stress` collects."""

import os
import time
from random import Random

import pytest

from cluster.dask_processes import Dask
from cluster.storm import Storm
from cluster.storm_diary import LOST_AFTER, Diary, is_gone, until
from cluster.storm_network import ADDRESSES, Network, why_impossible

LONG = 2000
"""Values, which take a job longer to surface than a test lasts."""


@pytest.fixture
def diary(tmp_path):
    with Diary(tmp_path) as diary:
        yield diary


def test_no_kill_doubles_a_start_or_a_batch(diary):
    seed = int(os.environ.get("SEED") or Random().randrange(10**6))
    print(f"\nseed {seed}")
    tally = Storm(diary, Random(seed)).weather(rounds=3)
    print(*(f"{name}: {count:,}" for name, count in sorted(tally.items())), sep="\n")
    assert all(tally[f"attempts {kind}"] for kind in ("ok", "panic", "lost"))


@pytest.fixture
def network():
    if why := why_impossible():
        print(f"\nSkipped: {why}")
        pytest.skip(why)
    with Network() as network:
        assert network.routes("host") == network.routes("one") == [ADDRESSES["scheduler"]]
        yield network


@pytest.fixture
def dask(network, diary):
    """Each machine has a resource of its own name."""
    with Dask(diary.folder / "dask", host=ADDRESSES["scheduler"], under=network.under("scheduler")) as dask:
        for name in ("one", "two"):
            place = {"host": ADDRESSES[name], "under": network.under(name)}
            dask.add_worker(name, f"--resources={name}=2", waits=False, **place)
        diary.start_host(dask.address, network.under("host"))
        dask.wait_for("one", "two")
        yield dask


@pytest.mark.parametrize("verdict", ["drop", "reject with tcp reset"])
@pytest.mark.parametrize("way", ["both ways", "to the scheduler", "from the scheduler"])
@pytest.mark.parametrize("whose", ["machine", "host"])
def test_a_cut_link_loses_its_workers_in_time(network, dask, diary, whose, way, verdict):
    diary.spawn("retried", LONG, 3, retries=1)
    pid, machine = diary.first("born", "retried")
    other = "two" if machine == "one" else "one"
    diary.spawn("once", LONG, resources={machine: 1})
    diary.spawn("elsewhere", LONG, resources={other: 1})
    for label in diary.retries:
        diary.first("surfaced", label)

    end = machine if whose == "machine" else "host"
    up, down = (end, "scheduler"), ("scheduler", end)
    ways = {"both ways": [up, down], "to the scheduler": [up], "from the scheduler": [down]}[way]
    network.cut(verdict, *ways)
    cut = time.monotonic()
    doomed = ["once"] if whose == "machine" else ["once", "elsewhere"]
    until(
        lambda: is_gone(pid) and not any(map(diary.has_process, doomed)),
        "the workers to end",
        cut + LOST_AFTER,
    )
    dead = time.monotonic() - cut
    endings = [diary.first("ended", label) for label in ("retried", *doomed)]
    settled = max(when for *_, when in endings) - cut
    print(f"\n{whose}, {way}, {verdict}: dead in {dead:.1f} s, lost in {settled:.1f} s", end=" ")
    assert {kind for kind, *_ in endings} == {"lost"} and settled <= LOST_AFTER, endings

    if whose == "machine":
        assert diary.first("shown", "retried")[0] == "ok" and diary.lines("born", "retried")[1][1] == other
    network.heal(*ways)
    assert diary.first("shown", "retried")[0] == "ok", diary.lines("ended", "retried")
    # A Dask worker whose connection was reset leaves for good.
    diary.spawn("after", 3, resources={machine if whose == "host" or verdict == "drop" else other: 1})
    (diary.folder / "elsewhere.end").touch()
    assert diary.first("shown", "after")[0] == "ok", diary.lines("ended", "after")
    assert diary.first("shown", "elsewhere")[0] == ("ok" if whose == "machine" else "lost")
    diary.finish(dask)


def test_a_short_cut_loses_nothing(network, dask, diary):
    diary.spawn("job", LONG, resources={"one": 1})
    diary.first("surfaced", "job")
    for end in ("one", "host"):
        network.cut("drop", *(ways := [(end, "scheduler"), ("scheduler", end)]))
        time.sleep(LOST_AFTER / 10)
        network.heal(*ways)
        time.sleep(LOST_AFTER / 2)  # A lease that was not renewed would end during these.
    (diary.folder / "job.end").touch()
    assert diary.first("shown", "job")[0] == "ok"
    diary.finish(dask)
