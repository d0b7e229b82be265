"""Profiles and the rc file."""

import os
import subprocess

import pytest

from harness import RALX
from ralx.cli.shell import prompt_block, startup
from ralx.host import profiles
from ralx.host.config import SessionConfig, starting_shell
from ralx.host.session import HostSession, Stdio
from ralx.runtime.process.streams import CaptureSink
from ralx.syntax.diagnostics import StaticError
from ralx.syntax.source import Source
from ralx.ui.terminal import Terminal
from ralx_workers.cancellation import Cancellation


class Booted:
    def __init__(self, home):
        self.home = home
        self.session = HostSession(Terminal(), SessionConfig(starting_shell(), events=home / "events"))

    def __call__(self, rc=None, *, login=False, norc=False, **flags):
        if rc is not None:
            (self.home / ".ralrc").write_bytes(rc if isinstance(rc, bytes) else rc.encode())
        return startup.boot(self.session, Terminal(), Cancellation, login=login, norc=norc, **flags)

    def run(self, text):
        output = CaptureSink()
        with self.session.turn(text), Cancellation() as scope:
            program = self.session.compile(Source(text, "test"))
            result = self.session.run(program, Stdio(None, output, output), scope)
        return result.failure.message if result.failure else output.data.decode().strip()


@pytest.fixture
def boot(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.chdir(tmp_path)
    booted = Booted(tmp_path)
    yield booted
    booted.session.close(deliver=False)


def test_without_an_rc_file_nothing_is_created_or_said(boot, capfd):
    settings = boot()
    assert settings == startup.Settings() and settings.prompt() is None
    assert os.listdir(boot.home) == ["events"] and capfd.readouterr() == ("", "")


def test_every_key(boot, capfd):
    settings = boot(
        """\ufefflet top = 7\r
        alias hi { |args| echo hello ...$args }\r
        return [
            edit-mode: vi, bell: true, surface: minimal, recursion-limit: 50,
            prompt: { return "!{abbreviate-home !{cwd}} % " },
            env: [EDITOR: vim, DEPTH: 3, PWD: /nowhere],
            bindings: [work: /srv],
            aliases: [say: { |args| echo said ...$args }, answer: 42],
            theme: [value-prefix: '> ', value-color: cyan],
            startup: { say ready; cd / },
        ]"""
    )
    assert capfd.readouterr() == ("said ready\n", "")
    assert settings == startup.Settings("vi", True, "minimal", "> ", "cyan", settings.prompt)
    assert settings.prompt() == "/ % " and boot.session.shell.recursion_limit == 50
    assert boot.run("hi $top $work $answer $EDITOR; printenv DEPTH PWD") == "hello 7 /srv 42 vim\n3\n/"


def test_bindings_keep_their_types(boot):
    boot(
        """return [bindings: [
            n: 1, same: { |x| return $x }, greet: { |who| echo hi $who }, data: !{echo '{"a": 2}' | from-json}
        ]]"""
    )
    assert boot.run("let g = greet !{same you}; echo $g $[!{same $n} + $data[a]]") == "hi you 3"
    assert "$data" in boot.run("upper $data[a]")
    with pytest.raises(StaticError):
        boot.run("upper $n")


def test_an_rc_that_is_decoded(boot):
    assert boot("""echo '{"bell": true, "bindings": {"n": 2}}' | from-json""").bell
    assert boot.run("echo $[$n + 1]") == "3"
    assert "$n" in boot.run("upper $n")


def test_unsupported_keys_warn_and_the_rest_applies(boot, capfd):
    assert boot("return [plugins: [a: [:]], surfase: 1, theme: [color: red], bell: true]").bell
    said = capfd.readouterr().err
    assert "ralx has no plugins" in said and "key `surfase` is ignored" in said and "key `color`" in said


def test_a_bad_alias_is_skipped(boot, capfd):
    boot("return [aliases: [bad: { ls }, good: { |args| echo good }]]")
    assert "`bad` is skipped" in capfd.readouterr().err
    assert boot.run("good") == "good" and boot.run("bad") == "bad: command not found"


@pytest.mark.parametrize(
    ("rc", "complaint"),
    [
        ("echo {", "never closed"),
        ("upper 1", "error[T"),
        ("no-such-command; return [bell: true]", "command not found"),
        ("return [1]", "not in a list"),
        ("return [bell: true, edit-mode: ed]", "`edit-mode` must be emacs or vi, not 'ed'"),
        ("return [bell: true, recursion-limit: 0]", "above 0, not 0"),
        ("return [bell: true, env: [A: [1]]]", "`A` in `env`"),
        ("return [bell: true, prompt: '$ ']", "`prompt` must be a block"),
        ("return [startup: { fail [status: 1, message: oops] }]", "oops"),
        (b"echo \xff", "not valid UTF-8"),
    ],
)
def test_a_broken_rc_is_reported_and_leaves_the_defaults(boot, capfd, rc, complaint):
    assert boot(rc) == startup.Settings()
    said = capfd.readouterr().err
    assert complaint in said and ".ralrc" in said


def test_exit_stops_the_file_and_keeps_what_it_did(boot):
    assert not boot("let a = 1; exit 3; return [bell: true]").bell
    assert boot.run("echo $a") == "1"


@pytest.mark.parametrize(
    ("flags", "said"), [({}, "rc\n"), ({"login": True}, "profile\nrc\n"), ({"login": True, "norc": True}, "")]
)
def test_which_files_are_read(boot, capfd, flags, said):
    (boot.home / ".config/ral").mkdir(parents=True)
    (boot.home / ".config/ral/rc").write_text("echo rc")
    (boot.home / ".ral_profile").write_text("echo profile; return [bell: true]")
    assert not boot("echo shadowed", **flags).bell
    out, err = capfd.readouterr()
    assert out == said and ("a profile must end in ()" in err) == ("profile" in said)


def test_the_command_line_wins(boot):
    boot.session.shell = boot.session.shell._replace(grant=profiles.load(["read-only"], "."))
    boot(
        "echo a > made; return [recursion-limit: 5, aliases: [w: { |a| echo b > made }]]", recursion_limit=99
    )
    assert "denied" in boot.run("w")
    assert (boot.home / "made").read_text() == "a\n" and boot.session.shell.recursion_limit == 99


def test_a_prompt_may_print_and_leaves_no_trace(boot):
    settings = boot("let token = 'hunter2'; return [prompt: { cd /; printf 'p> \\n' }]")
    log = (boot.home / "events").read_text()
    assert settings.prompt() == "p> "
    assert boot.session.shell.cwd == str(boot.home)
    assert (boot.home / "events").read_text() == log and "hunter2" not in log


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("no-such-command", "failed"),
        ("sleep 60", "ran for more"),
        ("let a = [1]; " + "let a = [$a, $a]; " * 40 + "return $a", "ran for more"),
    ],
    ids=["failure", "slow command", "endless value"],
)
def test_a_bad_prompt_falls_back_and_is_reported_once(boot, capfd, monkeypatch, body, complaint):
    if complaint != "failed":
        monkeypatch.setattr(prompt_block, "_PROMPT_SECONDS", 0.05)
    settings = boot(f"return [prompt: {{ {body} }}]")
    assert settings.prompt() is None and settings.prompt() is None
    assert capfd.readouterr().err.count(f"prompt {complaint}") == 1


def test_sigterm_ends_a_shell_whose_rc_file_is_still_running(tmp_path):
    (tmp_path / ".ralrc").write_text("sh -c 'echo started; exec sleep 20'; echo went on")
    env = {"PATH": os.environ["PATH"], "HOME": tmp_path}
    with subprocess.Popen([RALX, "-i"], env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        assert shell.stdout.readline() == b"started\n"
        shell.terminate()
        assert (shell.stdout.read(), shell.wait()) == (b"", 143)
