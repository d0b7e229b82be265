"""The executor on a real cluster (D20)."""

import os

import pytest

from ralx.host.cluster import cluster_at
from ralx_workers import Cancellation, Rules, SpawnOptions
from ralx_workers.host.supervisor import Supervisor


@pytest.fixture
def port(shared):
    supervisor = Supervisor(lambda _: None, Rules(cluster=cluster_at(shared.address, preload=())))
    supervisor.reach_cluster()
    yield supervisor.port(lambda *_: None)
    supervisor.close()


def test_an_attempt_runs_where_its_resources_are_and_is_not_the_dask_workers_own_process(shared, port):
    options = SpawnOptions("gpu", resources={"GPU": 1})
    report = port.join([port.spawn(lambda *_: [os.environ["PLACE"], os.getpid()], options)], Cancellation())[
        1
    ]
    place, pid = report.value()
    assert place == "one" and pid != shared.workers["one"].pid and report.outcome.machine.startswith("one@")
