"""Sub-agents as real workers, talking through the real SDKs to the scripted model."""

import json
import os
import re
import signal
import threading
import time
from contextlib import ExitStack

import pytest

from agent.scripted import KEY, Gate, Refuse, Say, Scripted, Use, by_prompt
from ralx.agent.config import AgentConfig
from ralx.agent.conversation import Prompt, ToolError
from ralx.agent.ral_tool import ral_tool
from ralx.agent.subagent.tools import SubagentTools
from ralx.host import profiles
from ralx.host.bus import Bus
from ralx.host.cards import Card
from ralx.host.config import SessionConfig, starting_shell
from ralx.host.display import BoundaryTurn
from ralx.host.log import reader
from ralx.host.session import HostSession
from ralx.library.families import FAMILIES
from ralx_workers import Limits, Rules
from ralx_workers.cancellation import Cancellation, Cancelled, Cause
from workers.rig import PATIENCE, wait_readable


class Parent:
    """A session with the tools, which the test calls as a model would."""

    def __init__(
        self, server, max_steps=20, ceiling=3600, max_workers=None, events=None, clock=time.monotonic, **shell
    ):
        self.server, self.bus = server, Bus()
        self.turns, self.breadcrumbs, self.shown = [], [], []
        self.announce, self.show = self.turns.append, self.shown.append
        self.tabs, self.warn = {}, pytest.fail
        # Each sub-agent would otherwise spend most of its test on importing the SDK.
        preload = (*FAMILIES, server.endpoint.sdk, "ralx.agent.config")
        config = SessionConfig(
            starting_shell(**shell), Rules(Limits(ceiling), max_workers, clock=clock), events, preload
        )
        self.session = HostSession(self, config, [self.bus.observe])
        tools = SubagentTools(
            AgentConfig(server.endpoint, max_steps), self.session, self.breadcrumbs.append
        ).tools()
        self.tools = {tool.name: tool for tool in [ral_tool(self.session), *tools]}

    def use(self, name, scope=None, **arguments):
        with self.session.turn(name):
            return self.tools[name].perform(arguments, scope or Cancellation())

    def start(self, prompt):
        return int(re.search(r"\d+", self.use("agent", prompt=prompt, title=prompt, mode="async"))[0])

    def drain(self):
        while self.session.boundary(PATIENCE):
            pass
        return [(turn.notice, turn.reply) for turn in self.turns]

    def tab(self, label, text):
        while text not in self.tabs.get(label, ""):
            assert wait_readable(self.bus.fileno(), timeout=PATIENCE), self.tabs
            for news in self.bus.take().news:
                self.tabs[news.worker.label] = self.tabs.get(news.worker.label, "") + news.output.decode()
        return self.tabs[label]

    def requests(self, prompt):
        return [request for request in self.server.requests if request.first.text == prompt]


@pytest.fixture
def make_parent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:

        def make(scripts, provider="openai", **settings):
            parent = Parent(stack.enter_context(Scripted(by_prompt(scripts), provider)), **settings)
            stack.callback(parent.session.close, deliver=False)
            return parent

        yield make


def ral(cmd):
    return Say(Use("ral", cmd=cmd))


def cards(turn):
    return [item.value.tag for item in turn.items if isinstance(item, Card)]


def test_a_sync_agent_has_a_snapshot_and_no_conversation_and_wakes_nobody(make_parent, tmp_path):
    (tmp_path / "sub").mkdir()
    script = "let mine = 1; let r = await $job; surface `own; echo $greeting $r[value] !{twice 4}; /bin/pwd"
    child = [Say("Let me ", "look.", Use("ral", cmd=script)), "All there."]
    parent = make_parent({"look": child}, provider="anthropic")
    setup = "let greeting = 'hi'; let twice = { |n| $[$n * 2] }; let job = spawn { surface `job; return 7 }"
    assert parent.use("ral", cmd=f"{setup}; cd sub").startswith("status: 0")

    assert parent.use("agent", prompt="look", title="a\nlook") == "All there."

    first, second = parent.server.requests
    assert first.messages == [Prompt("look")] and "You are a sub-agent" in first.system
    assert [*first.tools] == ["ral", "agent", "agents", "agent_cancel"]
    assert f"hi 7 8\n{tmp_path}/sub" in second.last.text
    [crumb] = parent.breadcrumbs
    assert (crumb.notice, crumb.reply, cards(crumb)) == (
        "[agent 'a look' finished]",
        "All there.",
        ["job", "own"],
    )
    assert re.fullmatch(
        r"Let me look\.\n▸ ral [^{].*\n  status: 0\nAll there\.\n", parent.tab("a look", "All there.\n")
    )
    assert (parent.drain(), parent.shown) == ([], [])
    assert "nothing was run" in parent.use("ral", cmd="echo $mine")


