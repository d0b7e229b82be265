"""What a front end does as the owner of its process: it reaps children, and ends them when it exits."""

import os
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from ralx.host.session import HostSession
from ralx.runtime.process import orphans
from ralx.ui.terminal import Terminal
from ralx_workers import system


@contextmanager
def owning_children(
    session: HostSession | None, kill_if: Callable[[], bool] = lambda: True
) -> Iterator[None]:
    """Reap orphans from now on. On exit, close the session, and then kill what is left if `kill_if()`."""
    orphans.adopt()
    try:
        yield
    finally:
        if session is not None:
            if session.named is not None:
                from ralx.host.leaving import say_what_stays

                say_what_stays(session, Terminal().warn)
            session.close(deliver=True)
        if kill_if():
            # This includes other threads' children.
            system.kill_trees(set(system.children(os.getpid())), but_servers=True)
            end_descendants()


def end_descendants() -> None:
    """Kill whatever the main thread has started, including what commands left in the background.

    A named session's server falls to this process when a command starts it, and its jobs must go on.
    """
    system.sweep(os.getpid(), but_servers=True)
    for remove in orphans.after_helpers:
        remove()


def continue_in_child(relay: Callable[[int], int], blocked: Iterable[int]) -> None:
    """Fork, and return only in the child. The caller must have one thread.

    The parent calls `relay(child)` with the `blocked` signals blocked. That returns the child's wait status,
    and the parent exits as the child did.
    """
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
    if child := os.fork():
        code = os.waitstatus_to_exitcode(relay(child))
        os._exit(code if code >= 0 else 128 - code)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
