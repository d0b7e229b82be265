"""Checking ralx's own use of files against a grant.

A command running beside ralx can swap a link at any instant. So a path is resolved once, and the result is
checked here. `runtime.files` then holds its directory open, and confirms that it is the one that was checked.
The work is done through that descriptor, and follows no further link.
"""

import os
import re
from contextlib import suppress

from ralx.runtime.context import Context
from ralx.runtime.errors import Failure
from ralx.runtime.grants import denials
from ralx_workers.sandbox.judge import Access, FileRules, readable
from ralx_workers.sandbox.paths import is_under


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
        if access == "read" and real.startswith("/dev/") and self._is_hidden_terminal(real):
            raise Failure(
                f"cannot read {real}: the grant allows no terminal but ralx's own",
                hint=f"the person who starts ralx can allow it with `--allow-write {real}`",
            )
        return real

    def _is_hidden_terminal(self, real: str) -> bool:
        from ralx_workers.sandbox.trees import CONSOLE, TERMINALS, hides_terminals

        if not (re.fullmatch(rf"{TERMINALS}/\d+|{CONSOLE}", real) and hides_terminals(self._cx.grant)):
            return False
        for fd in (0, 1, 2, *self._cx.inherited):
            with suppress(OSError):
                if os.ttyname(fd) == real:
                    return False
        return True