def test_an_agent_talks_to_a_job_and_its_notices_lead_to_the_output(make_parent):
    talk = ral("""
        let h = spawn [input: `pipe] { cat }; send-input $h "one\\n"; await-output $h one; close-input $h
        spawn [needs: $h, label: 'unbound'] { echo two }; ()
    """)
    parent = make_parent({"talk": [talk, *["Done."] * 3]})
    assert parent.use("agent", prompt="talk", title="talk") == "Done."
    heard = "\n".join(getattr(each, "text", "") for each in parent.server.requests[-1].messages)
    assert "[spawn 'h' finished]\n  (`job-output $h` writes its log)" in heard
    assert "[spawn 'unbound' finished]\n  stdout:\n    two" in heard


def test_an_async_agent_streams_is_woken_by_its_spawns_and_replies_once(make_parent, tmp_path):
    os.mkfifo(tmp_path / "go")
    gate, work = Gate(), ral("let build = spawn { cat go; surface `built }")
    child = [work, Say("Wait", gate, "ing."), "It is built."]
    parent = make_parent({"build it": child}, events=tmp_path / "events")
    id = parent.start("build it")
    parent.tab("build it", "Wait")
    assert re.fullmatch(rf"{id}: 'build it', running, \d+s old", parent.use("agents"))
    gate.open()
    (tmp_path / "go").write_text("")

    assert parent.drain() == [("[agent 'build it' finished]", "It is built.")]
    assert (cards(parent.turns[0]), parent.breadcrumbs) == (["built"], [])
    assert [request.last for request in parent.server.requests][2:] == [Prompt("[spawn 'build' finished]")]
    assert parent.use("agents") == "No agent is running."
    with open(tmp_path / "events", "rb") as log:
        [logged] = [
            turn for turn in reader.shown(reader.records(log, print)) if isinstance(turn, BoundaryTurn)
        ]
    assert (logged.notice, logged.reply, cards(logged)) == (*parent.drain()[0], ["built"])


def test_however_an_agent_ends_its_parent_hears_once_and_inherits_its_spawns(make_parent, tmp_path):
    os.mkfifo(tmp_path / "go")
    gates = {name: Gate() for name in ("cancelled", "killed")}
    parent = make_parent(
        {
            "cancelled": [Say(gates["cancelled"])],
            "killed": [ral("let left = spawn { cat go; surface `left }"), Say(gates["killed"])],
            "refused": [Refuse(400, "no such luck")],
            "endless": [ral("return 1")] * 2,
        },
        max_steps=2,
    )
    ids = {name: parent.start(name) for name in (*gates, "refused")}
    with pytest.raises(
        ToolError, match=r"\[agent 'endless' failed \(status 1\): .*limit of 2 on model calls\]"
    ):
        parent.use("agent", prompt="endless", title="endless", mode="sync")
    for gate in gates.values():
        gate.wait()
    workers = {worker.label: worker for worker in parent.session.running()}
    with pytest.raises(ToolError, match=rf"no running agent(.|\n)*{ids['killed']}: 'killed'"):
        parent.use("agent_cancel", id=workers["left"].id)
    parent.use("agent_cancel", id=ids["cancelled"])
    os.kill(workers["killed"].pid, signal.SIGKILL)
    while len(parent.turns) < 3:
        assert parent.session.boundary(PATIENCE)
    (tmp_path / "go").write_text("")

    cancelled, killed, refused, left = sorted(notice for notice, _ in parent.drain())
    assert cancelled == "[agent 'cancelled' was cancelled]"
    assert killed == "[agent 'killed' crashed: killed by SIGKILL]"
    assert re.fullmatch(r"\[agent 'refused' failed \(status 1\): .*no such luck.*\]", refused)
    assert (left, cards(parent.turns[-1])) == ("[spawn 'left' finished]", ["left"])
    assert not any(turn.reply for turn in parent.turns)


