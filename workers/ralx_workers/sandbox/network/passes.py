"""Which lists a password of the proxy stands for, and what each command was refused. The gateway runs this.

Commands under different grants share one network, so only the password tells them apart.
"""

import os
from threading import Lock

from ralx_workers.sandbox.network.hosts import Lists, Target

MOST_LISTS, MOST_COMMANDS, MOST_TARGETS = 1024, 1024, 20


class Passes:
    """Any thread may use it. When a table is full, what has gone unused for longest is forgotten."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._lists: dict[str, Lists] = {}
        self._refused: dict[str, list[str]] = {}

    def issue(self, lists: Lists) -> str:
        """A password outlasts its command, for the sake of what that leaves running."""
        with self._lock:
            password = next((old for old in self._lists if self._lists[old] == lists), os.urandom(16).hex())
            self._lists[password] = self._lists.pop(password, lists)
            if len(self._lists) > MOST_LISTS:
                del self._lists[next(iter(self._lists))]
            return password

    def lists_for(self, password: str) -> Lists | None:
        with self._lock:
            if (lists := self._lists.pop(password, None)) is not None:
                self._lists[password] = lists
            return lists

    def revoke_all(self) -> None:
        with self._lock:
            self._lists.clear()

    def note_refusal(self, command: str, target: Target) -> None:
        with self._lock:
            targets = self._refused[command] = self._refused.pop(command, [])
            if len(targets) < MOST_TARGETS and str(target) not in targets:
                targets.append(str(target))
            if len(self._refused) > MOST_COMMANDS:
                del self._refused[next(iter(self._refused))]

    def refused(self, command: str) -> list[str]:
        with self._lock:
            return [*self._refused.get(command, ())]
