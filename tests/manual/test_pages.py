"""Runs the examples in the manual, each in an empty directory.

A `ral` block is run as `ralx --wait example.ral`, a `python` block as a program, and a `bash` block by bash.
A `text` block straight after one is all that it prints, on both streams, with `…` for any text within a line.
An example without one must succeed. An `sh` block sets a machine up, and is not run.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([\w./-]+)(?:#[\w-]+)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
