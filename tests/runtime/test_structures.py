"""Lists and maps share storage between versions. Every version must still read as a copy would."""

import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import run
from ralx.runtime.values.lists import List
from ralx.runtime.values.maps import updated
from ralx_workers import Cancellation

seeded = settings(derandomize=True, deadline=None, max_examples=150)
recent = st.sampled_from([1, 1, 1, 2, 5])


@seeded
@given(
    st.sampled_from([list, lambda numbers: numbers]),
    st.lists(st.tuples(recent, st.sampled_from("apd"), st.lists(st.integers(), max_size=12)), max_size=40),
)
def test_every_version_of_a_list(held_as, steps):
    versions = [(List(held_as(range(5, 8))), [5, 6, 7])]
    for back, move, items in steps:
        value, model = versions[-min(back, len(versions))]
        count = min(len(items), len(model))
        if move == "a":
            versions.append((value.appended(items, Cancellation()), model + items))
        elif move == "p":
            versions.append((value.prepended(items, Cancellation()), items + model))
        else:
            versions.append((value.dropped(count), model[count:]))
    for value, model in versions:
        assert list(value) == [value[at] for at in range(len(value))] == model
        assert list(pickle.loads(pickle.dumps(value))) == model


@seeded
@given(st.lists(st.tuples(recent, st.dictionaries(st.integers(0, 60).map(str), st.integers())), max_size=60))
def test_every_version_of_a_map(steps):
    start = {str(n): n for n in range(40)}
    versions = [(start, start.copy())]
    for back, changes in steps:
        value, model = versions[-min(back, len(versions))]
        versions.append((updated(value, changes), model | changes))
    for value, model in versions:
        assert (len(value), sorted(value.items())) == (len(model), sorted(model.items()))
        assert [str(n) in value for n in range(61)] == [str(n) in model for n in range(61)]
        assert pickle.loads(pickle.dumps(value)) == model


@pytest.mark.parametrize(
    "step",
    [
        "{ |total n| $[$total + $n] }",
        "{ |total n| add $total $n }",
        "{ |total| { |n| $[$total + $n] } }",
        "!{{ |unused total n| $[$total + $n] } 0}",
    ],
    ids=["direct", "tail call", "curried", "partial"],
)
def test_a_loop_calls_a_block_of_any_shape(step):
    assert run(f"let add = {{ |a b| $[$a + $b] }}; echo !{{fold {step} 0 !{{range 0 5}}}}") == (0, "10\n", "")
