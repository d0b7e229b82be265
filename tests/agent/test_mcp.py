"""`ralx mcp` through the SDK's own client. Workers wait at FIFOs, so that each test says when they end."""

import asyncio
import os
import re

import pytest
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.shared.exceptions import MCPError

from agent.mcp_client import whole
from harness import RALX, ralx, read_events
from ralx.agent.guide import guide


class Model:
    def __init__(self, client, folder):
        self.client, self.folder = client, folder

    async def __call__(self, tool, is_error=False, **arguments):
        result = await self.client.call_tool(tool, arguments)
        (block,) = result.content
        assert result.is_error == is_error, block.text
        return block.text

    def ral(self, cmd, **arguments):
        return self("ral", cmd=cmd, **arguments)

    def start(self, tool, **arguments):
        return asyncio.create_task(self(tool, **arguments))

    async def meet(self, gate):
        """Wait until a script reads this gate, and let it through."""
        await asyncio.to_thread((self.folder / gate).write_text, "")


@pytest.fixture
def talk(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    for gate in "abc":
        os.mkfifo(folder / gate)

    def run(scenario, *flags, mode="auto"):
        async def main(log):
            server = StdioServerParameters(
                command=RALX, args=["mcp", *flags], cwd=folder, env={"TMPDIR": str(folder)}
            )
            async with Client(stdio_client(server, log), mode=mode) as client:
                await scenario(Model(client, folder))

        with open(tmp_path / "stderr", "w") as log:
            asyncio.run(main(log))
        assert (tmp_path / "stderr").read_text() == ""

    return run


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_session_under_workspace(talk, mode, tmp_path):
    async def scenario(model):
        assert "Profiles in force: workspace." in whole(model.client.instructions)
        tools = (await model.client.list_tools()).tools
        assert [tool.name for tool in tools] == ["ral", "wait", "jobs", "cancel", "guide"]
        assert "a && b" in whole(tools[0].description)
        assert await model.ral("let n = 6; echo inside > made; surface `hi") == "status: 0\ncards:\n  `hi"
        assert await model.ral("cat made; $[$n * 7]") == "status: 0\nstdout:\ninside\nvalue:\n42"
        assert "Permission denied" in await model.ral("touch ../outside")
        assert re.match(r"status: 124\n.*call `wait`", await model.ral("sleep 100", timeout=0.05), re.DOTALL)
        assert "`cmd`" in await model("ral", is_error=True, command="ls")
        assert "`timeout`" in await model("wait", is_error=True, timeout="long")
        assert "`job`" in await model("cancel", is_error=True)
        assert "no running worker" in await model("cancel", is_error=True, job="ghost")
        with pytest.raises(MCPError, match="no such tool"):
            await model("bash")

    talk(scenario, mode=mode)
    assert not (tmp_path / "outside").exists()


def test_d5_each_notice_comes_once_with_what_a_screen_would_show(talk, tmp_path):
    async def scenario(model):
        assert "nothing to wait for" in await model("wait")
        await model.ral("let job = spawn { surface `half; cat a; sh -c 'echo out; seq 9000 >&2; exit 3' }")
        assert re.match(r"No worker has finished.*worker 1 'job'", await model("wait", timeout=0.01), re.S)
        waiting = model.start("wait")
        await model.meet("a")
        notice = await waiting
        assert notice.startswith(
            "[spawn 'job' failed (status 3): sh: exited with status 3]\n"
            "  `half\n  stdout:\n    out\n  the end of stderr:\n"
        )
        assert notice.endswith("    9000\n  (`job-output $job` writes its log)")
        assert (await model.ral("job-output $job")).startswith("status: 0\nstdout:\nout\n1\n2\n")
        assert "cards:" not in await model.ral("await $job")
        assert (
            await model("jobs")
            == "No worker is running.\nLast to end:\n  worker 1 'job' ($job): status 3\n    last line: 9000"
        )

        # D6 and D7: an await takes the notice's place, and a poll does not.
        assert await model.ral("let x = await !{spawn { surface `mine }}") == "status: 0\ncards:\n  `mine"
        settle = "let settle = { |h| if !{is-done $h} { () } else { settle $h } }"
        assert await model.ral(f"{settle}; let w = watch w {{ echo line }}; settle $w") == (
            "status: 0\n\n[w] line\n[spawn 'w' finished]"
        )

        # D14
        await model.ral("let server = spawn { cat a; notify `up; cat b }")
        waiting = model.start("wait")
        await model.meet("a")
        assert await waiting == "[spawn 'server' notified]\n  `up"
        assert (await model("cancel", job="server")).endswith("\n\n[spawn 'server' was cancelled]")
        assert "'server'" in (listed := await model("jobs")) and ": status 143, cancelled" in listed

        # What does not fit one result is in the next.
        heard = await model.ral("for !{range 0 3000} { |n| notify `n $n }")
        assert heard.endswith("call `wait` for them.")
        while "nothing to wait for" not in (more := await model("wait")):
            heard += more
        assert re.findall(r"`n (\d+)", heard) == [str(n) for n in range(3000)]

    talk(scenario, "--events", str(tmp_path / "log"))
    done = [record["label"] for record in read_events(tmp_path / "log") if record["kind"] == "done"]
    assert done == ["job", "w", "server"]


def test_jobs_that_wait_are_retried_or_serve(talk):
    async def scenario(model):
        await model.ral(
            "let db = spawn [service: true, ready: { cat a }] { sleep 100 }\n"
            "let tests = spawn [needs: $db, retries: 1, backoff: '1ms'] { notify `began; grep ok b }\n"
            "let deploy = spawn [needs: $tests] { () }\n"
            "let again = spawn [label: deploy, needs: $tests] { () }"
        )
        assert re.sub(r": \d+s", "", await model("jobs")) == (
            "Running:\n  worker 1 'db' ($db), a service, starting\n"
            "  worker 2 'tests' ($tests), waiting for 'db'\n"
            "  worker 3 'deploy' ($deploy), waiting for 'tests'\n"
            "  worker 4 'deploy' ($again), waiting for 'tests'"
        )
        assert (await model("cancel", job="deploy")).startswith("Stopped worker 4 'deploy' ($again).")
        heard = ""
        for gate, wanted in (("a", 1), ("b", 2)):
            await model.meet(gate)
            while heard.count("`began") < wanted:
                heard += await model("wait")
        assert heard.startswith("[spawn 'db' is ready]") and "failed" not in heard
        assert re.search(r"a service, ready\n.*'tests'.*s, attempt 2\n", await model("jobs"))
        await model.meet("b")
        while "Only services are running" not in (more := await model("wait")):
            heard += more
        assert heard.count("[spawn 'tests' failed after 2 attempts") == 1
        assert heard.endswith("[spawn 'deploy' skipped: 'tests' failed]")
        assert (await model("jobs")).endswith(
            "'tests' ($tests): status 1, attempt 2\n  worker 3 'deploy' ($deploy): skipped: 'tests' failed"
        )

    talk(scenario)


def test_requests_at_once_and_cancelled_ones(talk):
    async def scenario(model):
        await model.ral(
            "let one = spawn { cat a }; let two = spawn { sleep 100 }; let three = spawn { cat c }"
        )
        running = model.start("ral", cmd="cat b; cat b; echo ran")
        await model.meet("b")
        assert "worker 2 'two' ($two)" in await model("jobs")
        assert await model("cancel", job=2) == "Stopped worker 2 'two' ($two)."
        running.cancel()
        # The cancellation's notice was not due during the run, and goes with the next result.
        assert await model.ral("echo next") == "status: 0\nstdout:\nnext\n\n[spawn 'two' was cancelled]"
        waits = [model.start("wait"), model.start("wait")]
        assert "ended with no notice" in await waits[0]
        await model.meet("a")
        assert (await waits[1]).startswith("[spawn 'one' finished]")
        waits = [model.start("wait"), model.start("wait")]
        await waits[0]
        waits[1].cancel()
        await asyncio.wait(waits)
        await model("jobs")
        await model.meet("c")
        assert (await model("wait")).startswith("[spawn 'three' finished]")

        # A run that is cancelled has awaited a worker, and another run has yet to start.
        running = model.start("ral", cmd="let job = spawn { surface `pulled }; await $job; cat a; sleep 100")
        await model.meet("a")
        queued = model.start("ral", cmd="touch never")
        await model("jobs")
        queued.cancel()
        await asyncio.wait([queued])
        running.cancel()
        assert await model("wait") == (
            "[spawn 'job' finished]\nCards from a `ral` call that was cancelled:\n  `pulled"
        )
        assert await model.ral("let again = await $job; exists never") == "status: 0\nvalue:\nfalse"

        # D12: a cancellation's notice ends no `wait`.
        await model.ral(
            "let slow = spawn { sleep 100 }; let idle = spawn [needs: $slow] { () }\n"
            "let killer = spawn { cat a; cancel $idle; cat b }"
        )
        waiting = model.start("wait")
        for gate in "ab":
            await model.meet(gate)
        assert await waiting == "[spawn 'idle' was cancelled]\n[spawn 'killer' finished]"

    talk(scenario)


def test_the_guide_by_topic_and_the_errors_that_point_to_it(talk):
    async def scenario(model):
        topics = re.findall(r"^  (\w+): ", await model("guide"), re.MULTILINE)
        assert f"by topic: {', '.join(topics)}." in model.client.instructions
        pages = [await model("guide", topic=topic.upper()) for topic in topics]
        assert "\n\n".join(pages) + "\n" == re.sub(
            r"end\s+your\s+turn", "call `wait`", guide()[guide().index("\n## ") + 1 :]
        )
        tools = (await model.client.list_tools()).model_dump_json()
        assert not re.search(
            r"(?i)\b(your|the|a)\s+turn", "".join([model.client.instructions, tools, *pages])
        )
        assert re.match(
            r"(?s)string-replace .*type: .*also: files", await model("guide", topic="string-replace")
        )
        assert "Try workers" in await model("guide", is_error=True, topic="worker")
        assert "sandbox" in (await model("guide", is_error=True, topic="network")).partition("\n")[0]
        assert "`topic`" in await model("guide", is_error=True, topic=["files"])
        for cmd, topic in {
            "echo 'open": "quoting",
            "if true; then ls; fi": "bash",
            "$[1 + 'a']": "values",
            "no-such-program": "bash",
            "touch ../outside": "sandbox",
            "echo a > ../outside": "sandbox",
            "string-replace a b c": "files",
            "int a": "int",
            "await !{spawn { grep -q a /dev/null }}": "workers",
        }.items():
            assert (await model.ral(cmd)).endswith(f'\n(more: `guide` with {{"topic": "{topic}"}})'), cmd
            await model("guide", topic=topic)
        assert "`guide`" not in await model.ral("grep -q a /dev/null")

    talk(scenario)


@pytest.mark.parametrize(
    ("flags", "env", "complaint"),
    [
        ([], {"PYTHONPATH": "."}, "pip install '.[mcp]'"),
        ([], {"_RALX_LANDLOCK_ABI": "0"}, "--capabilities unconfined"),
        (["--capabilities", "unconfined"], {"_RALX_LANDLOCK_ABI": "0", "PYTHONPATH": "."}, "pip install"),
    ],
)
def test_what_stops_it_from_starting_gets_one_line(flags, env, complaint, tmp_path):
    (tmp_path / "mcp_types.py").write_text("raise ModuleNotFoundError(name='mcp_types')")
    status, stdout, stderr = ralx("mcp", *flags, cwd=tmp_path, env=env)
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert complaint in stderr


def test_a_notice_of_success_has_stderr_only_in_place_of_stdout(talk):
    async def scenario(model):
        for also, shown in (("true", "stderr:\n    12 ok"), ("echo built", "stdout:\n    built\n  (")):
            started = await model.ral(f"let job = spawn {{ sh -c 'echo 12 ok >&2; {also}' }}")
            assert shown in started + await model("wait")

    talk(scenario)
