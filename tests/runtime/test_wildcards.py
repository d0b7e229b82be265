"""A bare wildcard reaches the program as it is, and its author is told."""

import re

import pytest

from harness import run
from ralx.library.listing import Tree
from ralx.runtime.process import wildcards


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setattr(wildcards, "SEARCH_SECONDS", 60)  # So that a busy machine gives no search up.
    (tmp_path / "sub").mkdir()
    for name in ("a.tmp", "b.tmp", "sub/c.log"):
        (tmp_path / name).touch()
    return tmp_path


@pytest.mark.parametrize("word", ["*.tmp", "*.tm?", "**/*.tmp", "**.tmp"])
def test_a_success_is_warned_of_and_the_advice_works(word, tree):
    ran = run(f"rm -f {word}", cwd=tree)
    assert ran.status == 0 and "a.tmp and 1 more" in ran.stderr and (tree / "a.tmp").exists()
    assert run("rm -f " + re.search("write `(.*?)`", ran.stderr)[1], cwd=tree) == (0, "", "")
    assert not list(tree.glob("*.tmp"))


def test_a_question_mark_that_starts_a_word_is_warned_of(tree):
    advice = re.search("write `(.*?)`", run("rm -f ?.tmp", cwd=tree).stderr)[1]
    assert run(f"echo {advice} ? echo none", cwd=tree) == (0, "a.tmp b.tmp\n", "")


def test_a_failure_has_a_hint_even_if_nothing_matches(tree):
    ran = run("ls *.none 2> /dev/null", cwd=tree)
    assert "write `...!{glob '*.none'}`" in ran.stderr and "warning" not in ran.stderr
    assert "hint" not in run("grep x.*y a.tmp", cwd=tree).stderr


def test_words_that_get_no_warning(tree):
    script = """rm -f '*.tmp' "*.tmp" *.none; find . -name *.tmp; echo --include=*.tmp http://x/?a"""
    assert run(script, cwd=tree)[::2] == (0, "")


def test_a_loop_is_warned_once_and_no_capture_takes_it_in(tree):
    script = "for [sub, ., .] { |d| within [dir: $d] { let x = echo *.tmp 2>&1 | cat; echo $x } 2>&1 }"
    ran = run(script, cwd=tree)
    assert ran.stdout == "*.tmp\n" * 3 and ran.stderr.count("warning") == 1


def test_a_workers_warning_comes_with_its_notice(tree):
    assert "a.tmp and 1 more" in run("let job = spawn { rm -f *.tmp }", cwd=tree).stderr


def test_no_name_is_told_that_the_grant_hides(tree):
    ran = run(f"grant [fs: [read: [`absolute '{tree}/sub']]] {{ echo *.tmp sub/*.log }}", cwd=tree)
    assert ran.status == 0 and "sub/c.log" in ran.stderr and "a.tmp" not in ran.stderr


def test_the_search_of_an_endless_tree_is_given_up(tree, monkeypatch):
    monkeypatch.setattr(wildcards, "SEARCH_SECONDS", 0.05)
    monkeypatch.setattr(Tree, "names", lambda *_: ["x", "y"])
    monkeypatch.setattr(Tree, "is_dir", lambda *_: True)
    ran = run("echo **/*.tmp; echo next", cwd=tree)
    assert ran.stdout == "**/*.tmp\nnext\n" and "the files that it may match" in ran.stderr
