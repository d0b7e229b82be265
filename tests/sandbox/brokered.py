"""What the tests of the broker share: their machines, and running a Python program under a profile."""

import pytest

from sandbox.machines import PYTHON, Machine, Site

MACHINES = {
    "root-abi-1-no-namespaces": Machine(abi=1, namespaces=False),
    "user-abi-4-no-namespaces": Machine(unprivileged=True, abi=4, namespaces=False),
    "root-abi-6": Machine(abi=6),
    "user-newest-no-namespaces": Machine(unprivileged=True, namespaces=False),
    "user-abi-4": Machine(unprivileged=True, abi=4),
    "root-newest": Machine(),
}
OLD = "user-abi-4-no-namespaces"

_PRELUDE = """
import ctypes, errno, fcntl, os, signal, socket, subprocess, sys, threading
libc = ctypes.CDLL(None, use_errno=True)

def error(act, *args, **options):
    try:
        act(*args, **options)
    except OSError as failure:
        return errno.errorcode[failure.errno]

def c_error(result):
    return errno.errorcode[ctypes.get_errno()] if result == -1 else None
"""


def on(*names):
    return pytest.mark.parametrize("site", names, indirect=True)


@pytest.fixture
def site(request):
    with Site(MACHINES[request.param]) as made:
        yield made


def write(site, name, program):
    site.script(name, _PRELUDE + program)
    return f"{PYTHON} -S {name}"


def check(site, program, profile="workspace", **options):
    """The program makes the assertions. It has to reach its end."""
    command = write(site, "check.py", f"{program}\nif __name__ == '__main__': print('checked')")
    ran = site.ralx("--capabilities", profile, "-c", command, **options)
    assert ran == (0, "checked\n", ""), ran.stderr


def refusing(*calls):
    """A `main` for a machine whose own filter refuses some calls, as Docker's does."""
    return (
        "from ralx_workers.sandbox.linux import seccomp; from ralx_workers.system import call_libc; "
        "call_libc('prctl', 38, 1, 0, 0, 0); "
        f"seccomp.install(seccomp.assemble(map(seccomp.Rule, {calls!r}))); "
        "from ralx.cli.main import main; main()"
    )
