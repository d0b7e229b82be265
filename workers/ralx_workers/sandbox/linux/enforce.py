"""Confining a process to a grant, permanently. Either all of it is enforced, or `Unenforceable` is raised.

The forker, its children and confined workers run this.
"""

import ctypes
import fcntl
import os
import resource
import stat
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from ralx_workers.sandbox import executables, trees
from ralx_workers.sandbox.broker import duties
from ralx_workers.sandbox.linux import carving, filters, landlock, mounts, namespaces, seccomp
from ralx_workers.sandbox.linux.base_rules import Abilities, BaseRules, base_rules_of
from ralx_workers.sandbox.paths import common, inside
from ralx_workers.sandbox.policy import Grant, Unenforceable
from ralx_workers.system import Unsupported, call_libc, close_all_but, require_own_proc, require_proc

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx")
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITIES_OF_SELF = struct.pack("Ii", 0x20080522, 0)
_GENERATIONS = 8


def confine(
    grant: Grant, *, keep: Iterable[int] = (), outer: Grant = (), network: Sequence[int] = ()
) -> None:
    """Confine this process, which must have one thread, and close every descriptor but 0-2 and `keep`.

    Under an `outer` grant it is confined already, and can mount nothing. `network` is from
    `namespaces.create`. After `Unenforceable` the process is partly confined: it should say so and exit.
    """
    with _or_unenforceable():
        require_proc()
    if len(os.listdir("/proc/self/task")) > 1:
        raise Unenforceable("a process with several threads cannot be confined: confine it before they start")
    files = trees.fold(grant)
    if outer and files.mounts.needed_for:
        raise Unenforceable(
            f"a confined callable cannot add what needs a mount, such as {files.mounts.needed_for}: "
            "put it in the outermost spawn's capabilities, or allow only the folders beside it"
        )
    if outer:  # A carved ruleset must be told of these, since the folders above them may be unlistable.
        before = trees.fold(outer)
        files = files._replace(
            read=common([(*files.read,), (*before.read,)]),
            write=common([(*files.write,), (*before.write,)]),
        )
    abilities, _ = apply_base_rules(base_rules_of(grant, files), network, is_forker=False)
    Confinement(grant, files, abilities, is_scoped=True).enter(keep)
    carving.forget()


