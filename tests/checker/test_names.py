"""Name resolution, the order of named blocks, sugar, and what a session carries between runs."""

# ruff: noqa: RUF001

import pickle

import pytest

from checker.checking import LIBRARY, assert_refused, checked, nodes, refusal, schemes, type_of
from ralx.checker import core
from ralx.checker.check import check
from ralx.checker.core import bound_by
from ralx.checker.printing import show_signature
from ralx.checker.signatures import Signature
from ralx.syntax.source import Source


@pytest.mark.parametrize(
    ("program", "order"),
    [
        ("let a = { 1 }; run; let b = { 2 }", "a - b"),
        ("let a = { b }; a; let b = { 2 }; run", "b a - -"),
        ("let a = { b }; run; let v = 1; let b = { $v }; a", "- v b a -"),
        ("let a = { b }; let v = 1; run; let b = { $v }", "v b a - -"),
        ("let a = { b }; run; let b = { a }; let c = { c }", "a+b - c"),
        ("b; let b = { 1 }", "- b"),
        ("let a = { g }; let g = 1; let g = { 2 }", "g a g g"),
    ],
)
def test_order_of_statements(program, order):
    statements = checked(program).body.statements
    assert " ".join("+".join(b.name for b in bound_by(s)) or "-" for s in statements) == order


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("let x = 1; let f = { $x }; let x = 'a'; let it = f", "Integer"),
        ("let g = { 1 }; let f = { g }; let g = { 'a' }; let it = f", "Integer"),
        ("let f = { g }; let g = { 1 }; let g = { 'a' }; let it = f", "Integer"),
        ("let g = 1.5; let f = { $g }; let g = { 1 }; let it = f", "Float"),
        ("let f = { !{ let x = g; $x } }; let g = { 1 }; let it = f", "Integer"),
        ("let f = { 1 }; let f = { |n| if true { 'a' } else { f $n } }; let it = f 1", "String"),
        ("let f = { upper 1 }; let upper = { |n| [$n] }; let it = f", "[Integer]"),
        (
            "let it = { [a: !{same 1}, b: !{same x}] }; let same = { |x| $x }",
            "{Returns [a: Integer, b: String]}",
        ),
        ("let it = { let a = { b }; 1; let b = { 2 } }", "{Returns Unit}"),
        ("let it = { |x x| $x } 1 a", "String"),
        ("let echo = { 1 }; let it = echo", "Integer"),
        ("let upper = 1; let it = ^upper", "String"),
        ("let a = { it }; let it = 1; let it = { 2.5 }", "{Returns Float}"),
        ("let it = { g }; let it = 1; let v = 'a'; let g = { $v }", "Integer"),
    ],
)
def test_which_binding_a_name_means(program, expected):
    assert type_of(program) == expected


@pytest.mark.parametrize(
    ("program", "code", "phrase"),
    [
        ("let colour = 1; echo $colur", "T0071", "did you mean `$colour`?"),
        ("echo $HOME", "T0071", "!{env}[HOME]"),
        ("echo $PWD", "T0071", "!{cwd}"),
        ("echo $(date)", "T0071", "`!{date}`"),
        ("map $echo [1]", "T0071", "not a value"),
        ("let n = 2; $[$n-1]", "T0071", "hyphens"),
        ("!{ let inner = 1 }; $inner", "T0071", "undefined variable: $inner"),
        ("let f = { $v }\nlet v = 1", "T0071", "line 2"),
        ("echo $f; let f = { 1 }", "T0071", "line 1"),
        ("let _ = 1; $_", "T0071", "undefined"),
        ("let a = { b }; a; let v = 1; let b = { $v }", "T0072", "needs `v`"),
        ("let a = { b }; let v = a; let b = { $v }", "T0072", "needs `v`"),
        ("let ls = { ls -l }", "T0001", "`^ls`"),
        ("echo $SCRIPT", "P0030", "not in a file"),
    ],
)
def test_refused(program, code, phrase):
    assert_refused(program, code, phrase)


def test_independent_errors_are_reported_together_in_source_order():
    error = refusal("upper 1\nlet x = $nope\nsum $x\nupper $x\nsum a")
    assert [found.location.line for found in error.diagnostics] == [1, 2, 5]
    assert error.status == 1


def test_an_elaboration_error_decides_the_status():
    assert refusal("upper 1; $SCRIPT").status == 2


def test_a_clash_of_kinds_cites_the_earlier_use():
    (error,) = refusal("let f = { |x|\n  $[-$x]\n  length $x\n}").diagnostics
    assert error.location.line == 3
    assert 2 in [place.line for place, _ in error.related]


def test_script_names_its_file():
    (statement,) = check(Source("$SCRIPT", "a/b.ral", is_file=True), LIBRARY, {}).body.statements
    assert statement.value == "a/b.ral"


@pytest.mark.parametrize(
    ("program", "builtin", "first"),
    [
        ("exit", "exit", 0),
        ("spawn 'job' { a }", "_spawn-labelled", "job"),
        ("let job = spawn { a }", "_spawn-labelled", "job"),
        ("let other = spawn 'job' { a }", "_spawn-labelled", "job"),
        ("let _ = spawn { a }", "spawn", None),
    ],
)
def test_sugar(program, builtin, first):
    (call,) = nodes(checked(program).body, core.Apply)
    assert (call.function.name, getattr(call.args[0], "value", None)) == (builtin, first)


def test_only_hiding_a_prelude_name_at_top_level_warns():
    (warning,) = checked("let sum = 1; let map = 2; { |retry| let for = 3 }").warnings
    assert "`sum`" in warning.message


def test_schemes_survive_pickling_and_stay_polymorphic():
    session = pickle.loads(pickle.dumps(schemes("let same = { |x| $x }; let n = 1; let unused = 2")))
    program = "same a; let it = same $n"
    assert type_of(program, session) == "Integer"
    assert [binder.name for binder in checked(program, session).imports] == ["same", "n"]


def test_a_weak_variable_has_one_type_in_each_later_run():
    session = schemes("let load = { from-json }")
    assert type_of("let it = load; sum $it", session) == "[Integer]"
    assert type_of("let it = load; upper $it", session) == "String"
    assert refusal("sum !{load}; upper !{load}", session).status == 1


@pytest.mark.parametrize(
    ("notation", "shown"),
    [
        ("Int -> {graded a} -> graded a", "∀α ν. Integer -> {ν α} -> ν α"),
        ("d -> Command", "∀α:data. α -> Command"),
        ("Map (Map z1)", "∀α:sized. Returns (Map (Map α))"),
        ("String -> [...]", "∀ρ. String -> Returns [...ρ]"),
        ("[[k: c]] -> Option Bytes", "∀α:comparable. [[k: α]] -> Returns <`some Bytes | `none>"),
        ("FileKind", "Returns <`file | `dir | `symlink | `other>"),
    ],
)
def test_signature_notation(notation, shown):
    assert show_signature(Signature(notation)) == shown


@pytest.mark.parametrize("notation", ["", "Integer", "[a", "a b", "a ->", "[k: a, l]"])
def test_a_malformed_signature_is_refused(notation):
    with pytest.raises(ValueError, match="expected"):
        show_signature(Signature(notation))
