"""`ralx agent -p` as a script would call it: its two streams, its status, and what it leaves running."""

import json
import os
import signal
import subprocess

import pytest

from agent.scripted import KEY, Gate, Refuse, Say, Scripted, Use, by_prompt
from harness import RALX, ralx
from ralx.agent.compaction import SUMMARISER
from ralx.agent.conversation import Prompt
from ralx.agent.guide import guide

SPAWN = Say(Use("ral", cmd="let server = spawn { sleep 100 }"))


def headless(script, *argv, env=None, **process):
    with Scripted(script) as server:
        return ralx("agent", *server.flags, *argv, env=server.env | (env or {}), **process), server


def test_stdout_is_the_last_answer_alone_and_commands_are_confined(tmp_path):
    (work := tmp_path / "work").mkdir()
    job = "let job = watch 'job' { echo chatter; touch made }; printenv > env; touch ../outside"
    script = {
        "café": [
            Say(
                "Looking.", Use("ral", cmd=job), Use("agent", prompt="the errand", title="aide", mode="sync")
            ),
            "Started.",
            "All done.",
        ],
        "the errand": [Say("Musing.", Use("ral", cmd="uname")), "Errand run."],
    }
    stdin = "\ufeffcafé\r\nplease\r\n".encode()
    ran, server = headless(by_prompt(script), "-p", "-", stdin=stdin, cwd=work, env={"TMPDIR": str(work)})
    assert (ran.status, ran.stdout) == (0, "All done.\n")
    first = server.request(1)
    assert first.messages == [Prompt("café\nplease")] and first.system.startswith(guide())
    assert list(first.tools) == ["ral", "jobs", "agent", "agents", "agent_cancel"]
    assert server.requests[-1].last == Prompt("[spawn 'job' finished]")
    assert ran.stderr.count("[spawn 'job' finished]") == ran.stderr.count("[agent 'aide' finished]") == 1
    assert not any(muted in ran.stderr for muted in ("Musing", "uname", "Errand run", "exec touch made"))
    assert "[job] chatter" in ran.stderr
    assert (work / "made").exists() and not (tmp_path / "outside").exists()
    assert KEY not in (work / "env").read_text()


def test_the_limit_on_steps_reports_what_was_abandoned(tmp_path):
    script = [Say(*SPAWN.parts, Use("ral", cmd="touch ../outside"), usage=(11, 7))]
    (work := tmp_path / "work").mkdir()
    flags = ["--max-steps", "1", "--output-format", "json", "--capabilities", "unconfined"]
    ran, _ = headless(script, "-p", "go", *flags, cwd=work, env={"TMPDIR": str(work)})
    report = json.loads(ran.stdout)
    assert "--max-steps" in report.pop("error")
    assert ran.status == report.pop("status") == 3
    assert report.pop("usage")["total"]["calls"] == 1
    assert report == {
        "result": "",
        "stop": "max-steps",
        "abandoned": ["server"],
        "steps": 1,
        "input_tokens": 11,
        "output_tokens": 7,
    }
    assert "cancelling 1 worker still running ('server')" in ran.stderr
    assert (tmp_path / "outside").exists()


def test_every_reply_is_counted_once_whoever_had_it_and_however_that_ended(tmp_path):
    def delegate(prompt, mode, tokens):
        return Say(Use("agent", prompt=prompt, title="aide", mode=mode), usage=(tokens, 1))

    def model(request):
        if request.system == SUMMARISER:
            return Say("Gist.", usage=(300, 3))
        if isinstance(reply := conversations(request), Gate):
            reply.wait()
            return Say(Use("agent_cancel", id=2), usage=(20, 1), cache=(15, 0))
        return reply

    def nearly_full(tokens):
        return Say(Use("ral", cmd="true"), usage=(tokens, 1))

    stuck = Gate()
    script = {
        "top task": [delegate("first task", "sync", 10), stuck, nearly_full(40_000), "Done."],
        "first task": [delegate("inner task", "async", 1000), Refuse(400)],
        "inner task": [nearly_full(50_000), Say(stuck)],
    }
    conversations = by_prompt(script)
    flags = "--output-format", "json", "--context-window", "50000"
    ran, _ = headless(model, "-p", "top task", *flags, cwd=tmp_path)
    report = json.loads(ran.stdout)
    assert [report[name] for name in ("result", "steps", "input_tokens")] == ["Done.", 5, 40_340], ran.stderr
    assert {name: [*counts.values()] for name, counts in report["usage"].items()} == {
        "conversation": [4, 40_040, 15, 0, 8],
        "summaries": [1, 300, 0, 0, 3],
        "subagents": [3, 51_300, 0, 0, 5],
        "total": [8, 91_640, 15, 0, 16],
    }


