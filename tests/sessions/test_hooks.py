"""`ralx job hook`, in the real bash, zsh and fish on a terminal."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import RALX, ROOT
from ralx.cli.job.hooks import hook_code
from sessions.connecting import kill
from shell.screen import Screen

NAME = "it's $a \\*"

# Each has a hook of the user's before ours and one after it, and loads ours twice.
STARTUP = {
    "bash": (
        ".bashrc",
        """set -u; PS1='$before $after $? ready>'
        one() { before=$?; return $before; }; PROMPT_COMMAND='one;'
        eval "$("$RALX" job hook bash)"; eval "$(<hook)"; PROMPT_COMMAND+='; after=$?'""",
        ["--noprofile", "-i"],
    ),
    "zsh": (
        ".zshrc",
        """setopt nounset promptsubst; PS1='$before $after %? ready>'
        one() { before=$? }; two() { after=$? }; precmd_functions=(one)
        eval "$("$RALX" job hook zsh)"; eval "$(<hook)"; precmd_functions+=(two)""",
        ["--no-globalrcs", "-i"],
    ),
    "fish": (
        ".config/fish/config.fish",
        """set fish_greeting; set fish_autosuggestion_enabled 0
        function fish_prompt; echo -n "$before $after $status ready>"; end
        function one --on-event fish_prompt; set -g before $status; end
        $RALX job hook fish | source; source hook
        function two --on-event fish_prompt; set -g after $status; end""",
        ["--features", "no-query-term", "-i"],
    ),
}


def installed(shell):
    if found := shutil.which(shell, path=f"{os.environ['PATH']}:{ROOT}/build/shells/bin"):
        return found
    return (pytest.fail if "REQUIRE_SHELLS" in os.environ else pytest.skip)(f"no {shell}: run `make shells`")


def children_cost(pid):
    """The page faults of the children that it has reaped. Any process or subshell adds to them."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[8]


@pytest.mark.parametrize("shell", STARTUP)
def test_a_notice_comes_once_before_a_prompt_and_an_idle_hook_starts_nothing(jobs, shell, monkeypatch):
    file, code, argv = STARTUP[shell]
    (jobs.home / file).parent.mkdir(parents=True, exist_ok=True)
    (jobs.home / file).write_text(code)
    (jobs.home / "hook").write_text(hook_code(shell, None))
    (jobs.home / "ralx.py").write_text("raise SystemExit('the working directory was imported')")
    # Without this folder, fish starts a process that fills it.
    for place in (".local/share", ".cache"):
        (jobs.home / place / "fish/generated_completions").mkdir(parents=True)
    monkeypatch.setenv("XDG_STATE_HOME", state := str(jobs.home / "st ate'\"$x*\\"))
    env = {"RALX": RALX, "PATH": os.defpath, "XDG_STATE_HOME": state, "NAME": NAME}
    jobs.start("--session", NAME, "--label", "build", "sh", "-c", "exit 2")
    jobs.start("--session", NAME, "--label", "long", "sleep", "600")
    jobs.until_due(NAME)
    notice = "[spawn 'build' failed (status 2): sh: exited with status 2]"
    with Screen(jobs.home, *argv, program=installed(shell), env=env, prompt="ready>", columns=120) as screen:

        def run(line, status):
            screen.send(f"{line}\r")
            screen.wait(lambda: screen.cursor_line == f"{status} {status} {status} ready>")

        run("sh -c 'exit 5'", 5)
        assert notice not in screen.text
        run("export RALX_SESSION=\"$NAME\"; sh -c 'exit 7'", 7)
        assert screen.text.count(notice) == 1
        cost = children_cost(screen.child.pid)
        run("false", 1)
        run("true", 0)
        assert children_cost(screen.child.pid) == cost
        kill(jobs.server(NAME))
        run("false", 1)
        assert children_cost(screen.child.pid) != cost
        assert screen.text.count(notice) == screen.text.count("[spawn 'long' was lost: ") == 1


@pytest.mark.parametrize("shell", STARTUP)
def test_a_hook_keeps_to_a_given_session_and_pauses_after_a_failure(jobs, shell, monkeypatch):
    (folder := jobs.home / ".local/state/ralx/sessions" / NAME).mkdir(parents=True)
    (folder / "status").symlink_to("nothing")
    (failing := jobs.home / "py 'thon\\").write_text('#!/bin/sh\nprintf "%s\\n" "$*"; exit 1')
    failing.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(failing))
    script = hook_code(shell, NAME) + hook_code(shell, None) + f"_ralx_notices_{NAME.encode().hex()}\n" * 22
    env = {"HOME": str(jobs.home), "XDG_STATE_HOME": "relative", "RALX_SESSION": "other", "PATH": os.defpath}
    ran = subprocess.run(
        [installed(shell), "-c", script], env=env, capture_output=True, text=True, check=False
    )
    assert (ran.stdout, ran.stderr) == (f"-P -m ralx job notices --session={NAME}\n" * 2, "")


def test_bash_keeps_an_array_of_hooks_the_last_argument_and_the_pipe_s_statuses(jobs):
    (jobs.home / ".bashrc").write_text(
        "PS1='ready>'; trap 'echo trapped' ERR\n"
        "PROMPT_COMMAND=('first=$? # a comment' 'second=${PIPESTATUS[*]}')\n" + hook_code("bash", None)
    )
    with Screen(jobs.home, "--noprofile", "-i", program="bash", prompt="ready>", columns=120) as screen:
        screen.run("! (exit 3) | true")
        screen.run('echo "<$first $second, ${PIPESTATUS[*]}>" last')
        screen.run('echo "<$_>"')
        assert "<1 3 0, 3 0>" in screen.text and "<last>" in screen.text and "trapped" not in screen.text
