"""The new content of a `>`. It has no name until complete, so no command sees it and no kill leaves it."""

import errno
import os
import stat
from contextlib import suppress

from ralx_workers import system


def temporary_name() -> str:
    return f".ralx-{os.urandom(8).hex()}.tmp"


class Replacement:
    """Write to `fd`, and `commit` to put that at `path`. The caller closes `fd`."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._old = _regular_file(path)
        try:
            self.fd = system.unnamed_file(os.path.dirname(path))
        except OSError as error:
            if error.errno != errno.EOPNOTSUPP:
                raise
            import tempfile

            with tempfile.TemporaryFile() as spool:
                self.fd = os.dup(spool.fileno())
        try:
            self._keep_mode(self.fd)
        except OSError:
            os.close(self.fd)
            raise

    def commit(self) -> None:
        """Linux cannot link a file over another, so a replacement has a name of its own between two calls."""
        os.fsync(self.fd)
        if self._old is None and self._link(self._path):
            return
        temporary = os.path.join(os.path.dirname(self._path), temporary_name())
        try:
            if not self._link(temporary):
                self._copy(temporary)
            os.rename(temporary, self._path)
        except BaseException:
            with suppress(OSError):
                os.unlink(temporary)
            raise

    def loss(self) -> str | None:
        """What to tell of a write that is not committed, unless it would have changed no content."""
        is_stale = (old := _regular_file(self._path)) is not None and old.st_size > 0
        state = "keeps its old content" if is_stale else "was not written"
        if os.fstat(self.fd).st_size:
            return f"{state}, and the output is discarded"
        return state if is_stale else None

    def _link(self, path: str) -> bool:
        try:
            system.name_file(self.fd, path)
        except OSError:  # The name is taken, or the content is on another file system.
            return False
        return True

    def _copy(self, path: str) -> None:
        with open(path, "xb", buffering=0) as copy:
            self._keep_mode(copy.fileno())
            done = 0
            while chunk := os.pread(self.fd, 2**20, done):
                done += copy.write(chunk)
            os.fsync(copy.fileno())

    def _keep_mode(self, fd: int) -> None:
        if (old := self._old) is not None:
            with suppress(PermissionError):
                os.fchmod(fd, stat.S_IMODE(old.st_mode))
                os.fchown(fd, old.st_uid, old.st_gid)
                os.fchmod(fd, stat.S_IMODE(old.st_mode))  # A change of owner clears set-id bits.


def _regular_file(path: str) -> os.stat_result | None:
    with suppress(OSError):
        if stat.S_ISREG((status := os.lstat(path)).st_mode):
            return status
    return None