def test_the_timeout_ends_a_wait_for_a_model_that_never_answers(tmp_path):
    ran, _ = headless([Say(Gate())], "-p", "go", "--timeout", "200ms", cwd=tmp_path)
    assert (ran.status, ran.stdout) == (124, "") and "--timeout" in ran.stderr


def test_a_full_context_is_a_clear_stop(tmp_path):
    full = Refuse(400, "This model's maximum context length is 8192 tokens.")
    ran, _ = headless([full], "-p", "go", cwd=tmp_path)
    assert (ran.status, ran.stdout, ran.stderr.count("\n")) == (4, "", 1)
    assert "8192 tokens" in ran.stderr and "split the task" in ran.stderr


def test_under_no_secrets_agents_keep_their_key_and_their_shells_get_none(tmp_path):
    def look(name):
        return Use("ral", cmd=f"sh -c 'echo \"[$A_TOKEN$B_TOKEN]\"' > {name}")

    calls = Say(look("own"), Use("agent", prompt="the errand", title="aide", mode="sync"))
    script = {"go": [calls, "Done."], "the errand": [Say(look("aides")), "Errand run."]}
    flags = "--capabilities", "workspace,no-secrets", "--allow-env", "B_TOKEN"
    env = {"A_TOKEN": "a", "B_TOKEN": "b", "HOME": str(tmp_path / "home")}
    for folder in (work := tmp_path / "work", tmp_path / ".git", tmp_path / "home/.ssh"):
        folder.mkdir(parents=True)
    (secret := tmp_path / "home/.ssh/id_rsa").write_text("a private key")
    (tmp_path / "AGENTS.md").symlink_to(secret)
    (work / "AGENTS.md").write_text("Use tabs.")
    ran, server = headless(by_prompt(script), *flags, "-p", "go", cwd=work, env=env)
    assert ran[:2] == (0, "Done.\n"), ran.stderr
    assert (work / "own").read_text() == (work / "aides").read_text() == "[b]\n"
    assert f"{tmp_path}/AGENTS.md is left out: cannot read {secret}: denied by" in ran.stderr
    assert all("Use tabs." in sent.system and "private key" not in sent.system for sent in server.requests)
    assert "in force: workspace,no-secrets, with --allow-env B_TOKEN." in server.request(1).system


def test_a_sync_agent_that_fails_is_one_line_and_one_that_never_starts_says_why(tmp_path):
    calls = Say(Use("agent", prompt="the errand", title="aide"), Use("agent", title="idle"))
    script = {"go": [calls, "Gave up."], "the errand": [Refuse(400, "not today")]}
    ran, _ = headless(by_prompt(script), "-p", "go", cwd=tmp_path)
    assert ran.stderr.count("[agent 'aide' failed") == ran.stderr.count("`prompt` must be") == 1


def test_a_prompt_from_a_closed_stdin_is_wrong_usage():
    with Scripted([]) as server:
        argv = ["sh", "-c", 'exec "$@" <&-', "sh", RALX, "agent", *server.flags, "-p", "-"]
        ran = subprocess.run(argv, env=os.environ | server.env, capture_output=True, text=True)
    assert ran.returncode == 2 and "the prompt" in ran.stderr


def test_sigterm_leaves_nothing_running(tmp_path):
    """The `no_leaks` fixture looks for the worker and for the command that left its session."""
    script = [
        Say(Use("ral", cmd="sh -c 'setsid sleep 100 >/dev/null 2>&1 &'"), *SPAWN.parts),
        Say(gate := Gate()),
    ]
    with (
        Scripted(script) as server,
        subprocess.Popen(
            [RALX, "agent", *server.flags, "-p", "go"],
            cwd=tmp_path,
            env=os.environ | server.env,
            stderr=subprocess.PIPE,
        ) as host,
    ):
        gate.wait()
        host.send_signal(signal.SIGTERM)
        assert b"[spawn 'server' was cancelled]" in host.communicate()[1]
    assert host.returncode == 143


@pytest.mark.parametrize(
    ("argv", "stdin", "cause"),
    [
        (["-p", "-"], b" \r\n", "empty"),
        (["-p", "-"], b"caf\xe9", "UTF-8"),
        (["--timeout", "1s"], b"", "need -p"),
    ],
)
def test_wrong_usage_asks_no_model(argv, stdin, cause):
    ran, server = headless([], *argv, stdin=stdin)
    assert ran.status == 2 and cause in ran.stderr and not server.requests
