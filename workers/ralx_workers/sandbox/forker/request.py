"""A command to be confined, as the forker is told of it."""

import struct
from typing import NamedTuple

from ralx_workers.sandbox.policy import Grant

HEADER = struct.Struct("Q")
"""The size that goes before a request, and the pid that opens its report."""


class CommandRequest(NamedTuple):
    grant: Grant
    path: str
    argv: list[str]
    env: dict[str, str]
    cwd: str
    group: int | None = None
    """The process group to join, 0 for one of its own, or None for its owner's."""
