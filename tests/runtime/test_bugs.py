"""A script recovers from its own failures, ill-typed data included, and never from a bug in ralx."""

import pytest

from harness import run
from ralx.library import jsontext
from ralx.library.catalogue import NATIVES

ILL_TYPED = "a value is not of the type that this script uses it at"


def inject(monkeypatch, name, function):
    """A function that is local to a test is pickled by value, so workers get it too."""
    monkeypatch.setattr(NATIVES[name], "function", function)


def assert_is_reported(ran, error):
    assert (ran.status, ran.stdout) == (70, "")
    assert f"internal error, please report it: {error}" in ran.stderr.partition("\n")[0]
    assert "Traceback" not in ran.stderr


@pytest.mark.parametrize(
    "script",
    [
        "warn x",
        "try { warn x } { |_| echo hidden }",
        "warn x ? warn y ? return ()",
        "attempt { warn x }",
        "echo !{succeeds { warn x }}",
        "retry 2 { if !{exists once} { return () } else { touch once; warn x } }",
        "let report = audit { warn x }",
        "attempt { let text = !{ warn x; printf '' } }",
        "attempt { ^false | !{ warn x } }",
        "attempt { !{ warn x } | sleep 600 }",
        "!{ exit 0 } | !{ warn x }",
        "attempt { guard { warn x } { fail [status: 1, message: cleanup] } }",
        "guard { warn x } { exit 0 }",
        "attempt { within [handlers: [tool: { |_| warn x; echo }]] { tool > out } }",
        "attempt { let module = use module.ral }",
        "attempt { each $warn [x] }",
        "attempt { await !{spawn { attempt { warn x } }} }",
        "attempt { par $warn [x] 1 }",
        "attempt { await !{defer { warn x }} }",
        "attempt { race [!{spawn { attempt { await !{spawn { warn x }} } }}] }",
    ],
)
def test_no_form_hides_a_bug_in_a_builtin(monkeypatch, tmp_path, script):
    warn = NATIVES["warn"].function
    inject(monkeypatch, "warn", lambda cx, text: warn(None, text))
    (tmp_path / "module.ral").write_text("warn x")
    assert_is_reported(run(f"{script}\necho hidden", cwd=tmp_path), "AttributeError(")


@pytest.mark.parametrize("kind", [TypeError, KeyError, ValueError, AssertionError, Exception])
def test_a_bug_of_any_class_ends_the_run_after_its_cleanups(monkeypatch, tmp_path, kind):
    def broken(cx, text):
        raise kind("two\nlines")

    inject(monkeypatch, "upper", broken)
    ran = run("attempt { guard { upper x } { touch cleaned } }", cwd=tmp_path)
    assert_is_reported(ran, f"{kind.__name__}('two\\nlines')")
    assert (tmp_path / "cleaned").exists()


def test_a_call_that_the_compiler_got_wrong_is_a_bug(monkeypatch):
    inject(monkeypatch, "upper", lambda cx: None)
    assert_is_reported(run("attempt { upper x }"), "TypeError(")


def test_a_bug_in_the_json_reader_is_not_blamed_on_the_json(monkeypatch):
    monkeypatch.setattr(jsontext, "_adopt", lambda *_: int("x"))
    assert_is_reported(run("attempt { from-json << '1' }"), "ValueError(")


@pytest.mark.parametrize(
    ("json", "misuse"),
    [
        ("1", "upper $x"),
        ("1", "map $upper [$x]"),
        ("[1]", "intercalate a [!{upper $x[0]}]"),
        ('[1, "a"]', "sort-list $x"),
        ('"a"', "max 1 $x"),
        ("{}", "fail $x"),
        ('"a"', "return $[$x + 1]"),
        ('"a"', "return $[$x * 2.5]"),
        ('"a"', "return $[$x / 2]"),
        ('"a"', "return $[-$x]"),
        ('"a"', "return $[$x < 1]"),
        ("1", "case $x [`a: { |_| return 1 }]"),
        ("1", "flat-map { |_| return $x } [1]"),
        ("[]", "group-by { |_| return $x } [1]"),
        ("null", "sort-list-by { |_| return $x } [1, 2]"),
        ("1", "await $x"),
    ],
)
def test_misused_data_from_a_module_is_an_ordinary_failure(tmp_path, json, misuse):
    (tmp_path / "module.ral").write_text(f"let load = {{ from-json << '{json}' }}")
    script = (
        "let module = use module.ral\nlet x = !$module[load]\ntry { let _ = !{%s} } { |e| echo $e[message] }"
    )
    ran = run(script % misuse, cwd=tmp_path)
    assert ran.status == 0 and ILL_TYPED in ran.stdout, ran.stderr
