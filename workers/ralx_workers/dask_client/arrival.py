"""The Dask task's first steps on a machine, which may have no ralx, or another ralx or Python.

Each task carries this file's text, so it holds nothing that a different version could not run.
"""

import importlib
import socket
import sys
from contextlib import suppress

from distributed import get_worker


def arrive(
    version: str, python: str, format: int, relay: str, lost_after: float, ticket: int
) -> "bool | None":
    """False if its claim got no answer. Where no task of ours can run, it raises with why and its id."""
    worker = get_worker()
    name = f"{worker.name}@{socket.gethostname()}"
    if str(worker.name) == worker.address:
        name = f"{socket.gethostname()}:{worker.address.rpartition(':')[2].rpartition('/')[2]}"
    if lack := _lack(version, python, format):
        raise RuntimeError([f"the machine {name} has {lack}", worker.id])
    # A host may leave at any time, so this is no error for the machine's log.
    serve = importlib.import_module("ralx_workers.machine.task").serve
    return None if serve(name, relay, lost_after, ticket) else False


def _lack(version: str, python: str, format: int) -> str:
    if (own := ".".join(map(str, sys.version_info[:2]))) != python:
        return f"Python {own}, and the host has Python {python}"
    try:
        found = importlib.import_module("ralx").__version__
    except (ImportError, AttributeError):
        return f"no ralx: install ralx {version} for {sys.executable} there"
    if found != version:
        return f"ralx {found}, and the host has ralx {version}"
    with suppress(ImportError, AttributeError):
        if format == importlib.import_module("ralx_workers.wire.cluster_messages").FORMAT:
            return ""
    return f"another build of ralx {version}: install the host's there, and restart its Dask worker"
