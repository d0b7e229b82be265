"""Foreground programs own the terminal, and ralx gets it back in order."""

import os
import re
import signal
import sys
import termios
from contextlib import closing

import psutil
import pytest

from harness import RALX
from leaks import alive
from shell.screen import Screen

CTRL_C, CTRL_D, CTRL_Z, CTRL_BACKSLASH = "\x03", "\x04", "\x1a", "\x1c"

PROGRAMS = {
    "nap": """
import signal
signal.signal(signal.SIGINT, signal.SIG_DFL)
say(f"napping as {os.getpid()}.")
time.sleep(60)
""",
    "full": r"""
import curses
def draw(window):
    curses.curs_set(0)
    window.timeout(50)  # curses misses a SIGWINCH that lands just before a blocking read.
    curses.mousemask(curses.ALL_MOUSE_EVENTS)
    while True:
        rows, columns = window.getmaxyx()
        window.addstr(0, 0, f"{columns} by {rows} as {os.getpid()}.")
        if (key := window.getch()) == ord("q"):
            return
        if key == ord("x"):
            os._exit(0)
curses.wrapper(draw)
""",
    "pick": """
tty = open("/dev/tty")
say("which one?")
print(tty.readline().strip().upper())
""",
    "pager": """
import signal, tty
signal.signal(signal.SIGINT, lambda *_: say("search stopped"))
keys = os.open("/dev/tty", os.O_RDWR)
tty.setcbreak(keys)
sys.stdin.readline()
say("paging")
sys.stdin.read()
say("end of input")
say(f"quit by {os.read(keys, 1).decode()}")
""",
}


@pytest.fixture
def home(tmp_path):
    for name, body in PROGRAMS.items():
        opening = "import os, sys, time\ndef say(text): os.write(2, f'{text}\\n'.encode())"
        (tmp_path / name).write_text(f"#!{sys.executable} -IS\n{opening}{body}")
        (tmp_path / name).chmod(0o755)
    return tmp_path


@pytest.fixture
def shell(home):
    """In line mode, where the modes at the prompt are those that the last program left."""
    with Screen(home, "--surface", "minimal") as screen:
        yield screen


def script(home, code):
    screen = Screen(home, "-c", code)
    screen.close = screen.hang_up
    return closing(screen)


def pid_shown(screen):
    return int(screen.wait(re.compile(r" as (\d+)\."))[1])


def lent(screen):
    """The pid of a program that has spoken, once it has the terminal."""
    pid = pid_shown(screen)
    assert os.getpgid(pid) != os.getpgid(screen.child.pid)
    return pid


def modes(screen):
    return termios.tcgetattr(screen.child.child_fd)


def last_setting(screen, mode):
    return re.findall(rb"\x1b\[\?(?:\d+;)*%d(?:;\d+)*([hl])" % mode, screen.raw)[-1]


def test_ctrl_c_in_a_python_prompt_reaches_python_alone(home):
    with script(home, f"{sys.executable} -ISq; echo carried on") as screen:
        screen.wait(">>>")
        # A child prints, since Python 3.13.0's prompt does not come back from an interrupted `print`.
        screen.send("import subprocess as s; s.run('sleep 0.1; expr 6 \\\\* 7; exec sleep 60', shell=True)\r")
        screen.wait("42")
        screen.send(CTRL_C)
        screen.wait(re.compile(r"KeyboardInterrupt\n>>>"))
        # Python itself dies of SIGINT at exit if its last statement was interrupted.
        screen.send("7 * 7\r")
        screen.wait("49\n>>>")
        screen.send(CTRL_D)
        assert screen.wait_for_exit() == 0
        assert "carried on" in screen.text


@pytest.mark.parametrize(
    "code",
    [
        "for [1, 2, 3] { |_| ./nap }",
        "try { ./nap } { |_| echo swallowed }",
        "./nap ? echo swallowed",
        "timeout 60 ./nap",
        "let x = ./nap",
        "./nap | from-lines",
        "sh -c 'trap \"\" INT; echo; sleep 60' | !{ head -1; ./nap }",
        "grant [net: `offline] { ./nap }",
    ],
)
def test_one_ctrl_c_stops_the_run_and_its_cleanup_runs(home, code):
    with script(home, f"guard {{ {code}; echo swallowed }} {{ sh -c 'echo cleaned $0' up }}") as screen:
        pid = lent(screen)
        screen.send(CTRL_C)
        assert screen.wait_for_exit() == 130
        assert "cleaned up" in screen.text
        assert not re.search(r"^(\^C)?swallowed", screen.text, re.MULTILINE)
        assert not alive(pid)


def test_a_signal_from_elsewhere_is_the_commands_own_failure(home):
    with script(home, "try { ./nap } { |e| echo $e[reason] }") as screen:
        os.kill(lent(screen), signal.SIGINT)
        assert screen.wait_for_exit() == 0
        assert "`signaled 2" in screen.text


