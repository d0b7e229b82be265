"""Preloaded, this undoes the launcher's warm-up: no hook is put off, and nothing is rehearsed."""

from ralx_workers.launcher import fork, main, standard_state

main.rehearse = lambda: None
fork._MOST_SPARES = 1
standard_state.release_hooks()
