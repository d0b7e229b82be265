"""The numbers of system calls on x86-64 and aarch64. The forker, the broker and confined workers use this."""

import os
import sys
from functools import cache

from ralx_workers.sandbox.policy import Unenforceable
from ralx_workers.system import call_libc

AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH = -100, 0x100, 0x1000

_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}

# fmt: off
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "add_key": (248, 217), "bpf": (321, 280), "chmod": (90, None), "chown": (92, None), "clone": (56, 220),
    "clone3": (435, 435), "connect": (42, 203), "fchmod": (91, 52), "fchmodat": (268, 53),
    "fchmodat2": (452, 452), "fchown": (93, 55), "fchownat": (260, 54), "fcntl": (72, 25),
    "file_setattr": (469, 469), "fremovexattr": (199, 16), "fsetxattr": (190, 7), "futimesat": (261, None),
    "io_uring_setup": (425, 425), "ioctl": (16, 29), "keyctl": (250, 219), "kill": (62, 129),
    "lchown": (94, None), "link": (86, None), "linkat": (265, 37), "lremovexattr": (198, 15),
    "lsetxattr": (189, 6), "open": (2, None), "open_by_handle_at": (304, 265), "openat": (257, 56),
    "openat2": (437, 437), "perf_event_open": (298, 241), "pidfd_getfd": (438, 438), "pidfd_open": (434, 434),
    "pidfd_send_signal": (424, 424), "prctl": (157, 167), "prlimit64": (302, 261), "removexattr": (197, 14),
    "removexattrat": (466, 466), "request_key": (249, 218), "rt_sigaction": (13, 134),
    "rt_sigqueueinfo": (129, 138), "rt_tgsigqueueinfo": (297, 240), "seccomp": (317, 277),
    "setns": (308, 268), "setpgid": (109, 154), "setxattr": (188, 5), "setxattrat": (463, 463),
    "socket": (41, 198), "socketpair": (53, 199), "tgkill": (234, 131), "tkill": (200, 130),
    "truncate": (76, 45), "unlink": (87, None), "unlinkat": (263, 35), "unshare": (272, 97),
    "userfaultfd": (323, 282), "utime": (132, None), "utimensat": (280, 88), "utimes": (235, None),
}
# fmt: on


@cache
def _machine() -> str:
    machine = os.uname().machine
    if machine not in _ARCHITECTURES or sys.maxsize < 2**32:
        raise Unenforceable(f"the sandbox needs a 64-bit Python on x86-64 or aarch64, and this is {machine}")
    return machine


@cache
def name(call: int) -> str:
    return next(name for name in _NUMBERS if number(name) == call)


def number(name: str) -> int | None:
    """None for a call that this architecture does not have."""
    return _NUMBERS[name][list(_ARCHITECTURES).index(_machine())]


def architecture() -> int:
    """As a seccomp filter sees it."""
    return _ARCHITECTURES[_machine()]


def call(name: str, *args: object) -> int:
    """Make a call that both architectures have."""
    return call_libc("syscall", number(name), *args)
