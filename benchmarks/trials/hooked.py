"""Preloaded, this has each fork run the hooks of `threading` and `logging`."""

from ralx_workers.launcher import standard_state

standard_state.release_hooks()
