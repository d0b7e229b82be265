"""`--only` and `--arg`."""

import pytest

from ci.jobs import blocks, ci, write
from ci.test_junit import read
from ralx.ci.selection import is_selected


def test_only_runs_what_it_names_and_whatever_that_or_the_script_needs(tmp_path):
    (tmp_path / "ran").mkdir()
    write(
        tmp_path,
        a="""let db = spawn [service: true, ready: { test -e ran/db }] { touch ran/db; sleep 600 }
let cache = spawn [service: true] { touch ran/cache; sleep 600 }
let lint = spawn [] { touch ran/lint }
let tests = map { |v| spawn [label: "tests [$v]", needs: $db] {
  touch "ran/tests-$v"
  spawn [label: nested] { touch ran/nested }
} } [a, b]
let build = spawn [needs: [$lint, $tests]] { touch ran/build }
let awaited = spawn [] { touch ran/awaited }
let bare = spawn { touch ran/bare }
par { |name| touch "ran/$name" } [item] [jobs: 1]
await $awaited""",
        b='let docs = spawn [] { touch ran/docs }\nfor !{args} { |arg| echo "<$arg>" }',
    )
    ran = ci(
        tmp_path, ".", "--only", "tests [*]", "--only", "docs", "--arg", "-k", "--arg", "a b", "--arg", ""
    )
    assert (ran.status, ran.stderr) == (0, "")
    assert {path.name for path in (tmp_path / "ran").iterdir()} == {
        *("db", "tests-a", "tests-b", "nested", "awaited", "bare", "item", "docs")
    }
    shown = blocks(ran.stdout)
    assert [line for line in shown["a"][1] if "skipped" in line] == [
        f"spawn '{name}' skipped: it was not selected" for name in ("cache", "lint", "build")
    ]
    assert "--only left out 3 jobs" in ran.stdout
    assert shown["b"][1][:3] == ["│ <-k>", "│ <a b>", "│ <>"]


def test_a_label_that_matched_nothing_fails_the_run_at_its_end(tmp_path):
    write(tmp_path, a="for [lint, 'tests a', 'tests b'] { |name| spawn [label: $name] { touch $name }; () }")
    only = [f"--only={label}" for label in ("lnt", "lint", "tests", "zzz*")]
    ran = ci(tmp_path, "a.ral", "--junit", "report", *only)
    assert "1 script: 1 passed; the run failed: 3 labels matched no job" in ran.stdout
    (failure,) = read(tmp_path / "report")["--only"]["script"].result
    assert failure.type == "failed" and all(f"'{label}'" in failure.text for label in ("lnt", "zzz*"))
    assert ran.status == 1 and (tmp_path / "lint").exists()
    assert ran.stderr.splitlines() == [
        "ralx: --only 'lnt' matched no job; did you mean 'lint'?",
        "ralx: --only 'tests' matched no job; did you mean 'tests*'?",
        "ralx: --only 'zzz*' matched no job; the jobs are 'lint', 'tests a', 'tests b'",
    ]


@pytest.mark.parametrize(
    ("pattern", "matched", "unmatched"),
    [("lint", "lint", "lint 2"), ("t*", "t/a\nb", "Tests"), ("a?", "a?", "ab"), ("[ab]*", "[ab] c", "a")],
)
def test_only_the_star_is_special(pattern, matched, unmatched):
    assert is_selected([pattern], matched) and not is_selected([pattern], unmatched)
