"""Making and joining the user namespace in which a process may mount, and the private network.

Only a process with one thread runs this: a forker, a gateway or a confined worker.
"""

import errno
import fcntl
import os
import socket
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from ralx_workers.sandbox.policy import Unenforceable
from ralx_workers.system import call_libc

CLONE_NEWUSER = 0x10000000

HOW_TO_PERMIT = (
    "permit user namespaces (on Ubuntu, `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`, or an "
    "AppArmor profile with `userns,` for ralx's Python; in Docker, `--security-opt seccomp=unconfined "
    "--security-opt apparmor=unconfined`, or profiles that allow `unshare`, `setns` and `mount`)"
)

_CLONE_NEWNS, _CLONE_NEWNET = 0x20000, 0x40000000
_RECURSIVE, _SLAVE = 1 << 14, 1 << 19
_SIOCSIFFLAGS, _LOOPBACK_UP = 0x8914, struct.pack("16sh22x", b"lo", 1)


class NoNamespaces(Unenforceable):
    def __init__(self, reason: str, needed_for: str = "a private network") -> None:
        super().__init__(
            f"{needed_for} needs a user namespace, which this machine refuses ({reason}): {HOW_TO_PERMIT}"
        )
        self.reason = reason


def create(network: bool) -> list[int]:
    """Descriptors of a new user namespace with the same ids and, if asked, of a network with only `lo`.

    A child makes them and tries a mount. Ubuntu lets a process in, and then refuses it everything there.
    """
    near, far = socket.socketpair()
    with near:
        near.setblocking(True)
        with far:
            if (child := os.fork()) == 0:
                near.close()
                _make(far, network)
        try:
            _check(near)
            _map_ids(child)
            near.sendall(b".")
            _check(near)
            return [
                os.open(f"/proc/{child}/ns/{kind}", os.O_RDONLY) for kind in ("user", "net")[: 1 + network]
            ]
        except OSError as error:
            raise NoNamespaces(str(error.strerror)) from None
        finally:
            near.close()
            with suppress(ChildProcessError):
                os.waitpid(child, 0)


def would_lose_a_group(trees: Sequence[str]) -> bool:
    """Only the primary group is mapped, so `sed -i` would silently take a file out of a team's group."""
    others = {*os.getgroups()} - {os.getegid()} if os.geteuid() else set()
    return any(os.path.exists(tree) and os.stat(tree).st_gid in others for tree in trees if others)


def join(fds: Sequence[int]) -> None:
    """Enter what `create` made, with a mount namespace of this process's own."""
    for fd in fds:
        call_libc("setns", fd, 0)
    _own_mounts()


def _own_mounts() -> None:
    """What the machine mounts later still shows here."""
    call_libc("unshare", _CLONE_NEWNS)
    call_libc("mount", None, b"/", None, _RECURSIVE | _SLAVE, None)


def _make(parent: socket.socket, network: bool) -> NoReturn:
    try:
        parent.setblocking(True)
        call_libc("unshare", CLONE_NEWUSER | (_CLONE_NEWNET if network else 0))
        parent.sendall(b"\0")
        if parent.recv(1):
            _own_mounts()
            if network:
                _start_loopback()
            parent.sendall(b"\0")
            parent.recv(1)
    except OSError as error:
        parent.sendall(bytes([error.errno or errno.EIO]))
    finally:
        os._exit(0)


def _check(child: socket.socket) -> None:
    if number := (child.recv(1) or [errno.ESRCH])[0]:
        raise OSError(number, os.strerror(number))


def _map_ids(child: int) -> None:
    """Root maps every id, so that other users' files keep their owners. Others may map only their own."""
    _write(f"/proc/{child}/setgroups", "deny")
    for name, own in (("uid_map", os.geteuid()), ("gid_map", os.getegid())):
        with open(f"/proc/self/{name}") as file:
            every = "".join(f"{first} {first} {count}\n" for first, _, count in map(str.split, file))
        try:
            _write(f"/proc/{child}/{name}", every)
        except PermissionError:
            _write(f"/proc/{child}/{name}", f"{own} {own} 1")


def _start_loopback() -> None:
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, _LOOPBACK_UP)
    with suppress(OSError):  # No command has the capability for a low port, and here none is needed.
        _write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")


def _write(path: str, text: str) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(text.encode())
