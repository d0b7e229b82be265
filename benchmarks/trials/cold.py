"""Preloaded, this undoes the launcher's warm-up: it loads the postponed modules, and nothing is rehearsed."""

import tempfile  # noqa: F401
import uuid  # noqa: F401

from ralx_workers.launcher import main

main.rehearse = lambda: None
