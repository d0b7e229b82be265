"""Scripts and Python programs that attach to a named session."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import ralx as api
from harness import RALX, ralx, read_events
from sessions.commands import until
from sessions.connecting import kill
from shell.gates import Gate


def script(jobs, code, *flags):
    return ralx("--session", "default", *flags, "-c", code, cwd=jobs.home)


def test_a_job_is_talked_to_through_the_server(jobs):
    code = """let h = spawn [input: `terminal] { sh -c 'printf "name? "; read name; echo hello $name; cat' }
        await-output $h '\\? $'; send-input $h "Ada\\n"; close-input $h; let _ = await $h; new-output $h"""
    assert script(jobs, code)[:2] == (0, "name? hello Ada\n")


def test_a_script_leaves_its_workers_and_the_next_has_their_notices(jobs):
    gate = Gate(jobs.home)
    code = "let slow = spawn { cat gate; surface `late }; let db = spawn [service: true] { sleep 100 }"
    left = script(jobs, f"{code}; let _ = await-ready $db")
    assert left.status == 0
    assert left.stderr.endswith(
        "ralx: detached with 2 jobs still running ('slow', 'db'); come back with `ralx --session default`\n"
    )

    own = """
        let first = spawn [retries: 1, backoff: 0.01] { notify `hi; sh -c 'test -e again || ! touch again' }
        let second = spawn [needs: $first] { return 2 }
        let lines = watch 'w' { echo seen }
        echo !{await $second}[value] ...!{par { |n| return $[$n * 2] } [1, 2] 2}
    """
    waited = script(jobs, own, "--wait")  # It does not wait for 'slow'.
    assert sorted(waited.stdout.splitlines()) == ["2 2 4", "[w] seen"]
    assert "[spawn 'first' finished on attempt 2]" in waited.stderr and "'second'" not in waited.stderr

    gate.close()
    jobs.until_due()
    confined = "let denied = spawn { touch made }"
    last = script(jobs, confined, "--wait", "--capabilities", "read-only", "--events", "log")
    assert "[spawn 'slow' finished]\n  `late\n" in last.stderr and "[spawn 'denied' failed" in last.stderr
    assert not (jobs.home / "made").exists() and not jobs.is_due()
    assert [e["label"] for e in read_events(jobs.home / "log") if e["kind"] == "born"] == ["denied"]
    assert "[spawn 'slow' finished]" in ralx("log", "log", cwd=jobs.home).stdout


def test_a_notice_that_cannot_be_written_stays_due_and_a_signal_stops_no_job(jobs):
    command = [RALX, "--session", "default", "--wait", "-c"]
    code = "let a = spawn { return 1 }; let b = spawn [needs: $a] { sleep 0.1; touch waited }"
    with open("/dev/full", "wb") as full:
        assert subprocess.run([*command, code], cwd=jobs.home, stderr=full, check=False).returncode == 0
    assert (jobs.home / "waited").exists()

    gate = Gate(jobs.home)
    code = "let c = spawn { cat gate }; await $c"
    with subprocess.Popen([*command, code], cwd=jobs.home, stderr=subprocess.PIPE, process_group=0) as run:
        gate.write()
        os.killpg(run.pid, signal.SIGHUP)
        assert b"1 job still running ('c')" in run.stderr.read()
    assert jobs("notices").stdout == "[spawn 'a' finished]\n[spawn 'b' finished]\n"
    gate.close()
    assert jobs("wait", "c").status == 0


def test_only_a_run_with_the_flag_attaches(jobs):
    assert script(jobs, "echo hi", "--check").status == script(jobs, "echo hi", "--dump-ast").status == 0
    assert ralx("-c", "await !{spawn { true }}", env={"RALX_SESSION": "default"}).status == 0
    assert ralx("ci", "--session", "default", cwd=jobs.home).status == 2
    bad = ralx("--session", "../up", "-c", "echo hi")
    assert (bad.status, bad.stdout, bad.stderr.count("\n")) == (1, "", 1) and "cannot name" in bad.stderr
    with pytest.raises(ValueError, match="cannot name a session"):
        api.Session(name="")
    with pytest.raises(ValueError, match="share one launcher"):
        api.Session(name="default", preload=["json"])
    assert not (jobs.home / ".local").exists()
    (jobs.home / ".local").touch()
    with pytest.raises(RuntimeError, match="Not a directory"):
        api.Session(name="default")


PROGRAM = """
import logging, multiprocessing, ralx
logging.basicConfig(level=logging.INFO)

def logs():
    open("gate").read()
    logging.getLogger("work").info("after the program")
    ralx.surface("done")

def locks(lock):
    open("second").read()
    lock.acquire()

session = ralx.Session(name="default")
assert session.spawn(pow, 2, 5).result() == 32
session.spawn(logs)
session.spawn(locks, multiprocessing.Lock())
"""


def test_a_callable_outlives_its_program(jobs):
    gates = Gate(jobs.home), Gate(jobs.home, "second")
    ran = subprocess.run([sys.executable, "-c", PROGRAM], cwd=jobs.home, check=True, stderr=subprocess.PIPE)
    assert b"WARNING:ralx:detached with 2 jobs still running ('logs', 'locks')" in ran.stderr
    with api.Session(name="default") as session:
        session.spawn(signal.pause)
        session.clear()
        gates[0].close()
        assert [(turn.notice, turn.cards) for turn in session.boundary(None)] == [
            ("[spawn 'logs' finished]", ["done"])
        ]
        gates[1].close()
        assert "has exited or closed its session" in session.boundary(None)[0].notice
        assert session.boundary(None) == []
        assert jobs("log", "logs").stdout == "INFO:work:after the program\n"

        confined = session.spawn(np.arange, 3, capabilities=api.Grant(read=[]))
        assert repr(confined.result()) == "array([0, 1, 2])"

        lost = session.spawn(signal.pause)
        until(lambda: lost.pid)
        kill(jobs.server())
        with pytest.raises(api.WorkerError, match="server died"):
            lost.result()
