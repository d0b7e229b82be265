"""`ralx mcp` with the habits of real clients: giving up at a deadline, and doing so without a word."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from agent.mcp_client import ask, call, serving
from harness import ROOT
from ralx.agent.mcp.tools import Pace

HERE = Path(__file__).parent
HASTY = (sys.executable, HERE / "hasty_mcp.py", "0.3", "0.1", "0.02")


def test_the_typescript_sdk(tmp_path):
    sdk = ROOT / "build/typescript-sdk"
    if not (sdk / "installed").exists():
        (pytest.fail if "REQUIRE_TYPESCRIPT_SDK" in os.environ else pytest.skip)("run `make typescript-sdk`")
    os.mkfifo(tmp_path / "gate")
    command = ["node", HERE / "typescript_client.cjs", *HASTY]
    env = os.environ | {"NODE_PATH": str(sdk / "node_modules")}
    seen = json.loads(subprocess.check_output(command, cwd=tmp_path, env=env))
    assert Pace().timeout + Pace().cleanup < seen["patience"]
    assert seen["tools"] == ["ral", "wait", "jobs", "cancel", "guide"]
    assert seen["ral"] == "status: 0\nstdout:\nthrough"
    assert re.match(r"status: 124\nstdout:\nso far\n.*call `wait`", seen["timedOut"], re.DOTALL)
    assert seen["waited"].startswith("No worker has finished in 0.3 s")
    assert "Request timed out" in seen["givenUp"]
    assert seen["notice"].startswith("[spawn 'job' finished]")
    answered, steps = set(), {}
    for message in seen["messages"]:
        if "id" in message:
            answered.add(message["id"])
        else:  # The SDK's token is the request's id.
            token = message["params"]["progressToken"]
            assert token not in answered
            steps.setdefault(token, []).append(message["params"]["progress"])
    assert len(steps) == 2
    assert all(len(each) >= 3 and each == sorted(set(each)) for each in steps.values())


def test_calls_that_are_abandoned_without_a_cancellation(tmp_path):
    def replies(count, *requests):
        server.stdin.write(b"".join(requests))
        lines = [json.loads(server.stdout.readline()) for _ in range(count)]
        return {line["id"]: line["result"]["content"][0]["text"] for line in lines}

    for gate in "ab":
        os.mkfifo(tmp_path / gate)
    with serving(tmp_path, command=HASTY) as server:
        ask(server, call(1, "ral", cmd="let one = spawn { cat a }; let two = spawn { cat b }", timeout=30))
        assert "with no notice" in replies(2, call(2, "wait", timeout=100), call(3, "guide"))[2]

        # The reply to an abandoned run takes no notice either.
        server.stdin.write(call(4, "ral", cmd="sleep 100", timeout=100))
        while "under way" not in ask(server, call(5, "jobs")):
            pass
        (tmp_path / "a").write_text("one\n")
        queued = ask(server, call(6, "ral", cmd="touch never"))
        assert queued.startswith("Nothing was run") and '`cancel` with {"job": "ral"}' in queued
        while "'one' ($one): status 0" not in ask(server, call(7, "jobs")):
            pass
        heard = replies(2, call(8, "cancel", job="ral"))
        assert heard[4].startswith("status: 143") and "[spawn" not in heard[4]
        assert heard[8].startswith("Stopped the `ral` call.\n\n[spawn 'one' finished]")
        assert not (tmp_path / "never").exists()

        # A `wait` that ends before any newer call has taken its notice, so the next says what ended.
        (tmp_path / "b").write_text("")
        ask(server, call(9, "wait", timeout=30))
        assert "worker 2 'two' ($two): status 0" in ask(server, call(10, "wait"))
        ask(server, call(15, "ral", cmd="spawn { sleep 100 }", timeout=30))
        assert "worker 2 'two' ($two): status 0" in ask(server, call(16, "wait", timeout=0))

        # Neither the queue nor a cleanup can stretch a call.
        slow = "guard { guard { sleep 100 } { sleep 1.8; touch cleaned } } { () }"
        server.stdin.write(call(11, "ral", cmd="cat a; sleep 0.1", timeout=30))
        heard = replies(1, call(12, "ral", cmd=slow), call(14, "guide"))
        (tmp_path / "a").write_text("")
        heard |= replies(2)
        assert re.match(r"Nothing was run|status: 124.*stopped after 0\.[12] s", heard[12], re.DOTALL)
        assert "call `wait`" in ask(server, call(13, "ral", cmd=slow))
        assert not (tmp_path / "cleaned").exists()
