"""Runs the examples in the manual, each in an empty directory, and follows its links.

A `ral` block is run as `ralx --wait example.ral`, a `python` block as a program, and a `bash` block by bash.
A `text` block straight after one is all that it prints, on both streams, with `…` for any text within a line.
An example without one must succeed. An `sh` block sets a machine up, and is not run.
"""

import os
import re
import subprocess
import sys
from functools import cache
from itertools import pairwise
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from harness import RALX, ROOT
from ralx_workers.sandbox.forker import client
from sessions.commands import kill_servers

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
RUNNERS = {
    "ral": [RALX, "--wait", "example.ral"],
    "python": [sys.executable, "example.python"],
    "bash": ["bash", "-e", "example.bash"],
}
BLOCK = r"((?:(?!```).*\n)*)```\n"
EXAMPLE = re.compile(rf"^```({'|'.join(RUNNERS)})\n{BLOCK}(?:\n```text\n{BLOCK})?", re.MULTILINE)


def examples():
    for page in PAGES:
        text = page.read_text()
        for found in EXAMPLE.finditer(text):
            line = text.count("\n", 0, found.start()) + 1
            yield pytest.param(*found.groups(), id=f"{page.relative_to(ROOT)}:{line}")


@pytest.fixture
def own_sessions(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    monkeypatch.delenv("RALX_SESSION", raising=False)
    yield
    kill_servers()


@pytest.mark.usefixtures("own_sessions")
@pytest.mark.parametrize(("language", "code", "expected"), list(examples()))
def test_example(language, code, expected, tmp_path):
    if "`hosts" in code and (reason := client.abilities().no_namespaces):
        pytest.skip(f"this machine refuses user namespaces: {reason}")
    (tmp_path / f"example.{language}").write_text(code)
    done = subprocess.run(
        RUNNERS[language],
        cwd=tmp_path,
        env={**os.environ, "PATH": f"{Path(RALX).parent}:{os.environ['PATH']}", "PYTHONUNBUFFERED": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    if expected is None:
        assert done.returncode == 0, done.stdout
    else:
        assert re.fullmatch(".*".join(map(re.escape, expected.split("…"))), done.stdout), done.stdout


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors(page):
    """As GitHub makes them from headings."""
    titles = [title.content for start, title in pairwise(tokens(page)) if start.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    targets = [child.attrGet("href") or child.attrGet("src") for child in inline]
    return [target for target in targets if target and not target.startswith("https://")]


def resolves(link, start):
    path, _, anchor = link.partition("#")
    target = start.parent / path if path else start
    return target.exists() and (not anchor or anchor in anchors(target.resolve()))


def test_every_link_leads_to_its_file_and_heading():
    found = [(page, link) for page in PAGES for link in links(page)]
    assert found
    assert [(str(page), link) for page, link in found if not resolves(link, page)] == []


def test_every_page_that_source_names_exists():
    folders = ("ralx", "workers", "tests", "benchmarks", "examples", ".ci")
    sources = [
        path for name in folders for path in (ROOT / name).rglob("*") if path.suffix in (".py", ".ral")
    ]
    named = {
        link
        for path in (*sources, ROOT / "Makefile", ROOT / "setup.cfg", ROOT / "ral.md")
        for link in re.findall(r"\bdocs/[\w/-]+\.(?:md|svg)(?:#[\w-]+)?", path.read_text())
    }
    assert named
    assert [link for link in named if not resolves(link, ROOT / "README.md")] == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    assert {index.parent / link for link in links(index)} == set(ROOT.glob("docs/*/*.md"))
