"""Values as the prompt prints them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ralx.library.catalogue import NATIVES, SIGNATURES
from ralx.runtime.bindings import Bindings
from ralx.runtime.compile.programs import CompiledProgram
from ralx.runtime.context import Context, ShellState
from ralx.runtime.values import List, Variant, equal, from_data
from ralx.syntax.source import Source
from ralx.ui import layout
from ralx.ui.values import value_lines
from ralx_workers.cancellation import Cancellation


def shown(data, width=60):
    return plain(from_data(data), width)


def plain(value, width=60):
    return ["".join(text for _, text in line) for line in value_lines(value, width)]


def evaluate(text):
    program = CompiledProgram(Source(f"return {text}", "test"), Bindings(), (), SIGNATURES, NATIVES)
    with Cancellation() as scope:
        return program.run(Context(ShellState("/", {}), None, scope, None, None, None), 0)


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (1.0, "1.0"),
        (True, "true"),
        ("a b", "a b"),
        ("", "''"),
        ([], "[]"),
        ({}, "[:]"),
        (["1", "it's", "a\n$b"], """['1', "it's", "a\\n\\$b"]"""),
        ({"b": None, "a b": Variant("some", 1)}, "['a b': `some 1, b: ()]"),
        ({"out": b"hi\n", "raw": b"\xff\0"}, '[out: <3 bytes: "hi\\n">, raw: <2 bytes: ff 00>]'),
    ],
)
def test_a_small_value_takes_one_line(data, text):
    assert shown(data) == [text]


def test_a_wide_value_is_broken_at_its_fields():
    assert shown({"name": "build", "sizes": list(range(100, 108))}, 30) == [
        "[",
        "  name: 'build',",
        "  sizes: [",
        "    100, 101, 102, 103, 104,",
        "    105, 106, 107,",
        "  ],",
        "]",
    ]


def test_like_records_make_a_table():
    rows = [
        {"size": 5, "name": "日本", "kind": Variant("dir")},
        {"size": 1200, "name": "a\x1b", "kind": Variant("file")},
    ]
    assert shown(rows) == ["2 rows", "  name   kind   size", "  日本   `dir      5", '  "a\\e"  `file  1200']


def test_a_narrow_table_names_the_columns_that_it_drops():
    lines = shown([{key: key * 30 for key in "abcd"}] * 2, 30)
    assert lines[2:] == [f"  {'a' * 12}…  {'b' * 12}…"] * 2 + ["  … 2 more columns: c, d"]


def test_a_workers_output_is_shown_as_lines():
    lines = shown({"stdout": b"a long line of output\n" * 25, "value": 1})
    assert lines[1:3] == ["  stdout: <550 bytes>", "    │ a long line of output"]
    assert lines[-3:] == ["    │ … 5 more lines", "  value: 1,", "]"]


def test_what_is_left_out_is_counted():
    lines = shown(list(range(100_000)))
    assert lines[-2] == f"  … {100_000 - sum(line.count(',') for line in lines[1:-2]):,} more items"
    assert shown([{"n": n} for n in range(1000)])[-2:] == ["  99", "  … 900 more rows"]
    assert shown("line\n" * 150)[-1] == "… 50 more lines"
    assert shown("x" * 10_001)[-1] == "… 1 more character"
    assert shown({f"k{n:03}": n for n in range(500)})[-2] == "  … 401 more fields"


@pytest.mark.parametrize(
    "wrap", [lambda v: List([v, v]), lambda v: {"a": v, "b": v}, lambda v: Variant("some", v)]
)
def test_a_deep_value_is_bounded(wrap):
    value = 1
    for _ in range(5000):
        value = wrap(value)
    lines = plain(value, 200)
    assert len(lines) < 130 and "…" in "".join(lines)


texts = st.text(max_size=12)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(texts) | st.dictionaries(texts, st.lists(texts, max_size=4), max_size=5), st.integers(1, 90))
def test_what_is_printed_reads_back_the_same(data, width):
    lines = shown(data, width)
    assert all(line.isprintable() for line in lines)
    assert equal(evaluate("\n".join(lines)), from_data(data), Cancellation())


@settings(max_examples=50, deadline=None, derandomize=True)
@given(
    st.lists(st.fixed_dictionaries(dict.fromkeys("abc", st.text(max_size=40))), min_size=2),
    st.integers(20, 90),
)
def test_a_table_fits_its_width(rows, width):
    lines = shown(rows, width)
    assert lines[0] == f"{len(rows)} rows"
    assert all(layout.width(line) <= width and line.isprintable() for line in lines)
