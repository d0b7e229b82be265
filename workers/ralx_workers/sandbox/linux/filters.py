"""Which system calls a confined process is refused: whatever would get around Landlock on this kernel.

A few wait for its broker instead. The forker, its children and confined workers run this.
"""

import os
from collections.abc import Iterator, Sequence
from errno import EACCES, EBUSY, ENOSYS, EOPNOTSUPP, EPERM
from stat import S_ISUID

from ralx_workers.sandbox.linux import landlock, seccomp, syscalls
from ralx_workers.sandbox.linux.base_rules import BaseRules, Duty
from ralx_workers.sandbox.linux.namespaces import CLONE_NEWUSER
from ralx_workers.sandbox.linux.seccomp import ALLOW, NOTIFY, Rule

TIOCSPGRP, TIOCGPTPEER = 0x5410, 0x5441
_TIOCSTI, _TIOCLINUX, _TIOCSETD = 0x5412, 0x541C, 0x5423
_PR_SET_DUMPABLE = 4
_FIOSETOWN, _SIOCSPGRP, _F_SETOWN, _F_SETOWN_EX = 0x8901, 0x8902, 8, 15
_FS_IOC_SETFLAGS, _FS_IOC_FSSETXATTR = 0x40086602, 0x401C5820
_AF_UNIX, _SOCK_STREAM, _SOCK_SEQPACKET, _SOCK_TYPE = 1, 1, 5, 0xF
_PRIVATE_FAMILIES = (_AF_UNIX, 2, 10, 16, 38)
"""Unix, IPv4, IPv6, netlink and the kernel's ciphers. Others, such as vsock, lead out of any namespace."""
_MODE_ARGUMENTS = {"chmod": 1, "fchmod": 1, "fchmodat": 2, "fchmodat2": 2}
_OWNERS_AND_TIMES = ("chown", "fchown", "lchown", "fchownat", "utime", "utimes", "futimesat", "utimensat")
METADATA_CALLS = (*_MODE_ARGUMENTS, *_OWNERS_AND_TIMES)
_ATTRIBUTES = (
    *("setxattr", "lsetxattr", "fsetxattr", "setxattrat", "file_setattr"),
    *("removexattr", "lremovexattr", "fremovexattr", "removexattrat"),
)


def program(base_rules: BaseRules, abi: int, guarded: tuple[int, ...], duties: Sequence[Duty] = ()) -> bytes:
    offline, files = base_rules.offline, base_rules.files
    rules = [*_truncation()] if files and abi < landlock.TRUNCATE_ABI else []
    if base_rules.network:
        rules.append(Rule("socket", EACCES, 0, _PRIVATE_FAMILIES, unless=True))
    if duties:
        rules += _brokered(duties, abi, guarded)
    rules += _always()
    if files:
        rules += _metadata(base_rules.writes)
    if offline or ((files or base_rules.sockets is not None) and abi < landlock.UNIX_ABI):
        rules += _sockets(offline)
    if abi < landlock.SCOPE_ABI:
        rules += _signals(guarded)
    elif guarded:
        rules += _signals_to_forker(*guarded)
    return seccomp.assemble(rules)


def _brokered(duties: Sequence[Duty], abi: int, guarded: tuple[int, ...]) -> Iterator[Rule]:
    """These go before the refusals that they replace. A call that waits is slow, so few are picked."""
    # Once the broker has gone, a command could otherwise add a listener of its own and let its calls through.
    yield Rule("seccomp", EBUSY, 1, (seccomp.NEW_LISTENER,), seccomp.NEW_LISTENER)
    if "terminals" in duties:
        yield Rule("ioctl", NOTIFY, 1, (TIOCGPTPEER,))
        yield from _opening_with(os.O_NOCTTY)
    if "job_control" in duties:
        yield Rule("ioctl", NOTIFY, 1, (TIOCSPGRP,))
    if "shared_memory" in duties:
        # glibc and musl make a semaphore under a temporary name, link it, and remove that name.
        yield from (*_opening_with(os.O_EXCL), *_opening_with(os.O_NOFOLLOW))
        for name in ("link", "unlink"):
            has_call = syscalls.number(name) is not None
            yield Rule(name, NOTIFY) if has_call else Rule(f"{name}at", NOTIFY, 0, (syscalls.AT_FDCWD,))
    if "sockets" in duties:
        yield Rule("connect", NOTIFY)
    if "sockets" in duties and abi < landlock.UNIX_ABI:
        yield Rule("socket", ALLOW, 1, (_SOCK_STREAM, _SOCK_SEQPACKET), _SOCK_TYPE)
        # A program that hid its memory from the broker could make no connection at all. This does nothing.
        yield Rule("prctl", 0, 0, (_PR_SET_DUMPABLE,))
    if "group_signals" in duties:
        yield Rule("kill", NOTIFY, 0, (0,))
        if groups := tuple(-target for target in guarded if target < 0):
            yield Rule("setpgid", EPERM, 1, groups)
    if "metadata" in duties:
        yield from (Rule(name, NOTIFY) for name in METADATA_CALLS)


