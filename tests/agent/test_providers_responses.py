"""What is particular to OpenAI's Responses protocol."""

import pytest

from agent.asking import Heard, ask, hasty
from agent.scripted import Raw, Refuse, Say, Scripted, Think, Use
from ralx.agent.conversation import Answer, ContextFull, ModelError, Prompt

RESPONSES = "openai-responses"


def unsupported(param, message):
    return Refuse(400, body={"error": {"message": message, "type": "invalid_request_error", "param": param}})


def test_nothing_is_stored_so_reasoning_and_phases_go_back_in_their_places():
    first = Say(Think("one"), "A", Use("ral"), Think("two"), "B", Use("ral"), Think("cut"), stop="length")
    lost = Refuse(400, body={"error": {"message": "Not verified.", "code": "invalid_encrypted_content"}})
    with Scripted([first, lost, "ok"], RESPONSES) as server:
        model = hasty(server)
        reply = ask(model, heard=(heard := Heard()))
        ask(model, Prompt("go"), reply, *(Answer(call.id, "done") for call in reply.calls))
    assert reply.text == "".join(heard.tokens) == "A\n\nB"
    start, whole, reduced = (request.body for request in server.requests)
    assert whole["store"] is False and whole["prompt_cache_key"] == start["prompt_cache_key"]
    said = [
        item.get("encrypted_content") or item.get("phase") or item["call_id"] for item in whole["input"][1:]
    ]
    assert said == [
        "sealed:one",
        "commentary",
        "call_1",
        "sealed:two",
        "commentary",
        "call_2",
        "call_1",
        "call_2",
    ]
    assert reduced["input"] == [item for item in whole["input"] if item["type"] != "reasoning"]


def test_what_a_model_lacks_is_left_out_from_then_on():
    script = [
        unsupported("prompt_cache_options.ttl", "Invalid value: '12h'."),
        unsupported("include", "Encrypted content is not supported with this model."),
        unsupported("prompt_cache_retention", "prompt_cache_retention is not supported on this model"),
        Say(Think("not sealed"), "a"),
        "b",
    ]
    with Scripted(script, RESPONSES) as server:
        model = hasty(server)
        reply = ask(model, long_cache=True)
        assert ask(model, Prompt("go"), reply, Prompt("more"), long_cache=True).text == "b"
    optional = ("include", "prompt_cache_options", "prompt_cache_retention")
    assert [
        [request.body[name] for name in optional if name in request.body] for request in server.requests
    ] == [
        [["reasoning.encrypted_content"], {"ttl": "12h"}],
        [["reasoning.encrypted_content"], "24h"],
        ["24h"],
        [],
        [],
    ]


def test_each_shape_of_error_in_a_stream_is_judged_by_its_code():
    def shapes(code):
        fault = {"code": code, "message": "No."}
        yield Say(Raw({"type": "error", **fault}))
        yield Say(Raw({"type": "error", "error": fault}))
        yield Say(Raw({"type": "response.failed", "response": {"status": "failed", "error": fault}}))

    final = {
        "context_length_exceeded": (ContextFull, "no longer fits"),
        "insufficient_quota": (ModelError, "the account's credit"),
        "bio_policy": (ModelError, r"declined to reply \(No.\): reword"),
    }
    shapeless = Say(Raw({"type": "response.output_item.done", "item": {"type": "function_call"}}))
    script = [*shapes("rate_limit_exceeded"), shapeless, "ok", *(s for code in final for s in shapes(code))]
    with Scripted(script, RESPONSES) as server:
        model = hasty(server)
        assert ask(model).text == "ok"
        for kind, words in final.values():
            for _ in range(3):
                with pytest.raises(kind, match=words):
                    ask(model)
    assert len(server.requests) == len(script)


def test_a_model_that_takes_tools_only_there_names_the_flag():
    why = "Function tools are not supported for gpt-5.4 in /v1/chat/completions. Please use /v1/responses."
    with (
        Scripted([Refuse(400, why)]) as server,
        pytest.raises(ModelError, match=r"--provider openai-responses$"),
    ):
        ask(hasty(server))
