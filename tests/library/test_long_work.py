"""A builtin notices a cancellation partway through a large value, and working in pieces changes no result."""

import json
import random
import subprocess
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest

from harness import RALX, run
from ralx import Session
from ralx.agent import clipping
from ralx.library import csvtext, jsontext
from ralx.library.catalogue import NATIVES
from ralx.runtime import polling
from ralx.runtime.values import List, Variant
from ralx.runtime.values.operators import join_lists
from ralx.runtime.values.type_check import fits_signature
from ralx_workers import Cancellation, Cancelled, Cause, SpawnOptions
from ralx_workers.host.supervisor import Supervisor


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
DOUBLING = "let a0 = [1]\n" + "".join(f"let a{n + 1} = [$a{n}, $a{n}]\n" for n in range(40))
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
    *[("surface", Variant("x", SHARED)), ("re-split", " ", TEXT), ("to-csv", List([{"a": "b"}] * 3))],
]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0])
def test_a_cancellation_stops_it_partway(call):
    cx = SimpleNamespace(scope=CancelledPartway(), write_text=None, port=SimpleNamespace(surface=None))
    with pytest.raises(Cancelled):
        NATIVES[call[0]].function(cx, *call[1:])


def test_a_cancellation_stops_a_large_capture_on_its_way_to_a_worker():
    events = []
    supervisor = Supervisor(events.append)
    with closing(supervisor), pytest.raises(Cancelled):
        supervisor.port(print).spawn(partial(print, MANY), SpawnOptions("large"), CancelledPartway())
    assert not events


def test_a_cancellation_stops_a_json_document_from_becoming_a_value():
    with pytest.raises(Cancelled):
        jsontext.decode("[[1], [2], [3]]", "from-json", CancelledPartway())


@pytest.mark.parametrize("item", ["{}", "1", "1.5"])
def test_a_cancellation_stops_the_json_parser_before_it_reaches_a_fault(item):
    with pytest.raises(Cancelled):
        jsontext.decode(
            f"[{item}, {item}, {item},{' ' * polling.CHARACTERS}?", "from-json", CancelledPartway()
        )


@pytest.mark.parametrize(
    "text", ["a,b,\n1,2,\n3,4,\n", "a;b,c\n1;2\n3;4\n", "a\n\n1;2\n3;4\n5;6\n", "a,b\n,\n,\n,\n"]
)
def test_a_cancellation_stops_csv_that_is_read_ahead_of_its_first_row(text):
    with pytest.raises(Cancelled):
        next(csvtext.decode(text, CancelledPartway()))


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


def test_values_that_share_their_parts_are_checked_once_at_each_type():
    assert fits_signature("d -> Unit", [SHARED])
    numbers = List([1])
    assert not fits_signature("[a: [Int], b: [String]] -> Unit", [{"a": numbers, "b": numbers}])


def test_a_shared_map_is_sorted_once_for_a_model():
    class Key(str):
        comparisons = 0

        def __lt__(self, other):
            Key.comparisons += 1
            return super().__lt__(other)

    fields = {Key(f"k{n:05}"): n for n in range(20_000)}
    text = clipping.value_text(List([fields] * 100))
    assert text.startswith("[[k00000: 0, ") and text.count("k19999: 19999]") > 1
    assert Key.comparisons < 2 * len(fields)


def test_a_timeout_covers_the_conversion_of_a_value_to_python():
    with Session() as session:
        session.run(DOUBLING)
        ran = session.run("return $a40", timeout=0.2)
    assert (ran.status, ran.value) == (124, None)


def test_a_signal_stops_an_audit_report_of_an_endless_value():
    command = [RALX, "--audit", "-c", f"{DOUBLING}echo ready; return $a40"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            process.terminate()
            _, report = process.communicate(timeout=20)
        finally:
            process.kill()
    assert process.returncode == 143
    assert json.loads(report)["outcome"]["payload"]["message"] == "terminated"


@pytest.mark.parametrize(
    ("script", "ending"),
    [
        ("let m = from-json; echo $m[nope]", "`k0048`, `k0049` and 1950 more"),
        ("let m = union !{from-json} [:]; let k = 'nope'; echo $m[$k]", "'k0018', 'k0019' and 1980 more"),
        ("from-json-at [nope]", "k0018, k0019, …"),
    ],
)
def test_a_missing_key_names_the_least_keys_of_a_large_map(script, ending):
    fields = {f"k{n:04}": n for n in reversed(range(2000))}
    assert ending in run(script, stdin=json.dumps(fields).encode()).stderr
