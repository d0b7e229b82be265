"""Confining a process to a grant, permanently. Either all of it is enforced, or `Unenforceable` is raised.

A confined worker does it all to itself. A forker applies the base rules, and its children do the rest.
"""

import os
import resource
from collections.abc import Iterable, Sequence
from contextlib import suppress

from ralx_workers.sandbox import trees
from ralx_workers.sandbox.linux import carving, filters, landlock, mounts, namespaces, seccomp
from ralx_workers.sandbox.linux.base_rules import Abilities, BaseRules, base_rules_of
from ralx_workers.sandbox.linux.confinement import Confinement, or_unenforceable
from ralx_workers.sandbox.paths import common
from ralx_workers.sandbox.policy import Grant, Unenforceable
from ralx_workers.system import call_libc, require_own_proc, require_proc, stat_fields

_PR_SET_NO_NEW_PRIVS = 38
_GENERATIONS = 8


def confine(
    grant: Grant, *, keep: Iterable[int] = (), outer: Grant = (), network: Sequence[int] = ()
) -> None:
    """Confine this process, which must have one thread, and close every descriptor but 0-2 and `keep`.

    Under an `outer` grant it is confined already, and can mount nothing. `network` is from
    `namespaces.create`. After `Unenforceable` the process is partly confined: it should say so and exit.
    """
    with or_unenforceable():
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
            read=common([files.read, before.read]), write=common([files.write, before.write])
        )
    base_rules = base_rules_of(grant, files)
    with or_unenforceable():
        abilities = apply_base_rules(base_rules, network, None, is_forker=False)
        seccomp.install(filters.program(base_rules, landlock.abi(), abilities.guarded))
    Confinement(grant, files, abilities, is_scoped=True).enter(keep)
    carving.forget()


def apply_base_rules(
    base_rules: BaseRules, network: Sequence[int], terminal: str | None, *, is_forker: bool
) -> Abilities:
    """Apply the rules that forks inherit, all but the filter, which the caller installs next."""
    require_proc()
    abi = landlock.abi()
    has_scopes = abi >= landlock.SCOPE_ABI
    guarded = ((os.getpid(),) if is_forker else ()) + (() if has_scopes else _ancestry())
    private = base_rules.mounts.private
    if (why_not := _enter_namespaces(base_rules, network)) is None:
        mounts.make(base_rules.mounts, terminal)
    else:
        private = mounts.inherited(private)
    # Without new privileges, not even root regains a capability by running a program.
    call_libc("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if (is_forker and has_scopes) or (base_rules.sockets is not None and abi >= landlock.UNIX_ABI):
        _enter_shared_domain(base_rules.sockets)
    return Abilities(why_not, private, guarded=guarded)


def _enter_namespaces(base_rules: BaseRules, network: Sequence[int]) -> str | None:
    """Why this process stays in those that it has, or None once it may mount."""
    if base_rules.network:
        if len(network) != 2:
            raise Unenforceable("the session's private network cannot be joined from here")
        namespaces.join(network)
        return None
    needed_for = base_rules.mounts.needed_for
    if not needed_for and namespaces.would_lose_a_group(base_rules.writable):
        return "the project's group would be lost in one"
    replaces_domain = not base_rules.files and landlock.abi() < landlock.REFER_ABI
    if not (any(base_rules.mounts) or replaces_domain):
        return "none was asked for"
    try:
        (user,) = namespaces.create(network=False)
    except namespaces.NoNamespaces as refusal:
        if needed_for:  # Other mounts can be done without.
            raise namespaces.NoNamespaces(refusal.reason, needed_for) from None
        return refusal.reason
    namespaces.join([user])
    os.close(user)
    return None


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


def _ancestry() -> tuple[int, ...]:
    """The processes above this one, ralx's own among them, and their groups, as `kill` names them."""
    targets, pid = {os.getppid()}, os.getppid()
    with suppress(OSError):
        require_own_proc()
        for _ in range(_GENERATIONS):
            if not (fields := stat_fields(f"/proc/{pid}/stat")):
                break
            parent, group = map(int, fields[1:3])
            targets |= {pid, -group}
            pid = parent
    return tuple(sorted(targets))
