"""seccomp: rules that refuse system calls, compiled to a filter for x86-64 or aarch64.

The forker, its children and confined workers run this.
"""

import ctypes
import errno
import struct
from collections.abc import Iterable
from typing import NamedTuple

from ralx_workers.sandbox.linux import syscalls
from ralx_workers.sandbox.policy import Unenforceable
from ralx_workers.system import call_libc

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


def assemble(rules: Iterable[Rule]) -> bytes:
    """A call through a foreign ABI has other numbers, so it kills the process."""
    bodies: dict[int, list[bytes]] = {}
    for rule in rules:
        if (found := syscalls.number(rule.call)) is not None:
            bodies.setdefault(found, []).extend(_test(rule))
    program = [
        _instruction(_LOAD, _ARCHITECTURE_AT),
        _instruction(_IF_EQUAL, syscalls.architecture(), then=1),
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
    try:
        # With this flag, of Linux 5.19, no signal handler interrupts a call that the broker has begun.
        return syscalls.call("seccomp", _SET_MODE_FILTER, NEW_LISTENER | _WAIT_KILLABLE, _pointer_to(program))
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
    return syscalls.call("seccomp", _SET_MODE_FILTER, NEW_LISTENER, _pointer_to(program))


def _pointer_to(program: bytes) -> bytes:
    return struct.pack("HP", len(program) // 8, ctypes.cast(ctypes.c_char_p(program), ctypes.c_void_p).value)
