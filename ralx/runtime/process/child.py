"""Starting a program, through the C function that `subprocess` uses.

`Popen` adds some thirty Python calls to it, and a new worker has to copy pages for each of them. This is the
only module that knows the function's arguments, which are private to CPython.
"""

import fcntl
import os
import sys
from _posixsubprocess import fork_exec
from collections.abc import Mapping
from typing import Any

_NO_CHANGE_OF_USER = None, None, None, -1, None
"""gid, groups, uid, umask and preexec_fn."""
_ALLOW_VFORK = (True,) if sys.version_info < (3, 14) else ()
_fork_exec: Any = fork_exec


class Child:
    def __init__(
        self,
        path: str,
        argv: list[str],
        cwd: str,
        env: Mapping[str, str],
        streams: tuple[int | None, int, int],
        inherited: tuple[int, ...],
        group: int | None,
    ) -> None:
        """Every descriptor but `streams` and `inherited` is closed. An input of None is empty."""
        stdin, stdout, stderr = streams
        variables = os.fsencode("\0".join(map("=".join, env.items()))).split(b"\0") if env else []
        reader, writer = os.pipe()
        ours = [writer]
        try:
            try:
                if writer < 3:  # The program's own streams would take its place.
                    ours.append(writer := fcntl.fcntl(writer, fcntl.F_DUPFD_CLOEXEC, 3))
                if stdin is None:
                    ours.append(stdin := os.open(os.devnull, os.O_RDWR))
                self.pid: int = _fork_exec(
                    *(argv, (os.fsencode(path),), True, tuple(sorted((*inherited, writer))), cwd, variables),
                    *(stdin, -1, -1, stdout, -1, stderr, reader, writer),
                    *(True, False, -1 if group is None else group, *_NO_CHANGE_OF_USER, *_ALLOW_VFORK),
                )
            finally:
                for fd in ours:
                    os.close(fd)
            report = b""
            while part := os.read(reader, 256):
                report += part
        finally:
            os.close(reader)
        if report:
            self.wait()
            _, number, step = report.split(b":", 2)
            raise OSError(code := int(number, 16), os.strerror(code), cwd if step else path)

    def wait(self) -> int:
        """Its exit status, or minus the signal that killed it."""
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
