"""`ralx agent` on a terminal. Starting an SDK is slow, so each test tells a whole story."""

import re
import signal
from contextlib import contextmanager

from agent.scripted import KEY, Gate, Refuse, Say, Scripted, Use, by_prompt
from harness import ralx, read_events
from ralx.agent.conversation import Prompt
from shell import gates
from shell.screen import Screen


@contextmanager
def chat(script, home, **env):
    with Scripted(script) as server, Screen(home, "agent", *server.flags, env=server.env | env) as screen:
        yield screen, server


def ral(cmd):
    return Say(Use("ral", cmd=cmd))


def is_at_rest(screen, text):
    """The prompt is the last thing drawn, so with it there the status line is not merely between frames."""
    return text in screen.text and screen.cursor_line.startswith("❯") and "Ctrl-C stops" not in screen.text


def wait_for_rest(screen, text):
    screen.wait(lambda: is_at_rest(screen, text))


def test_tabs_move_throughout_and_a_notice_wakes_the_model_under_a_half_typed_line(tmp_path):
    job, streaming, ending = gates.Gate(tmp_path), Gate(), Gate()
    card = """surface `text [spans: [[role: ok, text: "built $[6 * 7]"]]]"""
    script = [
        ral(f"let build = spawn {{ cat gate; {card} }}"),
        Say("It has \x1b[2J", streaming, "started. " + "word " * 20, ending),
        "The build is done.",
        Say(Use("ral", cmd="sh -c 'read password </dev/tty'"), Use("ral", cmd="ask 'well? '")),
        Say("Welcome.", usage=(2000, 30), cache=(1500, 0)),
        Say("THE ", summarising := Gate(), "GIST"),
        "Again.",
    ]
    (tmp_path / "AGENTS.md").write_text("Be kind.")
    with chat(script, tmp_path) as (screen, server):
        screen.wait("following AGENTS.md")
        screen.run("build it")
        screen.wait("It has \\x1b[2J")
        job.write(b"while it streams\n")
        screen.wait(re.compile(r"● 1 build .* while it streams"))
        streaming.open()
        screen.wait(lambda: screen.text.split().count("word") == 20)
        ending.open()
        # Each Ctrl-E draws a frame, and none may show the model at rest before its last words.
        screen.wait(lambda: is_at_rest(screen, "started.") or screen.send("\x05"))
        assert screen.text.split().count("word") == 20
        screen.send("thank y")
        job.write(b"at the prompt\n")
        screen.wait(re.compile(r"● 1 build .* at the prompt\n❯ thank y"))
        assert len(server.requests) == 2
        job.close()
        wait_for_rest(screen, "The build is done.")
        assert re.search(
            r"\[spawn 'build' finished\].*\n  exec cat gate.*\n  built 42\nThe build", screen.text
        )
        screen.send("ou\r")
        wait_for_rest(screen, "Welcome.")
        assert [request.last for request in server.requests[2:4]] == [
            Prompt("[spawn 'build' finished]\n  (`job-output $build` writes its log)"),
            Prompt("thank you"),
        ]
        command, builtin = server.request(5).messages[-2:]
        assert "/dev/tty: No such device" in command.text and "no terminal" in builtin.text
        screen.run("/compact keep the colours")
        screen.wait("… summarising")
        screen.run("/usage")
        screen.wait(re.compile(r"total +5 +2,040 +1,500 +0 +50\ncontext: about 2,030 of 128,000"))
        summarising.open()
        wait_for_rest(screen, "summarised the conversation")
        screen.run("and again")
        wait_for_rest(screen, "Again.")
        assert server.request(6).last.text.endswith("keep the colours") and "GIST" not in screen.text
        assert "THE GIST" in server.request(7).first.text and "Be kind." in server.request(7).system
        screen.send("\x04")
        assert screen.wait_for_exit() == 0
    (log,) = (tmp_path / ".local/state/ralx/logs").iterdir()
    assert [event["label"] for event in read_events(log) if event["kind"] == "done"] == ["build"]
    assert KEY not in log.read_text()


