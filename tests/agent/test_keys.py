"""Which endpoint the flags and the environment choose, and that its key goes nowhere else."""

import os
import pickle
import subprocess
import sys

import pytest

from agent.asking import ask, hasty
from agent.scripted import KEY, PROVIDERS, Refuse, Say, Scripted, Use
from ralx.agent.conversation import ModelError
from ralx.agent.providers.endpoint import choose
from ralx.agent.providers.keys import VARIABLES

ANT, OAI, ROUTER = "sk-ant-0123456789", "sk-proj-0123456789", "sk-or-0123456789"
BOTH = {"ANTHROPIC_API_KEY": ANT, "OPENAI_API_KEY": OAI}
LOCAL, OPENROUTER = "http://localhost:11434/v1", "https://openrouter.ai/api/v1"
ANTHROPIC, OPENAI = "https://api.anthropic.com", "https://api.openai.com/v1"
EUROPE, AZURE = "https://eu.api.openai.com/v1", "https://mine.openai.azure.com/openai/v1"


@pytest.fixture
def choose_in(monkeypatch):
    def choose_in(env, provider=None, model="m", url=None):
        monkeypatch.setattr(os, "environ", dict(env))
        return choose(provider, model, url)

    return choose_in


@pytest.mark.parametrize(
    ("env", "flags", "expected"),
    [
        ({"ANTHROPIC_API_KEY": f" {ANT}\r\n", "OPENAI_API_KEY": ""}, {}, ("anthropic", ANTHROPIC, ANT)),
        ({"ANTHROPIC_AUTH_TOKEN": ANT}, {}, ("anthropic", ANTHROPIC, ANT)),
        (BOTH, {"model": "claude-x"}, ("anthropic", ANTHROPIC, ANT)),
        (BOTH, {"model": "o9"}, ("openai-responses", OPENAI, OAI)),
        (BOTH, {"provider": "openai", "url": EUROPE}, ("openai-responses", EUROPE, OAI)),
        (BOTH, {"url": OPENAI + "/chat/completions"}, ("openai", OPENAI, OAI)),
        (BOTH, {"provider": "openai", "url": AZURE}, ("openai", AZURE, OAI)),
        (BOTH, {"url": AZURE + "/responses"}, ("openai-responses", AZURE, OAI)),
        ({"OPENAI_BASE_URL": LOCAL}, {"provider": "openai-responses"}, ("openai-responses", LOCAL, "")),
        (BOTH | {"RALX_MODEL": "claude-x"}, {"model": None}, ("anthropic", ANTHROPIC, ANT)),
        ({"ANTHROPIC_API_KEY": ANT}, {"url": LOCAL + "/chat/completions"}, ("openai", LOCAL, "")),
        ({"OPENAI_BASE_URL": LOCAL}, {"model": "claude-x"}, ("openai", LOCAL, "")),
        ({"OPENAI_API_KEY": OAI}, {"provider": "anthropic", "url": LOCAL}, ("anthropic", LOCAL[:-3], "")),
        (BOTH, {"url": LOCAL}, ("openai", LOCAL, OAI)),
        (BOTH, {"provider": "openai", "url": ANTHROPIC + "/v1/"}, ("openai", ANTHROPIC + "/v1", ANT)),
        (BOTH | {"OPENROUTER_API_KEY": ROUTER}, {"url": OPENROUTER}, ("openai", OPENROUTER, ROUTER)),
        ({"OPENAI_API_KEY": ROUTER}, {"url": OPENROUTER}, ("openai", OPENROUTER, ROUTER)),
    ],
)
def test_the_choice(choose_in, env, flags, expected):
    endpoint = choose_in(env, **flags)
    assert (endpoint.provider, endpoint.base_url, endpoint.key) == expected
    assert pickle.loads(pickle.dumps(endpoint)) == endpoint and "sk-" not in repr(endpoint)


