"""Where a named session keeps its files, and the checks that they are the user's alone. Server and client."""

import os
import stat
from contextlib import AbstractContextManager, suppress

from ralx_workers.port import Refused
from ralx_workers.system import closing_fd

_LONGEST_NAME = 255
"""In bytes, as for any file."""


class SessionFolder:
    def __init__(self, path: str) -> None:
        self.path = path
        self.name = os.path.basename(path)
        self.journal = f"{path}/journal.db"
        self.logs = f"{path}/logs"
        self.status = f"{path}/status"
        self.socket = f"{path}/socket"
        self.errors = f"{path}/server.err"
        """The server's stderr."""

    @classmethod
    def named(cls, name: str) -> "SessionFolder":
        """This touches no file."""
        if fault := _fault_in(name):
            shown = repr(name) if len(name) <= 40 else f"{name[:40]!r}…"
            raise Refused(f"{shown} cannot name a session: {fault}")
        return cls(f"{_parent()}/{name}")

    @classmethod
    def all(cls) -> list["SessionFolder"]:
        parent = _parent()
        try:
            names = sorted(os.listdir(parent))
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise Refused(f"cannot list the sessions in {parent}: {error.strerror}") from None
        folders = (cls(f"{parent}/{name}") for name in names if not _fault_in(name))
        return [folder for folder in folders if folder.exists()]

    def network(self) -> str:
        """The name of its private network, which is the same for the server and for every front end."""
        return os.fsencode(os.path.realpath(self.path)).hex()

    def exists(self) -> bool:
        return os.path.isdir(self.path)

    def needs_attention(self) -> bool:
        """Whether something is due, or a server has died. The shells' hooks make the same test."""
        return os.path.islink(self.status) and not os.path.exists(self.status)

    def opened(self) -> AbstractContextManager[int]:
        """Lend a descriptor of the folder. It is made if it is missing, and refused if it is unsafe."""
        try:
            _make(self.path)
            # Whoever can write the parent can put another folder in this one's place.
            os.close(self._open_private(os.path.dirname(self.path), 0))
            return closing_fd(self._open_private(self.path, os.O_NOFOLLOW))
        except OSError as error:
            raise self._refusal(f"{error.filename or self.path}: {error.strerror}") from None

    def _open_private(self, path: str, flags: int) -> int:
        fd = os.open(path, os.O_PATH | flags)
        try:
            found = os.fstat(fd)
            if stat.S_ISLNK(found.st_mode):
                raise self._refusal(f"{path} is a symbolic link; remove it, or set XDG_STATE_HOME")
            if not stat.S_ISDIR(found.st_mode):
                raise self._refusal(f"{path} is not a folder; remove it, or set XDG_STATE_HOME")
            if found.st_uid != os.geteuid():
                raise self._refusal(
                    f"{path} belongs to another user (uid {found.st_uid}); "
                    "set XDG_STATE_HOME to a folder of your own"
                )
            if found.st_mode & 0o777 != 0o700:
                os.chmod(path, 0o700)
        except BaseException:
            os.close(fd)
            raise
        return fd

    def _refusal(self, why: str) -> Refused:
        return Refused(f"cannot use the session '{self.name}': {why}")


def socket_address(folder: int) -> str:
    """The socket's path by way of its folder's descriptor, since an address has room for only 108 bytes."""
    return f"/proc/self/fd/{folder}/socket"


def open_private(path: str, flags: int, folder: int | None = None) -> int:
    """Open or create a file that is the user's alone, whatever the umask. It follows no link."""
    fd = os.open(path, flags | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=folder)
    with suppress(OSError):  # Some file systems have no modes.
        os.fchmod(fd, 0o600)
    return fd


def _fault_in(name: str) -> str | None:
    if not name:
        return "it is empty"
    if "/" in name or name in (".", ".."):
        return "it could lead out of the sessions' folder; use a name such as 'work', with no '/'"
    if not name.isprintable():
        return "it has a control character, or another that cannot be shown"
    if len(name.encode()) > _LONGEST_NAME:
        return f"it is longer than {_LONGEST_NAME} bytes"
    return None


def _parent() -> str:
    state = os.environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(state):  # The XDG specification has a relative path ignored.
        home = os.environ.get("HOME") or os.path.expanduser("~")
        if not os.path.isabs(home):
            raise Refused("there is no home folder to keep sessions in: set HOME or XDG_STATE_HOME")
        state = os.path.join(home, ".local/state")
    return os.path.join(state, "ralx/sessions")


def _make(path: str) -> None:
    """`os.makedirs` would leave the modes of the parents to the umask."""
    if not os.path.lexists(path):
        _make(os.path.dirname(path))
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)
            os.chmod(path, 0o700)
