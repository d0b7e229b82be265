"""`ralx mcp` byte by byte, for what the SDK's client hides: stray output, exact moments and sudden ends."""

import asyncio
import json
import os
import signal
import socket
from contextlib import suppress

import psutil
import pytest

from agent.mcp_client import ask, call, cancellation, serving
from harness import read_events
from ralx.agent.clipping import Ends
from ralx.agent.mcp.replies import CROSSING, Paragraph, Replies
from ralx.agent.mcp.transport import Transport
from ralx.host.config import SessionConfig, starting_shell
from ralx.host.session import HostSession
from ralx.runtime.process.streams import ready
from ralx.ui.terminal import Terminal
from ralx_workers.system import open_process


def test_nothing_that_a_script_writes_or_reads_touches_the_stream(tmp_path):
    (tmp_path / "noisy.ral").write_text(
        "echo profile; echo profile > /dev/stdout; cat; return [shell: [`chdir]]"
    )
    script = """
        let noise = {
            echo noise; echo noise > /dev/stdout; cat; cat /dev/stdin
            attempt { sh -c 'echo noise > /dev/stdout; echo noise > /dev/tty' }
            for ['/dev/tty', '/dev/fd/1', '/proc/self/fd/1', '/dev/fd/3', '/dev/fd/4'] { |path|
                attempt { echo noise >> $path }
            }
        }
        noise; await !{watch w { echo watched; echo watched > /dev/stdout }}; from-string < /dev/stdin
    """
    with serving(tmp_path, "--capabilities", "noisy.ral") as server:
        result = ask(server, call(1, "ral", cmd=script))
        assert result.startswith("status: 0\nstdout:\nnoise\nnoise\n")
        (child,) = psutil.Process(server.pid).children()
        assert os.getsid(child.pid) == child.pid and child.terminal() is None
        held = {os.readlink(entry.path) for entry in os.scandir(f"/proc/{child.pid}/fd")}
        ours = {os.readlink(f"/proc/self/fd/{pipe.fileno()}") for pipe in (server.stdin, server.stdout)}
        assert not held & ours

        # A reply that is far longer than a pipe, and a request that comes with its own cancellation.
        assert "left out" in ask(server, call(2, "ral", cmd=f"echo '{'é' * 100_000}'"))
        os.mkfifo(tmp_path / "gate")
        ask(server, call(3, "ral", cmd="let job = spawn { cat gate }"))
        (tmp_path / "gate").write_text("")
        server.stdin.write(b"".join(call(id, "wait") + cancellation(id) for id in range(4, 20)))
        server.stdin.write(call(30, "wait"))
        heard = [json.loads(server.stdout.readline())]
        while heard[-1]["id"] != 30:
            heard.append(json.loads(server.stdout.readline()))
        assert ["[spawn 'job' finished]" in str(reply) for reply in heard] == [
            *[False] * len(heard[1:]),
            True,
        ]
        server.stdin.close()
        assert all(json.loads(line) for line in server.stdout)
    assert server.returncode == 0


@pytest.mark.parametrize("moment", ["before it is ready", "before it is written", "crossing", "too late"])
def test_d5_a_notice_is_acknowledged_once_no_cancellation_can_cross_its_reply(moment, tmp_path):
    def logged():
        return [record["kind"] for record in read_events(tmp_path / "log")][1:]

    async def scenario(client, line):
        timers = []
        replies = Replies(
            session, Ends(), lambda turn: "notice", lambda: None, lambda *timer: timers.append(timer)
        )
        transport = Transport(line, replies)
        lines = aiter(transport)

        async def send(message):
            client.sendall(message)
            await anext(lines)

        async def reply(id):
            await transport.write(json.dumps({"id": id, "result": {"content": [{"text": "result"}]}}) + "\n")
            return json.loads(client.recv(4096))["result"]["content"][0]["text"]

        session.port(print).notify("up")
        await send(call(1, "ral"))
        if moment == "before it is ready":
            await send(cancellation("1"))
        replies.fill("1", [Paragraph("cards", False)])
        if moment == "before it is written":
            client.sendall(cancellation(1))  # The loop has no chance to read this before the write.
        first = await reply(1)
        assert logged() == []
        if moment == "too late":
            [(seconds, ring)] = timers
            ring()
            assert (seconds, logged()) == (CROSSING, ["turn", "card"])
        await send(cancellation(1) + call(2, "jobs"))
        await anext(lines)
        replies.fill("2")
        second = await reply(2)
        for _, ring in timers:
            ring()
        transport.end()
        return first, second

    client, line = socket.socketpair()
    session = HostSession(Terminal(), SessionConfig(starting_shell(), events=tmp_path / "log"))
    with client, line:
        texts = asyncio.run(scenario(client, line))
    session.close(deliver=False)
    assert texts == (
        "result" if moment.startswith("before") else "result\n\nnotice",
        "result" if moment == "too late" else "result\n\ncards\nnotice",
    )
    assert logged() == ["turn", "card"]


