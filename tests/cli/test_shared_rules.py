"""Rules that have one copy, seen through each front end that uses them."""

import signal
import subprocess
import sys
from contextlib import closing

import pexpect
import pytest

import ralx as api
from agent.mcp_client import ask, call, serving
from agent.scripted import Say, Scripted, Use
from ci.jobs import ci, summary, write
from harness import ralx
from ralx.agent.conversation import Prompt
from shell.gates import Gate
from shell.screen import environment

STRAY = "spawn 'job' { sh -c 'kill -TERM $PPID; sleep 600' }"
CRASHED = "[spawn 'job' crashed: killed by SIGTERM]"
SLOW_CLEANUP = (
    "guard { guard { touch begun; sleep 600 } { touch stuck; sleep 600 } } { sleep 0.1; touch outer }"
)


def test_a_sigterm_from_outside_is_a_crash_in_a_script():
    assert ralx("--wait", "-c", STRAY).stderr == f"{CRASHED}\n"
    ran = ralx("-c", f"try {{ await !{{{STRAY}}}; () }} {{ |e| echo $e[status] $e[reason] $e[message] }}")
    assert ran.stdout == "143 `signaled 15 worker crashed: killed by SIGTERM\n"


def test_a_sigterm_from_outside_is_a_crash_in_ci(tmp_path):
    write(tmp_path, a=STRAY)
    ran = ci(tmp_path, ".")
    assert ran.status == 1 and "spawn 'job' crashed" in summary(ran.stdout)
    assert "killed by SIGTERM" in summary(ran.stdout)


@pytest.mark.parametrize("capabilities", [(), "offline"])
def test_a_sigterm_from_outside_is_a_crash_in_python(capabilities):
    with api.Session() as session:
        handle = session.spawn(signal.raise_signal, signal.SIGTERM, label="job", capabilities=capabilities)
        assert [(turn.notice, turn.outcome) for turn in session.boundary(None)] == [(CRASHED, "panic")]
        with pytest.raises(api.WorkerError, match="killed by SIGTERM") as caught:
            handle.result()
    assert (caught.value.signal, caught.value.status) == (signal.SIGTERM, 143)


def test_a_sigterm_from_outside_wakes_the_model(tmp_path):
    with Scripted([Say(Use("ral", cmd=STRAY)), "Started.", "It crashed."]) as server:
        flags = *server.flags, "--capabilities", "unconfined"
        ran = ralx("agent", *flags, "-p", "go", env=server.env, cwd=tmp_path)
    assert (ran.stdout, server.requests[-1].last) == ("It crashed.\n", Prompt(CRASHED))


def in_python(folder):
    with api.Session() as session:
        assert session.run(f"cd '{folder}'; {SLOW_CLEANUP}", timeout=0.01).status == 124


def in_ci(folder):
    write(folder, a=SLOW_CLEANUP)
    assert "timed out after 4s" in ci(folder, ".", "--timeout", "4s").stdout


def in_the_agent(folder):
    with Scripted([Say(Use("ral", cmd=SLOW_CLEANUP, timeout=2)), "Too slow."]) as server:
        ralx("agent", *server.flags, "-p", "go", env=server.env, cwd=folder)
    assert server.requests[-1].last.text.startswith("status: 124")


@pytest.mark.parametrize("time_out", [in_python, in_ci, in_the_agent])
@pytest.mark.usefixtures("patient_timeouts")
def test_under_every_timeout_a_slow_cleanup_is_stopped_and_the_next_one_runs(tmp_path, time_out):
    time_out(tmp_path)
    assert (tmp_path / "stuck").exists() and (tmp_path / "outer").exists()


def test_each_cleanup_has_its_own_time_from_when_it_begins(patient_timeouts, tmp_path):
    body = f"guard {{ () }} {{ () }}; touch '{tmp_path}/begun'; sleep 600"
    with api.Session() as session:
        code = f"guard {{ guard {{ {body} }} {{ echo inner }} }} {{ echo outer }}"
        assert session.run(code, timeout=0.01).stdout == b"inner\nouter\n"
    assert patient_timeouts == [0.01, 2, 2]


BROKEN = (
    "from ralx_workers.state.endings import Endings; from ralx.cli.main import main; "
    "Endings.settle = lambda *_: [][0]; main()"
)


def with_broken_collector(*argv, **process):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", BROKEN, *argv], **pipes, **process)


@pytest.mark.parametrize(
    "argv",
    [
        ["-c", "spawn { sleep 600 }; attempt { await !{spawn { 1 }} }; echo hidden"],
        ["--wait", "-c", "spawn { sleep 600 }; spawn { 1 }"],
        ["ci", ".", "-j2", "--junit", "report.xml"],
        ["--events", "log", "-i"],
    ],
)
def test_a_fault_in_the_collector_ends_ralx_with_one_line(tmp_path, argv):
    write(tmp_path, a="echo fine", b="sleep 600")
    with with_broken_collector(*argv, cwd=tmp_path, stdin=subprocess.PIPE) as process:
        stdout, stderr = process.communicate("attempt { await !{spawn { 1 }} }\necho hidden\n")
    assert (process.returncode, "hidden" in stdout, stderr.count("\n")) == (70, False, 1)
    assert "ralx: internal error, please report it: the collector failed with IndexError" in stderr
    if "ci" in argv:
        assert "ralx itself has failed" in (tmp_path / "report.xml").read_text()


def test_after_a_fault_in_the_collector_mcp_runs_nothing_more(tmp_path):
    with serving(tmp_path, command=[sys.executable, "-c", BROKEN]) as server:
        for id, code in enumerate(["await !{spawn { 1 }}", "touch ran"], 1):
            assert "the collector failed with IndexError" in ask(server, call(id, "ral", cmd=code))
    assert server.returncode == 70 and not (tmp_path / "ran").exists()


def test_a_fault_in_the_collector_ends_the_agent_at_its_prompt(tmp_path):
    with Scripted([Say(Use("ral", cmd="await !{spawn { 1 }}"))]) as server:
        argv = ["-c", BROKEN, "agent", *server.flags]
        agent = pexpect.spawn(sys.executable, argv, cwd=tmp_path, env=environment(tmp_path, **server.env))
        with closing(agent):
            agent.expect("❯".encode())
            agent.send("go\r")
            screen = agent.read().decode()
    assert (agent.exitstatus, screen.count("the collector failed"), "Traceback" in screen) == (70, 1, False)


def test_a_signal_still_ends_a_run_whose_collector_has_failed(tmp_path):
    Gate(tmp_path), Gate(tmp_path, "held")
    script = """
        spawn { sh -c 'exec 3> held; : > gate; exec sleep 600' }; spawn { cat gate }
        cat held; echo dead; sleep 600
    """
    with with_broken_collector("-c", script, cwd=tmp_path) as process:
        assert process.stdout.readline() == "dead\n"
        process.terminate()
        assert process.communicate()[1].count("the collector failed") == 1
