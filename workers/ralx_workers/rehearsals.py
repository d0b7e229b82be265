"""What a preloaded module wants its launcher to go through before the first fork."""

from collections.abc import Callable

rehearsals: list[Callable[[], object]] = []
"""Each is called several times, and must change nothing that a task could notice."""
