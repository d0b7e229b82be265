import itertools

import pytest

import ralx
from cluster.dask_processes import Dask
from cluster.ready_clients import ReadyClients
from ralx_workers import Cluster
from workers.rig import Gate, Host


def pytest_generate_tests(metafunc):
    marks = {mark.name for mark in metafunc.definition.iter_markers()}
    if "contract" in marks and "local_only" not in marks:
        remote = pytest.param("wide_cluster", id="cluster", marks=pytest.mark.cluster)
        metafunc.parametrize("backend", [pytest.param(None, id="local"), remote], indirect=True)


def pytest_collection_modifyitems(items):
    """A cluster must be there before `no_leaks` looks, and only for the tests that use it."""
    for item in items:
        if item.get_closest_marker("contract") and item.get_closest_marker("cluster"):
            item.fixturenames = ["wide_cluster", *item.fixturenames]


@pytest.fixture(scope="session")
def wide_cluster(tmp_path_factory):
    """One machine, with more slots than any test has workers."""
    with Dask(tmp_path_factory.mktemp("dask")) as dask, ReadyClients() as clients:
        dask.add_worker("wide", threads=100)
        yield Cluster(dask.address, ralx.__version__, ["workers.rig"]), clients


@pytest.fixture
def backend(request, monkeypatch):
    """The cluster that workers go to, or None."""
    if getattr(request, "param", None) is None:
        return None
    cluster, clients = request.getfixturevalue(request.param)
    monkeypatch.setattr("ralx_workers.host.dask_process._process", clients.start)
    return cluster


@pytest.fixture
def make_host(backend):
    hosts = []

    def make(**options):
        hosts.append(Host(cluster=backend, **options))
        return hosts[-1]

    yield make
    for host in hosts:
        host.close()


@pytest.fixture
def host(make_host):
    return make_host()


@pytest.fixture
def make_gate(tmp_path):
    numbers = itertools.count()
    return lambda: Gate(tmp_path / f"gate-{next(numbers)}")


@pytest.fixture
def gate(make_gate):
    return make_gate()
