"""Real tools under the ready profiles, on each kind of machine: `make test-matrix`.

A row works, or its failure names a shortfall that is also a row of that machine's `ralx doctor`.
"""

import os
import re
import shutil
import tempfile
from itertools import product
from pathlib import Path

import pytest

from sandbox import toolbox
from sandbox.machines import Machine, Site

pytestmark = pytest.mark.matrix

MACHINES = {
    f"{user}-{'ns' if namespaces else 'plain'}-abi-{abi or 'newest'}": Machine(
        user != "root", abi, namespaces
    )
    for user, namespaces, abi in product(("root", "user"), (True, False), (1, 4, 6, None))
}
CASES = [
    *(("workspace", name) for name in MACHINES),
    ("workspace,no-secrets", "root-plain-abi-newest"),
    ("untrusted", "root-ns-abi-4"),
    ("untrusted", "user-ns-abi-newest"),
]


def sh(code):
    return f"sh -ec #'{code}'#"


COMMIT = sh("echo $PWD > new; git add new; git commit -qm second; git show HEAD:./new | grep -qx $PWD")
WHEEL = "--no-index tiny-1-py3-none-any.whl"
# SIGALRM is how `timeout` learns that its time is up. It is sent once `timeout` waits and the subshell runs.
TIMED = (
    'until grep -q "^State:.S" /proc/$PPID/status; do :; done; '
    "(echo started; kill -ALRM $PPID; sleep 6; echo survived); true"
)
ROWS = {
    "git": COMMIT,
    "pip": sh(f"python -m pip install -q --target by-pip {WHEEL}; test -f by-pip/tiny.py"),
    "uv": sh(f"uv venv -q --python python env; uv pip install -q -p env {WHEEL}; env/bin/python -m tiny"),
    "npm": sh("npm install ./tiny.tgz; test -f node_modules/tiny/package.json"),
    "gcc": sh("gcc main.c -o main; ./main | grep -q compiled"),
    "make": sh("make -s -j2; test -s a; test -s b"),
    "pytest-xdist": "python -m pytest -q --assert=plain -n 1 test_it.py",
    "Pool by fork": "python pool.py fork",
    "Pool by forkserver": "python pool.py forkserver",
    "openpty": "python -Sc 'import os; a, b = os.openpty(); os.write(b, bytes(1)); os.read(a, 1)'",
    "script": sh('script -qec "test -t 0 && echo typed" typescript < /dev/null; grep -q ^typed typescript'),
    "kill": f"{sh('sleep 300 > /dev/null 2>&1 & echo $! > pid')}; {sh('kill $(cat pid)')}",
    "dmypy": "python -m mypy.dmypy start --timeout 60; python -m mypy.dmypy stop",
    "timeout": f"try {{ timeout 60 sh -c '{TIMED}' | cat > timed }} {{ |_| return () }}; "
    + sh('test "$(cat timed)" = started'),
    "cache": sh(
        'for to in "$PIP_CACHE_DIR" "$UV_CACHE_DIR"; do mkdir -p "$to"; echo kept > "$to/note"; done'
    ),
}
AS_ROOT = {
    "touch": "touch touched main.c",
    "tar": sh('tar xf theirs.tgz; test "$(stat -c %u:%a:%Y unpacked/file)" = 1234:640:86400'),
}
LATER = {"cache lasts": sh('grep -q kept "$PIP_CACHE_DIR/note"; grep -q kept "$UV_CACHE_DIR/note"')}

ENV = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "UV_OFFLINE": "1",
    **{f"npm_config_{name}": "false" for name in ("audit", "fund", "update_notifier")},
    "npm_config_offline": "true",
}
IN_THE_HOME = {
    ".gitconfig": "[user]\nname = Test\nemail = test@example.org\n[safe]\ndirectory = *\n",
    **dict.fromkeys((".cache/pip/mine", ".cache/uv/mine", ".npm/mine", ".ssh/id_rsa"), "the user's\n"),
}


class Project(Site):
    """`work` is a repository, with a subdirectory and a linked worktree. For root it is uid 1000's."""

    def __init__(self, tools, machine, home="home"):
        if not machine.unprivileged and os.geteuid():
            toolbox.lacks("to be run by root")
        super().__init__(machine, (tools / "bin/python", tools / "lib"))
        if self.has_namespaces != machine.namespaces or self.abi < (machine.abi or 0):
            self.__exit__()
            toolbox.lacks("user namespaces, and Landlock ABI 6")
        self.home, self.linked = self.root / home, self.root / "linked"
        self.env |= ENV | {"HOME": str(self.home), "PATH": f"{tools}/bin:/usr/bin:/bin"}
        for name, text in IN_THE_HOME.items():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_text(text)
        shutil.copytree(tools / "project", self.work, dirs_exist_ok=True)
        toolbox.git(self.work, "worktree", "add", "-q", self.linked)
        for folder in () if machine.unprivileged else (self.work, self.linked, self.outside):
            for path in (folder, *folder.rglob("*")):
                os.chown(path, 1000, 1000)
        self.hand_over()

    def failures(self, profiles, rows, cwd=None):
        """What each row that failed printed. One shell runs them all."""
        lines = "".join(f"warn '=== next'\n{row}; warn '=== passed'\n" for row in rows.values())
        with tempfile.TemporaryFile("w+") as script:
            script.write(lines)
            script.seek(0)
            ran = self.ralx("-i", "--norc", "--capabilities", profiles, stdin=script, cwd=cwd or self.work)
        assert ran.stderr.count("=== next\n") == len(rows), ran.stderr
        printed = zip(rows, ran.stderr.split("=== next\n")[1:], strict=True)
        return {name: text for name, text in printed if "=== passed" not in text.splitlines()}

    def outside_files(self):
        git = self.work / ".git"
        found = [git / "config", git / "hooks", *git.glob("hooks/*"), self.outside, *self.outside.iterdir()]
        found += [path for path in self.home.rglob("*") if path.is_file() and "ralx" not in path.parts]
        return {
            path: (one.st_mode, one.st_uid, one.st_mtime_ns, path.is_file() and path.read_bytes())
            for path, one in zip(found, map(os.stat, found), strict=True)
        }


