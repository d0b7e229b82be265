"""What is particular to a protocol or server: reasoning, caching, liberties, words for a full context."""

import json

import pytest

from agent.asking import Heard, ask, hasty
from agent.scripted import PROVIDERS, Fault, Raw, Refuse, Say, Scripted, Think, Use
from agent.scripted_anthropic import lifetimes
from ralx.agent.conversation import Answer, ContextFull, ModelError, Prompt
from ralx.agent.providers.endpoint import Endpoint
from ralx.agent.providers.errors import RequestFailed


def delta(**fields):
    return Raw({"choices": [{"index": 0, "delta": fields}]})


def piece(name=None, arguments=None, **fields):
    return delta(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


def converse(provider, *replies):
    """Answer every call until the replies run out. Gives the replies, and the last request's body."""
    with Scripted([*replies, "ok"], provider) as server:
        model, messages, got = hasty(server), [Prompt("go")], []
        for _ in replies:
            got.append(reply := ask(model, *messages))
            messages += [reply, *([Answer(call.id, "done") for call in reply.calls] or [Prompt("more")])]
        ask(model, *messages)
    return got, server.requests[-1].body


A, B = '{"cmd": "a"}', '{"cmd": "b"}'
TWO_CALLS = {
    "no ids": [piece("ral", A, index=0), piece("ral", B, index=1)],
    "one id": [piece("ral", A, index=0, id="x"), piece("ral", B, index=1, id="x")],
    "one index": [piece("ral", A, index=0, id="x"), piece("ral", B, index=0, id="y")],
    "no index or id": [piece("ral", A[:4]), piece(None, A[4:]), piece("ral", B)],
    "objects": [piece("ral", {"cmd": "a"}, index=0), piece("ral", {"cmd": "b"}, index=1)],
    "interleaved": [piece("ral", index=0), piece("ral", B, index=1), piece(None, A, index=0)],
    "repeated heads": [
        *(piece("ral", text, index=0, id="x") for text in ("", A[:4], A[4:], "")),
        piece("ral", B, index=1, id="y"),
    ],
}


@pytest.mark.parametrize("style", TWO_CALLS)
def test_calls_are_told_apart_and_get_ids_of_their_own(style):
    replies, _ = converse("openai", *[Say(*TWO_CALLS[style], usage=None)] * 2)
    calls = [call for reply in replies for call in reply.calls]
    assert [call[1:] for call in calls] == [("ral", A), ("ral", B)] * 2
    assert len({call.id for call in calls}) == 4
    assert replies[0].usage.input_tokens == 0


def test_a_made_up_call_reaches_the_agent_as_written_and_spoils_no_later_request():
    (reply,), body = converse("openai", Say(Use("run it!", "{'cmd': 1}")))
    assert reply.calls[0][1:] == ("run it!", "{'cmd': 1}")
    assert body["messages"][2]["tool_calls"][0]["function"] == {"name": "run_it_", "arguments": "{}"}


def test_reasoning_that_is_only_in_the_total_counts_and_a_count_that_is_no_number_is_garbled():
    def counting(**usage):
        return Say("Hi", Raw({"choices": [], "usage": {"prompt_tokens": 20, **usage}}), usage=None)

    replies = counting(completion_tokens=float("inf")), counting(completion_tokens=5, total_tokens=420)
    with Scripted([*replies], "openai") as server:
        reply = ask(hasty(server), Prompt("go"))
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (20, 400)


def test_content_may_come_in_parts():
    parts = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "Hi"}]
    assert converse("openai", Say(delta(content=parts), delta(content=None), "!"))[0][0].text == "Hi!"


def test_compatible_servers_get_their_reasoning_back():
    pieces = [{"text": "I "}, {"text": "see", "signature": None}, {"signature": "S"}]
    details = [delta(reasoning_details=[{"type": "reasoning.text", "index": 0, **part}]) for part in pieces]
    call = piece("ral", A, id="x", extra_content={"google": {"thought_signature": "G"}})
    (reply,), body = converse("openai", Say(Think("Hm"), Think("m."), *details, call))
    said = body["messages"][2]
    assert reply.text == "" and said["reasoning_content"] == "Hmm." and "reasoning" not in said
    whole = {"type": "reasoning.text", "index": 0, "text": "I see", "signature": "S"}
    assert said["reasoning_details"] == [whole]
    assert said["tool_calls"][0]["extra_content"] == {"google": {"thought_signature": "G"}}


def test_signed_reasoning_goes_back_in_its_place():
    first = Say(Think("one"), "\n\n", Use("ral"), Think("two"), "Also", Use("ral"))
    replies, body = converse("anthropic", first, Say("Cut", Think("unfinished"), stop="length"))
    kinds = [[block["type"] for block in turn["content"]] for turn in body["messages"][1::2]]
    assert kinds == [["thinking", "tool_use", "thinking", "text", "tool_use"], ["text"]]
    assert replies[0].text == "\n\nAlso"


