"""A builtin notices a cancellation partway through a large value, and working in pieces changes no result."""

import random
from types import SimpleNamespace

import pytest

from harness import run
from ralx.library import jsontext
from ralx.library.catalogue import NATIVES
from ralx.runtime import polling
from ralx.runtime.values import List, Variant
from ralx.runtime.values.operators import join_lists
from ralx_workers import Cancellation, Cancelled, Cause


class CancelledPartway(Cancellation):
    def __init__(self):
        super().__init__()
        self.checks = 0

    def check(self):
        self.checks += 1
        if self.checks == 2:
            self.cancel(Cause.TIMED_OUT)
        super().check()


def doubled(levels):
    value = List([1])
    for _ in range(levels):
        value = List([value, value])
    return value


MANY, SHARED, TEXT = List(range(200_000)), doubled(40), "a b'^\n" * 500_000
CALLS = [
    *(
        (name, MANY)
        for name in [
            "sort-list",
            "median",
            "maximum",
            "minimum",
            "sum",
            "reverse",
            "enumerate",
            "nub",
            "to-lines",
        ]
    ),
    *((name, SHARED) for name in ["str", "to-string", "to-line", "to-json", "to-jsonl", "nub"]),
    *((name, TEXT) for name in ["upper", "lower", "lines", "words", "dedent", "posix-quote", "posix-split"]),
    *((name, dict.fromkeys(map(str, MANY), "")) for name in ("keys", "values", "entries")),
    *[("equal", MANY, MANY), ("zip", MANY, MANY), ("elem", -1, MANY), ("take", 10**6, MANY)],
    *[("intercalate", ",", MANY), ("concat", List([MANY, MANY])), ("indent", 1, TEXT), ("repeat", 1, SHARED)],
    *[("surface", Variant("x", SHARED)), ("re-split", " ", TEXT)],
]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0])
def test_a_cancellation_stops_it_partway(call):
    cx = SimpleNamespace(scope=CancelledPartway(), write_text=None, port=SimpleNamespace(surface=None))
    with pytest.raises(Cancelled):
        NATIVES[call[0]].function(cx, *call[1:])


def test_a_cancellation_stops_a_json_document_from_becoming_a_value():
    with pytest.raises(Cancelled):
        jsontext.decode("[[1], [2], [3]]", "from-json", CancelledPartway())


@pytest.mark.parametrize("parts", [(MANY, [1]), (List([*range(9999)]), MANY)])
def test_a_cancellation_stops_a_spread(parts):
    with pytest.raises(Cancelled):
        join_lists(SimpleNamespace(scope=CancelledPartway()), *parts)


@pytest.mark.parametrize("spread", [1, 5, 10**6])
def test_sorting_in_runs_is_a_stable_sort(spread):
    keys = random.Random(spread).choices(range(spread), k=2 * polling.RUN + 7)
    places = range(len(keys))
    assert polling.in_order(places, Cancellation(), keys.__getitem__) == sorted(places, key=keys.__getitem__)
    assert polling.in_order(keys, Cancellation()) == sorted(keys)


def test_long_text_is_never_cut_inside_a_word_or_a_line_end():
    cx, text = SimpleNamespace(scope=Cancellation()), " " + "ΑΣ ΑΣΑ\r\n " * 250_000 + "z"
    assert NATIVES["lower"].function(cx, text) == text.lower()
    assert list(NATIVES["words"].function(cx, text)) == text.split()
    assert list(NATIVES["lines"].function(cx, text)) == text.splitlines()
    assert NATIVES["dedent"].function(cx, text) == text[1:].replace("\n ", "\n")


def test_values_that_share_their_parts_are_compared_once():
    steps = "".join(f"let {name}{n + 1} = [${name}{n}, ${name}{n}]\n" for n in range(40) for name in "abc")
    script = f"let [a0, b0, c0] = [1, 1, 2]\n{steps}echo $[$a40 == $b40] !{{equal $a40 $c40}}"
    assert run(script) == (0, "true false\n", "")
