"""Both providers, through their real SDKs, against the scripted model: replies, retries and errors."""

import email.utils
import json
import os
import pickle
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest

from agent.asking import RAL, Heard, ask, hasty
from agent.scripted import DROP, END, KEY, PROVIDERS, Fault, Gate, Raw, Refuse, Say, Scripted, Use
from ralx.agent.conversation import Answer, Call, ContextFull, ModelError, Prompt, Reply
from ralx.agent.providers.endpoint import Endpoint
from ralx.agent.providers.retrying import PAUSES, RemoteModel
from ralx.agent.usage import Usage
from ralx_workers.cancellation import Cancellation, Cancelled, Cause


@pytest.fixture(params=PROVIDERS)
def provider(request):
    return request.param


def test_a_reply_streams_and_its_calls_go_back_with_their_answers(provider):
    first = Say("Let me ", "look.", Use("ral", cmd="ls 'é'"), Use("ral"), usage=(120, 7), cache=(90, 20))
    with Scripted([first, "Done."], provider) as server:
        model, heard = RemoteModel(server.endpoint), Heard()
        reply = ask(model, heard=heard)
        answers = [Answer("call_1", "a.txt"), Answer("call_2", "")]
        assert ask(model, Prompt("go"), pickle.loads(pickle.dumps(reply)), *answers).text == "Done."
    calls = (Call("call_1", "ral", json.dumps({"cmd": "ls 'é'"})), Call("call_2", "ral", "{}"))
    assert heard.tokens == ["Let me ", "look."]
    assert reply[:3] == ("Let me look.", calls, False)
    assert reply.usage == Usage(1, input_tokens=120, cached_tokens=90, cache_write_tokens=20, output_tokens=7)
    request = server.request(2)
    assert request.system == "Be brief."
    assert request.tools == {"ral": {"description": RAL.description, "schema": RAL.schema}}
    assert [json.loads(call.arguments) for call in request.messages[1].calls] == [{"cmd": "ls 'é'"}, {}]
    assert request.messages[2:] == answers


def test_tokens_arrive_before_the_reply_ends(provider):
    gate, heard = Gate(), Heard()
    heard.token = lambda text: gate.open()
    with Scripted([Say("a", gate, "b")], provider) as server:
        assert ask(RemoteModel(server.endpoint), heard=heard).text == "ab"


def test_any_conversation_of_the_interface_is_made_acceptable(provider):
    calls = tuple(Call(f"c{n}", "ral", text) for n, text in enumerate(['{"cmd": ', "[1]", '{"a": NaN}']))
    answers = [Answer("c0", "", is_error=True), Answer("c1", " \n"), Answer("c2", "ok")]
    messages = [Prompt(""), Reply("Hello."), Prompt("a"), Reply(" "), Prompt("b"), Reply("", calls), *answers]
    with Scripted(["ok"], provider) as server:
        ask(
            RemoteModel(server.endpoint), *messages, Prompt("c"), Reply("d"), Prompt(" "), system="", tools=()
        )
    seen = server.request(1).messages
    assert seen[2:4] == [Prompt("a\n\nb"), Reply("", tuple(call._replace(arguments="{}") for call in calls))]
    assert seen[7:] == [Prompt("c"), Reply("d"), Prompt("(no text)")]


def test_surrogates_are_joined_or_replaced_in_both_directions(provider):
    with Scripted([Say("\ud83d", "\ude00 \udc80", Use("ral", cmd="\ud800")), "ok"], provider) as server:
        model, heard = RemoteModel(server.endpoint), Heard()
        reply = ask(model, heard=heard)
        ask(model, Prompt("caf\udce9"), reply, Answer("call_1", "\udcff"))
    assert (reply.text, heard.tokens) == ("😀 \ufffd", ["\ufffd", "\ufffd \ufffd"])
    prompt, said, answer = server.request(2).messages
    assert (prompt.text, answer.text) == ("caf\ufffd", "\ufffd")
    assert json.loads(said.calls[0].arguments) == {"cmd": "\ufffd"}


@pytest.mark.parametrize("unfinished", ['{"cmd": "rm -r bui', ""])
def test_a_reply_cut_short_loses_only_its_unfinished_call(provider, unfinished):
    cut = Say(Use("ral", cmd="ls"), Use("ral", unfinished), stop="length")
    with Scripted([cut, "ok"], provider) as server:
        model = RemoteModel(server.endpoint)
        reply = ask(model)
        ask(model, Prompt("go"), reply, Answer("call_1", "a"))
    assert reply.is_cut_short and reply.calls == (Call("call_1", "ral", '{"cmd": "ls"}'),)


