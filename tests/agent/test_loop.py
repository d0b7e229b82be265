"""The loop on a real session, judged by the requests that reach the model and by what is shown."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from agent.scripted import DROP, PROVIDERS, Gate, Refuse, Say, Scripted, Think, Use
from agent.scripted_anthropic import lifetimes
from ralx.agent.conversation import Answer, ModelError, Prompt, Tool
from ralx.agent.loop import Agent, OutOfSteps
from ralx.agent.providers.retrying import RemoteModel
from ralx.agent.ral_tool import ral_tool
from ralx.cli.agent.display import AgentDisplay
from ralx.host.config import SessionConfig, starting_shell
from ralx.host.session import HostSession
from ralx_workers.cancellation import Cancellation, Cancelled, Cause

CARD = """surface `text [spans: [[role: '', text: "made $[6 * 7]"]]]"""


def ral(cmd):
    return Say(Use("ral", cmd=cmd))


@contextmanager
def hosted(script, *tools, provider="openai", **limits):
    transcript = AgentDisplay(verbose=False, is_headless=False)
    session = HostSession(transcript, SessionConfig(starting_shell()))
    try:
        with Scripted(script, provider) as server, Cancellation() as scope:
            model, tools = RemoteModel(server.endpoint), [ral_tool(session), *tools]
            yield (Agent(session, model, "be brief", tools, transcript, **limits), server, scope)
    finally:
        session.close(deliver=False)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_d5_a_notice_wakes_the_model_and_its_card_is_shown_once(provider, capfd):
    script = [ral(f"let job = spawn {{ {CARD}; return 7 }}"), "Started.", ral("await $job"), "It is 7."]
    with hosted(script, provider=provider) as (agent, server, scope):
        assert agent.finish("go", scope) == "It is 7."
    assert server.request(3).last == Prompt("[spawn 'job' finished]")
    assert "7" in server.request(4).last.text
    assert "made 42" not in json.dumps(server.request(4).body)
    assert capfd.readouterr().err.count("made 42") == 1


def test_notices_due_together_cost_one_call():
    both = "let a = spawn { return 1 }; let b = spawn { false; exit 3 }"
    settled = "let until = { |h| case !{poll $h} [`pending: { |_| until $h }, `settled: { |_| return () }] }"
    with hosted([ral(f"{both}; {settled}; until $a; until $b"), "Started.", "Seen."]) as (
        agent,
        server,
        scope,
    ):
        assert agent.finish("go", scope) == "Seen."
    first, second = sorted(server.request(3).last.text.split("\n"))
    assert first == "[spawn 'a' finished]" and second.startswith("[spawn 'b' failed")


def test_d12_a_cancellation_wakes_no_model_and_rides_with_the_next_prompt():
    with hosted([ral("let a = spawn { sleep 100 }; cancel $a"), "Stopped.", "Yes."]) as (
        agent,
        server,
        scope,
    ):
        assert agent.finish("go", scope) == "Stopped."
        assert len(server.requests) == 2
        agent.exchange("and?", scope)
    assert server.request(3).last == Prompt("[spawn 'a' was cancelled]\n\nand?")


def test_a_notice_survives_the_exchange_that_failed_to_carry_it():
    script = [ral("let a = spawn { return 1 }"), "Started.", Refuse(400), "Seen."]
    with hosted(script) as (agent, server, scope):
        with pytest.raises(ModelError):
            agent.finish("go", scope)
        agent.exchange("again", scope)
    assert server.request(4).last == Prompt("[spawn 'a' finished]\n\nagain")


@pytest.mark.parametrize("provider", PROVIDERS)
def test_every_call_has_an_answer_after_an_interruption(provider, tmp_path):
    def interrupted(_, scope):
        scope.cancel(Cause.INTERRUPTED)
        scope.check()

    script = [Say(Use("stop"), Use("ral", cmd=f"touch {tmp_path}/ran")), "Fine."]
    stop = Tool("stop", "Is interrupted.", {"type": "object"}, interrupted)
    with hosted(script, stop, provider=provider) as (agent, server, scope):
        with pytest.raises(Cancelled):
            agent.exchange("go", scope)
        with Cancellation() as fresh:
            agent.exchange("never mind", fresh)
    *_, first, second, prompt = server.request(2).messages
    assert "interrupted" in first.text and "not run" in second.text and not (tmp_path / "ran").exists()
    assert prompt == Prompt("[the user interrupted the last exchange]\n\nnever mind")


def test_an_interrupted_stream_runs_none_of_its_calls(tmp_path):
    gate = Gate()
    with (
        hosted([Say(Use("ral", cmd=f"touch {tmp_path}/ran"), gate)]) as (agent, _, scope),
        ThreadPoolExecutor() as pool,
    ):
        pool.submit(gate.wait).add_done_callback(lambda _: scope.cancel(Cause.INTERRUPTED))
        with pytest.raises(Cancelled):
            agent.exchange("go", scope)
    assert agent.messages == [Prompt("go")] and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("provider", PROVIDERS)
def test_mistakes_go_back_to_the_model(provider):
    broken = Tool("broken", "Has a bug.", {"type": "object"}, lambda *_: 1 / 0)
    calls = Use("ral", '{"cmd": '), Use("ral", "[1]"), Use("bash", cmd="ls"), Use("ral"), Use("broken")
    with hosted([Say(*calls), "Sorry."], broken, provider=provider) as (agent, server, scope):
        assert agent.finish("go", scope) == "Sorry."
    answers = [message for message in server.request(2).messages if isinstance(message, Answer)]
    causes = ["not valid JSON", "JSON object", "no tool 'bash'", "`cmd` must", "ZeroDivisionError"]
    for answer, cause in zip(answers, causes, strict=True):
        assert cause in answer.text and (answer.is_error or provider != "anthropic")


def test_a_reply_that_was_cut_short_is_continued():
    with hosted([Say("One, tw", stop="length"), "o, three."]) as (agent, server, scope):
        assert agent.finish("count", scope) == "One, two, three."
    assert "cut short" in server.request(2).last.text


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_reply_with_nothing_usable_is_asked_for_twice(provider):
    wasted = Say(Think("Hm"), stop="length")
    last = Say("<think>Hm", stop="length") if provider == "openai" else wasted
    with (
        hosted([wasted, Say("One", stop="length"), wasted, last], provider=provider) as (
            agent,
            server,
            scope,
        ),
        pytest.raises(ModelError, match="raise --max-reply-tokens"),
    ):
        agent.finish("go", scope)
    assert len(server.requests) == 4 and "reason more briefly" in server.request(2).last.text


def test_a_call_that_never_fits_is_not_asked_for_without_end():
    never = Say("I will write it.", Use("ral", '{"cmd": "to-str'), stop="length")
    with hosted([*[never] * 4, ral("echo small"), *[never] * 6]) as (agent, server, scope):
        with pytest.raises(ModelError, match=r"5 replies in a row .* raise --max-reply-tokens"):
            agent.finish("go", scope)
        assert len(server.requests) == 10


def test_the_whole_conversation_is_cached_for_an_hour_while_a_job_runs():
    script = [ral("let job = spawn { sleep 60 }"), "Started.", ral("cancel $job"), "Stopped."]
    with hosted(script, provider="anthropic") as (agent, server, scope):
        agent.exchange("go", scope)
        agent.exchange("stop it", scope)
        while agent._session.running():
            agent._session.boundary(None, scope)
        server.replies = lambda request: "Yes."
        agent.exchange("done?", scope)
    first, waiting, *_, last = (request.body for request in server.requests)
    assert [lifetimes(body) for body in (first, waiting, last)] == [["5m"] * 2, ["1h"] * 3, ["5m"] * 3]
    assert waiting["messages"][-1]["content"][-1]["cache_control"]["ttl"] == "1h"


def test_the_limit_on_steps_counts_wakings_and_starts_again_with_a_prompt():
    script = [ral("let a = spawn { return 1 }"), "Started.", "Seen."]
    with hosted(script, max_steps=2) as (agent, server, scope):
        with pytest.raises(OutOfSteps):
            agent.finish("go", scope)
        agent.exchange("go on", scope)
    assert server.request(3).last == Prompt("[spawn 'a' finished]\n\ngo on")


def test_a_dropped_stream_is_reported_and_no_escape_is_written(capfd):
    script = [Say("Half", DROP), Say("\x1b", "]0;x\x07", Use("ral", cmd="printf '\\033[2J' # \x9b")), "Done."]
    with hosted(script) as (agent, _, scope):
        agent.finish("go", scope)
    out, err = capfd.readouterr()
    assert out == "Half\n\\x1b]0;x\\x07\nDone.\n"
    assert "asking again" in err and "\x1b" not in err and "\x9b" not in err
