"""The rules of one command or callable: Landlock's rights on files and programs, and no capabilities.

They come after the base rules. The forker, its children and confined workers run this.
"""

import fcntl
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from ralx_workers.sandbox import executables
from ralx_workers.sandbox.linux import capabilities, carving, landlock, mounts
from ralx_workers.sandbox.linux.base_rules import Abilities
from ralx_workers.sandbox.paths import inside, outside
from ralx_workers.sandbox.policy import Grant, Unenforceable
from ralx_workers.sandbox.trees import TERMINALS, Trees
from ralx_workers.system import Unsupported, close_all_but

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx")


class Confinement:
    """One process prepares it, and that process or a fork of it enters it."""

    def __init__(
        self,
        grant: Grant,
        files: Trees,
        abilities: Abilities,
        program: str | None = None,
        streams: Sequence[int] = (0, 1, 2),
        *,
        is_scoped: bool = False,
    ) -> None:
        has_exceptions = abilities.has_mounts and (files.mounts.masked or files.mounts.read_only)
        self._mounts = files.mounts if has_exceptions else None
        self._needs_own_process = not inside("/proc", files.read + files.denied)
        with or_unenforceable():
            # With this one, root passes a file's mode. Landlock still decides, and no mode changes.
            kept = capabilities.DAC_OVERRIDE if files.has_tools and not os.geteuid() else 0
            self._capabilities = capabilities.keeping(kept)
            self._needs_domain = _needs_domain(grant, abilities)
            self._carved = _carved(files, abilities)
            programs = executables.runnable(grant, program)
            handled = landlock.MAKE_DEVICE | landlock.REFER | (0 if programs is None else landlock.EXECUTE)
            handled |= landlock.READ | landlock.WRITE if files.is_limited else 0
            self._ruleset = landlock.Ruleset(handled, is_scoped=is_scoped)
            try:
                for path in programs or ():
                    self._ruleset.allow(path, landlock.EXECUTE)
                for path, rights in _rights_on_files(files, abilities):
                    self._ruleset.allow(path, rights)
                if files.is_limited or self._carved:
                    self._allow_reopening(streams)
            except BaseException:
                self.close()
                raise

    def _allow_reopening(self, streams: Sequence[int]) -> None:
        for fd in streams:
            if rights := _reopening(fd):
                for ruleset in filter(None, (self._ruleset, self._carved)):
                    ruleset.allow_open(fd, rights)

    def enter(self, keep: Iterable[int]) -> None:
        with or_unenforceable():
            if self._mounts:
                if inside(cwd := os.getcwd(), self._mounts.masked):
                    raise Unenforceable(
                        f"the working directory {cwd} is denied: run the command from another"
                    )
                for fd in range(3):
                    mounts.bring_in(fd, self._mounts)
            if self._needs_own_process:
                self._ruleset.allow_own_process()
            capabilities.change_to(self._capabilities)
            if self._carved:
                self._carved.enforce()
            if self._needs_domain:
                self._ruleset.enforce()
            close_all_but(keep)

    def close(self) -> None:
        """A process that does not call `enter` calls this."""
        os.close(self._ruleset.fd)


def _needs_domain(grant: Grant, abilities: Abilities) -> bool:
    """Even with no rule on files, a domain keeps ptrace and /proc/PID/mem away from other processes.

    At ABI 1 it also refuses renames between folders, so a user namespace does the job instead.
    """
    return (
        landlock.abi() >= landlock.REFER_ABI
        or not abilities.has_mounts
        or any(layer.fs or layer.exec or layer.guards_sockets for layer in grant)
    )


def _rights_on_files(files: Trees, abilities: Abilities) -> Iterator[tuple[str, int]]:
    if not files.is_limited:
        yield "/", landlock.REFER
        return
    for path in files.read:
        yield path, landlock.READ
    for path in files.write + (files.git if abilities.has_mounts else []):
        yield path, landlock.WRITE
    for path in abilities.private:
        yield path, landlock.READ | landlock.WRITE
    for path in _DEVICES:
        if path == os.devnull or not inside(path, files.denied):
            yield path, landlock.READ_OPEN | landlock.WRITE_FILE


def _carved(files: Trees, abilities: Abilities) -> landlock.Ruleset | None:
    """It hides what must not be read, and is under no mask: secrets, and the user's other terminals."""
    masked = files.write + files.git if abilities.has_mounts else []
    hidden = outside(files.secrets, masked)
    if files.hides_terminals:
        hidden += carving.consoles() + ([] if TERMINALS in abilities.private else [TERMINALS])
    if not hidden:
        return None
    return carving.ruleset(hidden, [*files.read, *files.write, *abilities.private, *_DEVICES])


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


@contextmanager
def or_unenforceable() -> Iterator[None]:
    try:
        yield
    except Unsupported as lack:
        raise Unenforceable(lack.strerror) from None
    except OSError as error:
        raise Unenforceable(
            f"the sandbox could not be set up ({error}): `ralx doctor` shows what this machine allows"
        ) from None
