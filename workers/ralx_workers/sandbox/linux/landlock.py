"""Landlock: rulesets of rights on file trees, which also cut a process off from those outside its domain.

The forker, its children and confined workers run this.
"""

import errno
import os
import stat
import struct
from functools import cache

from ralx_workers.sandbox.policy import Unenforceable
from ralx_workers.system import call_libc

EXECUTE, WRITE_FILE, READ_FILE, READ_DIR = 1 << 0, 1 << 1, 1 << 2, 1 << 3
MAKE_DEVICE = 1 << 6 | 1 << 11
REFER, TRUNCATE, IOCTL_DEV, RESOLVE_UNIX = 1 << 13, 1 << 14, 1 << 15, 1 << 16
REMOVE = 1 << 4 | 1 << 5
_MAKE = 1 << 7 | 1 << 8 | 1 << 9 | 1 << 10 | 1 << 12

READ = READ_FILE | READ_DIR
WRITE = WRITE_FILE | REMOVE | _MAKE | REFER | TRUNCATE | IOCTL_DEV | RESOLVE_UNIX
READ_OPEN, WRITE_OPEN = READ_FILE | IOCTL_DEV, WRITE_FILE | TRUNCATE | IOCTL_DEV
"""What a descriptor that is open for reading, or for writing, can already do."""

REFER_ABI, TRUNCATE_ABI, IOCTL_ABI, SCOPE_ABI, UNIX_ABI = 2, 3, 5, 6, 9

_SINCE = {REFER: REFER_ABI, TRUNCATE: TRUNCATE_ABI, IOCTL_DEV: IOCTL_ABI, RESOLVE_UNIX: UNIX_ABI}
_OF_FILES = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEV | RESOLVE_UNIX
_SIGNALS_AND_ABSTRACT_SOCKETS = 0b11
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_VERSION, _PATH_BENEATH = 1, 1

_REMEDIES = {
    errno.ENOSYS: "it needs Linux 5.13 or later built with CONFIG_SECURITY_LANDLOCK, which gVisor is not",
    errno.EOPNOTSUPP: "it is switched off: add `landlock` to the kernel's `lsm=` boot parameter",
}


@cache
def abi() -> int:
    """The version in use. Tests lower it through ralx's own environment, which no script can change."""
    try:
        version = call_libc("syscall", _CREATE_RULESET, None, 0, _VERSION)
        version = min(version, int(os.environ.get("_RALX_LANDLOCK_ABI", version)))
        if version < 1:
            raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    except OSError as error:
        remedy = _REMEDIES.get(error.errno or 0, "allow the landlock_* calls in the container's profile")
        raise Unenforceable(f"Landlock is not available ({remedy})") from None
    return version


class Ruleset:
    """Refuses the `handled` rights wherever they are not allowed.

    Rights that this ABI lacks are left out: `filters` refuses the calls that they would have checked.
    """

    def __init__(self, handled: int, *, is_scoped: bool = False) -> None:
        """With `is_scoped`, no signal or abstract socket leads out of the domain."""
        self._handled = handled & ~sum(right for right, since in _SINCE.items() if abi() < since)
        scoped = _SIGNALS_AND_ABSTRACT_SOCKETS if is_scoped and abi() >= SCOPE_ABI else 0
        attributes = struct.pack("QQQ", self._handled, 0, scoped)
        self.fd = call_libc("syscall", _CREATE_RULESET, attributes, len(attributes), 0)

    def allow(self, path: str, rights: int) -> None:
        """A resolved path that is missing, or has since become a link, is skipped."""
        try:
            fd = os.open(path, os.O_PATH)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.ENAMETOOLONG):
                return
            raise
        try:
            if os.readlink(f"/proc/self/fd/{fd}") == path:
                self.allow_open(fd, rights)
        finally:
            os.close(fd)

    def allow_own_process(self) -> None:
        """Let this process read its /proc/self. Those of its children are other folders."""
        fd = os.open("/proc/self", os.O_PATH)
        call_libc("syscall", _ADD_RULE, self.fd, _PATH_BENEATH, struct.pack("=Qi", READ, fd), 0)
        os.close(fd)

    def allow_open(self, fd: int, rights: int) -> None:
        rights &= self._handled if stat.S_ISDIR(os.fstat(fd).st_mode) else self._handled & _OF_FILES
        try:
            if rights:
                call_libc("syscall", _ADD_RULE, self.fd, _PATH_BENEATH, struct.pack("=Qi", rights, fd), 0)
        except OSError as error:
            if error.errno != errno.EBADFD:  # Pipes and memfds, which Landlock never refuses.
                raise

    def enforce(self) -> None:
        try:
            call_libc("syscall", _RESTRICT_SELF, self.fd, 0)
        except OSError as error:
            if error.errno == errno.E2BIG:
                raise Unenforceable("Landlock nests only 16 deep: start ralx in fewer sandboxes") from None
            raise
