"""The link that tells a shell's hook whether a session needs attention. The server uses this.

It dangles exactly when the session does. It leads through one of the server's descriptors, so it dangles
once the server is dead, and the server flips it by changing that descriptor, which needs no disk.
The server must stay dumpable, or its user cannot look into `/proc/PID/fd`.
"""

import os
from contextlib import suppress
from zlib import crc32


class StatusLink:
    def __init__(self, path: str) -> None:
        self._path = path
        self._folder = os.open(os.path.dirname(path), os.O_RDONLY | os.O_DIRECTORY)
        self._nothing = os.open(os.devnull, os.O_PATH)
        self._switch = os.dup(self._nothing)
        # No other session has a file of this name, so its server cannot stand in for ours after a reboot.
        self._anchor = f"anchor-{os.fstat(self._folder).st_ino:x}-{crc32(os.fsencode(path)):x}"
        self._target = f"/proc/{os.readlink('/proc/self')}/fd/{self._switch}/{self._anchor}"
        self._shown: bool | None = None

    def show(self, is_due: bool) -> None:
        """If the link cannot be made, the next call tries again."""
        if is_due == self._shown:
            return
        self._shown = None
        with suppress(OSError):
            os.dup2(self._nothing if is_due else self._folder, self._switch, inheritable=False)
            if not self._is_in_place():
                self._make()
            self._shown = is_due

    def close(self, is_due: bool) -> None:
        if is_due:
            self.show(True)
        else:
            with suppress(OSError):  # If the folder was removed, the path may be another session's by now.
                os.unlink(os.path.basename(self._path), dir_fd=self._folder)
        for fd in (self._switch, self._nothing, self._folder):
            os.close(fd)

    def _is_in_place(self) -> bool:
        try:
            return os.readlink(self._path) == self._target
        except OSError:
            return False

    def _make(self) -> None:
        new = self._path + ".new"
        with suppress(FileExistsError):
            os.close(os.open(self._anchor, os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self._folder))
        with suppress(FileNotFoundError):
            os.unlink(new)
        os.symlink(self._target, new)
        os.rename(new, self._path)
        os.fsync(self._folder)
