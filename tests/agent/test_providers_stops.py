"""Why a reply stops or a request is refused, and whether it is asked for again."""

from dataclasses import replace

import pytest

from agent.asking import ask, hasty
from agent.scripted import DROP, PROVIDERS, Decline, Raw, Refuse, Say, Scripted, Use
from ralx.agent.conversation import ContextFull, ModelError
from ralx.agent.providers.endpoint import Endpoint
from ralx.agent.providers.errors import RequestFailed
from ralx.agent.providers.retrying import RemoteModel
from ralx.agent.providers.stops import check_stop

GEMINI = "function_call_filter: MALFORMED_FUNCTION_CALL"
DONE = Raw("[DONE]")


@pytest.mark.parametrize(
    ("provider", "endings"),
    [
        ("anthropic", {"pause_turn": "unexpected", "schema_enforcement_failed": "unexpected"}),
        ("openai", {"content_filter: RECITATION": "declined", "OTHER": "unexpected"}),
        ("openai-responses", {"content_filter": "declined", "max_messages": "unexpected"}),
    ],
)
def test_an_abnormal_stop_is_one_line_that_gives_the_reason(provider, endings):
    script = [Say("a", Use("ral"), stop=stop) for stop in endings] + [Say(Decline("Not\nthat."))]
    with Scripted(script, provider) as server:
        model = hasty(server)
        for reason, words in (endings | {"Not that.": "declined"}).items():
            with pytest.raises(ModelError, match=rf"{words} .*{reason}\): .*another --model$"):
                ask(model)


def test_the_spellings_of_a_normal_stop_and_of_a_limit():
    for reason in (None, "", "null", "STOP", "eos", "eos_token", "end_turn", "stop_sequence", "COMPLETE"):
        assert not check_stop(reason, is_empty=True)
    assert check_stop("MAX_TOKENS", is_empty=True)


def test_with_no_reason_at_all_a_reply_is_whole_once_the_server_says_done():
    script = [Say(DONE), Say(Use("ral", '{"cmd": "rm'), DONE), Say("Hi", Use("ral"), DONE)]
    with Scripted(script) as server:
        reply = ask(hasty(server))
    assert (reply.text, [call.arguments for call in reply.calls]) == ("Hi", ["{}"])


def test_a_malformed_call_is_asked_for_twice_more_whatever_failed_before():
    routed = Say(
        Raw({"choices": [{"finish_reason": "stop", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}]})
    )
    groq = Refuse(400, body={"error": {"code": "tool_use_failed", "failed_generation": "prompt too long"}})
    mended = [Refuse(429), Refuse(429), routed, groq, "ok"]
    with Scripted([*mended, Say(stop="tool_calls"), *[Say("ྀ", stop=GEMINI)] * 2]) as server:
        model = hasty(server)
        assert ask(model).text == "ok"
        with pytest.raises(ModelError, match=rf"tool call \({GEMINI}\), after 3 attempts"):
            ask(model)


SPENT = [
    (400, {"message": "Your credit balance is too low to access the Anthropic API."}),
    (400, {"message": "You have reached your specified workspace API usage limits."}),
    (429, {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}),
    (429, {"type": "insufficient_quota", "code": "project_spend_limit_exceeded"}),
    (400, {"code": "billing_hard_limit_reached"}),
    (429, {"code": "billing_not_active"}),
    (402, {"message": "Insufficient Balance"}),
    (402, {"message": "This request requires more credits, or fewer max_tokens."}),
    (403, {"message": "Key limit exceeded (total limit)."}),
    (400, {"type": "budget_exceeded"}),
]
LOCAL = Endpoint("openai", "m", "http://localhost/v1")


def test_a_spend_limit_is_not_retried_or_blamed_on_the_model():
    for status, error in SPENT:
        failure = RequestFailed(status, {"error": error}, {"x-should-retry": "true"})
        assert not failure.is_retryable(0, has_replied=True), error
        assert str(failure.final_error(LOCAL, 0)).endswith(": check the account's credit and limits"), error


def test_a_rate_limit_is_neither_a_spend_limit_nor_a_full_context():
    def groq(status, words):
        message = f"{words} on tokens per minute (TPM): Limit 6000. Upgrade at /settings/billing"
        return RequestFailed(status, {"message": message, "type": "tokens", "code": "rate_limit_exceeded"})

    gemini = RequestFailed(
        429, "You exceeded your current quota, please check your plan and billing details."
    )
    for passing in (gemini, groq(429, "Rate limit reached"), groq(413, "Rate limit reached")):
        assert passing.is_retryable(0, has_replied=False)
    lasting = groq(413, "Request too large for model `m`")
    error = lasting.final_error(LOCAL, 0)
    assert not lasting.is_retryable(0, has_replied=True) and not isinstance(error, ContextFull)
    assert "over the account's rate limit" in str(error)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_the_server_says_whether_to_retry(provider):
    script = [Refuse(400, headers={"x-should-retry": "true"}), Say(DROP)]
    script.append(Refuse(529, headers={"x-should-retry": "false"}))
    with Scripted(script, provider) as server, pytest.raises(ModelError, match=r"529 .*after 3 attempts"):
        ask(hasty(server))


@pytest.mark.parametrize(
    ("provider", "name"),
    [
        ("anthropic", "max_tokens"),
        ("openai", "max_completion_tokens"),
        ("openai-responses", "max_output_tokens"),
    ],
)
def test_the_limit_on_a_reply_goes_under_the_name_that_the_server_takes(provider, name):
    def answer(request):
        return "ok" if name in request.body else Refuse(400, f"Unsupported parameter. Use '{name}' instead.")

    with Scripted(answer, provider) as server:
        ask(RemoteModel(replace(server.endpoint, max_reply_tokens=64_000)))
    assert server.requests[-1].body[name] == 64_000
