"""Checking ralx's own use of files against a grant.

A command running beside ralx can swap a link at any instant. So a path is resolved once, and the result is
checked here. `runtime.files` then holds its directory open, and confirms that it is the one that was checked.
The work is done through that descriptor, and follows no further link.
"""

import re

from ralx.runtime.context import Context
from ralx.runtime.errors import Failure
from ralx.runtime.grants import denials
from ralx_workers.sandbox.policy import Access, FileRules, is_under, readable


class FileAccess(FileRules):
    """The grant in force, for the length of one operation."""

    def __init__(self, cx: Context) -> None:
        super().__init__(cx.grant)
        self._cx = cx

    def leads_on(self, real: str) -> bool:
        """Whether a path is readable, or is on the way to a place that the grant itself names."""
        return not self.judge("read", real) or any(
            is_under(prefix, real) and not self.judge("read", prefix)
            for layer, _, _ in self._layers
            for prefix in readable(layer)
        )

    def check(self, access: Access, real: str) -> str:
        """Return a resolved path, or record its denial and fail."""
        if denial := self.judge(access, real):
            raise denials.of_file(self._cx, access, denial)
        # ralx is not itself confined, so a script that could open its memory would escape every grant.
        if re.fullmatch(r"/proc/\d+/(task/\d+/)?mem", real):
            raise Failure(f"cannot {access} {real}: no grant allows the memory of a process")
        return real