def test_d5_the_log_says_done_only_of_a_notice_that_the_client_kept(tmp_path):
    os.mkfifo(tmp_path / "gate")
    with serving(tmp_path, "--events", "log") as server:
        ask(server, call(1, "ral", cmd="let kept = spawn { cat gate }; let discarded = spawn { sleep 100 }"))
        (tmp_path / "gate").write_text("")
        assert "'kept' finished" in ask(server, call(2, "wait"))
        assert "'discarded' was cancelled" in ask(server, call(3, "cancel", job="discarded"))
        server.stdin.write(cancellation(3))
    fates = [(record["kind"], record.get("worker")) for record in read_events(tmp_path / "log")]
    assert [fate for fate in fates if fate[0] in ("done", "dropped")] == [("done", 1), ("dropped", 2)]


def test_d5_a_notice_is_logged_before_the_next_run_and_once_even_if_its_reply_is_then_discarded(tmp_path):
    os.mkfifo(tmp_path / "gate")
    with serving(tmp_path, "--events", "log") as server:
        ask(server, call(1, "ral", cmd="let job = spawn { cat gate }"))
        (tmp_path / "gate").write_text("")
        assert "'job' finished" in ask(server, call(2, "wait"))
        ask(server, call(3, "ral", cmd="()"))
        ask(server, cancellation(2) + call(4, "jobs"))
    kinds = [record.get("source", record["kind"]) for record in read_events(tmp_path / "log")]
    assert kinds == ["session", "user", "born", "died", "boundary", "io", "done", "user"]


@pytest.mark.parametrize("ending", ["end of input", "SIGTERM", "SIGKILL", "SIGKILL of the child"])
def test_d16_everything_goes_with_the_client_even_in_mid_run(ending, tmp_path):
    for gate in "ab":
        os.mkfifo(tmp_path / gate)
    script = """
        let linger = { |gate| sh -c "setsid sleep 100 & cat $gate; exec sleep 100" }
        let job = spawn { guard { linger a } { touch worker-cleaned } }
        guard { linger b } { touch run-cleaned }
    """
    with serving(tmp_path) as server:
        server.stdin.write(call(1, "ral", cmd=script) + call(2, "wait"))
        for gate in "ab":
            (tmp_path / gate).write_text("")
        relay = psutil.Process(server.pid)
        lasting = relay.children(recursive=True)
        assert len(lasting) >= 7
        exits = []
        for process in lasting:
            with suppress(ProcessLookupError):  # A `cat` ends by itself.
                exits.append(open_process(process.pid))
        if ending == "end of input":
            server.stdin.close()
        elif ending == "SIGKILL of the child":
            relay.children()[0].kill()
        else:
            os.killpg(server.pid, getattr(signal, ending))
        for exit in exits:
            assert ready(exit, timeout=20)
            os.close(exit)
    assert server.returncode == {"SIGKILL": -9, "SIGKILL of the child": 137}.get(ending, 0)
    if ending != "SIGKILL of the child":
        assert (tmp_path / "run-cleaned").exists() and (tmp_path / "worker-cleaned").exists()