def test_whatever_breaks_a_reply_it_starts_again_and_no_call_of_it_is_returned(provider):
    void = ("void", Use("ral", cmd="rm x"))
    script = [Say(*void, Raw("{not json")), Say(DROP), Say(*void, DROP), Say(*void, END), Say(*void, Fault())]
    script += [Refuse(429), Refuse(502, body="<html><title>Bad\ngateway</title></html>"), Refuse(529, "Busy")]
    with Scripted([*script, Say("good", Use("ral", cmd="ls"))], provider) as server:
        reply = ask(hasty(server), heard=(heard := Heard()))
    assert heard.tokens == ["good"] and [call.arguments for call in reply.calls] == ['{"cmd": "ls"}']
    assert all(request.body == server.request(1).body for request in server.requests)
    reasons = [why.removeprefix(f"{server.endpoint.host} ") for why, _ in heard.retries]
    assert reasons[0].startswith("sent a reply that cannot be read")
    assert reasons[1:4] == ["broke off its reply"] * 3 and "(Overloaded)" in reasons[4]
    assert reasons[5:] == [
        "answered 429 Too Many Requests (refused)",
        "answered 502 Bad Gateway (Bad gateway)",
        "answered 529 Overloaded (Busy)",
    ]


def test_a_stream_that_falls_silent_is_tried_again(provider):
    gate = Gate()
    with Scripted(lambda request: Say("a", gate), provider) as server, pytest.raises(ModelError) as error:
        ask(RemoteModel(server.endpoint, [0], read_timeout=0.05))
    assert "stopped answering, after 2 attempts" in str(error.value)


def test_retries_end(provider):
    with (
        Scripted(lambda request: Refuse(503, "Busy"), provider) as server,
        pytest.raises(ModelError) as error,
    ):
        ask(hasty(server))
    assert len(server.requests) == len(PAUSES) + 1
    assert str(error.value).endswith("503 Service Unavailable (Busy), after 9 attempts: try again later")


@pytest.mark.parametrize(
    ("header", "value", "least", "most"),
    [
        ("retry-after", "100", 100, 100),
        ("retry-after-ms", "99500", 99.5, 99.5),
        ("retry-after", None, 60, 100),
        ("retry-after", "nan", 0.375, 0.5),
    ],
)
def test_the_server_names_the_pause_and_cancelling_ends_it(provider, header, value, least, most):
    scope, heard, pauses = Cancellation(), Heard(), []
    heard.retrying = lambda why, seconds: (pauses.append(seconds), scope.cancel(Cause.INTERRUPTED))
    headers = {header: value or email.utils.formatdate(time.time() + 100, usegmt=True)}
    with Scripted([Refuse(429, headers=headers)], provider) as server, pytest.raises(Cancelled):
        ask(RemoteModel(server.endpoint), heard=heard, scope=scope)
    assert least <= pauses[0] <= most


@pytest.mark.parametrize("before", [(), ("some",)])
def test_cancelling_hangs_up_on_the_server(provider, before):
    gate, scope = Gate(), Cancellation()
    with Scripted([Say(*before, gate, "never"), "next"], provider) as server, ThreadPoolExecutor() as pool:
        model = RemoteModel(server.endpoint)
        future = pool.submit(ask, model, scope=scope)
        gate.wait()
        scope.cancel(Cause.TIMED_OUT)
        assert future.exception().cause is Cause.TIMED_OUT
        gate.wait_for_hang_up()
        assert ask(model).text == "next"


def test_cancelling_does_not_wait_for_a_handshake(provider):
    scope = Cancellation()
    with socket.create_server(("127.0.0.1", 0)) as mute, ThreadPoolExecutor() as pool:
        endpoint = Endpoint(provider, "m", f"https://127.0.0.1:{mute.getsockname()[1]}")
        future = pool.submit(ask, RemoteModel(endpoint), scope=scope, heard=(heard := Heard()))
        with mute.accept()[0] as connection:
            assert connection.recv(1)
            scope.cancel(Cause.INTERRUPTED)
            assert isinstance(future.exception(), Cancelled) and not heard.retries
            while connection.recv(4096):
                pass


def test_cancelling_does_not_wait_for_a_name(monkeypatch):
    scope, has_returned = Cancellation(), threading.Event()

    def stuck(*_, **__):
        scope.cancel(Cause.INTERRUPTED)
        has_returned.wait()
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", stuck)
    with pytest.raises(Cancelled):
        ask(RemoteModel(Endpoint("openai", "m", "http://localhost:1/v1")), scope=scope)
    has_returned.set()


