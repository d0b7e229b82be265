"""The arguments `cluster` and `lost_after`, turned into the `Cluster` that the executor takes."""

import os
import pickle
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from ralx.host.cluster import cluster_at
from ralx_workers import Cluster

if TYPE_CHECKING:

    class _Client(Protocol):
        def scheduler_info(self) -> Any: ...

    class _DaskCluster(Protocol):
        @property
        def scheduler_address(self) -> str: ...

    ClusterLike: TypeAlias = str | os.PathLike[str] | _Client | _DaskCluster

_YEAR = 365 * 86_400


def cluster_of(given: "ClusterLike", lost_after: float, preload: Sequence[str]) -> Cluster:
    """A `Client` or a cluster object is only read: ralx makes a connection of its own."""
    if isinstance(lost_after, bool) or not isinstance(lost_after, int | float):
        raise TypeError(f"lost_after takes a number of seconds, not {lost_after!r}")
    if not 1 <= lost_after <= _YEAR:
        raise ValueError(f"lost_after must be from one second to a year, not {lost_after!r}")
    if isinstance(given, str | os.PathLike):
        if not (address := os.fsdecode(given)).strip() or "\0" in address:
            raise ValueError(f"{address!r} is neither a scheduler's address nor the name of a file")
        address = address if isinstance(given, str) else os.path.abspath(address)
        security = _configured_security()
    else:
        address, security = _address_of(given), getattr(given, "security", None) or _configured_security()
    cluster = cluster_at(address, float(lost_after), tuple(preload))
    return cluster._replace(security=pickle.dumps(security)) if security else cluster


def _address_of(given: Any) -> str:
    is_client = isinstance(given, getattr(sys.modules.get("distributed"), "Client", ()))
    if isinstance(given, type) or not (is_client or "scheduler_address" in dir(given)):
        raise TypeError(
            "cluster takes a scheduler's address or file, 'local', a distributed.Client or a Dask cluster, "
            f"not a value of type {type(given).__name__}"
        )
    status = getattr(given, "status", "running")
    if (status := getattr(status, "name", status)) != "running":
        raise ValueError(f"this {type(given).__name__} is not running: its status is {status!r}")
    return str(given.scheduler.address if is_client else given.scheduler_address)


def _configured_security() -> object:
    """The Dask client's process reads Dask's files and variables, but cannot see a `dask.config.set`."""
    config, names = sys.modules.get("dask.config"), ("tls.ca-file", "require-encryption")
    if config and any(config.get(f"distributed.comm.{name}", None) for name in names):
        return import_module("distributed").Security()
    return None
