"""Highlighting, completion, history and multi-line entry, without a terminal."""

import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory

from ralx.cli.shell.loop import is_unfinished
from ralx.host.config import SessionConfig, starting_shell
from ralx.host.session import HostSession, Stdio
from ralx.runtime.process.streams import CaptureSink
from ralx.syntax.source import Source
from ralx.ui.editing.completion import RalCompleter
from ralx.ui.editing.highlighting import STYLE, RalLexer
from ralx.ui.editing.history import open_history
from ralx.ui.terminal import Terminal
from ralx_workers.cancellation import Cancellation

PIECES = [*"{}[]()\"'#|$!^\\`;?~/ \n\n\r\t", "let ", " = ", "$r", "$[", "echo", "else", "é", "1", ">"]
half_typed = st.lists(st.sampled_from(PIECES), max_size=20).map("".join)


@pytest.mark.parametrize("text", ["if true {", "echo 'a", 'echo "a', "ls |", "let x =", "[1,", "a ?\n"])
def test_unfinished(text):
    assert is_unfinished(text)


@pytest.mark.parametrize("text", ["", "ls", "# it's {", "echo }", "a && {", "{ ]", "{" * 500])
def test_finished_or_wrong_already(text):
    assert not is_unfinished(text)


def styled(text, lexer=None):
    line = (lexer or RalLexer()).lex_document(Document(text))
    return [line(at) for at in range(text.count("\n") + 1)]


def test_each_kind_of_token_has_its_style():
    lines = styled("let f = { |x| grep if $x 'a\nb' | wc 3 } # note\necho ) 'open")
    assert [(text, style.removeprefix("class:ral.")) for line in lines for style, text in line if style] == [
        *[("let", "keyword"), ("f", "variable"), ("|", "operator"), ("x", "variable"), ("|", "operator")],
        *[("grep", "command"), ("$x", "variable"), ("'a", "string"), ("b'", "string"), ("|", "operator")],
        *[("wc", "command"), ("3", "constant"), ("# note", "comment")],
        *[("echo", "command"), (")", "error"), ("'open", "string")],
    ]


@settings(max_examples=300, deadline=None, derandomize=True)
@given(half_typed, half_typed, half_typed)
def test_highlighting_keeps_the_text_and_does_not_depend_on_what_came_before(start, old, new):
    lexer = RalLexer()
    styled(start + old, lexer)
    lines = styled(start + new, lexer)
    assert lines == styled(start + new)
    assert "\n".join("".join(text for _, text in line) for line in lines) == start + new
    assert {style.removeprefix("class:") for line in lines for style, _ in line} <= {"", *STYLE}


ODD_NAMES = [
    "z b",
    "z's",
    'z"$x!',
    "z\nb",
    "z\x1b[2J",
    "z#'#",
    "z,:",
    "z\\",
    "z\u202e",
    "007",
    "true",
    "#z",
    "~",
]


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    for folder in ("bin", "my dir/sub", "src", "odd"):
        (home / folder).mkdir(parents=True)
    for file in ("bin/frobnicate", "bin/frob.txt", "my dir/file", "src/Main.c", "setup.sh", ".secret"):
        (home / file).touch(0o755 if file in ("bin/frobnicate", "setup.sh") else 0o644)
    for name in ODD_NAMES:
        (home / "odd" / name).touch()
    (home / "src" / os.fsdecode(b"\xff")).touch()
    session = HostSession(Terminal(), SessionConfig(starting_shell()))
    session.shell = session.shell._replace(cwd=str(home), env={"HOME": str(home), "PATH": "/none:bin"})
    run(session, "let r = [name: a, 'two words': 2, inner: [deep: 1], rows: [[cell: 1]]]; let _hidden = 1")
    run(session, "let frobber = { echo }; let k = 'inner'; alias froth { |a| echo }")
    yield session
    session.close(deliver=False)


def run(session, text):
    with session.turn(text), Cancellation() as scope:
        program = session.compile(Source(text, "test"))
        result = session.run(program, Stdio(None, CaptureSink(), CaptureSink()), scope)
    assert result.failure is None
    return result.value


def offers(session, before, after=""):
    completer = RalCompleter(session, {"/jobs": "List the workers."})
    return list(completer.get_completions(Document(before + after, len(before)), CompleteEvent()))


def completed(session, typed):
    """Each line that Tab could make. The cursor is at `‸`, or else at the end."""
    before, _, after = typed.partition("‸")
    return [before[: len(before) + c.start_position] + c.text + after for c in offers(session, before, after)]


