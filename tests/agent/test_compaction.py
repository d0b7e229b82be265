"""Summaries of a conversation, on a real session, judged by the requests that reach the model."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent.scripted import PROVIDERS, Gate, Refuse, Say, Think, Use
from agent.test_loop import hosted, ral
from ralx.agent.compaction import SUMMARISER, Compactor
from ralx.agent.conversation import Answer, Call, ContextFull, ModelError, Prompt, Reply
from ralx.agent.transcript import latest, quoted, size_of
from ralx_workers import Cancellation, Cancelled, Cause

FULL = Refuse(400, "prompt is too long")


def summaries(server):
    return [request for request in server.requests if request.system == SUMMARISER]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_summary_in_mid_exchange_keeps_the_request_the_latest_result_and_the_session(
    provider, tmp_path, capfd
):
    setup = (
        f"cd {tmp_path}; let count = 3; let done = spawn {{ return 1 }}; await $done; "
        "let build = spawn { sleep 100 }; let ship = spawn [needs: [$build]] { return 2 }"
    )
    thought = [Think("hm")] if provider == "anthropic" else []
    nearly_full = Say(*thought, Use("ral", cmd="echo $[6 * 7]; seq 3000"), usage=(99_000, 50))
    request = "Build it,\n  and touch nothing in café/."
    with hosted([ral(setup), nearly_full, "THE GIST", "Done."], provider=provider) as (agent, server, scope):
        agent.exchange(request, scope)
    assert summaries(server) == [asked := server.request(3)] and not asked.tools
    assert request in asked.last.text and "let count = 3" in asked.last.text
    [recap] = server.request(4).messages
    assert "signed:" not in json.dumps(server.request(4).body)
    for kept in (request, "THE GIST", "echo $[6 * 7]", "42\n1\n2\n", "2999\n3000", repr(str(tmp_path))):
        assert kept in recap.text
    facts = recap.text.partition("## The session now")[2]
    assert "job 2 'build': running" in facts and "job 3 'ship': waiting for 'build'" in facts
    assert "$count: Int" in facts and "handle $ship" in facts and "the handle of job 1 (finished)" in facts
    out, err = capfd.readouterr()
    assert agent.answer == "Done." and "GIST" not in out + err and err.count("summarised the") == 1


def test_a_long_task_on_a_small_server_learns_its_window_and_overflows_once():
    calls, refusals = iter(range(14)), []

    def model(request):
        if (tokens := len(json.dumps(request.body)) // 4) > 8000:
            refusals.append(request)
            return Refuse(400, f"This model's maximum context length is 8000 tokens. You sent {tokens}.")
        if request.system == SUMMARISER:
            return f"Gist {len(summaries(server))}."
        step = next(calls, None)
        return "Done." if step is None else Say(Use("ral", cmd=f"seq {step} 900"), usage=(tokens, 9))

    with hosted(model) as (agent, server, scope):
        assert agent.finish("count on", scope) == "Done."
    assert len(refusals) == 1 and agent.compactor.window == 8000 and 2 <= len(summaries(server)) <= 6
    assert "Gist 1." in summaries(server)[1].last.text
    assert server.requests[-1].first.text.count("<request>\ncount on\n</request>") == 1


def test_a_notice_outlives_summaries_whose_requests_shrink_until_they_fit():
    start = ral("let a = spawn { return 1 }; seq 3000")
    after = [ral("seq 3000"), "Gist.", "Seen."]  # That output fills the window that has been learnt.
    with hosted([start, "Started.", FULL, FULL, "Gist.", *after]) as (agent, server, scope):
        assert agent.finish("go", scope) == "Seen."
    first, second, _ = (len(request.last.text) for request in summaries(server))
    assert second < 0.6 * first
    assert server.request(6).last.text.endswith("[End of the summary.]\n\n[spawn 'a' finished]")
    assert [server.request(n).last.text.count("[spawn 'a' finished]") for n in (6, 8)] == [1, 1]


def test_a_context_that_stays_full_stops_the_exchange():
    def model(request):
        return "Gist." if request.system == SUMMARISER else "Hello." if request.last == Prompt("hi") else FULL

    with hosted(model) as (agent, server, scope):
        with pytest.raises(ContextFull):
            agent.exchange("too much", scope)
        assert len(server.requests) == 1
        agent.forget()
        agent.exchange("hi", scope)
        with pytest.raises(ContextFull):
            agent.exchange("too much", scope)
    assert len(server.requests) == 7 and len(summaries(server)) == 2


def test_a_prompt_that_can_never_fit_costs_no_summary_and_does_not_block_the_next():
    with hosted(["Hello.", FULL, "Gist.", "Fine."], window=8000) as (agent, server, scope):
        agent.exchange("hi", scope)
        with pytest.raises(ContextFull):
            agent.exchange("paste " * 20_000, scope)
        assert not summaries(server)
        agent.exchange("never mind", scope)
    sent = server.request(4).last.text
    assert len(sent) < 10_000 and sent.endswith("paste \n\nnever mind")


def test_a_failed_or_interrupted_summary_changes_nothing(capfd):
    gate, step = Gate(), Say(Use("ral", cmd="true"), usage=(110_000, 5))
    failures = [Say("Half", stop="length"), Say(" "), *[FULL] * 4]
    script = [step, Refuse(400), step, "Done.", *failures, Say("Half", gate)]
    with hosted(script) as (agent, server, scope), ThreadPoolExecutor() as pool:
        agent.exchange("go", scope)
        assert len(summaries(server)) == 1 and "going on without a summary" in capfd.readouterr().err
        before = [*agent.messages]
        assert len(before) == 6
        for _ in range(3):
            with pytest.raises(ModelError):
                agent.compact("", scope)
        with Cancellation() as stopped, pytest.raises(Cancelled):
            pool.submit(gate.wait).add_done_callback(lambda _: stopped.cancel(Cause.INTERRUPTED))
            agent.compact("", stopped)
    assert agent.messages == before and agent.answer == "Done."


def test_a_request_that_nearly_fills_the_window_is_not_summarised_at_every_step():
    step = Say(Use("ral", cmd="true"), usage=(110_000, 5))
    with hosted([step, "Gist.", step, step, "Done."]) as (agent, server, scope):
        assert agent.finish("x" * 200_000, scope) == "Done."
    assert len(summaries(server)) == 1 and "x" * 200_000 in server.request(5).first.text


@pytest.mark.parametrize(
    "said",
    [
        "prompt is too long: 40123 tokens > 32768 maximum",
        "input length and `max_tokens` exceed context limit: 32000 + 2000 > 32768",
        "The decoder prompt (length 40000) is longer than the maximum model length of 32768.",
        "However, the model's context length is only 32768 tokens",
        "request (43900 tokens) exceeds the available context size (32768 tokens), try increasing it",
        "Input length 131393 exceeds the maximum allowed input length of 32768 tokens.",
        "The input token count (40000) exceeds the maximum number of tokens allowed (32768).",
    ],
)
def test_an_overflow_teaches_the_window(said):
    (compactor := Compactor(128_000, "", str)).overflowed(ContextFull(said), [])
    assert compactor.window == 32768


def test_quoting_keeps_a_call_with_its_answers_and_spares_short_messages():
    calls = Reply("", (Call("1", "ral", "{}"), Call("2", "ral", "{}")))
    messages = [Prompt("short"), calls, Answer("1", "é" * 9000), Answer("2", "brief \udc80")]
    assert latest(messages, 10) == messages[1:] and latest(messages, 30_000) == messages
    text = quoted(messages, 2000)
    assert 1500 < size_of(text) <= 2000 and "short" in text and "brief" in text and "left out" in text
