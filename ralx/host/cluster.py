"""The cluster that a front end is given, as the executor needs to know it."""

import ralx
from ralx.host.preload import RUNTIME_MODULES
from ralx.library.families import FAMILIES
from ralx_workers import LOST_AFTER, Cluster


def cluster_at(address: str, lost_after: float = LOST_AFTER, preload: tuple[str, ...] = FAMILIES) -> Cluster:
    """`address` is as `--cluster` takes it. Raises `OSError` if the working directory is gone."""
    return Cluster(address, ralx.__version__, (*RUNTIME_MODULES, *preload), lost_after).from_here()
