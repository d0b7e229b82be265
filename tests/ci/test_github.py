"""`ralx ci` on GitHub Actions: its log as the runner would read it, and its summary as Markdown."""

import re
from html.parser import HTMLParser
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from harness import ralx
from ralx.ci.report import github
from ralx.ci.results import Case, ScriptResult
from ralx.host.cards import Card

FORGERIES = (
    "::error::forged\n \t\u00a0::add-mask::forged\nprogress\r::stop-commands::forged\n"
    "::endgroup::\nin the middle ##[error]forged\n"
    "#\x1b[m#[warning]forged\n\x1b[m::notice::forged\n::debug::forged"
)


def commands(log):
    """Each line that a runner could act on, in either syntax: its name, properties and data."""
    found = []
    for line in re.split("\r\n?|\n", log):
        if command := re.match(r"\s*::(.*?)::(.*)", line) or re.search(r"##\[(.*?)\](.*)", line):
            name, _, listed = command[1].partition(" ")
            pairs = [pair.split("=", 1) for pair in listed.split(",") if "=" in pair]
            found.append((name, {key: unquote(value) for key, value in pairs}, unquote(command[2])))
    return found


class Page(HTMLParser):
    """The elements and the text of some Markdown."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(MarkdownIt().enable(["table", "strikethrough"]).render(path.read_text()))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def on_github(tmp_path):
    def run(*argv, cwd=tmp_path):
        env = {
            "GITHUB_ACTIONS": "true",
            "GITHUB_WORKSPACE": str(tmp_path),
            "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md"),
        }
        ran = ralx("ci", *argv, cwd=cwd, env=env)
        return ran.status, ran.stdout + ran.stderr

    return run


def test_each_script_is_folded_and_each_failure_annotated(tmp_path, on_github):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/a.ral").write_text("echo inside\n")
    (tmp_path / "app/b,c:d.ral").write_text("\nlet build = spawn { sh -c 'echo 100%0A; echo so; exit 2' }\n")
    status, log = on_github("--jobs", "1", "a.ral", "b,c:d.ral", cwd=tmp_path / "app")
    found = commands(log)
    assert status == 1
    assert [name for name, _, _ in found] == ["group", "endgroup", "group", "endgroup", "error"]
    assert "a.ral" in found[0][2] and "inside" in log.partition("::endgroup::")[0]
    _, properties, message = found[-1]
    assert properties == {"file": "app/b,c:d.ral", "line": "2", "col": "21", "title": "spawn 'build' failed"}
    assert message.endswith("exited with status 2\n100%0A\nso")


def test_every_static_error_is_annotated(tmp_path, on_github):
    (tmp_path / "a.ral").write_text("echo fine\necho $nowhere\n")
    (tmp_path / "b.ral").write_text("let = {\n")
    _, log = on_github("a.ral", "b.ral")
    places = [(found["file"], found["line"]) for name, found, _ in commands(log) if name == "error"]
    assert places == [("a.ral", "2"), ("b.ral", "1")]
    assert "a.ral:2:6" in Page(tmp_path / "summary.md").text


def test_a_script_cannot_forge_a_command(tmp_path, on_github):
    (tmp_path / "forgeries").write_text(FORGERIES)
    (tmp_path / "::error::##[error]forged.ral").write_text(
        "let text = from-string < forgeries\n"
        "let card = `text [spans: [[role: '', text: $text]]]\n"
        "let say = { cat forgeries; sh -c 'cat forgeries >&2'; surface $card }\n"
        "!$say\n"
        "watch $text { !$say; notify $card }\n"
        "spawn $text { !$say; fail [status: 1, message: $text] } # ##[error]forged\n"
    )
    status, log = on_github(".")
    assert status == 1 and "add-mask::forged" in log and "##[" not in log
    assert [name for name, _, _ in commands(log)] == ["group", "endgroup", "error"]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(["::", ":", "#", "##[", "]", "error", " ", "\x85", "\r", "\n", "%0A"])))
def test_no_text_can_leave_its_group(pieces):
    text = "".join(pieces)
    assert [name for name, _, _ in commands(github.group(text, text))] == ["group", "endgroup"]


def test_text_that_is_no_command_is_left_alone():
    text = "::1 localhost\nstd::io::Error\n## [heading]\n"
    assert github.escape_commands(text) == text


def test_elsewhere_there_are_no_commands(tmp_path):
    (tmp_path / "a.ral").write_text("sh -c 'exit 1'\n")
    ran = ralx("ci", "a.ral", cwd=tmp_path, env={"GITHUB_ACTIONS": ""})
    assert ran.status == 1 and commands(ran.stdout + ran.stderr) == []


def test_the_summary_has_the_cards_and_they_stay_text(tmp_path, on_github):
    markup = "````\n\n</table><img src=x>\n# *big* [link](http://localhost) | ~~gone~~ &amp;"
    (tmp_path / "markup").write_text(markup)
    (tmp_path / "summary.md").write_text("earlier")
    (tmp_path / "_<b>`a`_.ral").write_text(
        "let text = from-string < markup\n"
        "surface `measure [label: coverage, value: 90, unit: '%']\n"
        "spawn $text { surface `text [spans: [[role: ok, text: $text]]]; cat markup; sh -c 'exit 3' }\n"
    )
    on_github(".")
    page = Page(tmp_path / "summary.md")
    assert page.tags == {"p", "h2", "h3", "h4", "pre", "code", "table", "tr", "th", "td"}
    assert page.text.startswith("earlier\nralx ci: 1 failed\n")
    assert "_<b>`a`_.ral" in page.text and "coverage  90 %" in page.text
    assert markup in page.text and "  " + markup.replace("\n", "\n  ") in page.text


def test_the_summary_keeps_to_its_limit_and_keeps_the_failure(tmp_path, monkeypatch):
    path = tmp_path / "summary.md"
    path.write_text("x" * 500_000)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(path))
    card = Card("é" * 100_000)
    workers = [Case("loud", "passed", number, cards=(card,)) for number in range(30)]
    workers.append(Case("last", "failed", 30, message="the cause"))
    github.write_summary([ScriptResult("a.ral", Case("a.ral", "passed"), tuple(workers))])
    text = path.read_text()
    assert 900_000 < path.stat().st_size <= 2**20
    assert "the cause" in text and "did not fit" in text.splitlines()[-1]
