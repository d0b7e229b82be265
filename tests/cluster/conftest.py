import pytest

from cluster.dask_processes import Dask
from cluster.ready_clients import ReadyClients
from cluster.scene import scene  # noqa: F401


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """For tests that leave it as it was. `one` has the only GPU, and each has its name in PLACE."""
    with Dask(tmp_path_factory.mktemp("dask")) as dask:
        dask.add_worker("one", "--resources=GPU=1", env={"PLACE": "one"}, waits=False)
        dask.add_worker("two", env={"PLACE": "two"}, waits=False)
        dask.wait_for("one", "two")
        yield dask


@pytest.fixture(scope="module")
def ready_clients():
    with ReadyClients() as clients:
        yield clients
