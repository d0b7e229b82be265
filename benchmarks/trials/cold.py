"""Preloaded, this undoes the launcher's warm-up: no module or hook is put off, and nothing is rehearsed."""

import tempfile  # noqa: F401
import uuid  # noqa: F401

from ralx_workers.launcher import fork, fork_hooks, main

main.rehearse = lambda: None
fork._MOST_SPARES = 1
fork_hooks.release()
