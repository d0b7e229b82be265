"""Adopting orphans, and walking and stopping trees of processes. Any process uses this.

Where /proc cannot say who a process's children are, a tree is its root alone.
"""

import _thread
import errno
import os
import select
import signal
import time
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager, suppress

from ralx_workers.system.descriptors import open_process
from ralx_workers.system.libc import SYS_PIDFD_SEND_SIGNAL, call_libc, prepared_call
from ralx_workers.system.peers import is_server
from ralx_workers.system.requirements import Unsupported, require_children, require_own_proc

_PR_SET_CHILD_SUBREAPER, _PR_GET_CHILD_SUBREAPER = 36, 37
_PATIENCE = 1.0

_pausing = _thread.allocate_lock()
_host: int | None = None


def note_host(pid: int) -> None:
    """This process, and every fork of it, works for that one."""
    global _host
    _host = pid


def host_pid() -> int:
    """The root of the tree that holds this process and the other workers of its host."""
    return _host or os.getpid()


def become_subreaper() -> None:
    """Orphans below this process become its children, so `setsid` and double forks hide nothing."""
    if prepared_call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)() < 0:
        raise Unsupported(
            "PR_SET_CHILD_SUBREAPER is refused: "
            "run ralx outside the emulator or seccomp filter that withholds it"
        )


@contextmanager
def adopting_nobody() -> Iterator[None]:
    """Meanwhile orphans pass this process by, even if it is a subreaper. That holds for all, so be quick."""
    from ctypes import byref, c_int

    with _pausing:
        call_libc("prctl", _PR_GET_CHILD_SUBREAPER, byref(was_subreaper := c_int()), 0, 0, 0)
        try:
            if was_subreaper:
                call_libc("prctl", _PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
            yield
        finally:
            if was_subreaper:
                become_subreaper()


def open_children(pid: int) -> int:
    """A descriptor whose every read from the start lists the children of a one-threaded process anew."""
    require_children()
    return os.open(f"/proc/{pid}/task/{pid}/children", os.O_RDONLY)


def thread_children(pid: int, thread: int | str) -> list[int]:
    try:
        require_children()
    except Unsupported:
        return []
    with open(f"/proc/{pid}/task/{thread}/children", "rb", buffering=0) as listing:
        return [int(child) for child in listing.readall().split()]


def children(pid: int) -> list[int]:
    found = []
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError):  # A thread that has just ended must not hide the children of the rest.
                found += thread_children(pid, thread)
    return found


def walk_trees(roots: Iterable[int], *, but_servers: bool = False) -> Iterator[int]:
    """Each root and all below it. A process's children are listed after the caller has dealt with it.

    `but_servers` leaves out the server of any named session, with its tree.
    """
    pids = list(roots)
    while pids:
        pid = pids.pop()
        if not (but_servers and is_server(pid)):
            yield pid
            pids += children(pid)


def stat_fields(path: str) -> list[bytes]:
    """The fields of a /proc file after the command's name, if it has one. A process that is gone has none."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(4096).rpartition(b")")[2].split()
    except OSError:
        return []


def boot_ticks() -> int:
    """The current time, on the clock by which the kernel says when a process started."""
    return int(time.clock_gettime(time.CLOCK_BOOTTIME) * os.sysconf("SC_CLK_TCK"))


def _runs(pid: int, started_by: float = float("inf")) -> bool:
    fields = stat_fields(f"/proc/{pid}/stat")
    return bool(fields) and fields[0] != b"Z" and int(fields[19]) <= started_by


def signal_process(pidfd: int, number: int) -> None:
    """A seccomp filter may allow `kill` alone, as a grant's does before Linux 6.12. Then this uses that."""
    try:
        call_libc("syscall", SYS_PIDFD_SEND_SIGNAL, pidfd, number, None, 0)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.EPERM):
            raise
        require_own_proc()
        with open(f"/proc/self/fdinfo/{pidfd}", "rb", buffering=0) as info:
            pid = int(info.readall().partition(b"\nPid:")[2].split()[0])
        if pid > 0 and not has_ended(pidfd):
            os.kill(pid, number)


def has_ended(pidfd: int) -> bool:
    return _ends_within(pidfd, 0)


def _ends_within(pidfd: int, seconds: float) -> bool:
    poller = select.poll()
    poller.register(pidfd, select.POLLIN)
    return bool(poller.poll(max(0, seconds) * 1000))


def kill_stray(pid: int, started_by: int) -> None:
    """Kill a subreaper whose parent has died, and its tree. A later owner of the pid is left alone.

    It is stopped first and killed last, so that it, and not init, adopts whatever a walk misses.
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


def kill_trees(roots: Set[int], sparing: int = 0, *, but_servers: bool = False) -> None:
    """Send SIGKILL to whole trees, without waiting. `sparing` is a group that must not be killed whole."""
    for pid in walk_trees(roots, but_servers=but_servers):
        with suppress(OSError):
            # A whole group dies at once, however fast its members fork and exit. In this
            # process's own session, a group that `pid` does not lead may hold unrelated processes.
            group = os.getpgid(pid)
            if group not in (0, sparing) and (group == pid or os.getsid(pid) != os.getsid(0)):
                os.killpg(group, signal.SIGKILL)
            os.kill(pid, signal.SIGKILL)


def stop_tree(root: int, ask: int | None, grace: float) -> None:
    """Send a child's tree the signal `ask`, if any, then SIGKILL. Wait up to `grace` seconds after each.

    A process may end during a wait and its pid be reused, so this signals pidfds, and never a group.
    A named session's server is spared, since other commands may have jobs there.
    """
    pidfds = []
    try:
        for number in (signal.SIGKILL,) if ask is None else (ask, signal.SIGKILL):
            for pid in walk_trees([root], but_servers=True):
                with suppress(OSError):
                    pidfds.append(open_process(pid))
            for pidfd in pidfds:
                with suppress(ProcessLookupError, PermissionError):
                    signal_process(pidfd, number)
            deadline = time.monotonic() + grace
            for pidfd in pidfds:
                _ends_within(pidfd, deadline - time.monotonic())
    finally:
        for pidfd in pidfds:
            os.close(pidfd)
        os.kill(root, signal.SIGKILL)


def sweep(reaper: int, spare: Set[int] = frozenset(), *, but_servers: bool = False) -> set[int]:
    """Kill every tree under the one-threaded subreaper `reaper`, except those in `spare`.

    A process that is sent SIGKILL cannot finish another fork, and `reaper` adopts whatever a walk misses
    when its parent dies, so walking until nothing is left gets everything. Returns the roots that outlasted
    a second of this: those of another user, or stuck in the kernel.
    """
    pause, deadline = 0.0001, time.monotonic() + _PATIENCE
    while roots := set(thread_children(reaper, reaper)) - spare:
        if but_servers:
            roots = {root for root in roots if not is_server(root)}
        if not roots or time.monotonic() > deadline:
            break
        kill_trees(roots, but_servers=but_servers)
        time.sleep(pause)
        pause = min(2 * pause, 0.01)
        if reaper == os.getpid():
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
    return roots