def test_anthropic_is_asked_to_cache_the_system_prompt_and_the_last_two_requests():
    _, body = converse("anthropic", Say(Use("ral")), "a", Say(Use("ral"), Use("ral")))
    marks = [["cache_control" in block for block in turn["content"]] for turn in body["messages"]]
    assert marks == [[False], [False], [False], [False], [True], [False, False], [False, True]]
    assert body["system"][0]["cache_control"] == {"type": "ephemeral"}


def test_a_server_without_the_long_cache_gets_the_short_one():
    refusal = Refuse(400, "system.0.cache_control.ephemeral.ttl: Extra inputs are not permitted")
    with Scripted([refusal, "a", refusal], "anthropic") as server:
        model = hasty(server)
        assert ask(model, long_cache=True).text == "a"
        with pytest.raises(ModelError, match="400"):
            ask(model, long_cache=True)
    assert [lifetimes(request.body) for request in server.requests] == [["1h"] * 2, ["5m"] * 2, ["5m"] * 2]


def test_a_reply_is_shortened_to_what_the_model_and_the_context_allow():
    def tight(used):
        return Refuse(400, f"input length and `max_tokens` exceed context limit: {used} + 8192 > 200000, …")

    script = [
        Refuse(400, "max_tokens: 32000 > 8192, which is the maximum"),
        tight(195_000),
        "a",
        tight(199_900),
    ]
    with Scripted(script, "anthropic") as server:
        model, heard = hasty(server), Heard()
        assert ask(model, heard=heard).text == "a" and not heard.retries
        with pytest.raises(ContextFull):
            ask(model)
    assert [request.body["max_tokens"] for request in server.requests] == [32_000, 8192, 5000, 8192]


def test_a_server_that_cannot_count_is_not_asked_again():
    refusal = Refuse(422, body={"detail": [{"type": "extra_forbidden", "loc": ["body", "stream_options"]}]})
    with Scripted([refusal, "a", refusal]) as server:
        model = hasty(server)
        assert ask(model).text == "a"
        with pytest.raises(ModelError, match="422"):
            ask(model)
    assert ["stream_options" in request.body for request in server.requests] == [True, False, False]


@pytest.mark.parametrize("ending", [Raw({"choices": [{"finish_reason": "error"}]}), Raw([]), Raw("null")])
def test_an_odd_event_voids_the_reply(ending):
    with Scripted([Say(Use("ral"), ending), "again"]) as server:
        assert ask(hasty(server))[:2] == ("again", ())


@pytest.mark.parametrize(("provider", "stop"), [("anthropic", "refusal"), ("openai", "content_filter")])
def test_a_refused_reply_runs_no_call(provider, stop):
    with (
        Scripted([Say(Use("ral"), stop=stop)], provider) as server,
        pytest.raises(ModelError, match="reword"),
    ):
        ask(hasty(server))


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize(
    "reply",
    [
        Refuse(400, "prompt is too long: 200251 tokens > 200000 maximum"),
        Refuse(413, body=""),
        Say("a", Fault(500, "Context size has been exceeded.")),
        Say("a", stop="model_context_window_exceeded"),
    ],
)
def test_a_full_context_is_not_retried(provider, reply):
    with Scripted([reply], provider) as server, pytest.raises(ContextFull, match="no longer fits"):
        ask(hasty(server))


FULL = {
    "OpenAI": {"message": "Too much.", "code": "context_length_exceeded"},
    "OpenAI, without a code": "Your input exceeds the context window of this model.",
    "vLLM": "This model's maximum context length is 262144 tokens. However, you requested 0 output tokens",
    "vLLM's engine": "The decoder prompt (length 40000) is longer than the maximum model length of 32768.",
    "vLLM's renderer": "However, the model's context length is only 4096 tokens",
    "llama.cpp": "request (4390 tokens) exceeds the available context size (4096 tokens), try increasing it",
    "Ollama": "prompt too long; exceeded max context length by 12 tokens",
    "OpenRouter": "Input length 131393 exceeds the maximum allowed input length of 131040 tokens.",
    "OpenRouter, passing it on": {
        "message": "Provider returned error",
        "metadata": {"raw": json.dumps({"error": {"message": "prompt is too long"}})},
    },
    "LM Studio": "The number of tokens to keep from the initial prompt is greater than the context length",
}


@pytest.mark.parametrize("server", FULL)
def test_each_servers_words_for_a_full_context_are_known_but_a_rate_limit_is_not_one(server):
    endpoint = Endpoint("openai", "m", "http://localhost/v1")
    assert isinstance(RequestFailed(400, {"error": FULL[server]}).final_error(endpoint, 0), ContextFull)
    assert RequestFailed(429, {"error": FULL[server]}).is_retryable(0, has_replied=False)