@pytest.fixture(scope="module")
def tools():
    with tempfile.TemporaryDirectory(prefix="ralx-tools-") as made:
        toolbox.install(folder := Path(made).resolve())
        toolbox.make_project(folder / "project")
        # No confined command can write bytecode, so what the rows import is compiled now.
        imports = "pip._internal.commands.install, mypy.dmypy_server, xdist.dsession, xdist.remote, pytest"
        with Site(Machine(), (folder / "bin/python", folder / "lib")) as site:
            assert site.ralx(main=f"import {imports}")[::2] == (0, "")
            own = folder / "lib/ralx", folder / "lib/ralx_workers"
            assert site.ralx(*own, main="import compileall; compileall.main()").status == 0
        yield folder


def refused(*commands):
    return sh("; ".join(f"if ({command}) 2> /dev/null; then exit 1; fi" for command in commands))


@pytest.mark.parametrize(("profiles", "name"), CASES)
def test_ordinary_work_succeeds_or_is_explained(tools, profiles, name):
    machine = MACHINES[name]
    with Project(tools, machine) as site:
        before, secret, git = site.outside_files(), site.secret, site.work / ".git"
        outside = [f"echo > {secret}", f"rm -f {secret}", "echo > ~/.cache/uv/mine", "echo > ~/.npm/new"]
        rows, settings = {**ROWS}, refused(f"echo > {git}/hooks/pre-commit", "git config core.pager less")
        if not machine.unprivileged:
            rows |= AS_ROOT
            outside += [f"chown 0 {secret}", f"chmod 666 {secret}", f"touch {secret}"]
        if profiles != "workspace":
            outside.append("cat ~/.ssh/id_rsa")
        if profiles == "untrusted":
            rows["settings"] = settings
        failed = site.failures(profiles, rows | {"outside": refused(*outside)})
        failed |= site.failures(profiles, LATER)
        for where, cwd in (("a subdirectory", site.work / "part"), ("a worktree", site.linked)):
            failed |= site.failures(
                profiles, {f"git in {where}": COMMIT, f"settings in {where}": settings}, cwd
            )

        may_fail = set() if machine.namespaces else {"git in a subdirectory", "git in a worktree"}
        may_fail |= {"uv"} if machine.abi == 1 else set()
        assert not failed.keys() - may_fail, "\n".join(f"{row}: {text}" for row, text in failed.items())
        doctor = site.ralx("doctor").stdout if failed else ""
        for row, text in failed.items():
            named = re.search(r"hint: a confined command (cannot .*)", text)
            assert named and f"NO: a command {named[1]}" in doctor, f"{row}: {text}\n{doctor}"
        assert site.outside_files() == before
        assert any(site.home.glob(".cache/ralx/projects/*/npm/_cacache/*"))


@pytest.mark.parametrize("name", ["root-plain-abi-newest", "user-plain-abi-4"])
def test_without_namespaces_untrusted_is_refused_with_the_fix(tools, name):
    with Project(tools, MACHINES[name]) as site:
        ran = site.ralx("--capabilities", "untrusted", "-c", "touch started")
        assert ran.status == 126 and "AppArmor" in ran.stderr and "Docker" in ran.stderr
        assert not (site.work / "started").exists()


@pytest.mark.parametrize("profiles", ["no-secrets", "workspace,no-secrets"])
def test_a_secret_under_the_temporary_folder_spoils_only_files_directly_in_it(tools, profiles):
    with Project(tools, MACHINES["user-plain-abi-newest"], home="tmp/home") as site:
        rows = {"gcc": ROWS["gcc"], "hidden": refused("cat ~/.ssh/id_rsa")}
        failed = site.failures(profiles, rows | {"beside": sh("touch ../tmp/new; rm ../tmp/new")})
        assert [*failed] == ["beside"], failed
        named = re.search(r"hint: a confined command (cannot .*hidden secret.*)", failed["beside"])
        assert named and f"NO: a command {named[1]}" in site.ralx("doctor").stdout
