"""The size of the guide, and its claims that have no example. tests/manual runs the examples."""

import re

import pytest

from agent.mcp_client import whole
from harness import ROOT, run
from ralx.agent.guide import guide
from ralx.agent.mcp.server import listed_tools
from ralx.agent.mcp.tools import Pace
from ralx.agent.mcp.topics import Topics
from ralx.library.catalogue import SIGNATURES


def test_the_package_has_the_top_level_page():
    assert (ROOT / "ralx/agent/ral.md").resolve() == ROOT / "ral.md"
    assert guide() == (ROOT / "ral.md").read_text()
    assert len(guide().split()) <= 2500


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize(
    "confinement", ["", "workspace, no-secrets", "a, with --allow-write " + "𝄞" * 999], ids=len
)
def test_a_client_that_keeps_only_the_start_keeps_what_matters(confinement, is_named):
    topics = Topics()
    start = whole(topics.instructions(confinement, is_named=is_named))
    for lesson in (
        "not bash",
        "Single-quote",
        "##'…'##",
        "string-replace",
        "call `wait`",
        "sandbox",
        "`guide`",
    ):
        assert lesson in start
    assert ("named session" in start) == is_named
    for tool in listed_tools(topics, Pace(), is_named=is_named):
        whole(tool.description)


def test_each_section_is_a_topic_and_the_agent_has_no_wait_tool():
    assert len(Topics().sections) == guide().count("\n## ")
    assert "end your turn" in guide() and "`wait`" not in guide()


def test_every_fenced_block_is_an_example_or_its_output():
    assert set(re.findall(r"^```(\w+)$", guide(), re.MULTILINE)) == {"ral", "text"}


def test_the_builtins_that_it_lists_exist():
    listing = guide().partition("Builtins that work on text")[2].partition("\n\n")[0]
    names = re.findall(r"`([a-z-]+)[ A-Z]*`", listing)
    assert len(names) > 10
    assert [name for name in names if name not in SIGNATURES] == []


@pytest.mark.parametrize(
    ("code", "status", "stdout"),
    [
        ("echo a | grep b | sort; echo on", 1, ""),
        ("echo old > f; attempt { sh -c 'echo new; exit 1' > f }; cat f", 0, "old\n"),
        ("attempt { sh -c 'echo new; echo why >&2; exit 1' >~ f 2>&1 }; cat f", 0, "new\nwhy\n"),
        ("echo aa > f; attempt { to-string !{string-replace a b !{cat f}} > f }; cat f", 0, "aa\n"),
        ("touch a.txt .b.txt; echo *.txt !{glob '*.txt'} !{glob '*.md'}", 0, "*.txt [a.txt] []\n"),
        ("echo ##'a'#b'## 007 '007'", 0, "a'#b 7 007\n"),
        (r'echo "\t\"\\\$x\!{y}"', 0, '\t"\\$x!{y}\n'),
        (r'echo ran; echo "\."', 2, ""),
        ("echo ran; let d = 'x'; echo $d/f", 2, ""),
        ("echo a \\\necho b", 0, "a \\\nb\n"),
        ("echo -n a", 0, "-n a\n"),
        ("let x = no-such-program", 127, ""),
        ("^env X=1 printenv X", 0, "1\n"),
        ("false; echo on", 0, "on\n"),
        ("let f = { return 1; return 2 }; echo !{f}", 0, "2\n"),
        ("fail [status: 3, message: 'why']", 3, ""),
        ("let job = spawn { sh -c 'echo out; exit 3' }; await $job", 3, ""),
        ("let job = spawn { printf a }; echo !{bytes-to-string !{await $job}[stdout]}", 0, "a\n"),
    ],
)
def test_claim(code, status, stdout, tmp_path):
    assert run(code, cwd=tmp_path)[:2] == (status, stdout)
