"""Running ralx as it would run elsewhere: as another user, on an older Landlock, or without namespaces."""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import click
import pytest

from harness import ROOT, Ran
from ralx_workers.sandbox.linux import landlock

NOBODY = 65534
PYTHON = "/usr/bin/python3"

_MAIN = "from ralx.cli.main import main; main()"
_REFUSE_NAMESPACES = (
    "from ralx_workers.sandbox.linux import seccomp; from ralx_workers.system import call_libc; "
    "call_libc('prctl', 38, 1, 0, 0, 0); "
    "seccomp.install(seccomp.assemble([seccomp.Rule('unshare')])); "
)
_IMPORTS = os.pathsep.join(map(str, (ROOT, ROOT / "workers", Path(click.__file__).parent.parent)))
AS_NOBODY = {"user": NOBODY, "group": NOBODY, "extra_groups": []}


class Machine(NamedTuple):
    unprivileged: bool = False
    abi: int | None = None
    namespaces: bool = True


MACHINES = {
    "this-user": Machine(),
    "unprivileged": Machine(unprivileged=True),
    "no-namespaces": Machine(unprivileged=True, namespaces=False),
    "abi-5": Machine(abi=5),
    "abi-2": Machine(unprivileged=True, abi=2, namespaces=False),
    "abi-1": Machine(abi=1),
}


@cache
def _nobody_can_run_ralx():
    command = [PYTHON, "-c", "import ralx.cli.main, ralx.host.session, psutil"]
    done = subprocess.run(command, env={"PYTHONPATH": _IMPORTS}, cwd="/", capture_output=True, **AS_NOBODY)
    return done.returncode == 0


@cache
def _has_namespaces(switches_user):
    command = ["unshare", "--user", "--map-root-user", "--mount", "true"]
    return (
        subprocess.run(command, capture_output=True, **(AS_NOBODY if switches_user else {})).returncode == 0
    )


class Site:
    """`work`, where scripts run, and `outside`, with a secret. Without a grant, the user may change both."""

    def __init__(self, machine, installation=None):
        """`installation` is a Python and a folder of packages that any user can run."""
        self._machine = machine
        self._switches_user = machine.unprivileged and os.geteuid() == 0
        if self._switches_user and not installation and not _nobody_can_run_ralx():
            pytest.skip(f"another user cannot run this checkout with {PYTHON}")
        self.abi = landlock.abi() if machine.abi is None else min(machine.abi, landlock.abi())
        self.has_namespaces = machine.namespaces and _has_namespaces(self._switches_user)
        self.root = Path(tempfile.mkdtemp(prefix="ralx-")).resolve()
        self.work, self.outside = self.root / "work", self.root / "outside"
        for folder in (self.work, self.outside, self.root / "tmp"):
            folder.mkdir()
        self.secret = self.outside / "secret"
        self.secret.write_text("classified\n")
        self._python, imports = installation or (PYTHON if self._switches_user else sys.executable, _IMPORTS)
        self.env = {"PATH": "/usr/bin:/bin", "HOME": str(self.work), "TMPDIR": str(self.root / "tmp")}
        self.env["PYTHONPATH"] = str(imports)
        if machine.abi is not None:
            self.env["_RALX_LANDLOCK_ABI"] = str(machine.abi)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        shutil.rmtree(self.root)

    def hand_over(self):
        for path in (self.root, *self.root.rglob("*")) if self._switches_user else ():
            os.lchown(path, NOBODY, NOBODY)

    def start(self, *argv, main=_MAIN, **options):
        self.hand_over()
        options = {"cwd": self.work, "env": self.env} | (AS_NOBODY if self._switches_user else {}) | options
        boot = main if self._machine.namespaces else _REFUSE_NAMESPACES + main
        return subprocess.Popen([self._python, "-P", "-c", boot, *argv], **options)

    def ralx(self, *argv, **options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with self.start(*argv, text=True, start_new_session=True, **streams | options) as process:
            stdout, stderr = process.communicate()
        assert "internal error" not in stderr, stderr
        return Ran(process.returncode, stdout, stderr)

    def script(self, name, text):
        (self.work / name).write_text(text)
        (self.work / name).chmod(0o755)

    def attempts(self, grant, setup="", options=None, **acts):
        """Which of some Python statements succeed in one command under `grant`."""
        return self.attempts_under([grant], setup, options, **acts)[0]

    def attempts_under(self, grants, setup="", options=None, **acts):
        """The same for each grant in turn, in one run."""
        self.script("attempts.py", attempts_program(setup, acts))
        script = "; echo ===; ".join(f"grant [{grant}] {{ {PYTHON} -I -S attempts.py }}" for grant in grants)
        ran = self.ralx("-c", script, **options or {})
        assert ran.status == 0, ran.stderr
        return [set(printed.split()) for printed in ran.stdout.split("===\n")]


def attempts_program(setup, acts):
    """An act fails only by the kernel's refusal: any other error fails the program."""
    return (
        "import errno, fcntl, os, resource, signal, socket, termios\n"
        f"{setup}\n"
        f"for name, act in {acts!r}.items():\n"
        "    try:\n"
        "        exec(act)\n"
        "    except OSError as error:\n"
        "        if errno.errorcode[error.errno] not in (\n"
        "            'EACCES', 'EPERM', 'EXDEV', 'EBUSY', 'EROFS', 'EBADF', 'ENOSYS', 'ENOTSUP'\n"
        "        ):\n"
        "            raise\n"
        "    else:\n"
        "        print(name)\n"
    )


@pytest.fixture(params=MACHINES)
def site(request):
    with Site(MACHINES[request.param]) as made:
        yield made
