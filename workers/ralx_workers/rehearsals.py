"""What a loaded module wants done in its launcher, so that each worker has less to do."""

from collections.abc import Callable

preparations: list[Callable[[], object]] = []
"""The launcher calls each whenever it has loaded modules."""

rehearsals: list[Callable[[], object]] = []
"""The launcher calls each several times, and so may a spare. It must change nothing that a task could see."""
