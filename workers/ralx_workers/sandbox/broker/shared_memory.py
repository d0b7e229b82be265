"""Names in /dev/shm for commands that cannot have a /dev/shm of their own. The broker runs this.

Each name stands for a memfd, so nothing in the real folder changes. Any other call is left to Landlock.
"""

import errno
import os

from ralx_workers.sandbox.broker.call import Answer, Call, failure
from ralx_workers.sandbox.broker.descriptors import are_too_many, hold, release
from ralx_workers.sandbox.trees import SHARED_MEMORY
from ralx_workers.system import SYS_MEMFD_CREATE, call_libc, descriptor_path

_MFD_CLOEXEC, _NAME_MAX = 1, 255


class SharedMemory:
    def __init__(self) -> None:
        self._files: dict[str, int] = {}

    def open(self, call: Call) -> Answer:
        first = int(call.name == "openat")
        flags, mode = call.integer(first + 1), call.integer(first + 2)
        if (path := _shared(call, first)) is None:
            return None
        call.confirm()
        if path in self._files:
            if flags & os.O_CREAT and flags & os.O_EXCL:
                raise failure(errno.EEXIST)
            return call.give(_reopen(call, self._files[path], flags), flags)
        if not flags & os.O_CREAT or os.path.lexists(path):
            return None
        self._check_new(path)
        file = call.keep(call_libc("syscall", SYS_MEMFD_CREATE, b"ralx-shm", _MFD_CLOEXEC))
        opened = _reopen(call, file, flags)
        os.fchmod(file, mode & 0o777 & ~int(call.status[b"Umask"], 8))
        self._files[path] = hold(os.dup(file))
        try:
            return call.give(opened, flags)
        except OSError:
            release(self._files.pop(path))
            raise

    def link(self, call: Call) -> Answer:
        old_at, new_at = (0, 1) if call.name == "link" else (1, 3)
        if (old := self._known(call, old_at)) is None:
            return None
        if (new := _shared(call, new_at)) is None:
            raise failure(errno.EXDEV)
        call.confirm()
        if new in self._files or os.path.lexists(new):
            raise failure(errno.EEXIST)
        self._check_new(new)
        self._files[new] = hold(os.dup(self._files[old]))
        return 0

    def unlink(self, call: Call) -> Answer:
        if (path := self._known(call, int(call.name == "unlinkat"))) is None:
            return None
        call.confirm()
        release(self._files.pop(path))
        return 0

    def close(self) -> None:
        while self._files:
            release(self._files.popitem()[1])

    def _known(self, call: Call, index: int) -> str | None:
        path = _shared(call, index) if self._files else None
        return path if path in self._files else None

    def _check_new(self, path: str) -> None:
        if len(os.fsencode(os.path.basename(path))) > _NAME_MAX:
            raise failure(errno.ENAMETOOLONG)
        if are_too_many():
            raise failure(errno.ENOSPC)


def _shared(call: Call, index: int) -> str | None:
    """An argument's path, if it can be read and lies directly in /dev/shm."""
    try:
        folder, name = os.path.split(call.path(index))
    except OSError:
        return None
    return f"{folder}/{name}" if folder == SHARED_MEMORY and name not in ("", ".", "..") else None


def _reopen(call: Call, file: int, flags: int) -> int:
    """Each `open` has its own offset and locks. Without `O_NONBLOCK`, a command's lease would block this."""
    return call.open(descriptor_path(file), os.O_RDWR | os.O_NONBLOCK | flags & os.O_TRUNC)
