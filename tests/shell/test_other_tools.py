"""What ralx ships for Pygments and for pre-commit."""

import re
import shlex

from hypothesis import given, settings
from hypothesis import strategies as st
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.token import Comment, Error, Keyword, Name, String

from harness import ROOT, ralx


def test_pygments_finds_the_lexer_and_gets_the_languages_tokens():
    tokens = [*get_lexer_for_filename("build.ral").get_tokens("let é = grep ##'a'#b'## $x # note\r\nls && x")]
    expected = [(Keyword, "let"), (Name.Variable, "é"), (Name.Function, "grep"), (String, "##'a'#b'##")]
    expected += [(Name.Variable, "$x"), (Comment.Single, "# note"), (Error, "&&")]
    assert [token for token in tokens if token in expected] == expected


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("ab é\n\t'\"#$!{}[]()|;`\\<>~^&:,.=1\0"))
def test_no_text_is_lost_or_doubled(text):
    assert "".join(piece for _, _, piece in get_lexer_by_name("ral").get_tokens_unprocessed(text)) == text


def test_the_hooks_entry_checks_every_file_and_runs_none(tmp_path):
    (entry,) = re.findall(r"entry: ralx (.*)", (ROOT / ".pre-commit-hooks.yaml").read_text())
    (tmp_path / "-fine.ral").write_text("touch ran")
    (tmp_path / "bad.ral").write_text("echo $missing")
    assert ralx(*shlex.split(entry), "-fine.ral", cwd=tmp_path).status == 0
    ran = ralx(*shlex.split(entry), "-fine.ral", "bad.ral", cwd=tmp_path)
    assert ran.status == 1 and "bad.ral" in ran.stderr and not (tmp_path / "ran").exists()
