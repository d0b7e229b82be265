"""Pseudo-terminals and job control for commands that share /dev/pts with the user. The broker runs this.

Landlock refuses all of /dev/pts. A command gets the slave of a master that it holds, and no other.
"""

import errno
import os
import re
from contextlib import suppress

from ralx_workers.sandbox.broker.call import Answer, Call, Verdict, failure
from ralx_workers.sandbox.linux.filters import TIOCGPTPEER, TIOCSPGRP
from ralx_workers.system import descriptor_fields


def open_peer(call: Call) -> Answer:
    """glibc's `openpty` asks the master for its slave."""
    if call.integer(1) != TIOCGPTPEER:
        return None
    if (index := _index(call, call.integer(0))) is None:
        return Verdict.CONTINUE  # Landlock judges it.
    return _give_slave(call, call.integer(0), index, call.integer(2))


def open_by_name(call: Call) -> Answer:
    """musl, Go and Rust open what `ptsname` says."""
    first = int(call.name == "openat")
    flags = call.integer(first + 1)
    try:
        found = master_of(call, call.path(first)) if flags & os.O_NOCTTY else None
    except OSError:
        return None
    return found and _give_slave(call, *found, flags)


def set_foreground(call: Call) -> Answer:
    """It works only on the caller's controlling terminal, and nobody can rejoin ralx's session."""
    if call.integer(1) != TIOCSPGRP:
        return None
    if os.getsid(call.thread) == os.getsid(0):
        raise failure(errno.EPERM)
    return Verdict.CONTINUE


def master_of(call: Call, path: str) -> tuple[int, int] | None:
    """If a path names a slave whose master the caller holds: that descriptor, and the terminal's index."""
    if name := re.fullmatch(r"/dev/pts/([0-9]+)", path):
        for fd in map(int, os.listdir(f"/proc/{call.thread}/fd")):
            if _index(call, fd) == int(name[1]):
                return fd, int(name[1])
    return None


def _give_slave(call: Call, master: int, index: int, flags: int) -> Verdict:
    slave = call.open(f"/dev/pts/{index}", flags & os.O_ACCMODE | os.O_NOCTTY | os.O_NONBLOCK)
    # The index might have passed to a terminal of the user's. While the slave is open, it cannot.
    if _index(call, master) != index:
        raise failure(errno.EIO)
    return call.give(slave, flags)


def _index(call: Call, fd: int) -> int | None:
    """None unless it is a master from the /dev/pts that the broker sees. Only a master has an index."""
    with suppress(OSError):
        fields = descriptor_fields(call.thread, fd)
        if b"tty-index" in fields:
            own = call.open("/dev/ptmx")
            mount = descriptor_fields("self", own)[b"mnt_id"]
            call.drop(own)
            return int(fields[b"tty-index"]) if fields[b"mnt_id"] == mount else None
    return None
