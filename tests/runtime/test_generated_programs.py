"""Programs that are well typed by construction, each generated with the value that it must have."""

from itertools import count, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ralx
from harness import run

serials = count()


@st.composite
def term(draw, kind, names=(), depth=3):
    """An atom of that kind, and its value. `names` holds the bindings in scope, as (name, kind, value)."""

    def sub(kind, *more):
        return draw(term(kind, (*names, *more), depth - 1))

    if depth == 0 or draw(st.integers(0, 5)) == 0:
        bound = [(f"${name}", value) for name, of, value in names if of == kind]
        if bound and draw(st.booleans()):
            return draw(st.sampled_from(bound))
        value = draw(LEAVES[kind])
        return repr(value).lower() if kind == "bool" else repr(value), value

    name, other = f"v{next(serials)}", draw(st.sampled_from(list(LEAVES)))
    form = draw(st.sampled_from([*GENERIC, kind, kind, kind]))
    if form in GENERIC:
        given_text, given_value = sub(other)
        text, value = sub(kind, (name, other, given_value))
        return GENERIC[form].format(name=name, given=given_text, body=text), value
    (a, x), (b, y) = sub(kind), sub(kind)
    (test, truth), (n, number) = sub("bool"), sub("int")
    choices = [(f"!{{if {test} {{ return {a} }} else {{ return {b} }}}}", x if truth else y)]
    if kind == "int":
        choices += [(f"$[{a} + {b}]", x + y), (f"$[{a} - {b} * 2]", x - y * 2), (f"$[-({a})]", -x)]
        choices += [(f"!{{try {{ $[{a} / {b} * 0] }} {{ |_| return {n} }}}}", 0 if y else number)]
    elif kind == "bool":
        choices += [(f"$[{a} && not {b}]", x and not y), (f"$[{a} || {n} < 0]", x or number < 0)]
        choices += [(f"$[[{a}] == [{b}]]", x == y)]
    elif kind == "str":
        choices += [
            (f'"!{{return {a}}}-!{{return {n}}}"', f"{x}-{number}"),
            (f"!{{echo {a} {b}}}", f"{x} {y}"),
        ]
    else:
        choices += [(f"[...{a}, {n}, ...{b}]", [*x, number, *y]), (f"!{{reverse {a}}}", x[::-1])]
        choices += [(f"!{{map {{ |{name} | $[${name} + {n}] }} {a}}}", [item + number for item in x])]
    return draw(st.sampled_from(choices))


LEAVES = {
    "int": st.integers(-9, 9),
    "bool": st.booleans(),
    "str": st.text("ab 1", max_size=3),
    "list": st.lists(st.integers(0, 9), max_size=3),
}
GENERIC = {
    "let": "!{{let {name} = return {given}; return {body}}}",
    "pattern": "!{{let [f: [{name}, ..._]] = [f: [{given}], g: ()]; return {body}}}",
    "call": "!{{let f{name} = {{ |{name}| return {body} }}; f{name} {given}}}",
    "curried": "!{{let f{name} = {{ |{name} _| return {body} }}; let g{name} = f{name} {given}; g{name} ()}}",
    "case": "!{{case `tag {given} [`tag: {{ |{name}| return {body} }}]}}",
    "guard": "!{{let {name} = return {given}; guard {{ return {body} }} {{ () }}}}",
    "chain": "!{{let {name} = return {given}; fail [status: 1, message: m] ? return {body}}}",
    "stage": "!{{let {name} = return {given}; echo x | return {body}}}",
    "field": "!{{let {name} = return {given}; return [f: {body}]}}[f]",
}
programs = st.sampled_from(list(LEAVES)).flatmap(term)


def check(examples, wrap):
    with ralx.Session() as session:

        @settings(derandomize=True, deadline=None, max_examples=examples)
        @given(programs)
        def holds(program):
            text, value = program
            ran = session.run(wrap % text)
            assert (ran.error, ran.value) == (None, value)

        holds()


def test_a_well_typed_program_has_its_value():
    check(300, "return %s")


def test_a_pure_block_has_the_same_value_inline_and_in_a_worker():
    check(
        100,
        "let b = { return %s }; let far = await !{spawn $b}\n"
        "if $[$far[value] != !$b] { exit 9 }; $far[value]",
    )


@pytest.mark.parametrize(
    "form",
    [
        "!{ %s }",
        "try { %s } { |_| () }",
        "if true { %s }",
        "within [] { %s }",
        "!{ %s } | cat",
        "echo !{ %s }",
    ],
)
def test_forms_nest_to_the_limit_and_are_refused_past_it(form):
    def nested(depth):
        code = "echo deep"
        for _ in range(depth):
            code = form % code
        return run(code)

    assert nested(63)[:2] == (0, "deep\n")
    assert nested(65).status == 2


def test_long_programs_are_flat():
    chain = "".join(f" elsif $[$n == {n}] {{ {n} }}" for n in range(1, 2000))
    lets = "".join("let n = $[$n + 1]\n" for _ in range(1999))
    assert (
        run(f"let n = 0\n{lets}let found = if false {{ 0 }}{chain} else {{ 0 }}\necho $found").stdout
        == "1999\n"
    )


def test_a_failure_late_in_a_long_program_has_its_place_and_keeps_the_bindings_before_it():
    lets = "".join(f"let v{n} = $[{n} + 1]\n" for n in range(200))
    with ralx.Session() as session:
        failed = session.run(f"{lets}$[$v0 / 0]\nlet after = 1")
        assert session.run("return [$v0, $v199]").value == [1, 200]
        assert failed.error == "<run>:201:3: division by zero"
        assert "undefined variable" in session.run("return $after").error


@pytest.mark.parametrize("form", ["$[%s]", "let f = { $[%s] }; f"], ids=["top level", "in a block"])
def test_integer_arithmetic_fails_just_past_each_limit(form):
    top, bottom = 2**63 - 1, -(2**63)
    with ralx.Session() as session:
        for left, op, right in product((top, top - 1, bottom + 1, bottom), "+-*", (-2, -1, 0, 1)):
            exact = {"+": left + right, "-": left - right, "*": left * right}[op]
            for written in (right, f"({right} + 0)"):
                ran = session.run(form % f"{left} {op} {written}")
                assert (ran.status, ran.value) == ((0, exact) if bottom <= exact <= top else (1, None))
