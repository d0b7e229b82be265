"""The cluster that a front end is given, as the executor needs to know it."""

import ralx
from ralx.host.preload import ON_DEMAND, RUNTIME_MODULES
from ralx_workers import LOST_AFTER, Cluster


def cluster_at(
    address: str, lost_after: float = LOST_AFTER, preload: tuple[str, ...] = RUNTIME_MODULES
) -> Cluster:
    """`address` is as `--cluster` takes it. Raises `OSError` if the working directory is gone."""
    return Cluster(address, ralx.__version__, (*ON_DEMAND, *preload), lost_after).from_here()
