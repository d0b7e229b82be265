"""Hiding paths inside allowed trees. Landlock cannot make exceptions, so this needs a mount namespace.

The forker, its children and confined workers run this.
"""

import os
from collections.abc import Sequence

from ralx_workers.sandbox.policy import Unenforceable, is_under
from ralx_workers.system import call_libc

CLONE_NEWUSER = 0x10000000

_CLONE_NEWNS = 0x20000
_INERT = 0b1111  # Read-only, no setuid, no devices, no programs.
_REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1 << 5, 1 << 12, 1 << 14, 1 << 18


def gain_right_to_mount() -> None:
    """Enter a user namespace, as the same user and group."""
    user, group = os.geteuid(), os.getegid()
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    try:
        call_libc("unshare", CLONE_NEWUSER)
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "wb", buffering=0) as file:
                file.write(text.encode())
    except OSError as error:
        raise _refused(error) from None


def hide(masked: Sequence[str], pinned: Sequence[str]) -> None:
    """Cover each of `masked` with something that cannot be opened. A mount point cannot be renamed."""
    cwd = os.getcwd()
    if any(is_under(cwd, path) for path in masked):
        raise Unenforceable(f"the working directory {cwd} is denied: run the command from another")
    try:
        call_libc("unshare", _CLONE_NEWNS)
        call_libc("mount", None, b"/", None, _RECURSIVE | _PRIVATE, None)
    except OSError as error:
        raise _refused(error) from None
    for path in map(os.fsencode, pinned):
        call_libc("mount", path, path, None, _BIND | _RECURSIVE, None)
    for path in map(os.fsencode, masked):
        if os.path.isdir(path):
            call_libc("mount", b"tmpfs", path, b"tmpfs", _INERT, b"mode=000")
        else:
            call_libc("mount", b"/dev/null", path, None, _BIND, None)
            call_libc("mount", None, path, None, _REMOUNT | _BIND | _INERT, None)
    # The old working directory is beneath the new mounts, and would lead around them.
    os.chdir(cwd)


def _refused(error: OSError) -> Unenforceable:
    return Unenforceable(
        f"a `deny` inside an allowed tree needs a user namespace, which this machine refuses "
        f"({error.strerror}): allow only the folders beside it, or permit user namespaces (on Ubuntu, "
        "`sysctl kernel.apparmor_restrict_unprivileged_userns=0`; in Docker, a seccomp profile that "
        "allows `unshare` and `mount`)"
    )
