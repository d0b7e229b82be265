"""seccomp: rules that refuse system calls, compiled to a filter for x86-64 or aarch64.

The forker, its children and confined workers run this.
"""

import ctypes
import errno
import os
import struct
import sys
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from ralx_workers.sandbox.policy import Unenforceable
from ralx_workers.system import call_libc

_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}

# fmt: off
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "add_key": (248, 217), "bpf": (321, 280), "chmod": (90, None), "chown": (92, None), "clone": (56, 220),
    "clone3": (435, 435), "fchmod": (91, 52), "fchmodat": (268, 53), "fchmodat2": (452, 452),
    "fchown": (93, 55), "fchownat": (260, 54), "fcntl": (72, 25), "file_setattr": (469, 469),
    "fremovexattr": (199, 16), "fsetxattr": (190, 7), "futimesat": (261, None), "io_uring_setup": (425, 425),
    "ioctl": (16, 29), "keyctl": (250, 219), "kill": (62, 129), "lchown": (94, None),
    "lremovexattr": (198, 15), "lsetxattr": (189, 6), "open": (2, None), "open_by_handle_at": (304, 265),
    "openat": (257, 56), "openat2": (437, 437), "perf_event_open": (298, 241),
    "pidfd_open": (434, 434),
    "pidfd_send_signal": (424, 424), "prlimit64": (302, 261), "removexattr": (197, 14),
    "removexattrat": (466, 466), "request_key": (249, 218), "rt_sigqueueinfo": (129, 138),
    "rt_sigaction": (13, 134),
    "rt_tgsigqueueinfo": (297, 240), "setns": (308, 268), "setxattr": (188, 5), "setxattrat": (463, 463),
    "socket": (41, 198), "socketpair": (53, 199), "tgkill": (234, 131), "tkill": (200, 130),
    "truncate": (76, 45), "unshare": (272, 97), "userfaultfd": (323, 282), "utime": (132, None),
    "utimensat": (280, 88), "utimes": (235, None),
    "connect": (42, 203), "link": (86, None), "linkat": (265, 37), "prctl": (157, 167), "seccomp": (317, 277),
    "pidfd_getfd": (438, 438), "setpgid": (109, 154), "unlink": (87, None), "unlinkat": (263, 35),
}
# fmt: on

_LOAD, _AND, _JUMP, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x05, 0x15, 0x35, 0x06
_ERRNO, _KILL = 0x00050000, 0x80000000
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_X32, _WORD = 0x40000000, 0xFFFFFFFF
_PR_SET_SECCOMP, _MODE_FILTER = 22, 2
_SET_MODE_FILTER, _WAIT_KILLABLE = 1, 1 << 5
_LEAF = 3

ALLOW, NOTIFY = 0x7FFF0000, 0x7FC00000
"""In place of a rule's error: let the call through, or ask the broker."""
NEW_LISTENER = 1 << 3


class Rule(NamedTuple):
    """Refuse a call: always, or when the low 32 bits of an argument, under `mask`, are among `values`.

    The first rule that matches decides.
    """

    call: str
    error: int = errno.EPERM
    argument: int | None = None
    values: tuple[int, ...] = ()
    mask: int = _WORD
    unless: bool = False
    """Refuse when they are not among them."""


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


def assemble(rules: Iterable[Rule]) -> bytes:
    """A call through a foreign ABI has other numbers, so it kills the process."""
    bodies: dict[int, list[bytes]] = {}
    for rule in rules:
        if (found := number(rule.call)) is not None:
            bodies.setdefault(found, []).extend(_test(rule))
    program = [
        _instruction(_LOAD, _ARCHITECTURE_AT),
        _instruction(_IF_EQUAL, _ARCHITECTURES[_machine()], then=1),
        _instruction(_RETURN, _KILL),
        _instruction(_LOAD, _NUMBER_AT),
        _instruction(_IF_AT_LEAST, _X32, otherwise=1),
        _instruction(_RETURN, _ERRNO | errno.ENOSYS),
        *_search(sorted(bodies.items())),
    ]
    return b"".join(program)


def _search(bodies: list[tuple[int, list[bytes]]]) -> list[bytes]:
    """A binary search, because the kernel runs a new filter on every call number as it installs it."""
    if len(bodies) > _LEAF:
        half = len(bodies) // 2
        low = _search(bodies[:half])
        over = [_instruction(_IF_AT_LEAST, bodies[half][0], otherwise=1), _instruction(_JUMP, len(low))]
        return [*over, *low, *_search(bodies[half:])]
    allow, program = _instruction(_RETURN, ALLOW), []
    for found, body in bodies:
        program += [_instruction(_IF_EQUAL, found, otherwise=len(body) + 1), *body, allow]
    return [*program, allow]


def _test(rule: Rule) -> list[bytes]:
    refuse = _instruction(_RETURN, rule.error if rule.error in (ALLOW, NOTIFY) else _ERRNO | rule.error)
    if rule.argument is None:
        return [refuse]
    program = [_instruction(_LOAD, _ARGUMENTS_AT + 8 * rule.argument)]
    if rule.mask != _WORD:
        program.append(_instruction(_AND, rule.mask))
    for left, value in zip(reversed(range(len(rule.values))), rule.values, strict=True):
        if rule.unless:
            program.append(_instruction(_IF_EQUAL, value, then=left + 1))
        else:
            program.append(_instruction(_IF_EQUAL, value, then=left, otherwise=0 if left else 1))
    return [*program, refuse]


def _instruction(code: int, operand: int, then: int = 0, otherwise: int = 0) -> bytes:
    return struct.pack("HBBI", code, then, otherwise, operand & _WORD)


def install(program: bytes) -> None:
    try:
        call_libc("prctl", _PR_SET_SECCOMP, _MODE_FILTER, _pointer_to(program), 0, 0)
    except OSError as error:
        raise Unenforceable(
            f"seccomp filters are not available ({error.strerror}): use a kernel with CONFIG_SECCOMP_FILTER"
        ) from None


def install_with_listener(program: bytes) -> int:
    """The descriptor on which `NOTIFY` calls arrive. After an `OSError`, nothing is installed."""
    call = "syscall", number("seccomp") or 0, _SET_MODE_FILTER
    try:
        # With this flag, of Linux 5.19, no signal handler interrupts a call that the broker has begun.
        return call_libc(*call, NEW_LISTENER | _WAIT_KILLABLE, _pointer_to(program))
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
    return call_libc(*call, NEW_LISTENER, _pointer_to(program))


def _pointer_to(program: bytes) -> bytes:
    return struct.pack("HP", len(program) // 8, ctypes.cast(ctypes.c_char_p(program), ctypes.c_void_p).value)
