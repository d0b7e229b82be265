"""Preloaded, this gives the launcher all the common modules that it would load on demand."""

from ralx_workers import on_demand
from ralx_workers.launcher import warm_up

warm_up.load_offered(sorted(on_demand.COMMON))
