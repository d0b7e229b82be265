"""The guide's examples are run by test_docs.py. These check its size, and the claims that have no example."""

import re

import pytest

from harness import ROOT, run
from ralx.agent.guide import guide
from ralx.library.catalogue import SIGNATURES


def test_the_package_has_the_top_level_page():
    assert (ROOT / "ralx/agent/ral.md").resolve() == ROOT / "ral.md"
    assert guide() == (ROOT / "ral.md").read_text()
    assert len(guide().split()) <= 2500


def test_a_client_that_keeps_only_the_start_keeps_what_matters():
    start = guide()[:2000]
    for lesson in ("not bash", "end your turn", "`wait`", "Don't poll", "only for a value", "Single-quote"):
        assert lesson in start
    assert start.count("```") == 2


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
