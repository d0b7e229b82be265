"""What the kernel knows of one process: its CPU, memory, signals and environment. Any process uses this."""

import os
import signal
import time
from collections.abc import Container
from contextlib import suppress

from ralx_workers.system.requirements import Unsupported, require_own_proc
from ralx_workers.system.trees import stat_fields

_PAGE = os.sysconf("SC_PAGE_SIZE")
_NONE_PENDING = b"\nShdPnd:\t0000000000000000\n"
"""Parsing touches many objects, and just after a fork the launcher pays a page fault for each."""


def cpu_count() -> int:
    """How many cores this process may run on."""
    return len(os.sched_getaffinity(0))


def cpu_time(pid: int) -> int | None:
    """Nanoseconds over all its threads, or None if it is gone. The id is what `clock_getcpuclockid` gives."""
    try:
        return time.clock_gettime_ns(~pid << 3 | 2)
    except OSError:
        return None


def _threads(pid: int) -> list[str]:
    try:
        return [f"/proc/{pid}/task/{thread}" for thread in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def resident_size(pid: int) -> int:
    """RSS in bytes. Once the main thread has exited, only the others show it."""
    if (sizes := stat_fields(f"/proc/{pid}/statm")) and int(sizes[1]):
        return int(sizes[1]) * _PAGE
    others = (stat_fields(f"{thread}/statm") for thread in _threads(pid))
    return max((int(sizes[1]) for sizes in others if sizes), default=0) * _PAGE


def borrows_memory(pid: int, parent: int) -> bool:
    """Whether it is between `vfork` and `exec`, when all its parent's memory shows as its own too."""
    return stat_fields(f"/proc/{pid}/statm") == stat_fields(f"/proc/{parent}/statm") and any(
        stat_fields(f"{thread}/stat")[:1] == [b"D"] for thread in _threads(parent)
    )


def offer_to_oom_killer(pid: int) -> None:
    """If the machine runs out of memory, this process and its later children are killed first."""
    with suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "w") as score:
        score.write("1000")


def pending_signals(pid: int) -> set[int]:
    """The signals that were sent to a process and that it has not taken, if /proc can tell."""
    try:
        status = open_status(pid)
    except Unsupported:
        return set()
    try:
        return pending_in(status)
    finally:
        os.close(status)


def open_status(pid: int) -> int:
    """A descriptor to give to `pending_in`, as often as needed."""
    require_own_proc()
    return os.open(f"/proc/{pid}/status", os.O_RDONLY)


def pending_in(status: int) -> set[int]:
    """SIGKILL is among them from the moment that it is sent until the process is reaped."""
    size = 4096
    while len(text := os.pread(status, size, 0)) == size:  # It lists all the user's groups.
        size *= 4
    if text.find(_NONE_PENDING) >= 0:
        return set()
    pending = int(text.partition(b"\nShdPnd:")[2].split(maxsplit=1)[0], 16)
    return {number for number in range(1, signal.NSIG) if pending >> (number - 1) & 1}


def initial_environment() -> dict[bytes, bytes]:
    """This process's variables as `execve` left them, whatever has been set or unset since."""
    with open("/proc/self/environ", "rb") as file:
        return dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\0") if entry)


def erase_initial_variables(names: Container[bytes]) -> None:
    """Wipe variables from the initial environment, where /proc and `ps e` show them even when unset."""
    import ctypes

    with suppress(FileNotFoundError), open("/proc/self/stat", "rb") as stat:
        # env_start and env_end are fields 50 and 51 in proc_pid_stat(5), where the name is field 2.
        address, end = map(int, stat.read().rpartition(b")")[2].split()[47:49])
        for entry in ctypes.string_at(address, end - address).split(b"\0"):
            if entry.partition(b"=")[0] in names:
                ctypes.memset(address, 0, len(entry))
            address += len(entry) + 1


def mount_points_elsewhere() -> set[str]:
    """Those of every other mount namespace that has a process which this one can see."""
    seen, points = {os.readlink("/proc/self/ns/mnt")}, set[bytes]()
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        namespace = pid  # The link is closed to us in more cases than the table is.
        with suppress(OSError):
            namespace = os.readlink(f"/proc/{pid}/ns/mnt")
        with suppress(OSError):
            if namespace not in seen and os.geteuid() in (0, os.stat(f"/proc/{pid}").st_uid):
                with open(f"/proc/{pid}/mountinfo", "rb") as table:
                    points.update(line.split(b" ")[4] for line in table)
                seen.add(namespace)
    for escaped in (b"\\040", b"\\011", b"\\012", b"\\134"):
        points = {point.replace(escaped, bytes([int(escaped[1:], 8)])) for point in points}
    return {*map(os.fsdecode, points)}


def thread_names() -> list[str]:
    """Of this process's threads, each after its id."""
    names = []
    for thread in _threads(os.getpid()):
        with suppress(OSError), open(f"{thread}/comm", errors="replace") as name:
            names.append(f"{os.path.basename(thread)} {name.read().strip()}")
    return names


def open_files() -> list[str]:
    """What each descriptor of this process leads to."""
    names = []
    for fd in os.listdir("/proc/self/fd"):
        with suppress(OSError):  # The listing's own is closed by now.
            names.append(os.readlink(f"/proc/self/fd/{fd}"))
    return names


def shared_mappings() -> list[str]:
    """The addresses of the memory that this process could write and a forked child would share."""
    with open("/proc/self/maps", errors="replace") as maps:
        return [line.partition("-")[0] for line in maps if " rw-s " in line]


def mapping_at(address: int) -> tuple[int, int, int, int | None] | None:
    """The start, size and offset of the shared, writable mapping there, and a descriptor of its file."""
    with open("/proc/self/maps", errors="replace") as maps:
        for span, _, offset, _, inode, *name in (line.split(maxsplit=5) for line in maps if " rw-s " in line):
            start, end = (int(bound, 16) for bound in span.split("-"))
            if start <= address < end:
                return start, end - start, int(offset, 16), _writable_descriptor(int(inode), "".join(name))
    return None


def _writable_descriptor(inode: int, name: str) -> int | None:
    """The name stands in for the device, which the list of mappings gives differently on an overlay."""
    for path in (f"/proc/self/fd/{fd}" for fd in os.listdir("/proc/self/fd")):
        with suppress(OSError):
            is_same = os.readlink(path) == name.removesuffix("\n") and os.stat(path).st_ino == inode
            if is_same and os.lstat(path).st_mode & 0o600 == 0o600:  # The link's mode is the descriptor's.
                return int(os.path.basename(path))
    return None