def apply_base_rules(
    base_rules: BaseRules, network: Sequence[int], terminal: str | None = None, *, is_forker: bool = True
) -> tuple[Abilities, list[int]]:
    """Apply the rules that forks inherit. Installing a filter costs about as much as running a program.

    The descriptors are for the broker, which only a forker's commands have.
    """
    with _or_unenforceable():
        require_proc()
        abi = landlock.abi()
        is_in_scope = is_forker and abi >= landlock.SCOPE_ABI
        guarded = ((os.getpid(),) if is_forker else ()) + (_ancestry() if abi < landlock.SCOPE_ABI else ())
        abilities = _enter_namespaces(base_rules, network, terminal)
        # Without new privileges, not even root regains a capability by running a program.
        call_libc("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if is_in_scope or (base_rules.sockets is not None and abi >= landlock.UNIX_ABI):
            _enter_shared_domain(base_rules.sockets)
        if is_forker:
            return duties.install_filter(base_rules, abilities, guarded)
        seccomp.install(filters.program(base_rules, abi, guarded))
        return abilities, []


def _enter_namespaces(base_rules: BaseRules, network: Sequence[int], terminal: str | None) -> Abilities:
    wanted = base_rules.mounts
    if base_rules.network:
        if not network:
            raise Unenforceable("the session's private network cannot be joined from here")
        namespaces.join(network)
    elif not wanted.needed_for and namespaces.would_lose_a_group(base_rules.writable):
        return Abilities("the project's group would be lost in one", mounts.inherited(wanted.private))
    elif any(wanted) or (not base_rules.files and landlock.abi() < landlock.REFER_ABI):
        try:
            (user,) = namespaces.create(network=False)
        except namespaces.NoNamespaces as refusal:
            if wanted.needed_for:
                raise namespaces.NoNamespaces(refusal.reason, wanted.needed_for) from None
            return Abilities(refusal.reason, mounts.inherited(wanted.private))
        namespaces.join([user])
        os.close(user)
    else:
        return Abilities()
    mounts.make(wanted, terminal)
    return Abilities(None, wanted.private)


def _enter_shared_domain(sockets: tuple[str, ...] | None) -> None:
    """Each command's domain lies inside this one, so commands reach each other's processes and sockets."""
    # Before Linux 6.14, a layer that does not allow REFER refuses it, whatever it handles.
    shared = landlock.Ruleset(
        landlock.REFER | (0 if sockets is None else landlock.RESOLVE_UNIX), is_scoped=True
    )
    shared.allow("/", landlock.REFER)
    for path in sockets or ():
        shared.allow(path, landlock.RESOLVE_UNIX)
    shared.enforce()
    os.close(shared.fd)


class Confinement:
    """The rules that name paths. One process prepares them, and it or a fork of it enters them."""

    def __init__(
        self,
        grant: Grant,
        files: trees.Trees,
        abilities: Abilities,
        program: str | None = None,
        streams: Sequence[int] = (0, 1, 2),
        *,
        is_scoped: bool = False,
    ) -> None:
        has_mounts = abilities.no_namespaces is None
        self._mounts = (
            files.mounts if has_mounts and (files.mounts.masked or files.mounts.read_only) else None
        )
        self._needs_own_process = not inside("/proc", files.read + files.denied)
        with _or_unenforceable():
            # With this one, root passes a file's mode. Landlock still decides, and no mode changes.
            kept = duties.CAP_DAC_OVERRIDE if files.has_tools and not os.geteuid() else 0
            self._capabilities = _capabilities(kept)
            programs, hidden = executables.runnable(grant, program), _hidden(files, abilities)
            known = [*files.read, *files.write, *abilities.private, *_DEVICES]
            self._carved = carving.ruleset(hidden, known) if hidden else None
            # Even with no rule on files, a domain keeps ptrace and /proc/PID/mem away from other processes.
            # At ABI 1 it also refuses renames between folders, so a user namespace does the job instead.
            self._needs_domain = (
                landlock.abi() >= landlock.REFER_ABI
                or not has_mounts
                or any(layer.fs or layer.exec or layer.secrets or layer.hosts is not None for layer in grant)
            )
            handled = landlock.MAKE_DEVICE | landlock.REFER | (0 if programs is None else landlock.EXECUTE)
            self._ruleset = landlock.Ruleset(
                handled | landlock.READ | landlock.WRITE if files.is_limited else handled, is_scoped=is_scoped
            )
            try:
                for path in programs or ():
                    self._ruleset.allow(path, landlock.EXECUTE)
                if files.is_limited:
                    self._allow_files(files, abilities)
                else:
                    self._ruleset.allow("/", landlock.REFER)
                for fd in streams if files.is_limited or self._carved else ():
                    if rights := _reopening(fd):
                        for ruleset in filter(None, (self._ruleset, self._carved)):
                            ruleset.allow_open(fd, rights)
            except BaseException:
                self.close()
                raise

    def _allow_files(self, files: trees.Trees, abilities: Abilities) -> None:
        for path in files.read:
            self._ruleset.allow(path, landlock.READ)
        for path in files.write + (files.git if abilities.no_namespaces is None else []):
            self._ruleset.allow(path, landlock.WRITE)
        for path in abilities.private:
            self._ruleset.allow(path, landlock.READ | landlock.WRITE)
        for path in _DEVICES:
            if path == os.devnull or not inside(path, files.denied):
                self._ruleset.allow(path, landlock.READ_OPEN | landlock.WRITE_FILE)

    def enter(self, keep: Iterable[int] = ()) -> None:
        with _or_unenforceable():
            if self._mounts:
                if inside(cwd := os.getcwd(), self._mounts.masked):
                    raise Unenforceable(
                        f"the working directory {cwd} is denied: run the command from another"
                    )
                for fd in range(3):
                    mounts.bring_in(fd, self._mounts)
            if self._needs_own_process:
                self._ruleset.allow_own_process()
            call_libc("capset", _CAPABILITIES_OF_SELF, self._capabilities)
            if self._carved:
                self._carved.enforce()
            if self._needs_domain:
                self._ruleset.enforce()
            close_all_but(keep)

    def close(self) -> None:
        """A process that does not call `enter` calls this."""
        os.close(self._ruleset.fd)


def _hidden(files: trees.Trees, abilities: Abilities) -> list[str]:
    """What must not be read, and is under no mask: secrets, and the user's other terminals."""
    masked = files.write + files.git if abilities.no_namespaces is None else []
    hidden = [path for path in files.secrets if not inside(path, masked)]
    if files.hides_terminals:
        hidden += carving.consoles() + ([] if trees.TERMINALS in abilities.private else [trees.TERMINALS])
    return hidden


def _capabilities(wanted: int) -> bytes:
    """The argument of `capset` that keeps those of some capabilities that this process has."""
    held = ctypes.create_string_buffer(24)
    if wanted:
        call_libc("capget", _CAPABILITIES_OF_SELF, held)
    kept = wanted & struct.unpack_from("I", held)[0]
    return struct.pack("II16x", kept, kept)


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