def _opening_with(flag: int) -> Iterator[Rule]:
    for name, at in (("open", 1), ("openat", 2)):
        yield Rule(name, NOTIFY, at, (os.O_RDWR | flag,), os.O_ACCMODE | flag)


def _always() -> Iterator[Rule]:
    # A filter cannot see what these two are asked to do. ENOSYS sends their users to the older calls.
    yield from (Rule(name, ENOSYS) for name in ("io_uring_setup", "clone3"))
    yield from (Rule(name) for name in ("add_key", "request_key", "keyctl", "setns", "open_by_handle_at"))
    yield from (Rule(name) for name in ("bpf", "perf_event_open", "userfaultfd"))
    # A user namespace would give the capabilities back.
    yield from (Rule(name, EPERM, 0, (CLONE_NEWUSER,), CLONE_NEWUSER) for name in ("clone", "unshare"))
    # These type into the terminal, or take it from ralx, which would then stop at its next read.
    yield Rule("ioctl", EPERM, 1, (_TIOCSTI, _TIOCLINUX, TIOCSPGRP, _TIOCSETD))
    # Lowering another process's CPU limit kills it.
    yield Rule("prlimit64", EPERM, 0, (0,), unless=True)


def _metadata(writes: bool) -> Iterator[Rule]:
    """Landlock checks none of these. Compilers and git need modes and times wherever they write."""
    yield from (Rule(name, EOPNOTSUPP) for name in _ATTRIBUTES)
    yield Rule("ioctl", EOPNOTSUPP, 1, (_FS_IOC_SETFLAGS, _FS_IOC_FSSETXATTR))
    if writes:
        yield from (Rule(name, EPERM, at, (S_ISUID,), S_ISUID) for name, at in _MODE_ARGUMENTS.items())
    else:
        yield from (Rule(name) for name in METADATA_CALLS)


def _truncation() -> Iterator[Rule]:
    """Leave only the ways that open the file for writing, which every ABI checks."""
    mask = os.O_TRUNC | os.O_ACCMODE
    yield Rule("truncate", EACCES)
    yield Rule("openat2", ENOSYS)
    yield Rule("open", EACCES, 1, (os.O_TRUNC | os.O_RDONLY, mask), mask)
    yield Rule("openat", EACCES, 2, (os.O_TRUNC | os.O_RDONLY, mask), mask)


def _sockets(offline: bool) -> Iterator[Rule]:
    """A datagram pair can send to any address, and a connected pair only to its other end."""
    yield Rule("socket", EACCES) if offline else Rule("socket", EACCES, 0, (_AF_UNIX,))
    yield Rule("socketpair", EACCES, 0, (_AF_UNIX,), unless=True)
    yield Rule("socketpair", EACCES, 1, (_SOCK_STREAM, _SOCK_SEQPACKET), _SOCK_TYPE, unless=True)


def _signals(guarded: tuple[int, ...]) -> Iterator[Rule]:
    """A filter cannot tell a child from another process, so it refuses the given targets and broadcasts."""
    yield Rule("kill", EPERM, 0, (0, -1, *guarded))
    for name in ("tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo"):
        yield Rule(name, EPERM, 0, guarded)
    yield Rule("pidfd_send_signal", ENOSYS)
    yield Rule("fcntl", EPERM, 1, (_F_SETOWN, _F_SETOWN_EX))
    yield Rule("ioctl", EPERM, 1, (_FIOSETOWN, _SIOCSPGRP))


def _signals_to_forker(forker: int) -> Iterator[Rule]:
    """Landlock lets commands signal all in the domain that they share, and their forker is in it."""
    yield Rule("kill", EPERM, 0, (-1, forker, -forker))
    for name in ("tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo", "pidfd_open"):
        yield Rule(name, EPERM, 0, (forker,))
