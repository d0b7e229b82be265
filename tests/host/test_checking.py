"""What a check finds in the modules that a script names."""

import os

import pytest

from harness import ralx
from ralx.host.checking import check_script
from ralx.host.config import SessionConfig, starting_shell
from ralx.host.session import HostSession
from ralx.syntax.source import Source

FILES = {
    "bad.ral": "touch ran; upper 1",
    "good.ral": "touch ran; let sum = 1; let _own = 2; let double = { |n| $[2 * $n] }",
    "lib/outer.ral": "use inner.ral; use ../bad.ral",
    "lib/inner.ral": "lower 2",
    "ring.ral": "use main.ral",
    "lazy.ral": "let again = { use main.ral }",
    "reader.ral": "echo !{upper $setting}",
    "deploy.ral": "ship [a, b]",
    "versions.ral": "let all = [3.9, 3.10]",
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("RAL_PATH", raising=False)
    (tmp_path / "lib").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "latin.ral").write_bytes(b"echo\necho caf\xe9")
    yield
    assert not (tmp_path / "ran").exists()


def found(text, *, is_file=True):
    """Each error, then each warning, as its file and message."""
    with open("main.ral", "w") as script:
        script.write(text)
    session = HostSession(_NoDisplay(), SessionConfig(starting_shell()))
    findings = check_script(session, Source(text, "main.ral", is_file=is_file))
    session.close(deliver=False)
    return [
        f"{kind} {item.location.script}: {item.message}"
        for kind, items in zip(("error", "warning"), findings, strict=True)
        for item in items
    ]


class _NoDisplay:
    def warn(self, message):
        raise AssertionError(message)


@pytest.mark.parametrize(
    ("text", "starts"),
    [
        ("use bad.ral; use './bad.ral'", ["error bad.ral"]),
        ("use ~/bad.ral", ["error bad.ral"]),
        ("let path = 'bad.ral'; use $path", ["error bad.ral"]),
        ("use lib/outer.ral", ["error lib/inner.ral", "error bad.ral"]),
        ("cd lib; use bad.ral", ["error bad.ral"]),
        ("within [env: [RAL_PATH: lib]] { use inner.ral }", ["error lib/inner.ral"]),
        ("let f = { use bad.ral }; attempt $f; f", ["error bad.ral"]),
        ("let f = { use bad.ral; f }", ["error bad.ral"]),
        ("use good.ral ? use bad.ral", ["error bad.ral"]),
        ("try { ls } { |_| use bad.ral; ls }", ["error bad.ral"]),
        ("retry 2 { use bad.ral }", ["error bad.ral"]),
        ("spawn { use bad.ral }", ["error bad.ral"]),
        ("let h = spawn { use bad.ral }; attempt { await $h }", ["warning bad.ral"]),
        ("let quiet = { |b| attempt $b }; quiet { use bad.ral }", ["warning bad.ral"]),
        ("echo 'let y = 2' > ./good.ral; echo !{use good.ral}[y]", ["warning main.ral: use: the module"]),
        ("attempt { await !{spawn { () }} }; spawn { use bad.ral }; use bad.ral", ["error bad.ral"]),
        ("use ring.ral", ["error ring.ral: use: circular dependency: main.ral -> ring.ral -> main.ral"]),
        ("use latin.ral", ["error main.ral: use: cannot read latin.ral: line 2 is not valid UTF-8"]),
        ("use lib", ["error main.ral: use: lib: not a regular file"]),
        ("use later.ral", ["warning main.ral: later.ral was not checked: there is no such file yet"]),
        ("use versions.ral", ["warning versions.ral: `3.10` is a number"]),
        ("echo !{use good.ral}[_own]", ["error main.ral: use: the module does not export `_own`"]),
        ("let m = use good.ral; $m[double] two", ["error main.ral: use: "]),
        ("use reader.ral; let setting = 'x'", ["error reader.ral: undefined variable"]),
        ("let setting = 1; use reader.ral", ["error reader.ral: argument 1 of `upper`"]),
        ("grant [fs: [read: [`cwd '.']]] { use bad.ral }", ["error bad.ral"]),
        ("grant [fs: [read: [`cwd lib]]] { use bad.ral }", ["error main.ral: use: cannot read /"]),
        ("grant [fs: [read: [`cwd !{args}[0]]]] { use bad.ral }", ["warning main.ral: bad.ral was not"]),
    ],
)
def test_a_named_module_is_checked(text, starts):
    lines = found(text)
    assert len(lines) == len(starts) and all(map(str.startswith, lines, starts)), lines


@pytest.mark.parametrize(
    "text",
    [
        "let m = use good.ral; echo !{$m[double] $m[sum]}",
        "use lazy.ral",
        "let setting = 'x'; use reader.ral",
        "let load = { use reader.ral }; let setting = 'x'; load",
        "alias ship { |args| echo ...$args }; use deploy.ral",
        "within [handlers: [ship: { |args| echo ...$args }]] { use deploy.ral }",
        "try { use bad.ral; () } { |_| () }",
        "use bad.ral ? use good.ral",
        "attempt { use later.ral }; succeeds { use bad.ral }; audit { use bad.ral }; defer { use bad.ral }",
        "let load = { use bad.ral }; let start = { load }; attempt $start",
        "par-settled { |_| use bad.ral } [a] 1; par-settled { |_| use bad.ral } [a] [jobs: 1]",
        "use !{args}[0]",
    ],
)
def test_a_script_that_would_run_passes(text):
    assert found(text) == []


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("cd lib; use inner.ral", "error lib/inner.ral"),
        ("within [dir: lib] { use inner.ral }", "error lib/inner.ral"),
        ("within [dir: '.'] { cd lib }; use bad.ral; cd lib", "error bad.ral"),
        ("cd !{args}[0]; use bad.ral", "warning main.ral: bad.ral was not checked"),
        ("if true { cd lib }; use bad.ral", "warning main.ral: bad.ral was not checked"),
        ("cd !{args}[0]; use ~/bad.ral", "error bad.ral"),
    ],
)
def test_code_outside_a_file_loads_from_the_working_directory(text, start):
    (line,) = found(text, is_file=False)
    assert line.startswith(start)


def test_check_takes_every_script_and_reports_each_error_once(tmp_path):
    (tmp_path / "open.ral").write_text("echo 'open")
    assert ralx("--check", "good.ral", "an-argument", "--flag", "lazy.ral").status == 0
    ran = ralx("--check", "good.ral", "lib/outer.ral", "open.ral", "./bad.ral", "gone.ral")
    assert ran.status == 2 and ran.stdout == ""
    names = ("lib/inner.ral:1", "bad.ral:1", "open.ral:1", "cannot read gone.ral")
    assert [ran.stderr.count(name) for name in names] == [1, 1, 1, 1]
    assert ralx("--check", "good.ral", "gone.ral").status == 1


def test_check_reads_no_module_that_a_profile_denies(tmp_path_factory):
    secret = tmp_path_factory.mktemp("outside") / "secret.ral"
    secret.write_text("the 'password")
    os.symlink(secret, "link.ral")
    with open("profile.ral", "w") as profile:
        profile.write("return [fs: [read: [`cwd '.']]]")
    ran = ralx("--capabilities", "./profile.ral", "--check", "-c", "use link.ral")
    assert ran.status == 1 and "denied" in ran.stderr and "password" not in ran.stderr


def test_ci_runs_nothing_if_a_module_has_an_error(tmp_path):
    (tmp_path / "job.ral").write_text("touch ran; use bad.ral")
    ran = ralx("ci", "job.ral")
    assert ran.status == 1 and "bad.ral:1:18" in ran.stdout
