"""The example of `ralx ci`, the jobs in its manual page, and this project's own use of it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from junitparser import JUnitXml

from harness import RALX, ROOT, ralx

CHECKS = {
    "lint": "ruff check .",
    "format": "ruff format --check .",
    "types": "mypy",
    "imports": "lint-imports",
}


def failed_cases(report):
    return [case.name for suite in JUnitXml.fromfile(str(report)) for case in suite if case.is_failure]


def test_the_site_example_passes_on_the_manual():
    ran = ralx("ci", "--timeout", "1m", "examples/ci", cwd=ROOT)
    assert ran.status == 0, ran.stdout
    assert "links in ci.md" in ran.stdout and "spawn 'server' retired" in ran.stdout


def test_the_site_example_finds_a_dead_link(tmp_path):
    (tmp_path / "a.md").write_text("[fine](b.md#top)")
    (tmp_path / "b.md").write_text("[gone](gone.md)")
    ran = ralx("ci", "--junit", "r.xml", str(ROOT / "examples/ci"), cwd=tmp_path, env={"SITE": str(tmp_path)})
    assert ran.status == 1 and "gone.md" in ran.stdout and "404" in ran.stdout
    assert failed_cases(tmp_path / "r.xml") == ["spawn 'b.md'"]


@pytest.mark.parametrize("service", ["GitHub Actions", "GitLab"])
def test_the_jobs_in_the_manual_run(tmp_path, service):
    section = (ROOT / "docs/guides/checks.md").read_text().partition(f"\n## {service}\n")[2]
    line = re.search(r"^ +- (?:run: )?(.*ralx ci .*)", section, re.MULTILINE)[1]
    (tmp_path / "checks").mkdir()
    for name in "ab":
        (tmp_path / f"checks/{name}.ral").write_text("printenv API_TOKEN\n")
    env = {"PATH": f"{Path(RALX).parent}:{os.environ['PATH']}", "API_TOKEN": "hunter2"}
    if service == "GitLab":
        env |= {"CI_NODE_INDEX": "2", "CI_NODE_TOTAL": "2"}
    else:
        env |= {"GITHUB_ACTIONS": "true", "SHARD": "2"}
    done = subprocess.run(["bash", "-ec", line], cwd=tmp_path, env=env, capture_output=True, check=False)
    assert done.returncode == 0, done
    (suite,) = JUnitXml.fromfile(str(tmp_path / "report.xml"))
    assert suite.name == "checks/b.ral" and [case.system_out for case in suite] == ["***\n"]


@pytest.mark.parametrize("broken", CHECKS)
def test_each_of_our_own_checks_can_fail_the_gate(tmp_path, broken):
    shutil.copytree(ROOT / ".ci", tmp_path / ".ci")
    (tmp_path / ".venv/bin").mkdir(parents=True)
    for tool in "ruff", "mypy", "lint-imports":
        path = tmp_path / ".venv/bin" / tool
        path.write_text(
            f'#!/bin/sh\n[ "$(echo {tool} $*)" != "$BROKEN" ] || {{ echo a complaint; exit 1; }}\n'
        )
        path.chmod(0o755)
    ran = ralx("ci", "--junit", "r.xml", ".ci/checks.ral", cwd=tmp_path, env={"BROKEN": CHECKS[broken]})
    assert ran.status == 1 and "a complaint" in ran.stdout
    assert failed_cases(tmp_path / "r.xml") == [f"spawn '{broken}'"]
