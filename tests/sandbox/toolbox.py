"""A copy of ralx and of real tools that any user can run, wherever the checkout is, and a tiny project."""

import io
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from harness import ROOT
from sandbox.machines import AS_NOBODY, PYTHON

_PROGRAMS = ("git", "uv", "npm", "node", "gcc", "make", "script", "tar", "timeout")
_DISTRIBUTIONS = ("ralx", "pip", "pytest-xdist", "mypy")

_POOL = """\
import multiprocessing, sys
if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        assert pool.map(abs, [-1, -2]) == [1, 2]
"""
_FILES = {
    "main.c": '#include <stdio.h>\nint main(void) { puts("compiled"); }\n',
    "Makefile": "all: a b\na b:\n\techo $@ > $@\n",
    "package.json": "{}",
    "pool.py": _POOL,
    "test_it.py": "def test_it(tmp_path, worker_id):\n    assert tmp_path.is_dir() and worker_id == 'gw0'\n",
    "part/kept": "",
}
_WHEEL = {
    "tiny.py": "",
    "tiny-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
    "tiny-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "tiny-1.dist-info/RECORD": "tiny.py,,\n",
}


def lacks(what):
    (pytest.fail if "REQUIRE_TOOLS" in os.environ else pytest.skip)(f"the matrix needs {what}")


def install(folder):
    """Fills `bin` and `lib`."""
    folder.chmod(0o755)
    (folder / "bin").mkdir()
    (folder / "bin/python").symlink_to(_python())
    for name in _PROGRAMS:
        found = shutil.which(name, path=f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}")
        if found is None:
            lacks(f"{name} on PATH")
        (_copy if name == "uv" else os.symlink)(found, folder / "bin" / name)
    for package in (ROOT / "ralx", ROOT / "workers/ralx_workers"):
        shutil.copytree(package, folder / "lib" / package.name, copy_function=_copy)
    for distribution in _with_requirements(_DISTRIBUTIONS):
        for file in distribution.files if distribution.name != "ralx" else ():
            if file.parts[0] != ".." and file.suffix != ".pyi" and file.locate().exists():
                _copy(file.locate(), folder / "lib" / file)


def _python():
    """It must be of this version, for the compiled modules."""
    asks = ["-c", f"import sys; assert sys.version_info[:2] == {sys.version_info[:2]}"]
    for python in (os.path.realpath(sys.executable), PYTHON):
        try:
            subprocess.run([python, *asks], cwd="/", check=True, **AS_NOBODY if os.geteuid() == 0 else {})
        except (OSError, subprocess.CalledProcessError):
            continue
        return python
    return lacks(f"a Python {sysconfig.get_python_version()} that another user can run")


def _with_requirements(names):
    found, wanted = {}, [*names]
    while wanted:
        try:
            distribution = metadata.distribution(name := wanted.pop())
        except metadata.PackageNotFoundError:
            lacks(f"the package {name}: run `make test-matrix`")
        if found.setdefault(distribution.name, distribution) is distribution:
            needs = map(Requirement, distribution.requires or ())
            wanted += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return found.values()


def _copy(source, target):
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):  # A link is much faster, to make and to remove.
        if os.stat(source).st_mode & 0o004:
            os.link(source, target)
            return
    shutil.copy2(source, target)
    os.chmod(target, 0o755)


def make_project(folder):
    """A repository with one commit. Its packages are files, so no tool needs a registry."""
    for name, text in _FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    with zipfile.ZipFile(folder / "tiny-1-py3-none-any.whl", "w") as wheel:
        for name, text in _WHEEL.items():
            wheel.writestr(name, text)
    _archive(folder / "tiny.tgz", "package/package.json", b'{"name": "tiny", "version": "1.0.0"}')
    _archive(folder / "theirs.tgz", "unpacked/file", b"theirs")
    for arguments in ("init -q", "add .", "commit -qm first"):
        git(folder, *arguments.split())


def _archive(path, name, content):
    member = tarfile.TarInfo(name)
    member.size, member.mode, member.mtime, member.uid, member.gid = len(content), 0o640, 86400, 1234, 1234
    with tarfile.open(path, "w:gz") as archive:
        archive.addfile(member, io.BytesIO(content))


def git(folder, *arguments):
    settings = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(["git", *settings, *arguments], cwd=folder, env=env, check=True)