@pytest.mark.parametrize(
    ("typed", "lines"),
    [
        ("frob", ["frobber", "frobnicate"]),
        ("ls | frot", ["ls | froth"]),
        ("let x = !{frot", ["let x = !{froth"]),
        ("each { |x| frot", ["each { |x| froth"]),
        ("^fro", ["^frobnicate"]),
        ("frbnct", ["frobnicate"]),
        ("explain frot", ["explain froth"]),
        ("unalias ", ["unalias froth"]),
        ("echo $", ["echo $frobber", "echo $k", "echo $r"]),
        ('echo "a $_', ['echo "a $_hidden']),
        ("echo $(fr", ["echo $(frobber)"]),
        ("$r[", ["$r[inner]", "$r[name]", "$r[rows]", "$r['two words']"]),
        ("$r['tw", ["$r['two words']"]),
        ("$r[na‸]", ["$r[name]"]),
        ('echo "$r[inner][', ['echo "$r[inner][deep]']),
        ("$r[$k][", ["$r[$k][deep]"]),
        ("$r[rows][0][c", ["$r[rows][0][cell]"]),
        ("$r[rows][7][", []),
        ("$unbound[", []),
        ("spawn [timeout: 1, ret", ["spawn [timeout: 1, retries: "]),
        ("cat s", ["cat setup.sh", "cat src/"]),
        ("cd s", ["cd src/"]),
        ("echo > se", ["echo > setup.sh"]),
        ("cat src/", ["cat src/Main.c"]),
        ("cat src/ma", ["cat src/Main.c"]),
        ("cat .s", ["cat .secret"]),
        ("./bin/fr", ["./bin/frobnicate"]),
        ("cat my", ["cat 'my dir/'"]),
        ("cat 'my dir/'", ["cat 'my dir/file'", "cat 'my dir/sub/'"]),
        ("cat 'my dir/'f", ["cat 'my dir/file'"]),
        ("cat 'my d", ["cat 'my dir/'"]),
        ("cat 'my d‸'", ["cat 'my dir/'"]),
        ('cat "my d‸"', ['cat "my dir/"']),
        ("cat ~/sr", ["cat ~/src/"]),
        ("cat ~/my", ['cat "~/my dir/"']),
        ('cat "~/my dir/"f', ['cat "~/my dir/file"']),
        ("cat '~/", []),
        ("cat missing/", []),
        ("/j", ["/jobs"]),
        ("ls # s", []),
        ("let s", []),
    ],
)
def test_completion(session, typed, lines):
    assert completed(session, typed) == lines


def test_a_builtin_comes_with_its_help_line(session):
    assert [c.display_meta_text for c in offers(session, "unali")] == [
        "Remove an alias; fails if there is none."
    ]


def test_odd_names_are_text_in_the_menu_and_read_back_as_themselves(session):
    run(session, "cd odd")
    found = offers(session, "cat ")
    run(session, "cd ..")
    assert all(c.display_text.isprintable() and c.text.isprintable() for c in found)
    assert sorted(run(session, f"return {c.text}") for c in found) == sorted(ODD_NAMES)
    paths = [run(session, line) for line in completed(session, "return ~/odd/")]
    assert sorted(paths) == sorted(f"{session.shell.cwd}/odd/{name}" for name in ODD_NAMES)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(before=half_typed, after=half_typed)
def test_completion_never_fails(session, before, after):
    assert all(-len(before) <= c.start_position <= 0 for c in offers(session, before, after))


@pytest.fixture
def history_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return tmp_path / "ralx/history"


def saved():
    return list(open_history().load_history_strings())[::-1]


def test_history_is_private_and_in_prompt_toolkits_format(history_file):
    history = open_history()
    for entry in ("a", "a", " ", "{\n+b\n\n# é\n}", "a"):
        history.append_string(entry)
    assert saved() == list(FileHistory(history_file).load_history_strings()) == ["a", "{\n+b\n\n# é\n}", "a"]
    assert (history_file.stat().st_mode & 0o777, history_file.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_a_torn_entry_does_not_spoil_the_next(history_file):
    open_history().append_string("whole")
    history_file.write_bytes(history_file.read_bytes() + b"\n# 2020\n+torn \xc3")
    open_history().append_string("next")
    assert saved() == ["whole", "torn \ufffd", "next"]


def test_history_that_cannot_be_saved_warns_once_and_lasts_the_session(history_file):
    history_file.mkdir(parents=True)
    warnings = []
    history = open_history(warnings.append)
    history.append_string("a")
    history.append_string("b")
    assert list(history.load_history_strings()) == ["b", "a"]
    assert warnings == [f"history will not be saved in {history_file}: Is a directory"]


def test_concurrent_shells_lose_nothing(history_file):
    script = """import sys
from ralx.ui.editing.history import open_history
history = open_history()
print(flush=True), input()
for n in range(100):
    history.append_string(f"{sys.argv[1]} {n}\\n" * 3000)"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", script, "a"], **pipes) as a,
        subprocess.Popen([sys.executable, "-c", script, "b"], **pipes) as b,
    ):
        assert a.stdout.readline() == b.stdout.readline() == b"\n"
        for writer in (a, b):
            os.write(writer.stdin.fileno(), b"\n")
    assert sorted(saved()) == sorted(f"{name} {n}\n" * 3000 for name in "ab" for n in range(100))
