"""Long programs need no deep recursion, and no program ends in a Python exception."""

import contextlib
import pickle

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from checker.checking import assert_refused, checked, refusal, schemes, type_of
from ralx.checker import core
from ralx.checker.complaints import MAX_ERRORS
from ralx.checker.core import binders, bound_by
from ralx.checker.infer import MAX_POLYMORPHIC_DEPTH
from ralx.checker.printing import show_scheme
from ralx.syntax.diagnostics import StaticError

N = 2000


def repeated(template, separator="\n", count=N):
    return separator.join(template.replace("#", str(i)).replace("@", str(i + 1)) for i in range(count))


LONG = {
    "calls to the previous": f"let f0 = {{ 1 }}\n{repeated('let f@ = { f# }')}\nlet it = f{N}",
    "calls to the next": f"{repeated('let f# = { f@ }')}\nlet f{N} = {{ 1 }}\nlet it = f0",
    "a ring of calls": f"{repeated('let f# = { f@ }')}\nlet f{N} = {{ f0; 1 }}\nlet it = f0",
    "one block": f"let it = !{{ let v0 = 1\n{repeated('let v@ = $v#')}\n$v{N} }}",
    "a wide record": f"let f = {{ |r| {repeated('$r[k#]')} }}; let it = f [{repeated('k#: #', ',')}]",
    "many branches": f"let it = if true {{ 1 }} {repeated('elsif true { # }')} else {{ 2 }}",
    "many tags": f"let it = length [{repeated('`t#', ',')}]",
}


@pytest.mark.parametrize("name", LONG)
def test_long_programs(name):
    assert type_of(LONG[name]) == "Integer"


def test_a_deep_type_can_be_kept_pickled_and_shown():
    session = pickle.loads(pickle.dumps(schemes(f"let a0 = 1\n{repeated('let a@ = [$a#]')}")))
    assert type_of(f"let it = $a{N}[0]", session).startswith("[[[[")


def test_a_type_that_doubles_with_every_line_is_refused():
    doubling = repeated("let f@ = { |x| f# !{f# $x} }", count=40)
    assert_refused(f"let f0 = {{ |x| [a: $x, b: $x] }}\n{doubling}", "T0002", "too large")


def test_a_polymorphic_type_that_deepens_with_every_line_is_refused_early():
    (error,) = refusal(f"let a0 = []\n{repeated('let a@ = [$a#]')}").diagnostics
    assert (error.code, error.location.line) == ("T0002", MAX_POLYMORPHIC_DEPTH + 1)


def test_a_row_gathered_one_field_at_a_time_is_not_deep():
    updates = repeated("[...$r, k#: 1]", count=2 * MAX_POLYMORPHIC_DEPTH)
    assert type_of(f"let f = {{ |r| {updates}; 1 }}; let g = $f; let it = 1") == "Integer"


def test_errors_stop_at_a_screenful():
    assert len(refusal(repeated("upper #")).diagnostics) == MAX_ERRORS


ATOMS = st.sampled_from(
    [
        "1",
        "'s'",
        "()",
        "true",
        "[]",
        "[:]",
        "`a",
        "$x",
        "$y",
        "$f",
        "$g",
        "$x[a]",
        "$y[0]",
        "$x[$y]",
        "!$f",
        "!$x",
        "!{from-json}",
        "!{use m}",
        "!{date}",
        "$map",
    ]
)
VALUES = '[%, %]|[a: %, b: %]|[...%, a: %]|["k": %, ...%]|[`a %, `b %]|$[% + %]|$[% == %]|$[% < %]'
COMMANDS = [
    *("f % %", "g %", "x %", "echo % %", "map % %", "equal % %", "length %", "fail %", "let x = return %"),
    *("let [a: y] = return %", "let f = { |x| return %; return % }", "let g = { |y| f %; g % }"),
    *("if % { f % } else { return % }", "case % [`a: { |x| return % }, `b: $g]", "try % %", "guard % %"),
    *("f % | g % > out", "f % ? return %", "audit %", "within [handler: %] %", "grant [fs: %] %"),
]


@st.composite
def filled(draw, templates, holes):
    first, *pieces = draw(st.sampled_from(templates)).split("%")
    return first + "".join(draw(holes) + piece for piece in pieces)


def larger(values):
    blocks = filled(["{ % }", "{ |x| % }", "{ |y| %; % }", "!{ %; % }"], filled(COMMANDS, values))
    return filled(VALUES.split("|"), values) | blocks


def assert_bound_before_use(term, bound):
    if isinstance(term, core.Var):
        assert term.binder in bound
    elif isinstance(term, core.Block):
        bound = bound | {binder for param in term.params for binder in binders(param)}
    elif isinstance(term, core.LetRec):
        bound = bound | set(bound_by(term))
    if isinstance(term, core.Sequence):
        for statement in term.statements:
            assert_bound_before_use(statement, bound)
            bound = bound | set(bound_by(statement))
    elif isinstance(term, core.Term | list | tuple) and not isinstance(term, core.Builtin):
        for part in vars(term).values() if isinstance(term, core.Term) else term:
            assert_bound_before_use(part, bound)


@settings(
    derandomize=True, database=None, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck)
)
@given(st.lists(filled(COMMANDS, st.recursive(ATOMS, larger, max_leaves=6)), min_size=1, max_size=3))
def test_any_program_is_typed_or_diagnosed(statements):
    with contextlib.suppress(StaticError):
        program = checked(f"let it = {{ |f g x y| {'; '.join(statements)} }}")
        assert_bound_before_use(program.body, frozenset())
        assert "->" in show_scheme(program.body.statements[0].pattern.scheme)