def test_a_listeners_own_fault_is_not_blamed_on_the_server(provider):
    gate, heard = Gate(), Heard()
    heard.token = lambda text: {}[text]
    with Scripted([Say("a", gate)], provider) as server:
        with pytest.raises(KeyError):
            ask(hasty(server), heard=heard)
        gate.wait_for_hang_up()


def test_no_connection_is_kept_between_replies(provider):
    with Scripted(["a"], provider) as server:
        model = RemoteModel(server.endpoint)
        ask(model)
        ours = [end for end in psutil.net_connections() if end.pid == os.getpid()]
        peers = {f"{end.raddr.ip}:{end.raddr.port}" for end in ours if end.raddr}
        assert server.endpoint.host not in peers


@pytest.mark.parametrize(
    ("refusal", "ending"),
    [
        (
            Refuse(401, f"Bad key {KEY}\n\x1b[2J"),
            r"401 Unauthorized (Bad key [key] \x1b[2J): check {}_API_KEY",
        ),
        (Refuse(404, "model: nope"), "(model: nope): check --model, --provider and --base-url"),
        (Refuse(400, "x" * 290 + KEY + "y" * 999), "[key]yyyyy…): check that --model names a chat model"),
        (Refuse(429, headers={"retry-after": 3600}), "try again in 60 minutes"),
        (Refuse(429, body={"error": {"code": "insufficient_quota"}}), "check the account's credit"),
        (Refuse(200, body="<html>Chat</html>"), "did not answer with a stream (a web page): check"),
        (Say("a", Fault(400, "Bad tool")), "400 Bad Request (Bad tool)"),
    ],
)
def test_what_a_retry_cannot_mend_is_one_line_at_once(provider, refusal, ending):
    with Scripted([refusal], provider) as server, pytest.raises(ModelError) as error:
        ask(hasty(server))
    assert ending.format(server.endpoint.sdk.upper()) in str(error.value) and str(error.value).isprintable()
    assert not isinstance(error.value, ContextFull)


def test_a_server_that_is_down_gets_more_patience_once_it_has_replied(provider):
    with Scripted(["a"], provider) as server:
        ask(known := hasty(server))
    with socket.socket() as closed:
        closed.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        closed.bind(("127.0.0.1", int(server.endpoint.host.partition(":")[2])))
        for model, attempts in ((hasty(server), 3), (known, 9)):
            with pytest.raises(
                ModelError, match=rf"\(connection refused\), after {attempts} attempts: check"
            ):
                ask(model)


def test_a_local_server_is_reached_without_the_proxy_or_a_key(provider, monkeypatch):
    with Scripted(["direct"], provider, key="") as server, Scripted([], provider) as proxy:
        monkeypatch.setenv("http_proxy", f"http://{proxy.endpoint.host}")
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv(server.endpoint.variable, KEY)
        assert ask(hasty(server)).text == "direct"
    assert not {"authorization", "x-api-key"} & server.request(1).headers.keys()


def test_any_other_server_is_reached_through_the_proxy(provider, monkeypatch):
    monkeypatch.setattr(Endpoint, "is_local", False)
    with Scripted([], provider) as server, Scripted(["proxied"], provider) as proxy:
        monkeypatch.setenv("http_proxy", f"http://{proxy.endpoint.host}")
        monkeypatch.setenv("no_proxy", "")
        model = hasty(server)
        assert ask(model).text == "proxied"
        monkeypatch.setenv("http_proxy", f"gopher://{proxy.endpoint.host}")
        with pytest.raises(ModelError, match="the proxy and SSL_CERT variables"):
            ask(model)


def test_a_base_url_without_its_v1_is_pointed_out():
    with Scripted([]) as server, pytest.raises(ModelError, match="usually ends in /v1"):
        ask(RemoteModel(replace(server.endpoint, base_url=server.url.removesuffix("/v1"))))


CALLING = Reply("", (Call("c", "ral", "{}"),))


@pytest.mark.parametrize(
    "rest", [[CALLING], [CALLING, Answer("d", "a")], [CALLING, Prompt("early"), Answer("c", "a")]]
)
def test_the_scripted_model_rejects_a_call_that_is_not_answered_next(provider, rest):
    misused = pytest.raises(AssertionError, match="misused")
    with misused, Scripted(["ok"], provider) as server, pytest.raises(ModelError, match="400 Bad Request"):
        ask(hasty(server), Prompt("go"), *rest)
    assert not server.requests
