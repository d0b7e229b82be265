"""Reaping what commands leave behind, in a process that ralx owns: the command line, or a worker.

Such a process is a subreaper, so that it can find and end those leftovers, and it must reap them as init
would. The state is global because a process's children are.
"""

import _signal  # type: ignore[import-not-found]
import os
from collections.abc import Callable
from typing import Self

from ralx_workers import system

_launches: set[object] = set()
_commands: set[int] = set()
_is_adopting = False
_is_subreaper = False

helper_closers: list[Callable[[], None]] = []
"""A function to end each child that outlives a command, such as a forker. It restarts when next needed."""
network_closers: list[Callable[[str], None]] = []
"""The same for a gateway, by its network's name, since another session's commands may be using theirs."""
after_helpers: set[Callable[[], None]] = set()
"""Functions that remove what helpers and commands needed, if nothing needs it now."""


def adopt(*, is_subreaper: bool = False) -> None:
    """From now on, reap every child that is not a running command. Call it on the main thread."""
    global _is_adopting, _is_subreaper
    _is_adopting, _is_subreaper = True, is_subreaper
    # `signal.signal` looks for an enum for each handler, which costs a new worker thirty page faults.
    _signal.signal(_signal.SIGCHLD, _reap)


def is_adopting() -> bool:
    """If so, SIGCHLD has a handler."""
    return _is_adopting


def are_statuses_lost() -> bool:
    """Whether the kernel discards children's statuses, as it does for a program that ignores SIGCHLD."""
    return not _is_adopting and _signal.getsignal(_signal.SIGCHLD) == _signal.SIG_IGN


def close_helpers(network: str = "") -> None:
    for end in (*helper_closers, *after_helpers):
        end()
    for leave in network_closers:
        leave(network)


class Launch:
    """Pauses reaping from before a command is forked until its pid is known."""

    def __enter__(self) -> Self:
        global _is_subreaper
        if _is_adopting and not _is_subreaper:
            system.become_subreaper()  # Only now, to spare other scripts its import.
            _is_subreaper = True
        _launches.add(self)
        return self

    def started(self, pid: int) -> None:
        _commands.add(pid)

    def __exit__(self, *_: object) -> None:
        _launches.remove(self)


def reaped(pid: int) -> None:
    _commands.discard(pid)
    if _is_adopting:
        _reap()


def _reap(*_: object) -> None:
    try:
        while child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if _launches or child.si_pid in _commands:
                return  # `reaped` calls this again, for any other children that have ended.
            os.waitpid(child.si_pid, os.WNOHANG)
    except ChildProcessError:
        pass
