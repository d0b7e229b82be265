"""What one builtin writes, its partner reads back."""

import json
import shlex
import subprocess

from hypothesis import example, given, settings
from hypothesis import strategies as st

from harness import run
from ralx.library import jsontext
from ralx.runtime.values import Variant
from ralx_workers import Cancellation

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)

ints = st.integers(-(2**63), 2**63 - 1)
floats = st.floats(allow_nan=False, allow_infinity=False)
awkward = st.text("ab1.e-~/#'\"\\$!`^,;:|=?&[{ \t\n\r\ufeffé", max_size=8)
texts = awkward | st.text(max_size=8)
documents = st.recursive(
    st.none() | st.booleans() | ints | floats | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=10,
)


def output(source, data):
    """What a script writes, with `data` decoded as `$x`."""
    ran = run(f"let x = from-json\n{source}", stdin=json.dumps(data).encode())
    assert ran.status == 0, ran.stderr
    return ran.stdout


def through(expression, data):
    return json.loads(output(f"to-json !{{{expression}}}", data))


@quick
@given(st.lists(ints), st.lists(floats))
def test_numbers_survive_their_text_form(whole, fractional):
    assert through("map { |n| int !{str $[$n + 0]} } $x", whole) == whole
    assert repr(through("map { |n| float !{str $[$n * 1.0]} } $x", fractional)) == repr(fractional)


@quick
@given(st.lists(texts))
@example(["007", "1.5e3", "true", "~", "...a", "a:", "#a", "2>", "\0", "~/\r"])
def test_ral_reads_back_what_ral_quote_writes(words):
    items = ", ".join(through("map $ral-quote $x", words))
    assert json.loads(run(f"to-json [{items}]").stdout) == words


@quick
@given(st.lists(texts.filter(lambda text: "\0" not in text)))
def test_sh_and_posix_split_read_back_what_posix_quote_writes(words):
    line = " ".join(through("map $posix-quote $x", words))
    assert through("posix-split $x", line) == words
    assert through("posix-split $x", shlex.join(words)) == words
    printed = subprocess.run(["sh", "-c", f"printf '%s\\0' first {line}"], capture_output=True, check=True)
    assert printed.stdout.decode().split("\0")[1:-1] == words


@quick
@given(st.lists(documents, max_size=3))
def test_json_round_trips(values):
    assert through("to-json $x | from-json", values) == values
    assert through("to-jsonl $x | from-jsonl", values) == values


@quick
@given(
    st.lists(texts, min_size=1, max_size=3, unique=True), st.lists(st.lists(texts, min_size=3), max_size=3)
)
@example(["a", "b"], [["", ""], [" ", ""]])
@example(["sep=;"], [["x"]])
@example(["a"], [["1;2"]] * 3)
@example(["a;b", "c"], [["1;2", "3"]])
@example([";", "", " "], [["1;2;3;4", "", ""]])
@example(["a", ""], [["1", "2"]])
def test_csv_round_trips(names, table):
    rows = [dict(zip(names, fields, strict=False)) for fields in table]
    assert through("to-csv $x | from-csv", rows) == rows


@quick
@given(st.lists(texts.filter(lambda text: "\n" not in text and not text.endswith("\r"))), st.binary(), texts)
def test_lines_bytes_and_text_round_trip(lines, data, text):
    assert through("to-lines $x | map-lines $identity | from-lines", lines) == lines
    assert through("to-bytes !{ints-to-bytes $x | from-bytes} | from-bytes", list(data)) == list(data)
    assert through("to-string !{slice $x 0 99} | from-string", text) == text


@quick
@given(
    st.recursive(ints | texts, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=10)
)
def test_indented_json_has_the_usual_layout(data):
    assert jsontext.encode(data, Cancellation(), indent=2) == json.dumps(
        data, indent=2, sort_keys=True, ensure_ascii=False
    )


def test_lossy_json_shows_bytes_as_text():
    assert (
        jsontext.encode(Variant("ok", b"a\xff"), Cancellation(), lossy=True)
        == '{"payload":"a\ufffd","tag":"ok"}'
    )


def test_json_of_any_depth_can_be_written():
    nested = []
    for _ in range(20_000):
        nested = [nested]
    assert jsontext.encode(nested, Cancellation()) == "[" * 20_001 + "]" * 20_001
