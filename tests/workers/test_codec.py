"""The codec for plain data, and the framing around it."""

import math
import signal
from collections import OrderedDict, UserString, namedtuple
from http import HTTPMethod

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ralx_workers.data import Variant
from ralx_workers.port import Refused
from ralx_workers.wire.codec import MAX_DEPTH, Malformed, decode, encode
from ralx_workers.wire.frames import CARD, GARBLED, HEADER, MAX_VALUE, FrameReader, value_frame

seeded = settings(derandomize=True, max_examples=80, deadline=None, database=None)
data = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.binary()
    | st.builds(Variant, st.text()),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner) | st.builds(Variant, st.text(), inner),
    max_leaves=12,
)


@seeded
@given(data)
def test_data_comes_back_with_its_types(value):
    encoded = encode(value)
    decoded, end = decode(encoded + b"tail")
    assert (repr(decoded), end) == (repr(value), len(encoded))


@pytest.mark.parametrize(
    "value", ["\udcff", -(1 << 20_000), -math.inf, Variant("a", None), Variant("a")], ids=type
)
def test_awkward_values_come_back(value):
    assert decode(encode(value))[0] == value


def test_integers_come_back_on_both_sides_of_the_short_form():
    numbers = [sign * (2**31 + step) for sign in (1, -1) for step in (-1, 0, 1)]
    assert decode(encode(numbers))[0] == numbers


def test_a_subclass_is_sent_as_its_base():
    value = OrderedDict({HTTPMethod.GET: (signal.SIGKILL, HTTPMethod.PUT)})
    assert repr(decode(encode(value))[0]) == "{'GET': [9, 'PUT']}"
    with pytest.raises(Refused, match="type Point"):
        encode(namedtuple("Point", "x")(1))


def test_what_only_equals_a_known_key_is_refused():
    encode({"key": 1})
    with pytest.raises(Refused, match="key of type UserString"):
        encode({UserString("key"): 1})


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_a_key_is_not_taken_for_a_known_one_that_opens_alike(kind):
    for key in "key", "key", "keys", "key" + "s" * 256, "":
        assert decode(kind(encode({key: 1})))[0] == {key: 1}
    for size in range(len(encoded := encode({"key": 1}))):
        with pytest.raises(Malformed):
            decode(kind(encoded[:size]))


@seeded
@given(data, st.data())
def test_a_cut_encoding_is_malformed(value, draw):
    encoded = encode(value)
    with pytest.raises(Malformed):
        decode(encoded[: draw.draw(st.integers(0, len(encoded) - 1))])


@seeded
@given(data, st.data())
def test_a_damaged_encoding_gives_plain_data_or_is_malformed(value, draw):
    damaged = bytearray(encode(value))
    damaged[draw.draw(st.integers(0, len(damaged) - 1))] = draw.draw(st.integers(0, 255))
    try:
        decoded, _ = decode(draw.draw(st.sampled_from([bytes, bytearray]))(damaged))
    except Malformed:
        return
    assert repr(decode(encode(decoded))[0]) == repr(decoded)


@pytest.mark.parametrize(
    ("value", "named"), [(print, "builtin_function"), ([{1}], "set"), ({1: 2}, "key of type int")]
)
def test_anything_else_is_refused_by_name(value, named):
    with pytest.raises(Refused, match=named):
        encode(value)


def test_depth_has_one_limit_in_both_directions():
    value = 0
    for _ in range(MAX_DEPTH):
        value = [value]
    assert decode(encode(value))[0] == value
    with pytest.raises(Refused, match="nested too deeply"):
        encode([value])
    with pytest.raises(Malformed):
        decode(encode([0])[:5] + encode(value))


@seeded
@given(st.lists(st.sampled_from([0, 1, 100, 70_000, 200_000]), max_size=5), st.integers(7, 90_000))
def test_d3_frames_survive_any_split_and_a_torn_last_one_is_left_out(sizes, step):
    values = [bytes([index]) * size for index, size in enumerate(sizes)]
    stream = b"".join(value_frame(CARD, value) for value in [*values, "torn"])[:-1]
    reader = FrameReader()
    frames = [frame for at in range(0, len(stream), step) for frame in reader.feed(stream[at : at + step])]
    assert [(kind, decode(body)[0]) for kind, body in frames] == [(CARD, value) for value in values]


@pytest.mark.parametrize("header", [HEADER.pack(99, 0), HEADER.pack(CARD, MAX_VALUE + 1)])
def test_a_bad_header_comes_after_the_good_frames(header):
    assert [kind for kind, _ in FrameReader().feed(value_frame(CARD, 1) + header)] == [CARD, GARBLED]
