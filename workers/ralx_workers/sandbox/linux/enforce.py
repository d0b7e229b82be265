"""Confining a process to a grant, permanently. Either all of it is enforced, or `Unenforceable` is raised.

The forker, its children and confined workers run this.
"""

import fcntl
import os
import resource
import stat
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from ralx_workers.sandbox import executables, trees
from ralx_workers.sandbox.linux import filters, landlock, namespaces, seccomp
from ralx_workers.sandbox.linux.base_rules import BaseRules, base_rules_of
from ralx_workers.sandbox.policy import Grant, Unenforceable
from ralx_workers.system import Unsupported, call_libc, require_own_proc, require_proc

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx")
_PR_SET_NO_NEW_PRIVS, _CLOSE_RANGE = 38, 436
_CAPABILITIES_OF_SELF, _NO_CAPABILITIES = struct.pack("Ii", 0x20080522, 0), bytes(24)
_GENERATIONS = 8


def confine(grant: Grant, *, keep: Iterable[int] = (), again: bool = False) -> None:
    """Confine this process, which must have one thread, and close every descriptor but 0-2 and `keep`.

    `again` says that it is confined already, and so can mount nothing.
    After `Unenforceable` the process is partly confined, and should only report that and exit.
    """
    with _or_unenforceable():
        require_proc()
    if len(os.listdir("/proc/self/task")) > 1:
        raise Unenforceable("a process with several threads cannot be confined: confine it before they start")
    files = trees.fold(grant)
    if again and files and files.masked:
        raise Unenforceable(
            f"a confined callable cannot add a `deny` inside an allowed tree ({files.masked[0]}): "
            "put it in the outermost spawn's capabilities, or allow only the folders beside it"
        )
    apply_base_rules(base_rules_of(grant, files))
    Confinement(grant, files).enter(keep)


def apply_base_rules(base_rules: BaseRules) -> None:
    """Apply the rules that forks inherit. Installing a filter costs about as much as running a program."""
    with _or_unenforceable():
        require_proc()
        abi = landlock.abi()
        program = filters.program(base_rules, abi, _ancestry() if abi < landlock.SCOPE_ABI else ())
        if base_rules.masks:
            namespaces.gain_right_to_mount()
        # Without new privileges, not even root regains a capability by running a program.
        call_libc("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        seccomp.install(program)


class Confinement:
    """The rules that name paths. One process prepares them, and it or a fork of it enters them."""

    def __init__(
        self,
        grant: Grant,
        files: trees.Trees | None,
        program: str | None = None,
        streams: Sequence[int] = (0, 1, 2),
    ) -> None:
        self._masks = (files.masked, files.pinned) if files and files.masked else None
        self._needs_own_process = files is not None and not trees.inside("/proc", files.read + files.denied)
        with _or_unenforceable():
            programs = executables.runnable(grant, program)
            # Even with no rule on files, a domain keeps ptrace and /proc/PID/mem away from other processes.
            handled = landlock.MAKE_DEVICE | landlock.REFER | (0 if programs is None else landlock.EXECUTE)
            self._ruleset = landlock.Ruleset(
                handled if files is None else handled | landlock.READ | landlock.WRITE
            )
            try:
                for path in programs or ():
                    self._ruleset.allow(path, landlock.EXECUTE)
                if files is None:
                    self._ruleset.allow("/", landlock.REFER)
                else:
                    self._allow_files(files, streams)
            except BaseException:
                self.close()
                raise

    def _allow_files(self, files: trees.Trees, streams: Sequence[int]) -> None:
        for path in files.read:
            self._ruleset.allow(path, landlock.READ)
        for path in files.write:
            self._ruleset.allow(path, landlock.WRITE)
        for path in _DEVICES:
            if path == os.devnull or not trees.inside(path, files.denied):
                self._ruleset.allow(path, landlock.READ_OPEN | landlock.WRITE_FILE)
        for fd in streams:
            if rights := _reopening(fd):
                self._ruleset.allow_open(fd, rights)

    def enter(self, keep: Iterable[int] = ()) -> None:
        with _or_unenforceable():
            if self._masks:
                namespaces.hide(*self._masks)
            if self._needs_own_process:
                self._ruleset.allow_own_process()
            call_libc("capset", _CAPABILITIES_OF_SELF, _NO_CAPABILITIES)
            self._ruleset.enforce()
            close_all_but(keep)

    def close(self) -> None:
        """A process that does not call `enter` calls this."""
        os.close(self._ruleset.fd)


def close_all_but(keep: Iterable[int]) -> None:
    first = 3
    for fd in (*sorted(keep), 2**31):
        if first < fd:
            call_libc("syscall", _CLOSE_RANGE, first, fd - 1, 0)
        first = max(first, fd + 1)


def _reopening(fd: int) -> int:
    """The rights that a standard stream already carries, so that /dev/stdout and the like can be opened."""
    try:
        flags, mode = fcntl.fcntl(fd, fcntl.F_GETFL), os.fstat(fd).st_mode
    except OSError:
        return 0
    if flags & os.O_PATH or not (stat.S_ISREG(mode) or stat.S_ISCHR(mode)):
        return 0
    reads, writes = landlock.READ_OPEN, landlock.WRITE_OPEN
    return {os.O_RDONLY: reads, os.O_WRONLY: writes, os.O_RDWR: reads | writes}.get(flags & os.O_ACCMODE, 0)


def _ancestry() -> tuple[int, ...]:
    """The processes above this one, ralx's own among them, and their groups, as `kill` names them."""
    targets, pid = {os.getppid()}, os.getppid()
    with suppress(OSError):
        require_own_proc()
        for _ in range(_GENERATIONS):
            with open(f"/proc/{pid}/stat", "rb") as file:
                parent, group = map(int, file.read().rpartition(b")")[2].split()[1:3])
            targets |= {pid, -group}
            pid = parent
    return tuple(sorted(targets))


@contextmanager
def _or_unenforceable() -> Iterator[None]:
    try:
        yield
    except Unsupported as lack:
        raise Unenforceable(lack.strerror) from None
    except OSError as error:
        raise Unenforceable(
            f"the sandbox could not be set up ({error}): `ralx doctor` shows what this machine allows"
        ) from None