def test_an_interrupt_a_ceiling_and_a_clear_each_stop_an_agent(make_parent):
    gates = {name: Gate() for name in ("interrupted", "slow", "cleared")}
    now = [0]
    scripts = {name: [Say("So", gate)] for name, gate in gates.items()}
    parent = make_parent(scripts, ceiling=600, clock=lambda: now[0])

    scope = Cancellation()
    user = threading.Thread(target=lambda: (gates["interrupted"].wait(), scope.cancel(Cause.INTERRUPTED)))
    user.start()
    with pytest.raises(Cancelled):
        parent.use("agent", scope, prompt="interrupted")
    user.join()
    assert [crumb.notice for crumb in parent.breadcrumbs] == ["[agent 'interrupted' was cancelled]"]
    assert (parent.session.running(), parent.drain()) == ([], [])

    parent.start("cleared")
    gates["cleared"].wait()
    parent.session.clear()
    assert parent.drain() == []

    parent.start("slow")
    gates["slow"].wait()
    now[0] = 601
    assert parent.drain() == [("[agent 'slow' timed out after 10m]", "")]
    for gate in gates.values():
        gate.wait_for_hang_up()


def test_nesting_is_bounded_and_needs_only_one_seat(make_parent):
    def delegating(prompt):
        return Say(Use("agent", prompt=prompt, title=prompt))

    scripts = {"outer": [delegating("inner"), "outer done"], "inner": [delegating("deeper"), "inner done"]}
    parent = make_parent(scripts, max_workers=1)
    assert parent.use("agent", prompt="outer") == "outer done"
    assert "agents nest only 2 deep" in parent.requests("inner")[1].last.text
    assert parent.requests("outer")[1].last.text == "inner done"
    assert "[agent 'inner' finished]\n" in parent.tab("outer", "outer done")
    assert (len(parent.breadcrumbs), parent.drain()) == (1, [])


def test_an_agent_hears_its_own_async_agent_and_the_limits_refuse_clearly(make_parent, monkeypatch):
    gate = Gate()
    calls = Say(Use("agent", prompt="inner", title="inner", mode="async"), Use("agents"))
    parent = make_parent({"outer": [calls, "Waiting.", "Relayed."], "inner": [Say(gate, "42")]})
    parent.start("outer")
    gate.wait()
    assert re.search(r"'inner', running, \d+s old, started by agent 1$", parent.use("agents"))
    monkeypatch.setattr("ralx.agent.subagent.tools.MAX_AGENTS", 2)
    with pytest.raises(ToolError, match="not started: 2 agents are running"):
        parent.start("third")
    parent.tab("outer", "Waiting.")
    gate.open()
    assert parent.drain() == [("[agent 'outer' finished]", "Relayed.")]
    _, listed, woken = parent.requests("outer")
    assert re.fullmatch(r"2: 'inner', running, \d+s old", listed.last.text)
    assert woken.last == Prompt("[agent 'inner' finished]\n42")


def test_commands_and_spawns_stay_under_the_grant_and_never_see_the_key(make_parent, tmp_path):
    write = "/bin/sh -c 'env; echo x > escaped'"
    child = [ral(write), ral(f"let job = spawn {{ {write} }}; await $job"), "Denied."]
    grant = profiles.load(["read-only"], str(tmp_path))
    parent = make_parent({"try": child}, grant=grant, events=tmp_path / "events")
    assert parent.use("agent", prompt="try") == "Denied."
    _, direct, spawned = parent.server.requests
    assert "PATH=" in direct.last.text and "cannot create escaped" in direct.last.text
    assert spawned.last.text.startswith("status: 2") and not (tmp_path / "escaped").exists()
    assert KEY in json.dumps(direct.headers)
    seen = [json.dumps(spawned.body), (tmp_path / "events").read_text(), parent.tab("job", "PATH=")]
    assert not any(KEY in text for text in [*seen, parent.tab("try", "Denied.")])


@pytest.mark.parametrize(
    ("tool", "arguments", "complaint"),
    [
        ("agent", {}, "`prompt` must be"),
        ("agent", {"prompt": " "}, "`prompt` must be"),
        ("agent", {"prompt": "go", "title": 3}, "`title` must be"),
        ("agent", {"prompt": "go", "mode": ["async"]}, '`mode` must be "sync" or "async"'),
        ("agent", {"prompt": "go", "model": "other"}, 'no argument "model"'),
        ("agent_cancel", {}, "no running agent has the `id` null"),
    ],
)
def test_a_bad_call_starts_nothing(make_parent, tool, arguments, complaint):
    parent = make_parent({})
    with pytest.raises(ToolError, match=complaint):
        parent.use(tool, **arguments)
    assert parent.session.running() == []
