"""Values that enter at a boundary are held to the program's uses of them."""

# ruff: noqa: RUF001

import pickle

import pytest

from checker.checking import assert_refused, checked, nodes, schemes
from ralx.checker import core
from ralx.runtime.errors import Failure
from ralx.runtime.values import List, Variant, from_data
from ralx.runtime.values.type_check import check_exports, check_value
from ralx_workers import Cancellation, Cancelled, Cause


def sites(program):
    found = [builtin.site for builtin in nodes(checked(program).body, core.Builtin) if builtin.site]
    return pickle.loads(pickle.dumps(found))


def complaint(action, *args):
    try:
        action(*args, Cancellation())
    except Failure as failure:
        return f"{failure.message}\n{failure.hint}"
    return None


@pytest.mark.parametrize(
    ("uses", "good", "bad", "phrase"),
    [
        (
            "\n$[$d[size] + 1]",
            {"size": 1, "more": None},
            {"size": "12kB"},
            "the value at `/size` is text (`'12kB'`), but this script uses it as an Int — line 3",
        ),
        ("$[$d * 1.5]", 2.5, 3, "the value is an Int (`3`), but this script uses it as a Float — line 2"),
        ("float $d", 3, True, "a number or text"),
        ("sum $d", [1, 2], [1, True], "`/1` is a Bool"),
        ("upper $d['a/b']['~'][0]", {"a/b": {"~": ["x"]}}, {"a/b": {"~": ["x", 1]}}, "`/a~1b/~0/1`"),
        ("echo $d[name]", {"name": []}, {"nmae": 1, "id": 2}, "did you mean `nmae`? it has `id` and `nmae`"),
        ("echo $d[name]", {"name": 1}, [1], "is a list, but this script uses it as a record"),
        ('"$d[a]"', {"a": True}, {"a": None}, "`/a` is ()"),
        ("equal $d [a: 1]", {"a": 2}, {"a": 2, "b": 3}, "has the key `b`"),
        ("length $d", {"a": 1, "b": "x"}, 5, "text, bytes, a list or a map"),
        ("keys $d", {"a": 1, "b": "x"}, [], "as a map"),
        ("echo $d[a] !{length $d}", {"b": 1, "c": "x"}, "text", "as a map"),
        ("upper $d[a]; keys $d", {"b": "x"}, {"a": "x", "b": 1}, "`/b` is an Int"),
        ("$[$d[a] < $d[b]]", {"a": 1, "b": 2.5}, {"a": "x", "b": 1}, "compares it with text"),
        (
            "let f = { |t| each $f $t[kids] }; f $d",
            {"kids": [{"kids": []}]},
            {"kids": [{}]},
            "`/kids/0` has no",
        ),
    ],
)
def test_a_decoded_value_is_held_to_its_uses(uses, good, bad, phrase):
    (site,) = sites(f"let d = from-json\n{uses}")
    assert phrase in complaint(check_value, site, from_data(bad))
    assert complaint(check_value, site, from_data(good)) is None


def test_a_decoder_has_one_type_wherever_it_is_called_from():
    assert_refused("let load = { from-json }; sum !{load}; upper !{load}", "T0010", "whole program")


def test_two_decodes_that_are_compared_must_agree():
    first, second = sites("let a = from-json; let b = from-json; $[$a < $b]")
    check_value(first, 1, Cancellation())
    assert "compares it with a number" in complaint(check_value, second, "x")
    check_value(second, 2.5, Cancellation())


def test_a_deep_value_is_admitted_without_recursion():
    (site,) = sites("let f = { |t| each $f $t }; f !{from-json}")
    good, bad = List([]), List([1])
    for _ in range(20_000):
        good, bad = List([good]), List([bad])
    check_value(site, good, Cancellation())
    assert "is an Int" in complaint(check_value, site, bad)


def test_a_cancellation_stops_the_check():
    (site,) = sites("sum !{from-json}")
    (scope := Cancellation()).cancel(Cause.TIMED_OUT)
    with pytest.raises(Cancelled):
        check_value(site, List([1]), scope)


def test_undecided_session_data_is_admitted_again():
    session = schemes("let doc = from-json; let n = 1; let load = { from-json }")
    ((binder, site),) = checked("sum $doc[xs]; $n; load", session).recheck
    assert binder.name == "doc"
    assert "`/xs` is text" in complaint(check_value, site, {"xs": "a"})


@pytest.mark.parametrize(
    ("uses", "bad", "phrase"),
    [
        ("str $v", List([Variant("f", complaint)]), "`/0/f` is a block"),
        ("case $v [`a: $upper]", Variant("a", 1), "`/a` is an Int"),
        ("case $v [`a: $upper]", Variant("b"), "has the tag `b"),
    ],
)
def test_session_data_may_hold_what_json_cannot(uses, bad, phrase):
    ((_, site),) = checked(uses, schemes("let v = from-json")).recheck
    assert phrase in complaint(check_value, site, bad)
    check_value(site, Variant("a", "text"), Cancellation())


@pytest.mark.parametrize(
    ("uses", "phrase"),
    [
        ("$[!{$m[same] 1} + $m[limit]]; $m[say] a | cat; keys $m[config]", None),
        ("upper !{$m[same] $m[config][name]}", None),
        (
            "echo $m[limti]",
            "does not export `limti`, but this script reads it — line 2\ndid you mean `limit`?",
        ),
        ("echo $m[_secret]", "private"),
        ("upper $m[limit]", "`/limit` is an Int"),
        ("$m[limit] 1", "uses it as a block"),
        ("upper !{$m[same] 1}", "`same` is ∀α. {α -> Returns α}, but this script uses it as {Integer -> "),
        ("let text = $m[say] a", "| from-line"),
        ("upper !{$m[same] $m[limit]}", "`/limit` is an Int"),
    ],
)
def test_a_module_is_held_to_its_uses(uses, phrase):
    types = schemes("let same = { |x| $x }; let say = { |x| echo $x }; let limit = 3; let config = [name: a]")
    values = {"same": complaint, "say": complaint, "limit": 3, "config": {"name": "a"}}
    (site,) = sites(f"let m = use lib.ral\n{uses}")
    found = complaint(check_exports, site, {name: (types[name], values[name]) for name in types})
    assert found is None if phrase is None else phrase in found