def test_ctrl_c_stops_only_the_exchange_and_clear_starts_afresh(tmp_path):
    command, streaming = gates.Gate(tmp_path), Gate()
    full = Refuse(400, "This model's maximum context length is 8192 tokens.")
    script = [
        ral("let server = spawn { sleep 100 }; cat gate"),
        *[full] * 5,  # The request, and then each attempt at a summary.
        Say("Well", streaming),
        "Hello.",
        ral("let b = spawn { sleep 100 }"),
        "Left.",
    ]
    with chat(script, tmp_path) as (screen, server):
        screen.run("start")
        command.write()
        screen.send("go o\x03")
        wait_for_rest(screen, "[interrupted]")
        command.close()
        screen.send("n\r")
        wait_for_rest(screen, "/clear starts")
        *_, answer, prompt = server.request(2).messages
        assert "status: 130" in answer.text and prompt.text.endswith("\ngo on")
        screen.run("try again")
        screen.wait("Well")
        screen.run("/jobs")
        screen.wait(re.compile(r"1 +server +running"))
        screen.run("a queued prompt")
        screen.wait("1 queued")
        screen.run("/clear")
        streaming.wait_for_hang_up()
        screen.wait(lambda: "1 worker cancelled" in screen.text and "server" not in "".join(screen.lines))
        screen.run("hello")
        wait_for_rest(screen, "Hello.")
        assert server.request(8).messages == [Prompt("hello")]
        screen.run("/help")
        screen.wait(re.compile("(?s)/compact .*/usage .*start a new conversation"))
        screen.run("spawn")
        wait_for_rest(screen, "Left.")
        screen.run("/exit")
        screen.wait("1 worker still running ('b'): leave again")
        screen.enter("/exit")
        assert screen.wait_for_exit() == 0


def test_sub_agents_stream_into_tabs_and_end_in_one_breadcrumb_each(tmp_path):
    near, far = Gate(), Gate()
    calls = [
        Use("agent", prompt=f"task {title}", title=title, mode=mode)
        for title, mode in (("far", "async"), ("near", "sync"))
    ]
    script = {
        "delegate": [Say(*calls), "Waiting.", "Both heard."],
        "task near": [Say("near musing", near, ", and done")],
        "task far": [Say("far musing", far, ", and done")],
    }
    with chat(by_prompt(script), tmp_path) as (screen, server):
        screen.enter("delegate")
        screen.wait(re.compile(r"● 1 far .* far musing\n● 2 near .* near musing"))
        near.open()
        wait_for_rest(screen, "Waiting.")
        assert "near musing, and done" in server.requests[-1].last.text
        far.open()
        wait_for_rest(screen, "Both heard.")
        assert server.requests[-1].last == Prompt("[agent 'far' finished]\nfar musing, and done")
        for title in ("near", "far"):
            assert len(re.findall(rf"\[agent '{title}' finished\] \S+\n  │ {title} musing", screen.text)) == 1


def test_a_dumb_terminal_gets_plain_lines(tmp_path):
    job, streaming = gates.Gate(tmp_path), Gate()
    script = [ral("let job = spawn { cat gate }"), "Started.", Say("Woken", streaming), "Whole."]
    with chat(script, tmp_path, TERM="dumb") as (screen, server):
        screen.run("go")
        job.close()
        screen.wait("Woken")
        screen.send("\x03")
        screen.wait("[interrupted]\n❯")
        screen.run("more")
        screen.wait("Whole.\n❯")
        assert server.request(4).last.text.startswith("[spawn 'job' finished]\n")
        assert b"\x1b" not in screen.raw
        screen.child.kill(signal.SIGTERM)
        assert screen.wait_for_exit() == 143


def test_piped_lines_are_prompts_and_abandoned_work_is_a_failure(tmp_path):
    with Scripted(["One.", ral("let a = spawn { sleep 100 }"), "Two."]) as server:
        env = server.env | {"XDG_STATE_HOME": str(tmp_path)}
        ran = ralx("agent", *server.flags, stdin=b"first\r\n\r\n/nope\nsecond", env=env, cwd=tmp_path)
    assert (ran.status, ran.stdout) == (1, "One.\nTwo.\n")
    assert "there is no command /nope" in ran.stderr and "1 worker still running ('a')" in ran.stderr
    assert [request.last for request in server.requests[:2]] == [Prompt("first"), Prompt("second")]
