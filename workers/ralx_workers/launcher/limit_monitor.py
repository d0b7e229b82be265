"""Measuring the trees of workers that have limits. It runs in the launcher, so the collector never waits.

A process that has used no CPU has neither grown nor forked, so a round asks each for its CPU time, which is
one cheap call, and walks only the trees that have run. PSS is slow to read, so RSS is tried first.
"""

import time

from ralx_workers import system
from ralx_workers.limits import Limits, show_size

_SHORTEST_PAUSE = 0.01
_LONGEST_PAUSE = 0.1
_REST = 19
"""A pause is this many times the round before it, so that watching takes a twentieth of a core."""

_FASTEST_GROWTH = 8 << 30
"""Bytes a second. It sets how long a tree's last PSS can be trusted."""


class _Tree:
    def __init__(self, root: int, limits: Limits) -> None:
        self._root = root
        self._limits = limits
        self._cpu: dict[int, int | None] = {}
        self.trusted_until = 0.0

    def has_run(self) -> bool:
        return not self._cpu or any(system.cpu_time(pid) != used for pid, used in self._cpu.items())

    def excess(self) -> str | None:
        """Which limit the tree is past, as its notice says it."""
        _, memory, processes = self._limits
        parents, unvisited = {self._root: 0}, [self._root]
        self._cpu = {}
        while unvisited:
            pid = unvisited.pop()
            # Read first, so that whatever the process does from here on shows in the next round.
            self._cpu[pid] = system.cpu_time(pid)
            children = [child for child in system.children(pid) if child not in parents]
            parents.update(dict.fromkeys(children, pid))
            unvisited += children
            if processes is not None and len(parents) > processes:
                return f"ran more than {processes} process{'es' if processes > 1 else ''} at once"
        if memory is not None and self._outgrows(memory, parents):
            return f"used more than {show_size(memory)} of memory"
        return None

    def _outgrows(self, limit: int, parents: dict[int, int]) -> bool:
        resident = {pid: system.resident_size(pid) for pid in parents}
        if sum(resident.values()) <= limit:
            return False
        if time.monotonic() < self.trusted_until:
            self._cpu = {}
            return False
        began = time.monotonic()
        shares = {pid: _share(pid, parent) for pid, parent in parents.items()}
        if sum(shares.values()) > limit and len(shares) > 1:
            # Pages are counted twice if one of their sharers lets go of them between two readings.
            shares = {pid: min(share, _share(pid, parents[pid])) for pid, share in shares.items()}
        room = limit - sum(shares.values())
        self.trusted_until = began + room / _FASTEST_GROWTH
        return room < 0


def _share(pid: int, parent: int) -> int:
    import psutil

    if parent and system.borrows_memory(pid, parent):
        return 0
    try:
        return int(psutil.Process(pid).memory_full_info().pss) or system.resident_size(pid)
    except (psutil.Error, OSError):
        # A process may refuse to be inspected, but it cannot hide its RSS.
        return system.resident_size(pid)


class LimitMonitor:
    def __init__(self) -> None:
        self._trees: dict[int, _Tree] = {}
        self._next_round = 0.0

    def watch(self, pid: int, limits: Limits) -> None:
        if limits.memory is not None:
            # Loaded now, since a tree that is already too large would grow meanwhile.
            import psutil  # noqa: F401

            system.offer_to_oom_killer(pid)
        if limits.memory is not None or limits.processes is not None:
            self._trees[pid] = _Tree(pid, limits)

    def forget(self, pid: int) -> None:
        self._trees.pop(pid, None)

    def pause(self) -> float | None:
        """Seconds until the next round, or None while there is nothing to watch."""
        return max(0.0, self._next_round - time.monotonic()) if self._trees else None

    def enforce(self) -> dict[int, str]:
        """One round. Kills each tree that is past a limit, and says why, by its worker's pid."""
        started, began = time.monotonic(), time.process_time()
        killed = {}
        for pid, tree in self._trees.items():
            if tree.has_run() and (excess := tree.excess()):
                system.kill_trees({pid})
                killed[pid] = excess
        for pid in killed:
            self.forget(pid)
        rest = min(_REST * (time.process_time() - began), _LONGEST_PAUSE)
        # Reading PSS makes a round long, but a tree that is near its limit must be looked at again soon.
        due = [tree.trusted_until for tree in self._trees.values() if tree.trusted_until >= started]
        now = time.monotonic()
        self._next_round = max(min([now + rest, *due]), now + _SHORTEST_PAUSE)
        return killed
