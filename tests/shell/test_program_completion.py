"""Tab on a program's arguments, and on ralx's own in other shells."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import RALX, ROOT
from ralx.ui.editing.programs import command_words
from sessions.test_hooks import installed
from shell.screen import Screen, environment

BASH = r"""
_tool() {
    eval ": $COMP_LINE"
    case $3/$2 in
    */slow) sleep 600 & echo $! >pid; echo "pid $!" >"$TERMINAL"; wait ;;
    =/*) COMPREPLY=(always) ;;
    */odd) COMPREPLY=('odd $x' $'odd\e[2J') ;;
    */one) COMPREPLY=('one $x') ;;
    *) COMPREPLY=($(compgen -W 'checkout' -- "$2")) ;;
    esac
}
complete -F _tool tool
"""


def machine(home, completions, text, *programs):
    """An environment with only these programs, and one named `tool` that has these completions."""
    (home / "bin").mkdir()
    for name, path in [("tool", shutil.which("true")), *((Path(path).name, path) for path in programs)]:
        (home / "bin" / name).symlink_to(path)
    (home / completions).parent.mkdir(parents=True)
    (home / completions).write_text(text)
    return {"PATH": f"{home}/bin", "XDG_DATA_DIRS": str(home), "TERMINAL": f"{home}/terminal"}


def with_bash(home):
    return machine(home, "bash-completion/completions/tool", BASH, *map(shutil.which, ("bash", "sleep")))


def completes(screen, typed, wanted):
    screen.send(typed + "\t")
    screen.wait(wanted)
    screen.send("\x03")
    screen.wait_for_prompt()


@pytest.mark.parametrize(
    ("before", "words"),
    [
        ("git ", ["git", ""]),
        ("echo a | ^git -C ~/x 'log' --o", ["^git", "-C", "/h/x", "log", "--o"]),
        ("let j = spawn { git a", ["git", "a"]),
        ("git $x \"a $y\" !{b c} '$(d)' > f e", ["git", "_", "_", "_", "_", "e"]),
        *[
            (text, [])
            for text in ("gi", "git 'a", "git $a", "git > a", "git [a", "git a; b", "git ~/", "git # a")
        ],
    ],
)
def test_the_words_that_a_completer_gets(before, words):
    assert command_words(before, "/h") == words


def test_bash_completes_a_program_and_a_slow_one_is_killed_by_the_next_key(tmp_path):
    (tmp_path / "notes").touch()
    with Screen(tmp_path, env=with_bash(tmp_path)) as screen:
        (tmp_path / "terminal").symlink_to(os.readlink(f"/proc/{screen.child.pid}/fd/0"))
        completes(screen, "tool '$(>ran)' chec", "tool '$(>ran)' checkout")
        assert not (tmp_path / "ran").exists()
        completes(screen, "tool --colour=al", "--colour=always")
        completes(screen, "tool one", "tool 'one $x'")
        completes(screen, "tool odd", "odd\\x1b[2J")
        completes(screen, "tool not", "tool notes")
        screen.send("tool slow\t")
        pid = screen.wait(re.compile(r"pid (\d+)"))[1]
        assert Path(f"/proc/{pid}").exists()
        screen.send("ly\x03")
        screen.wait("slowly")
        screen.wait_for_prompt()
        screen.run(f"bash -c 'while kill -0 {pid}; do sleep 0.01; done 2>&-; echo $((6 * 7)) gone'")
        assert "42 gone" in screen.text


def test_under_capabilities_no_completer_runs(tmp_path):
    (tmp_path / "checked").touch()
    (tmp_path / "grant.ral").write_text("return [net: `offline]")
    with Screen(tmp_path, "--capabilities", "grant.ral", env=with_bash(tmp_path)) as screen:
        completes(screen, "tool chec", "tool checked")


def test_a_key_before_the_answer_still_lets_tab_complete_a_file(tmp_path):
    (tmp_path / "slowly").touch()
    with Screen(tmp_path, env=with_bash(tmp_path)) as screen:
        screen.send("tool slow\t swy\t end")
        screen.wait("tool slowly swy end")
        screen.send(" slow\t\r")
        screen.wait("tool slowly swy end slowly")


def test_fish_completes_a_program_with_descriptions(tmp_path):
    text = "complete -c tool -f -a 'start stop' -d 'A verb'; complete -c tool -l verbose"
    env = machine(tmp_path, ".config/fish/completions/tool.fish", text, installed("fish"))
    with Screen(tmp_path, env=env) as screen:
        completes(screen, "tool st", re.compile(r"start +A verb\n +stop"))
        completes(screen, "tool --verb", "tool --verbose")


ASK = {
    "bash": 'COMP_WORDS=(ralx ci --); COMP_CWORD=2; _ralx_completion ralx; echo "${COMPREPLY[@]}"',
    "zsh": "words=(ralx ci --); CURRENT=3; _describe() { echo ${(P)${@[(r)comp*]}} }; _ralx_completion",
    "fish": "complete -C 'ralx ci --'",
}


@pytest.mark.parametrize("shell", ASK)
def test_the_documented_line_completes_a_subcommands_flags(tmp_path, shell):
    line = re.search(rf"`(eval .*={shell}_source.*)`", Path(ROOT, "docs/reference/running.md").read_text())[1]
    script = "\n".join(["compdef() { }" * (shell == "zsh"), line.replace("\\|", "|"), ASK[shell]])
    env = environment(tmp_path, PATH=f"{Path(RALX).parent}:{os.environ['PATH']}")
    found = subprocess.run([installed(shell), "-c", script], env=env, capture_output=True, text=True)
    assert "--junit" in found.stdout and "--dump-ast" not in found.stdout, found


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("ralx c", "plain,ci\nplain,check.ral\n"),
        ("ralx job canc", "plain,cancel\n"),
        ("ralx a.ral ", "file,\n"),
    ],
)
def test_subcommands_and_scripts_complete(tmp_path, line, wanted):
    (tmp_path / "check.ral").touch()
    env = environment(
        tmp_path, _RALX_COMPLETE="bash_complete", COMP_WORDS=line, COMP_CWORD=str(line.count(" "))
    )
    assert subprocess.check_output([RALX], env=env, cwd=tmp_path, text=True) == wanted
