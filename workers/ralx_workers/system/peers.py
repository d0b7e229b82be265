"""Whether another process is confined as this one is, and whether it is a server. Any process uses this."""

import os
from contextlib import suppress
from typing import Literal, NamedTuple

from ralx_workers.system.requirements import require_own_proc

_SERVER_NAME = b"ralx-server"
_NAMESPACES = ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup")
_RESTRICTIONS = {
    b"Seccomp": "a seccomp filter",
    b"Seccomp_filters": "a further seccomp filter",
    b"NoNewPrivs": "no_new_privs",
}
_CAPABILITIES = (b"CapEff", b"CapPrm", b"CapBnd")

HIDDEN = "Landlock, or another rule that hides a process in /proc"


class Difference(NamedTuple):
    narrower: Literal["other", "self", "unknown"]
    how: str


def compare_confinement(pid: int) -> Difference | None:
    """How another process of this user differs. It raises `ProcessLookupError` if that has ended.

    /proc does not show a Landlock domain, so None leaves open that the other is in a narrower one.
    """
    require_own_proc()
    if not pid:
        return Difference("unknown", "another pid namespace")
    own, own_view = status_fields("self"), _view("self")
    try:
        other = status_fields(pid)
        if how := _lacks(other, own):
            return Difference("other", how)
        if how := _lacks(own, other):
            return Difference("self", how)
        if other[b"Gid"] != own[b"Gid"]:
            return Difference("unknown", "another group id")
        for what, value in _view(pid).items():
            if value != own_view[what]:
                return Difference("unknown", f"another {what}")
    except FileNotFoundError:
        raise ProcessLookupError from None
    except PermissionError:
        return Difference("self", HIDDEN)
    return None


def name_as_server() -> None:
    """Give this process the name by which `top` and `is_server` know a session's server."""
    with suppress(OSError), open("/proc/self/comm", "wb", buffering=0) as name:
        name.write(_SERVER_NAME)


def is_server(pid: int) -> bool:
    """Any process can take the name, so one that is more confined than this one does not count."""
    try:
        with open(f"/proc/{pid}/comm", "rb", buffering=0) as name:
            return name.readall() == _SERVER_NAME + b"\n" and compare_confinement(pid) is None
    except OSError:
        return False


def status_fields(pid: int | str) -> dict[bytes, bytes]:
    """The rows of /proc/PID/status. A thread's id will do."""
    return _fields(f"/proc/{pid}/status")


def descriptor_fields(pid: int | str, fd: int) -> dict[bytes, bytes]:
    return _fields(f"/proc/{pid}/fdinfo/{fd}")


def _fields(path: str) -> dict[bytes, bytes]:
    with open(path, "rb", buffering=0) as file:
        return dict(line.partition(b":")[::2] for line in file.readall().split(b"\n"))


def _lacks(one: dict[bytes, bytes], other: dict[bytes, bytes]) -> str | None:
    """What holds `one` back and not `other`. An older kernel leaves some fields out."""
    for field, how in _RESTRICTIONS.items():
        if int(one.get(field, 0)) > int(other.get(field, 0)):
            return how
    if any(int(other[field], 16) & ~int(one[field], 16) for field in _CAPABILITIES):
        return "fewer capabilities"
    return None


def _view(pid: int | str) -> dict[str, object]:
    """Its namespaces and its root. A kernel may be built without some kinds of namespace."""
    view: dict[str, object] = {}
    for kind in _NAMESPACES:
        if os.path.lexists(f"/proc/self/ns/{kind}"):
            view[f"{kind} namespace"] = os.readlink(f"/proc/{pid}/ns/{kind}")
    root = os.stat(f"/proc/{pid}/root")
    return view | {"root directory": (root.st_dev, root.st_ino)}
