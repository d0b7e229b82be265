"""What ralx needs of the kernel and of /proc, which a container may withhold. Any process uses this.

Each check raises `Unsupported`, and is made again until it has once passed.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from ralx_workers.system.descriptors import open_process, shared_memory

_FOREIGN = "/proc belongs to another pid namespace: mount a new one, as `unshare --mount-proc` does"


class Unsupported(OSError):
    """This machine lacks something. `strerror` says what, and how to get it."""

    def __init__(self, why: str) -> None:
        super().__init__(errno.ENOSYS, why)


def require_for_workers() -> None:
    """Without any one of these, a worker could not start, or its commands could outlive it."""
    require_pidfd()
    require_children()
    require_memfd()


@cache
def require_pidfd() -> None:
    with _trying("pidfd_open", "ralx needs Linux 5.4 or later, and no seccomp filter against that call"):
        os.close(open_process(os.getpid()))


@cache
def require_memfd() -> None:
    with _trying("memfd_create", "ralx needs CONFIG_MEMFD_CREATE, and no seccomp filter against that call"):
        os.close(shared_memory("ralx-trial", 0))


@cache
def require_proc() -> None:
    """A /proc that shows this process, which is all that /proc/self needs."""
    if not os.path.islink("/proc/self"):
        raise Unsupported("/proc is not mounted: mount it, as with `mount -t proc proc /proc`")
    if not os.path.exists("/proc/self"):
        raise Unsupported(_FOREIGN)


@cache
def require_own_proc() -> None:
    """In the /proc of an outer pid namespace, the same numbers stand for other processes."""
    require_proc()
    with (
        _trying("reading /proc", "run ralx outside the sandbox that hides it"),
        open("/proc/self/status", "rb", buffering=0) as status,
    ):
        fields = dict(line.partition(b":")[::2] for line in status.readall().split(b"\n"))
    # NSpid has a pid for each namespace from /proc's down to ours. A kernel without namespaces leaves it out.
    if fields.get(b"NSpid", fields[b"Pid"]).split() != [b"%d" % os.getpid()]:
        raise Unsupported(_FOREIGN)


@cache
def require_children() -> None:
    require_own_proc()
    if not os.path.exists(f"/proc/self/task/{os.getpid()}/children"):
        raise Unsupported("/proc has no `children` files: ralx needs a kernel with CONFIG_PROC_CHILDREN")


@contextmanager
def _trying(what: str, remedy: str) -> Iterator[None]:
    """Other errors, such as a lack of descriptors, say nothing about the machine."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.EPERM, errno.EACCES, errno.EINVAL):
            raise
        raise Unsupported(f"{what} is refused ({error.strerror}): {remedy}") from None
