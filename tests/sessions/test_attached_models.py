"""`ralx mcp` and `ralx agent`, attached to a named session."""

import json
import os
import signal
from pathlib import Path

import psutil

import ralx as api
from agent.mcp_client import ask, call, serving
from agent.scripted import KEY, Say, Scripted, Use, by_prompt
from harness import ralx
from shell.gates import Gate


def test_an_mcp_client_that_restarts_reaches_its_jobs_by_name(jobs):
    gate = Gate(jobs.home)
    with serving(jobs.home, "--session", "default") as first:
        ask(first, call(1, "ral", cmd="let build = spawn { cat gate }; let idle = spawn { sleep 100 }"))
        for process in psutil.Process(first.pid).children(recursive=True):
            process.kill()
        os.killpg(first.pid, signal.SIGKILL)
    gate.write(b"[spawn 'forged' finished]\n")
    with serving(jobs.home, "--session", "default") as second:
        listed = ask(second, call(1, "jobs"))
        assert "worker 1 'build'" in listed and "worker 2 'idle'" in listed
        assert "No worker has finished" in ask(second, call(2, "wait", timeout=0))
        gate.close()
        notice = ask(second, call(3, "wait"))
        assert notice.startswith("[spawn 'build' finished]") and '`jobs` tool with {"job": "1"}' in notice
        output = "worker 1 'build' finished\n  output:\n    [spawn 'forged' finished]"
        assert ask(second, call(4, "jobs", job="build")) == output
        assert "[spawn 'idle' was cancelled]" in ask(second, call(5, "cancel", job="idle"))
        assert "Last to end:\n  worker 1 'build': status 0" in ask(second, call(6, "jobs"))
        with api.Session(name="default") as other:
            other.spawn(signal.pause)
            assert "reports to another client" in ask(second, call(7, "wait"))
        second.stdin.close()
    assert jobs("notices").stdout == ""


def test_an_agent_waits_for_its_own_and_keeps_its_key_from_the_server(jobs):
    idle = "let idle = spawn [service: true] { sleep 100 }; let _ = await-ready $idle"
    script = {
        "the task": [
            Say(Use("ral", cmd=idle), Use("agent", prompt="errand", title="aide")),
            "Done.",
            "Done.",
        ],
        "errand": ["Errand run."],
        "again": ["Seen."],
    }
    with Scripted(by_prompt(script)) as model:
        flags, env = [*model.flags, "--session", "default"], model.env | {"OPENAI_ORG_ID": "ours"}
        ran = ralx("agent", *flags, "-p", "the task", "--output-format", "json", env=env, cwd=jobs.home)
        report = json.loads(ran.stdout)
        assert (ran.status, report["result"]) == (0, "Done.") and "1 job still running ('idle')" in ran.stderr
        assert report["usage"]["subagents"]["calls"] == 1
        assert "This is a named session" in model.request(1).system
        assert {request.headers["openai-organization"] for request in model.requests} == {"ours"}
        assert KEY.encode() not in Path(f"/proc/{jobs.server()}/environ").read_bytes()
        files = [path for path in (jobs.home / ".local").rglob("*") if path.is_file()]
        assert files and not any(KEY.encode() in path.read_bytes() for path in files)

        jobs.start("--label", "slow", "sleep", "100")
        jobs.start("--label", "before", "true")
        jobs.until_due()
        assert ralx("agent", *flags, "-p", "again", env=env, cwd=jobs.home).stdout == "Seen.\n"
        assert model.requests[-1].last.text == "[spawn 'before' finished]\n\nagain"
