"""Whose unix socket an address leads to, found without connecting to it. The broker runs this."""

import os
import re
from contextlib import suppress
from enum import Enum
from typing import NamedTuple

from ralx_workers.sandbox.broker import unix_table
from ralx_workers.sandbox.broker.call import Call
from ralx_workers.sandbox.broker.duties import MARK
from ralx_workers.system import descriptor_fields, host_pid, walk_trees


class Whose(Enum):
    UNKNOWN = "Nothing is bound there, or something in a network namespace that the broker cannot list."
    FORKER = "A command of this broker's own forker."
    SESSION = "Another of the session's confined commands."
    ALLOWED = "Any program, at a path that the grant names."
    OUTSIDER = "Any other program."


class _Holder(NamedTuple):
    forker: int
    pid: int
    fd: int


class Listeners:
    def __init__(self, table: int, forker: int, *, is_private: bool) -> None:
        """`table` lists the commands' network. If that is private, all that it lists are the session's."""
        self.table, self._forker, self._is_private = table, forker, is_private

    def of_name(self, call: Call, name: bytes, kind: int) -> Whose:
        """Once its socket is closed, an abstract name can pass to an outsider. So the call holds it open."""
        listed = unix_table.bound_sockets(self.table)
        found = {bound.inode for bound in listed if (bound.name, bound.kind) == (name, kind)}
        holders = _holders(found)
        if self._is_private:
            return self._whose(found, holders, found)
        try:
            pinned = {os.fstat(call.borrow_socket(pid, pid, fd)).st_ino for _, pid, fd in holders.values()}
        except OSError:  # Yama lets the broker hold only the sockets of its owner's own commands.
            return Whose.OUTSIDER
        return self._whose(found, holders, set()) if pinned == found else Whose.OUTSIDER

    def of_file(self, call: Call, file: int) -> Whose:
        """While a file is held open, it leads to no socket but the one that made it."""
        key = os.fstat(file).st_ino & 0xFFFFFFFF, _file_system(call, file)

        def listed(table: int) -> set[int]:
            return {bound.inode for bound in unix_table.bound_sockets(table) if bound.file == key}

        found = listed(self.table)
        every = found | listed(call.keep(unix_table.open_table())) if self._is_private else found
        return self._whose(every, _holders(every), found if self._is_private else set())

    def _whose(self, inodes: set[int], holders: dict[int, _Holder], private: set[int]) -> Whose:
        """Several sockets can match, and then a single outsider among them decides."""
        if not inodes:
            return Whose.UNKNOWN
        if inodes - private - holders.keys():
            return Whose.OUTSIDER
        own = {inode for inode, holder in holders.items() if holder.forker == self._forker}
        return Whose.FORKER if own == inodes else Whose.SESSION


def _file_system(call: Call, file: int) -> int | None:
    """On btrfs and on an overlay, `stat` gives another number than the list of sockets does."""
    mount = descriptor_fields("self", file)[b"mnt_id"].strip()
    with open(f"/proc/{call.thread}/mountinfo", "rb") as table:
        row = re.search(rb"^%s \d+ (\d+):(\d+) " % mount, table.read(), re.MULTILINE)
    return row and int(row[1]) << 20 | int(row[2])


def _holders(inodes: set[int]) -> dict[int, _Holder]:
    """For each socket that the confined commands below the host hold, one of those."""
    wanted, found = {f"socket:[{inode}]": inode for inode in inodes}, dict[int, _Holder]()
    for pid in walk_trees([host_pid()], but_servers=True):
        if len(found) == len(wanted):
            break
        with suppress(OSError):  # It has ended, or hides its descriptors.
            if (forker := _forker_of(pid)) is not None:
                found |= {
                    wanted[link]: _Holder(forker, pid, fd) for fd, link in _links(pid) if link in wanted
                }
    return found


def _forker_of(pid: int) -> int | None:
    with open(f"/proc/{pid}/limits", "rb", buffering=0) as limits:
        limit = limits.readall().partition(b"Max file locks")[2].split()[:1]
    return int(limit[0]) - MARK if limit and limit[0].isdigit() and int(limit[0]) > MARK else None


def _links(pid: int) -> list[tuple[int, str]]:
    links = []
    for fd in os.listdir(f"/proc/{pid}/fd"):
        with suppress(FileNotFoundError):
            links.append((int(fd), os.readlink(f"/proc/{pid}/fd/{fd}")))
    return links