@pytest.mark.parametrize(
    ("env", "flags", "advice"),
    [
        ({}, {}, "set ANTHROPIC_API_KEY or OPENAI_API_KEY, or pass --base-url"),
        ({"OPENAI_API_KEY": OAI}, {"model": "claude-x"}, "set ANTHROPIC_API_KEY,"),
        ({"ANTHROPIC_API_KEY": ANT}, {"provider": "openai"}, "set OPENAI_API_KEY,"),
        (BOTH, {"url": OPENROUTER}, "set OPENROUTER_API_KEY"),
        (BOTH, {"model": None}, "pass --model NAME"),
        (BOTH, {"provider": "acme"}, "--provider anthropic or openai"),
        (BOTH, {"url": "localhost:11434"}, "--base-url is not an http or https URL"),
        ({"OPENAI_BASE_URL": "http://localhost:port"}, {}, "OPENAI_BASE_URL is not an http or https URL"),
        ({"OPENAI_API_KEY": f"“{OAI}”"}, {}, "OPENAI_API_KEY holds a character that no key has"),
        (
            BOTH | {"OPENAI_CUSTOM_HEADERS": "A: b\nB: sk-é"},
            {},
            "line 2 of OPENAI_CUSTOM_HEADERS is no header",
        ),
    ],
)
def test_what_is_missing_gets_one_line_of_advice(choose_in, env, flags, advice):
    with pytest.raises(ModelError) as error:
        choose_in(env, **flags)
    assert advice in str(error.value) and str(error.value).isprintable() and "sk-" not in str(error.value)
    assert not os.environ.keys() & VARIABLES


def test_a_missing_sdk_names_the_extra(choose_in, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(ModelError, match=r"pip install '\.\[agent\]'"):
        choose_in(BOTH)


def test_a_placeholder_key_takes_no_other_variable_with_it(choose_in):
    choose_in({"OPENAI_API_KEY": "ollama", "PATH": "/opt/ollama/bin"}, url=LOCAL)
    assert os.environ == {"PATH": "/opt/ollama/bin"}


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("key", [KEY, ""])
def test_custom_headers_go_to_their_own_provider_and_nowhere_else(choose_in, provider, key):
    token = "gateway-0123456789"
    own, other = ("ANTHROPIC", "OPENAI") if provider == "anthropic" else ("OPENAI", "ANTHROPIC")
    env = {
        f"{own}_API_KEY": key,
        f"{own}_CUSTOM_HEADERS": f"authorization: Bearer {token}\r\n\nskipped\n X-Project :a:long-name-of-it",
        f"{other}_CUSTOM_HEADERS": "X-Other: 1",
        "COPY": token,
        "PATH": "/a:long-name-of-it/bin",
    }
    with Scripted([Refuse(401, f"Bad token {token}")], provider, key="") as server:
        server.endpoint = choose_in(env, provider, url=server.url)
        with pytest.raises(ModelError, match=r"\(Bad token \[key\]\)"):
            ask(hasty(server))
    sent = server.request(1).headers
    assert (sent["authorization"], sent["x-project"]) == (f"Bearer {token}", "a:long-name-of-it")
    assert "x-other" not in sent and token not in repr(server.endpoint) and os.environ.keys() == {"PATH"}
    assert not choose_in(env | {"OPENROUTER_API_KEY": ROUTER}, provider, url=OPENROUTER).headers


SNOOP = """
import os, sys, ralx
from ralx.agent.providers.endpoint import choose

assert choose("openai", "m", None).key == sys.stdin.read()
assert "openai" not in sys.modules
look = f"printenv; cat /proc/{os.getpid()}/environ"
with ralx.Session() as session:
    sys.stdout.buffer.write(session.run(look).stdout)
    print(session.spawn(lambda: open(f"/proc/{os.getppid()}/environ").read() + str(os.environ)).result())
"""


def test_no_key_reaches_a_command_or_a_spawn_even_through_proc():
    keys = {name: f"secret-value-of-{name}" for name in VARIABLES}
    env = {"FIRST": "kept", **keys, "COPY": f"Bearer {keys['OPENAI_API_KEY']}", "LAST": "kept"}
    command = [sys.executable, "-c", SNOOP]
    seen = subprocess.check_output(command, env=env, input=keys["OPENAI_API_KEY"], text=True)
    assert seen.count("FIRST=kept") == seen.count("LAST=kept") == 3
    assert "secret-value" not in seen


def test_an_agent_shows_its_key_to_neither_the_model_nor_the_screen_nor_the_log(tmp_path):
    look = Use("ral", cmd="printenv; await !{spawn { printenv }}")
    with Scripted([Say(look), Refuse(401, f"Incorrect API key: {KEY}")]) as server:
        env = {**server.env, "ANTHROPIC_API_KEY": ANT, "HOME": str(tmp_path), "OTHER": "kept"}
        command = [sys.executable, "-m", "ralx", "agent", *server.flags, "--events", "log", "-p", "go"]
        run = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, input="")
    assert server.request(2).last.text.count("OTHER=kept") == 2
    assert run.returncode == 1 and "(Incorrect API key: [key]): check OPENAI_API_KEY" in run.stderr
    seen = run.stdout + run.stderr + (tmp_path / "log").read_text() + str(server.request(2).body)
    assert KEY not in seen and ANT not in seen
    assert ANT not in str(server.request(2).headers)
