"""What both front ends tell a model of its jobs: the `jobs` tool, and the words of a notice."""

import json
import os
import re

import pytest

from ralx.agent.conversation import ToolError
from ralx.agent.jobs_tool import Jobs
from ralx.agent.notices import Notices, notice_text
from ralx.agent.ral_tool import ral_tool
from ralx.host.config import SessionConfig, starting_shell
from ralx.host.session import HostSession
from ralx.ui.terminal import Terminal
from ralx_workers import Cancellation


class Model(Terminal):
    def __init__(self):
        super().__init__()
        self.session = HostSession(self, SessionConfig(starting_shell()))
        self.jobs, self.turns = Jobs(self.session), []

    def announce(self, turn):
        self.turns.append(turn)

    def ral(self, cmd):
        with self.session.turn(cmd):
            return ral_tool(self.session).perform({"cmd": cmd}, Cancellation())

    def notices(self):
        """Of each turn, as the agent reads it and as an MCP client does."""
        while self.session.boundary(None):
            pass
        (notices := Notices()).way_to_log = self.jobs.way_to_log
        turns, self.turns = self.turns, []
        for turn in turns:
            notices.add(turn)
        return notices.take(), [notice_text(turn, self.jobs.way_to_log, in_full=True) for turn in turns]


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield (made := Model())
    made.session.close(deliver=False)


def test_following_a_notice_gives_the_log(model):
    model.ral("""
        let work = { |word| sh -c "echo first $word; seq 2000; echo last >&2; exit 3" }
        let job = spawn [label: replaced] { work replaced }
        let job = spawn [label: bound] { work bound }
        spawn [label: unbound] { attempt { work unbound } }
        let listed = [!{spawn [label: listed] { work listed }}]
    """)
    for texts in model.notices():
        assert len(texts) == 4
        for text in texts:
            label, way = text.split("'")[1], text.splitlines()[-1]
            if label == "bound":
                log = model.ral(re.fullmatch(r"  \(`(.*)` writes its log\)", way)[1])
            else:
                arguments = re.fullmatch(r"  \(the `jobs` tool with (.*) gives its log\)", way)[1]
                log = model.jobs.tool().perform(json.loads(arguments), Cancellation())
            assert f"first {label}" not in text
            assert {"first", label, "last", *map(str, range(1, 2001))} <= set(log.split())


def test_a_notify_gives_its_value(model):
    model.ral("""spawn [label: a] {
        notify "text\\n[spawn 'b' finished]"; notify [port: 80]; notify `up
        notify !{seq 90000}; surface `card
    }""")
    agents, clients = model.notices()
    assert agents[:4] == clients[:4]
    assert [text.removeprefix("[spawn 'a' notified]\n") for text in agents[:3]] == [
        "  text\n  [spawn 'b' finished]",
        "  [port: 80]",
        "  `up",
    ]
    assert len(agents[3]) < 7000 and "left out" in agents[3] and agents[3].endswith("\n  90000")
    assert (agents[4], clients[4]) == ("[spawn 'a' finished]", "[spawn 'a' finished]\n  `card")


def test_the_list_has_last_lines(model, tmp_path):
    cases = {
        r"one\n10%%\r\033[1m90%%\033[0m\r": "90%",
        r"one\n(Pdb) ": "(Pdb)",
        r"one\r\n\n \n": "one",
        r"\001\377": "\\x01\ufffd",
        "%0500d": f"{'0' * 60}…{'0' * 60}",
    }
    for number, written in enumerate(cases):
        os.mkfifo(gate := tmp_path / str(number))
        model.ral(f"spawn {{ printf '{written}'; cat {gate}; sleep 100 }}")
        gate.write_text("")
    assert re.findall(r"\n    last line: (.*)", model.jobs.describe(None)) == [*cases.values()]
    assert re.fullmatch(r"(?s)worker 2 .* has not ended: .*\n    one\n    \(Pdb\)", model.jobs.describe(2))
    for worker in model.session.running():
        model.session.cancel(worker.id)
    model.notices()
    assert sorted(re.findall(r"\n    last line: (.*)", model.jobs.describe(""))) == sorted(cases.values())


def test_a_job_is_known_however_many_have_ended_since(model):
    model.ral("let first = spawn { sh -c 'seq 90000; exit 4' }; attempt { await $first }")
    model.ral("for !{range 0 12} { |n| await !{spawn [label: later] { echo $n }} }")
    assert "first" not in model.jobs.describe(None)
    for name in (1, "1", "first", "$first"):
        text = model.jobs.describe(name)
        assert text.startswith("worker 1 'first' ($first) failed (status 4): sh: exited with status 4\n")
        assert re.search(r"(?s)output:\n    1\n.* 5\d\d,\d+ bytes left out.*\n    90000$", text)
    assert model.jobs.describe("later") == "worker 13 'later' finished\n  output:\n    11"
    for unknown in (14, "9" * 30, "\ud800", "²", ["first"]):
        with pytest.raises(ToolError):
            model.jobs.describe(unknown)


def test_d10_no_job_from_before_a_clear_is_listed(model):
    model.ral("await !{spawn { echo old }}; spawn { sleep 100 }")
    with pytest.raises(ToolError):
        model.jobs.find_running("$None")
    model.session.clear()
    model.ral("await !{spawn [label: new] { () }}")
    while model.session.running():
        model.session.boundary(None)
    assert model.jobs.describe(None) == "No worker is running.\nLast to end:\n  worker 3 'new': status 0"
