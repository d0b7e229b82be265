"""Descriptors that stand for a wake-up, a process, a signal or shared memory. Any process uses them."""

import fcntl
import os
import resource
import select
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

from ralx_workers.system.libc import SYS_MEMFD_CREATE, SYS_PIDFD_GETFD, SYS_PIDFD_OPEN, call_libc

# Some builds of Python lack these names.
_P_PIDFD, _PIDFD_THREAD, _SPLICE_F_NONBLOCK = 3, os.O_EXCL, 2
_F_SETPIPE_SZ, _CLOSE_RANGE = 1031, 436
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_SEAL_SEAL, _F_SEAL_SHRINK, _F_SEAL_GROW, _F_SEAL_WRITE = 1033, 1, 2, 4, 8


class Wakeup:
    """A descriptor by which one thread, or a signal handler, wakes another.

    It closes with its last reference, so a late `ring` never writes to a number that has been reused.
    """

    __slots__ = ("fd",)

    def __init__(self) -> None:
        self.fd = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)

    def ring(self) -> None:
        os.eventfd_write(self.fd, 1)

    def silence(self) -> None:
        """Call this only after a `ring`."""
        os.eventfd_read(self.fd)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if hasattr(self, "fd"):
            close(self.fd)


@contextmanager
def closing_fd(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)


def make_room_for_files(highest: int) -> int:
    """Raise the limit early, so that its upper half is left for the program. Returns the old one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < hard and highest > soft // 2:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(2 * soft, hard), hard))
    return soft


def write_fully(fd: int, data: bytes) -> None:
    """Raises `OSError`."""
    left = memoryview(data)
    while left:
        try:
            left = left[os.write(fd, left) :]
        except BlockingIOError:  # Another program has made the shared descriptor non-blocking.
            select.select([], [fd], [])


def pass_between_pipes(source: int, target: int, count: int, *, keep: bool) -> int:
    """Give one pipe the start of what waits in another, which may keep it too. It is 0 if that is full."""
    try:
        if keep:
            return call_libc("tee", source, target, count, _SPLICE_F_NONBLOCK)
        return call_libc("splice", source, None, target, None, count, _SPLICE_F_NONBLOCK)
    except BlockingIOError:
        return 0


def widen_pipe(pipe: int, size: int) -> None:
    fcntl.fcntl(pipe, _F_SETPIPE_SZ, size)


def close_all_but(keep: Iterable[int]) -> None:
    """The standard streams stay open too."""
    first = 3
    for fd in (*sorted(keep), 2**31):
        if first < fd:
            try:
                call_libc("syscall", _CLOSE_RANGE, first, fd - 1, 0)
            except OSError:  # Before Linux 5.9. The caller must live to say what else is missing.
                os.closerange(first, min(fd, max(map(int, os.listdir("/proc/self/fd"))) + 1))
        first = max(first, fd + 1)


def out_of_reach(fd: int) -> int:
    """Move a descriptor far up, so that a task which uses the number of its caller's does not find ours."""
    try:
        moved = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, _far_up())
    except OSError:
        return fd  # There is no room up there.
    os.close(fd)
    return moved


@cache
def _far_up() -> int:
    return min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], 1024) * 15 // 16


def umask() -> int:
    """`os.umask` can read it only by changing it, which another thread might notice."""
    fd = os.open("/proc/thread-self/status", os.O_RDONLY)
    try:
        return int(os.read(fd, 256).partition(b"\nUmask:")[2].split()[0], 8)
    finally:
        os.close(fd)


def open_process(pid: int, *, is_thread: bool = False) -> int:
    """A pidfd, which is readable once the process has ended, and never means a later owner of the pid."""
    return call_libc("syscall", SYS_PIDFD_OPEN, pid, _PIDFD_THREAD if is_thread else 0)


def copy_descriptor(pidfd: int, fd: int) -> int:
    """A copy of another process's descriptor. It takes the right to trace that process."""
    return call_libc("syscall", SYS_PIDFD_GETFD, pidfd, fd, 0)


def reap_process(pidfd: int) -> None:
    """Wait for a child to end."""
    os.waitid(_P_PIDFD, pidfd, os.WEXITED)


def signal_descriptor(number: int) -> int:
    """A descriptor that is readable while that signal, which must be blocked, is pending."""
    mask = struct.pack("L", 1 << (number - 1)).ljust(128, b"\0")
    return call_libc("signalfd", -1, mask, os.O_CLOEXEC)


def signal_sender(descriptor: int) -> int:
    """Take the pending signal, and give its `ssi_pid`: for SIGCHLD, the child."""
    return int(struct.unpack_from("I", os.read(descriptor, 4096), 12)[0])


def shared_memory(name: str, size: int) -> int:
    """A sparse file to map. Its size is sealed, so no process can shrink it and give another a SIGBUS."""
    return memory_file(name, lambda fd: os.ftruncate(fd, size), is_writable=True)


def memory_file(name: str, fill: Callable[[int], object], *, is_writable: bool) -> int:
    """A file with no name in any folder. Once `fill` has had its descriptor, its size is sealed."""
    fd = call_libc("syscall", SYS_MEMFD_CREATE, name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
    try:
        fill(fd)
        seals = _F_SEAL_SHRINK | _F_SEAL_GROW | _F_SEAL_SEAL
        fcntl.fcntl(fd, _F_ADD_SEALS, seals if is_writable else seals | _F_SEAL_WRITE)
    except BaseException:
        os.close(fd)
        raise
    return fd
