"""`--cluster local`: a scheduler and a worker on loopback, inside the Dask client's own process.

Their throwaway keys stay in this process, which no confined command can look into.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

import dask
import distributed

from ralx_workers import system

_KEPT_VARIABLES = (
    "HOME",
    "PATH",
    "TMPDIR",
    "TZ",
    "LANG",
    "LC_",
    "LOCPATH",
    "LD_LIBRARY_PATH",
    "PYTHON",
    "_RALX_",
)
"""As on another machine, a worker does not have the host's other variables."""


async def start_local_cluster() -> tuple[str, Any]:
    """Its address and its `Security`. It lasts as long as the process."""
    for name in [name for name in os.environ if not name.startswith(_KEPT_VARIABLES)]:
        del os.environ[name]
    security = _throwaway_security()
    no_routes = {f"distributed.{role}.http.routes": () for role in ("scheduler", "worker")}
    dask.config.set({**no_routes, "distributed.worker.profile.enabled": False})
    settings = {
        "host": "127.0.0.1",
        "port": 0,
        "protocol": "tls",
        "security": security,
        "needs_workdir": False,
    }
    settings |= {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with _no_scratch_space():
        scheduler = await distributed.Scheduler(**settings)
        worker = await distributed.Worker(
            scheduler.address, name="local", nthreads=system.cpu_count(), memory_limit=0, data={}, **settings
        )
    for server in (scheduler, worker):
        server.http_server.stop()  # Dask always listens for HTTP, and not under TLS.
    return scheduler.address, security


@contextmanager
def _no_scratch_space() -> Iterator[None]:
    """Dask wants a folder, and puts it on `sys.path`, where a confined command could leave a module."""
    with (
        TemporaryDirectory(prefix="dask-scratch-space-") as folder,
        dask.config.set(temporary_directory=folder),
    ):
        sys.path_importer_cache[folder] = None
        yield
        sys.path.remove(folder)


def _throwaway_security() -> Any:
    """Given the text of a key, Dask would write it to a temporary file for each connection's settings."""
    made = distributed.Security.temporary()
    both = (made.tls_client_key + made.tls_client_cert).encode()
    path = (
        f"/proc/self/fd/{system.memory_file('ralx-keys', lambda fd: os.write(fd, both), is_writable=False)}"
    )
    files = {
        f"tls_{role}_{part}": path for role in ("client", "scheduler", "worker") for part in ("key", "cert")
    }
    return distributed.Security(require_encryption=True, tls_ca_file=path, **files)
