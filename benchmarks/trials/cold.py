"""Preloaded, this keeps the launcher and its spares from rehearsing."""

from ralx_workers.launcher import warm_up
from ralx_workers.worker import main

warm_up.rehearsals = main.rehearsals = []
