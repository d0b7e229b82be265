"""The request to start a confined command. Both the forker and its owner use this."""

import struct
from typing import NamedTuple

from ralx_workers.sandbox.policy import Grant

SIZE_OR_PID = struct.Struct("Q")
"""The format of the size that goes before a request, and of the pid at the start of the answer."""


class CommandRequest(NamedTuple):
    grant: Grant
    path: str
    argv: list[str]
    env: dict[str, str]
    cwd: str
    group: int | None = None
    """The process group to join, 0 for one of its own, or None for its owner's."""
