"""The `ralx job` commands that tell of jobs: each batch is shown once, and only as text."""

import json
import os
import signal
import subprocess

from harness import RALX, ralx
from ralx.cli.job.logs import TerminalText
from sessions.commands import until
from sessions.connecting import kill
from shell.gates import Gate


def test_commands_on_a_session_that_does_not_exist_create_nothing(jobs):
    assert jobs("notices") == (0, "", "")
    assert jobs("list", "--json") == (0, "[]\n", "")
    assert jobs("stop").status == 0
    assert jobs("log", "x", env={"RALX_SESSION": "work"}) == (
        1,
        "",
        "ralx: there is no job 'x' in the session 'work'; see `ralx job list`\n",
    )
    assert "no job 'x\\x1b[2J' in" in jobs("log", "x\x1b[2J").stderr
    for flag in (["--session", "work"], ["--session=work"]):
        assert ralx(*flag, "job", "list") == (0, "no jobs in the session 'work'\n", "")
    assert list(jobs.home.iterdir()) == []


def test_a_notice_stays_due_until_it_is_written_and_sends_no_escape(jobs):
    jobs.start("--label", "b\x1b[2J", "sh", "-c", r"printf '\033]0;title\007no \033[31mrule\n'; exit 2")
    jobs.until_due()
    reader, closed = os.pipe()
    os.close(reader)
    with open("/dev/full", "wb") as full, open(closed, "wb") as pipe:
        for argv, sink, expected in (
            (["notices"], full, (1, b"ralx: cannot write to standard output: No space left on device\n")),
            (["notices"], pipe, (141, b"")),
            (["log", "1"], pipe, (141, b"")),
        ):
            ran = subprocess.run([RALX, "job", *argv], stdout=sink, stderr=subprocess.PIPE, check=False)
            assert (ran.returncode, ran.stderr) == expected
    ran = subprocess.run(["sh", "-c", '"$0" job notices >&-', RALX], stderr=subprocess.PIPE, check=False)
    assert (ran.returncode, ran.stderr) == (
        1,
        b"ralx: cannot write to standard output: Bad file descriptor\n",
    )
    assert jobs("notices") == (
        0,
        "[spawn 'b\\x1b[2J' failed (status 2): sh: exited with status 2]\n  │ no rule\n",
        "",
    )
    assert not jobs.is_due()
    heading, row = jobs("list").stdout.splitlines()
    assert heading.split() == ["ID", "LABEL", "STATE", "AGE", "LEFT", "CPU", "MEM"]
    assert row.split()[:4] == ["1", "b\\x1b[2J", "failed", "2"]
    assert jobs("wait", "1").status == 2


def test_wait_takes_the_place_of_the_notice_unless_it_is_interrupted(jobs):
    gate = Gate(jobs.home)
    jobs.start("--label", "first", "-c", "surface `one")
    jobs.start(
        "--label", "second", "-c", "cat gate; let h = spawn { surface `two !{args}[0] }; await $h", "2"
    )
    with subprocess.Popen([RALX, "job", "wait", "first", "second"], stdout=subprocess.PIPE) as waiter:
        assert waiter.stdout.readline() == b"  `one\n"
        waiter.send_signal(signal.SIGINT)
        assert waiter.wait() == 130
    gate.close()
    jobs.until_due()
    assert jobs("notices").stdout == "[spawn 'second' finished]\n  `two 2\n"


def test_ctrl_c_ends_the_line_on_a_terminal(jobs):
    jobs.start("--label", "a", "-c", "surface `one")
    jobs.start("--label", "b", "sh", "-c", "echo one; sleep 600")
    for argv in (["wait", "a", "b"], ["log", "--follow", "b"]):
        outer, inner = os.openpty()
        with subprocess.Popen([RALX, "job", *argv], stdout=subprocess.PIPE, stderr=inner) as client:
            os.close(inner)
            assert b"one" in client.stdout.readline()
            client.send_signal(signal.SIGINT)
            assert client.wait() == 130
        with open(outer, "rb", 0) as terminal:
            assert terminal.read(9) == b"\r\n"


def test_cancel_and_a_server_that_dies(jobs):
    for label in ("a", "b"):
        jobs.start("--session", "work", "--max-workers", "9" * 30, "--label", label, "sleep", "600")
    ran = jobs("--session", "work", "cancel", "none", "a")
    assert ran.status == 1 and "there is no job 'none'" in ran.stderr
    assert [row["state"] for row in jobs.rows("--session", "work").values()] == ["cancelled", "running"]
    assert jobs("sessions").stdout == "SESSION  STATE\nwork     1 running, notices due\n"
    kill(jobs.server("work"))
    assert [(row["state"], row["due"]) for row in json.loads(jobs("sessions", "--json").stdout)] == [
        ("idle", True)
    ]
    assert jobs.server("work") is None
    cancelled, lost = jobs("notices", "--session", "work").stdout.splitlines()
    assert cancelled == "[spawn 'a' was cancelled]" and lost.startswith("[spawn 'b' was lost: ")
    assert jobs("stop", "work").status == 0
    until(lambda: jobs.server("work") is None)
    assert jobs("notices", "--session", "work") == (0, "", "") and jobs.server("work") is None


def test_a_terminal_gets_only_the_text_and_colours_of_a_log_however_it_is_cut():
    log = "\x1b]52;c;AAAA\x07é\x1b[2J\x1b[6n\x9b\x00\r\x1b[K50%\tend".encode() + b"\xff"
    for cut in range(len(log)):
        text = TerminalText()
        shown = text.feed(log[:cut]) + text.feed(log[cut:]) + text.finish()
        assert shown.decode() == "é\\x9b\\x00\r\x1b[K50%\tend\ufffd\n"
    text = TerminalText()
    assert [text.feed(b"\x1b[31mred"), text.feed(b"der\x1b[0m\n"), text.finish()] == [
        b"\x1b[31mred\x1b[m",
        b"\x1b[31mder\x1b[0m\n",
        b"",
    ]
