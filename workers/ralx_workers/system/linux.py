"""The calls that only Linux has, for keeping hold of process trees, measuring them and killing them."""

import os
import signal
import struct
import time
from collections.abc import Set
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ctypes import CDLL

_PR_SET_CHILD_SUBREAPER = 36
_PATIENCE = 1.0
_PAGE = os.sysconf("SC_PAGE_SIZE")


@cache
def _libc() -> "CDLL":
    """ctypes is loaded here, because a host that only walks trees has no need of it."""
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl.argtypes = ctypes.c_int, *[ctypes.c_ulong] * 4
    return libc


def _checked(result: int) -> int:
    if result < 0:
        from ctypes import get_errno

        raise OSError(get_errno(), os.strerror(get_errno()))
    return result


def become_subreaper() -> None:
    """Orphans below this process become its children, so `setsid` and double forks hide nothing."""
    _checked(_libc().prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))


def signal_descriptor(number: int) -> int:
    """A descriptor that is readable while that signal, which must be blocked, is pending."""
    mask = struct.pack("L", 1 << (number - 1)).ljust(128, b"\0")
    return _checked(_libc().signalfd(-1, mask, os.O_CLOEXEC))


def open_children(pid: int) -> int:
    """A descriptor whose every read from the start lists the children of a one-threaded process anew."""
    return os.open(f"/proc/{pid}/task/{pid}/children", os.O_RDONLY)


def signal_sender(descriptor: int) -> int:
    """Take the pending signal, and give its `ssi_pid`: for SIGCHLD, the child."""
    return int(struct.unpack_from("I", os.read(descriptor, 4096), 12)[0])


def thread_children(pid: int, thread: int | str) -> list[int]:
    with open(f"/proc/{pid}/task/{thread}/children", "rb", buffering=0) as listing:
        return [int(child) for child in listing.readall().split()]


def children(pid: int) -> list[int]:
    found = []
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            found += thread_children(pid, thread)
    return found


def cpu_time(pid: int) -> int | None:
    """Nanoseconds over all its threads, or None if it is gone. The clock is `clock_getcpuclockid`'s."""
    try:
        return time.clock_gettime_ns(~pid << 3 | 2)
    except OSError:
        return None


def _fields(path: str) -> list[bytes]:
    """Those after the command's name, if the file has one. There are none once the process is gone."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(4096).rpartition(b")")[2].split()
    except OSError:
        return []


def _threads(pid: int) -> list[str]:
    try:
        return [f"/proc/{pid}/task/{thread}" for thread in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def resident_size(pid: int) -> int:
    """RSS in bytes. Once the main thread has exited, only the others show it."""
    if (sizes := _fields(f"/proc/{pid}/statm")) and int(sizes[1]):
        return int(sizes[1]) * _PAGE
    others = (_fields(f"{thread}/statm") for thread in _threads(pid))
    return max((int(sizes[1]) for sizes in others if sizes), default=0) * _PAGE


def borrows_memory(pid: int, parent: int) -> bool:
    """Whether it is between `vfork` and `exec`, when all its parent's memory shows as its own too."""
    return _fields(f"/proc/{pid}/statm") == _fields(f"/proc/{parent}/statm") and any(
        _fields(f"{thread}/stat")[:1] == [b"D"] for thread in _threads(parent)
    )


def offer_to_oom_killer(pid: int) -> None:
    """Should the machine run out of memory, this process and its later children are the first to go."""
    with suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "w") as score:
        score.write("1000")


def boot_ticks() -> int:
    """The present, on the clock by which the kernel says when a process started."""
    return int(time.clock_gettime(time.CLOCK_BOOTTIME) * os.sysconf("SC_CLK_TCK"))


def _runs(pid: int, started_by: float = float("inf")) -> bool:
    fields = _fields(f"/proc/{pid}/stat")
    return bool(fields) and fields[0] != b"Z" and int(fields[19]) <= started_by


def kill_stray(pid: int, started_by: int) -> None:
    """Kill a subreaper that has lost its own reaper, and its tree. A later owner of the pid is left alone.

    It is stopped first and killed last, so that whatever a walk misses falls to it and not to init.
    """
    if not _runs(pid, started_by):
        return
    with suppress(OSError):
        os.kill(pid, signal.SIGSTOP)
        deadline = time.monotonic() + _PATIENCE
        dead: set[int] = set()
        while (roots := set(children(pid)) - dead) and time.monotonic() < deadline:
            dead |= {root for root in roots if not _runs(root)}
            kill_trees(roots - dead, sparing=pid)
        os.killpg(pid, signal.SIGKILL)


def kill_trees(roots: Set[int], sparing: int = 0) -> None:
    """`sparing` is a group that must not be killed whole."""
    doomed = list(roots)
    while doomed:
        pid = doomed.pop()
        with suppress(OSError):
            # A whole group dies at once, however fast its members fork and exit. In this
            # process's own session, a group that `pid` does not lead may hold strangers.
            group = os.getpgid(pid)
            if group not in (0, sparing) and (group == pid or os.getsid(pid) != os.getsid(0)):
                os.killpg(group, signal.SIGKILL)
            os.kill(pid, signal.SIGKILL)
        doomed += children(pid)


def sweep(reaper: int, spare: Set[int] = frozenset()) -> set[int]:
    """Kill every tree under the one-threaded subreaper `reaper`, but for those in `spare`.

    A process that is sent SIGKILL cannot finish another fork, and whatever a walk misses falls to `reaper`
    when its parent dies, so walking until nothing is left gets everything. Returns the roots that outlasted
    a second of this: those of another user, or stuck in the kernel.
    """
    pause, deadline = 0.0001, time.monotonic() + _PATIENCE
    while roots := set(thread_children(reaper, reaper)) - spare:
        if time.monotonic() > deadline:
            break
        kill_trees(roots)
        time.sleep(pause)
        pause = min(2 * pause, 0.01)
        if reaper == os.getpid():
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
    return roots