@pytest.mark.parametrize(
    ("key", "code"),
    [
        (CTRL_C, "/bin/true; echo $[6 * 7]; await $job"),
        (CTRL_C, "let spin = { |n| spin $[$n + 0] }; /bin/true; echo $[6 * 7]; spin 0"),
        (CTRL_C, "let x = sh -c '(sleep 0.1; echo $((6 * 7)) >&2; sleep 60) &'"),
        (CTRL_BACKSLASH, "sh -c 'ulimit -c 0; echo $((6 * 7)); exec sleep 60' ? echo $[7 * 7]"),
    ],
)
def test_a_key_ends_the_run_and_spares_the_shell_and_its_workers(shell, key, code):
    shell.run("let job = spawn { sleep 60 }")
    shell.enter(code)
    shell.wait("\n42")
    shell.send(key)
    shell.wait_for_prompt()
    shell.run("is-done $job")
    assert "false" in shell.text and "49" not in shell.text.split("\n42")[1]


def test_a_pager_outlives_ctrl_c(home):
    with script(home, "sh -c 'echo; exec sleep 60' | ./pager") as screen:
        screen.wait("paging")
        screen.send(CTRL_C)
        screen.wait("end of input")
        screen.send("q")
        assert screen.wait_for_exit() == 130
        assert "quit by q" in screen.text


def test_ctrl_z_resumes_the_command_and_its_children(home):
    with script(home, "sh -c './pick; true'") as screen:
        screen.wait("which one?")
        screen.send(CTRL_Z)
        screen.send("pear\r")
        assert screen.wait_for_exit() == 0
        assert "PEAR" in screen.text


@pytest.mark.parametrize(
    ("code", "answer"),
    [
        ("let x = ./pick; echo got $x", "got PEAR"),
        ("echo | ./pick | cat", "PEAR"),
        ("grant [net: `offline] { echo | ./pick | cat }", "PEAR"),
        ("yes | !{ head -1; echo got !{ask 'which one?'} }", "got pear"),
        ("yes | !{ head -1; warn 'which one?'; echo got !{head -1 < /dev/tty} } | cat", "got pear"),
    ],
)
def test_captures_stages_and_ask_read_the_terminal(home, code, answer):
    with script(home, code) as screen:
        screen.wait("which one?")
        screen.send("pear\r")
        assert screen.wait_for_exit() == 0
        assert answer in screen.text


def test_a_full_screen_program_is_resized(home):
    with Screen(home) as screen:
        screen.enter("./full")
        screen.wait("80 by 24")
        screen.resize(60, 20)
        screen.wait("60 by 20")
        screen.send("q")
        screen.wait_for_prompt()


@pytest.mark.parametrize("ending", ["killed", "careless"])
def test_the_terminal_is_restored_however_a_program_ends(shell, ending):
    before = modes(shell)
    shell.enter("./full")
    pid = lent(shell)
    assert modes(shell) != before
    assert [last_setting(shell, mode) for mode in (1049, 1000, 25)] == [b"h", b"h", b"l"]
    if ending == "killed":
        os.kill(pid, signal.SIGKILL)
    else:
        shell.send("x")
    shell.wait_for_prompt()
    assert modes(shell) == before
    assert [last_setting(shell, mode) for mode in (1049, 1000, 25)] == [b"l", b"l", b"h"]


def test_a_deliberate_stty_stays(home):
    with script(home, "stty -echo -ixon; attempt { sh -c 'kill -KILL $$' }; ./nap") as screen:
        lent(screen)
        assert not modes(screen)[0] & termios.IXON and not modes(screen)[3] & termios.ECHO


def test_shells_nest(shell):
    shell.send("^env 'PS1=inner> ' bash --norc\r")
    shell.wait(lambda: shell.cursor_line == "inner>")
    shell.send(f"{RALX} --surface minimal\r")
    shell.wait_for_prompt()
    shell.enter("./nap")
    bash = psutil.Process(lent(shell)).parent().parent()
    shell.send(CTRL_C)
    shell.wait_for_prompt()
    shell.send(CTRL_D)
    shell.wait(lambda: shell.cursor_line.endswith("inner>"))
    bash.kill()
    shell.wait_for_prompt()
    assert os.tcgetpgrp(shell.child.child_fd) == shell.child.pid


def test_hanging_up_ends_a_program_that_ignores_it(shell):
    shell.enter("sh -c 'trap \"\" HUP; exec ./nap'")
    pid = lent(shell)
    shell.hang_up()
    assert not alive(pid)


def test_a_batch_run_that_shares_its_job_keeps_the_terminal_shared(home):
    probe = f'{sys.executable} -ISc "import os; print(os.getpgrp() == os.getpgid(os.getppid()))"'
    (home / "probe.ral").write_text(probe)
    with script(home, f"{RALX} probe.ral; {RALX} probe.ral | cat; sh -c '{RALX} probe.ral; true'") as screen:
        assert screen.wait_for_exit() == 0
        assert screen.text.split() == ["False", "True", "True"]


def test_quitting_a_pager_is_no_error_unless_something_is_left_undone(tmp_path):
    paged = "sh -c 'kill -PIPE $$'"
    with Screen(tmp_path) as screen:
        screen.run(f"echo first; {paged}")
        assert screen.text.endswith("\nfirst\n~ ❯")
        for entry in (f"{paged}; echo undone", f"{paged} > file", "sh -c 'exit 141'"):
            screen.run(entry)
            assert screen.cursor_line == "~ [141] ❯"
