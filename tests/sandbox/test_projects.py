"""What the ready profiles make of a project: its cache, its Git directories, and the `--allow-…` flags."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import ralx as package
from harness import RALX, ralx
from ralx.host.profiles import ProfileError, load
from ralx.host.ready_profiles import Allowances, without_effect
from ralx_workers.sandbox import caches, placeholders
from ralx_workers.sandbox.judge import FileRules
from ralx_workers.sandbox.policy import Files, Layer
from sandbox.machines import _has_namespaces

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git")
needs_namespaces = pytest.mark.skipif(not _has_namespaces(False), reason="needs user namespaces")


@pytest.fixture
def top(tmp_path, monkeypatch):
    for name in ("home", "project/sub", "temp", "outside"):
        (tmp_path / name).mkdir(parents=True)
    for name in [name for name in os.environ if name.startswith(("XDG_", "GIT_")) or name in caches._PLACES]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temp"))
    (tmp_path / "home/.gitconfig").write_text("[user]\nname = A\nemail = a@example.org\n")
    return tmp_path


@pytest.fixture
def repository(top):
    """`project`, with the linked worktree `linked`."""
    shell(
        "git init -q --template= && git commit -qm a --allow-empty && git worktree add -q ../linked",
        top / "project",
    )
    return top / "project"


def shell(script, cwd):
    subprocess.run(["sh", "-ec", script], cwd=cwd, check=True)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def layer(name, cwd, **allowed):
    allowances = Allowances(**{kind: tuple(map(str, values)) for kind, values in allowed.items()})
    return load([name], str(cwd), allowances)[0]


def is_writable(made, path):
    return not FileRules((made,)).judge("write", str(path))


def test_a_cache_lasts_and_is_the_projects_own(top):
    (top / "home/.cache/ms-playwright").mkdir(parents=True)
    (top / "home/.cache/ms-playwright/browser").write_text("browser\n")
    script = """
        mkdir -p $UV_CACHE_DIR; echo run >> $UV_CACHE_DIR/f
        cat $UV_CACHE_DIR/f $XDG_CACHE_HOME/ms-playwright/browser
        touch ~/.cache/new $XDG_CACHE_HOME/ms-playwright/new 2>&- || echo $PIP_CACHE_DIR
    """
    env = {"UV_CACHE_DIR": f"{top}/home/.cache/uv", "PIP_CACHE_DIR": f"{top}/temp/pip"}
    for runs in (1, 2):
        ran = ralx(
            "--capabilities", "workspace", "-c", "sh -c ...!{args}", script, cwd=top / "project", env=env
        )
        assert ran.stdout == "run\n" * runs + f"browser\n{top}/temp/pip\n", ran.stderr
    assert sorted(os.listdir(top / "home/.cache")) == ["ms-playwright", "ralx"]
    assert os.listdir(top / "home/.cache/ms-playwright") == ["browser"]
    cache = layer("workspace", top / "project").tools.cache
    assert os.stat(cache).st_mode & 0o777 == 0o700
    assert not os.path.exists(layer("workspace", top / "project/sub").tools.cache)


def test_a_cache_is_used_only_where_the_whole_grant_allows_it(top, monkeypatch):
    made = layer("workspace", top / "project")
    assert caches.variables((made, Layer(fs=Files(("/",), (str(top / "project"),)))), os.environ) == {}
    assert caches.variables((made,), os.environ)["CARGO_HOME"] == f"{made.tools.cache}/cargo"
    # With no network, cargo can only build from what it has already.
    assert "CARGO_HOME" not in caches.variables((made, Layer(offline=True)), os.environ)
    os.makedirs(f"{made.tools.cache}/cargo/registry")
    assert "CARGO_HOME" in caches.variables((made, Layer(offline=True)), os.environ)

    (top / "home/.cache/tool").mkdir()
    caches.variables((layer("workspace", top / "project", write=[top / "home/.cache/tool"]),), os.environ)
    assert Path(made.tools.cache, "tool").resolve() == top / "home/.cache/tool"
    monkeypatch.delenv("HOME")
    assert layer("workspace", top / "project").tools.cache is None


def test_a_link_in_place_of_the_cache_grants_nothing(top, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(top / "temp/cache"))
    cache = layer("workspace", top / "project").tools.cache
    script = f"sh -c 'rmdir {cache}; ln -s {top}/outside {cache}'\n"
    script += f"try {{ touch {top}/outside/f }} {{ |_| echo refused }}"
    assert ralx("--capabilities", "workspace", "-c", script, cwd=top / "project").stdout == "refused\n"
    assert os.path.islink(cache) and layer("workspace", top / "project").tools.cache is None


@needs_git
def test_only_a_verified_git_directory_is_added(top, repository):
    git = repository / ".git"
    assert layer("workspace", repository).tools.git == ()
    assert layer("workspace", repository / "sub").tools.git == (str(git),)
    assert layer("workspace", top / "linked").tools.git == (f"{git}/worktrees/linked", str(git))
    assert f"{git}/worktrees/linked" in layer("workspace", repository / "sub").tools.guarded
    planted = {
        "pointer": f"echo 'gitdir: {git}' > .git",
        "borrowed": f"echo 'gitdir: {git}/worktrees/linked' > .git",
        "link": f"ln -s {git} .git",
        "common": f"git init -q; echo {git} > .git/commondir",
        "both": f"mkdir g; echo gitdir: g > .git; echo $PWD/.git > g/gitdir; echo {git} > g/commondir",
        "../home/under": "git init -q ..",
    }
    for name, script in planted.items():
        (folder := top / "outside" / name).mkdir()
        shell(script, folder)
        assert layer("workspace", folder).tools.git == (), name


@needs_git
@needs_namespaces
@pytest.mark.parametrize(
    ("profile", "start"), [("workspace", "linked"), ("workspace", "project/sub"), ("untrusted", "project")]
)
def test_git_works_and_nothing_that_it_would_run_can_be_written(top, repository, profile, start):
    git = repository / ".git"
    settings = (git / "config").read_text()
    script = f"""
        echo a > f; git add f; git commit -qm second; git log -1 --format=%s; cd {git}; exec 2>&-
        for name in hooks/pre-commit config commondir modules/m worktrees/linked/commondir; do
            (echo x > $name) && echo wrote $name
            mv $name $name.old && echo moved $name
        done
        mv hooks old && echo moved hooks; mv ../.git ../old && echo moved it all; true
    """
    ran = ralx("--capabilities", profile, "-c", "sh -c ...!{args}", script, cwd=top / start)
    assert ran[:2] == (0, "second\n"), ran.stderr
    assert {"hooks", "commondir", "modules"}.isdisjoint(os.listdir(git)) and (
        git / "config"
    ).read_text() == settings


@needs_git
@needs_namespaces
def test_an_inner_grant_that_names_a_hook_does_not_gain_it(repository):
    (hook := repository / ".git/hooks/pre-commit").parent.mkdir()
    hook.write_text("mine")
    rules = f"net: `loopback, fs: [read: [`absolute /], write: [`absolute {hook}]]"
    script = f"grant [{rules}] {{ sh -c 'echo x > {hook} || echo refused' }}"
    ran = ralx("--capabilities", "workspace", "-c", script, cwd=repository / "sub")
    assert (ran.stdout, hook.read_text()) == ("refused\n", "mine")


@needs_git
def test_a_submodule_is_found_after_any_number_of_blank_lines(repository):
    (repository / "sub/.git").mkdir()
    (repository / ".gitmodules").write_text('[submodule "a"]' + "\n" * 60_000 + "x = 1\n\tpath = sub\r\n")
    assert not is_writable(layer("untrusted", repository), repository / "sub/.git/config")


@needs_git
def test_untrusted_keeps_what_runs_later_read_only(top, repository, monkeypatch):
    shell(
        "mkdir .git/hooks; touch check p.ral; ln -s ../../check .git/hooks/pre-push; git init -q ../outside; "
        "git -C ../outside commit -qm a --allow-empty; "
        "git -c protocol.file.allow=always submodule -q add ../outside a/b; "
        "git config core.hooksPath tools/hooks; git config include.path ../shared; "
        "git config extensions.worktreeConfig 1",
        repository,
    )
    (repository / "env/bin").mkdir(parents=True)
    monkeypatch.setattr(sys, "prefix", str(repository / "env"))
    (repository / "p.ral").write_text("return ()")
    for folder in (top, repository, repository / ".git"):
        os.utime(folder, (0, placeholders._MARK))
    (made,) = load(["untrusted", "p.ral"], str(repository))
    kept = (
        *("check", "p.ral", "shared", "tools/hooks/x", "env/bin/ralx", "a/b/.git", ".git/config.worktree"),
        *(".git/modules/a/b/config", ".git/modules/a/b/hooks/x", ".git/modules/a/b/commondir"),
    )
    assert [name for name in kept if is_writable(made, repository / name)] == []
    assert all(
        is_writable(made, repository / name) for name in ("new", ".git/index", ".git/modules/a/b/index")
    )
    assert not is_writable(layer("untrusted", top / "linked"), top / "linked/.git")
    clone = Path(package.__file__).parent.parent
    assert not is_writable(layer("untrusted", clone), package.__file__)
    assert not is_writable(layer("untrusted", clone), clone / "workers/planted.py")
    assert is_writable(layer("untrusted", clone), clone / "new")

    hook, config = repository / ".git/hooks/x", repository / ".git/config"
    for named, expected in (
        (top, [0, 0]),
        (repository, [0, 0]),
        (hook.parent, [1, 0]),
        (config.parent, [1, 1]),
    ):
        widened = layer("untrusted", repository, write=[named])
        assert [is_writable(widened, path) for path in (hook, config)] == expected, named


@needs_git
@needs_namespaces
def test_placeholders_last_while_any_command_does_and_leave_no_trace(top, repository):
    before, placeholder = contents(repository), repository / ".git/commondir"
    argv = RALX, "--capabilities", "workspace", "-c", "sh -c 'echo up; read line; echo x > ../.git/commondir'"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, cwd=repository / "sub", **pipes) as first:
        assert first.stdout.readline() == b"up\n"
        # Its command lives on, and nothing holds a lock for it.
        first.send_signal(signal.SIGKILL)
        first.wait()
        second = ralx("--capabilities", "untrusted", "-c", "await !{spawn { git status }}", cwd=repository)
        assert second.status == 0, second.stderr
        first.stdin.close()
        assert first.stdout.read() == b""
    assert placeholder.read_text() == ".\n"
    assert ralx("--capabilities", "untrusted", "-c", "true", cwd=repository).status == 0
    assert contents(repository) == before


@needs_git
def test_a_placeholder_that_the_user_has_filled_stays(repository):
    with placeholders.held((layer("untrusted", repository),)):
        shell("git commit -qm b --allow-empty; git fsck --no-progress; echo x > .git/hooks/mine", repository)
        placeholders.release()
        assert (repository / ".git/commondir").exists()
    placeholders.release()
    assert (repository / ".git/hooks/mine").exists() and not (repository / ".git/commondir").exists()


def test_the_flags_widen_only_the_ready_profiles(top, monkeypatch):
    project, outside = top / "project", str(top / "outside")
    (project / "p.ral").write_text("return [fs: [read: [`absolute /]], net: `offline]")
    monkeypatch.setenv("SSH_AUTH_SOCK", f"{top}/temp/agent")
    allowed = Allowances((outside,), ("example.org",), ("SSH_AUTH_SOCK",))
    *ready, own = load(
        ["read-only", "workspace", "untrusted", "offline", "loopback", "p.ral"], str(project), allowed
    )
    assert all(outside in made.fs.write for made in ready[:3])
    assert [(made.hosts, made.offline) for made in ready[2:]] == [(("example.org",), False)] * 3
    assert ready[2].sockets == (outside, f"{top}/temp/agent")
    assert own == load(["p.ral"], str(project))[0]
    assert not [*without_effect(tuple(ready), allowed)] and len([*without_effect((own,), allowed)]) == 3

    (top / "home/.ssh").mkdir()
    allowed = Allowances((f"{top}/home/.ssh",))
    (warning,) = without_effect(load(["untrusted"], str(project), allowed), allowed)
    assert "which the profile untrusted hides" in warning


def test_a_flag_reaches_commands_and_a_nested_ralx_gains_nothing_by_one(top):
    nested = f"{RALX} --capabilities workspace --allow-write ../home -c 'touch ../home/f'"
    flags = "--capabilities", "workspace", "--allow-write", "../outside", "--allow-host", "example.org"
    ran = ralx(*flags, "-c", f"touch ../outside/f; {nested}", cwd=top / "project")
    assert ran.stderr.startswith("ralx: warning: --allow-host has no effect") and "touch: " in ran.stderr
    assert (top / "outside/f").exists() and not (top / "home/f").exists()


@pytest.mark.parametrize(
    ("flag", "value", "complaint"),
    [
        ("--allow-write", "missing", "it does not exist"),
        ("--allow-host", "https://example.org/a", "is not a host"),
        ("--allow-env", "A_KEY=classified", "and no value"),
    ],
)
def test_a_wrong_value_starts_nothing(top, flag, value, complaint):
    ran = ralx("--capabilities", "untrusted", flag, value, "-c", "echo started", cwd=top)
    assert ran[:2] == (2, "") and complaint in ran.stderr and "classified" not in ran.stderr


def test_a_file_with_a_new_profiles_name_is_neither_run_nor_ignored(top):
    (top / "untrusted").write_text("echo x > ran\nreturn [net: `offline]")
    (top / "loopback").mkdir()
    with pytest.raises(ProfileError, match=r"write \./untrusted for the file"):
        load(["untrusted"], str(top))
    assert not (top / "ran").exists()
    assert [made.is_ready for made in load(["./untrusted", "loopback"], str(top))] == [False, True]
