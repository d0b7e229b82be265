"""`--capabilities`: loading profiles, and real work under the ready ones."""

import os
import shutil
import sys

import pytest

from harness import ralx, read_events, run
from ralx.host.profiles import READY, ProfileError, load


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in ("project", "temp", "outside"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temp"))
    return tmp_path / "project"


def test_ready_profiles_combine_and_need_no_deny(project):
    reading, working, offline = load(READY[:3], str(project))
    assert reading.fs == (("/",), (), ())
    assert working.fs == (("/",), (str(project), os.environ["TMPDIR"]), ())
    assert (offline.fs, offline.offline, offline.origin) == (None, True, "the profile offline")


def test_no_file_shadows_a_ready_profile(project):
    for name in ("offline", "offline.ral"):
        (project / name).write_text("return ()")
    assert load(["offline"], str(project))[0].offline
    assert load(["./offline", "offline.ral"], str(project)) == ()


def test_a_profile_is_a_script_as_an_editor_saves_it(project):
    (project / "etc").mkdir()
    (project / "etc/names.ral").write_text("let folders = [a, b]")
    (project / "etc/p.ral").write_bytes(
        b"\xef\xbb\xbfecho loading\r\nlet m = use names.ral\r\n"
        b"return [fs: [write: !{map { |f| return `cwd $f } $m[folders]}]]\r\n"
    )
    ran = ralx("--capabilities", "etc/p.ral", "-c", "echo x > b; echo wrote; echo x > c", cwd=project)
    assert (ran.status, ran.stdout) == (1, "wrote\n")
    assert "loading" in ran.stderr and "/c: denied by the profile etc/p.ral" in ran.stderr


@pytest.mark.parametrize(
    ("ending", "complaint"),
    [
        ("return [exect: [allow: []]]", "did you mean `exec`?"),
        ("return [fs: [read: [here]]]", "`absolute"),
        ("return [net: true]", "`offline"),
        ('return ["net": `offline]', "write the labels bare"),
        ("return 5", "a profile ends in a record"),
        ("return [", "never closed"),
    ],
)
def test_a_mistake_that_the_checker_sees_stops_the_profile_from_running(project, ending, complaint):
    (project / "p.ral").write_text(f"echo x > ran\n{ending}")
    ran = ralx("--capabilities", "p.ral", "-c", "echo started", cwd=project)
    assert (ran.status, ran.stdout) == (2, "")
    assert complaint in ran.stderr and "p.ral:2" in ran.stderr
    assert not (project / "ran").exists()


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        (b"""from-json << '{"nett": 1}'""", "no field `nett`"),
        (b"from-json << '[]'", "is a record, but this is a list"),
        (b"return [fs: [read: [`absolute x]]]", "not an absolute path"),
        (b"fail [status: 3, message: broken]", "broken"),
        (b"exit 0", "exited with status 0"),
        (b"\xff", "not valid UTF-8"),
    ],
)
def test_any_other_mistake_is_a_profile_error(project, source, complaint):
    (project / "p.ral").write_bytes(source)
    with pytest.raises(ProfileError, match=complaint):
        load(["offline", "p.ral"], str(project))


@pytest.mark.parametrize("names", ["ofline", "", "offline,", "."])
def test_a_name_that_is_no_profile_starts_nothing(project, names):
    ran = ralx("--capabilities", names, "-c", "echo started", cwd=project)
    assert (ran.status, ran.stdout) == (2, "")
    assert "read-only, workspace, offline" in ran.stderr


def test_repeated_flags_add_up_and_no_grant_widens_them(project):
    code = "grant [fs: [write: [`cwd .]]] { await !{spawn { echo x > f }} }"
    ran = ralx("--capabilities", "read-only", "--capabilities", "workspace", "-c", code, cwd=project)
    assert "denied by the profile read-only" in ran.stderr
    assert not (project / "f").exists()


def test_a_denied_head_is_an_io_event(project):
    ralx("--events", "log", "-c", "grant [exec: [allow: []]] { ls -l }", cwd=project)
    (event,) = [
        record["value"]["payload"] for record in read_events(project / "log") if record["kind"] == "io"
    ]
    assert (event["argv"], event["status"]) == (["ls", "-l"], 126)
    assert "denied by the grant" in event["denied"]


def test_a_confined_command_that_fails_names_the_grant(project):
    ran = ralx("--capabilities", "workspace,offline", "-c", "touch ../outside/f", cwd=project)
    assert ran.status == 1 and not (project / "../outside/f").exists()
    assert f"it ran under the profile workspace: writes only {project}" in ran.stderr
    assert "offline" not in ran.stderr.partition("hint:")[2]


@pytest.mark.skipif(not (shutil.which("git") and shutil.which("gcc")), reason="needs git and gcc")
def test_git_gcc_python_and_pytest_work_in_an_offline_workspace(project):
    (project / "answer.c").write_text('#include <stdio.h>\nint main(void) { puts("42"); }\n')
    (project / "test_answer.py").write_text(
        "import subprocess\n\n"
        "def test_answer(tmp_path):\n"
        "    (tmp_path / 'out').write_bytes(subprocess.check_output('./answer'))\n"
        "    assert (tmp_path / 'out').read_text() == '42\\n'\n"
    )
    (project / "build.ral").write_text(
        "git init -q\n"
        "git add .\n"
        "git -c user.name=A -c user.email=a@example.org commit -q -m first\n"
        "git log '--format=%s'\n"
        "await !{spawn { gcc -o answer answer.c }}\n"
        "python -c 'import asyncio; print(asyncio.run(asyncio.sleep(0, 7)))'\n"
        "python -m pytest -q\n"
    )
    env = {
        "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    ran = ralx("--capabilities", "workspace,offline", "build.ral", cwd=project, env=env)
    assert ran.status == 0, ran.stderr
    assert ran.stdout.startswith("first\n7\n") and "1 passed" in ran.stdout


@pytest.mark.parametrize(
    ("fields", "message", "hint"),
    [
        ("exec: [allow: [`name true]]", "`name in `exec: allow` in a grant: expected String", "quote it"),
        ("exec: [allow: [`dir `cwd 2024]]", "`cwd in `dir in `exec: allow`", "quote it"),
        ("exec: [allow: [git]]", "expected a tag, found String", "`name"),
        ("fs: [read: [`cdw .]]", "has no tag `cdw", "did you mean `cwd?"),
    ],
)
def test_a_mistyped_entry_gets_a_short_complaint(fields, message, hint):
    ran = run("grant [" + fields + "] { echo ran }")
    first, *_, last = ran.stderr.splitlines()
    assert ran[:2] == (1, "") and message in first and len(first) < 110 and hint in last


def test_the_hint_says_when_a_writable_place_is_missing(tmp_path):
    ran = run("grant [fs: [write: [`cwd build]]] { mkdir build }", cwd=tmp_path)
    assert ran.status == 1 and f"writes only {tmp_path}/build (which must exist first)" in ran.stderr


def test_a_command_is_given_no_shell_that_it_cannot_run(monkeypatch):
    monkeypatch.delenv("SHELL", raising=False)
    ran = ralx("--capabilities", "workspace", "-c", "echo !{env}[SHELL]; script -qec 'echo ran' /dev/null")
    assert (ran.status, ran.stdout.split()) == (0, ["ralx", "ran"])


def test_no_hint_offers_the_whole_file_system():
    ran = ralx("--capabilities", "workspace", "-c", "echo x > /no-such-folder/file")
    assert "make that place first" in ran.stderr and "--allow-write /" not in ran.stderr
