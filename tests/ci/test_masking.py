"""`Mask` by itself: every way that a secret can arrive."""

import base64
import html
import json
import os
import shlex
from itertools import pairwise
from urllib.parse import quote
from xml.sax.saxutils import escape, quoteattr

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ralx.ci.masking import Mask, MaskedStream
from ralx.ci.results import Case, ScriptResult
from ralx.host.cards import decode
from ralx.syntax.diagnostics import Diagnostic
from ralx.syntax.source import Location
from ralx.ui.cards import card_lines
from ralx.ui.layout import visible
from ralx_workers.data import Variant
from ralx_workers.results import Surfaced

TOKEN = "hunter2-t0ken"
AWKWARD = "a<b>&\"c'/é\x01\\ d"
KEY = '{\n  "key": "MIIEvQIBADAN",\n  "id": "4f2a"\n}\n'


def mask_of(*secrets):
    environ = {f"S{number}": secret for number, secret in enumerate(secrets)}
    return Mask(environ, environ)


def streamed(mask, pieces):
    stream = MaskedStream(mask)
    return b"".join(map(stream.feed, pieces)) + stream.flush()


def test_an_unset_or_blank_variable_masks_nothing_and_is_named():
    mask = Mask(["GONE", "EMPTY", "BLANK"], {"EMPTY": "", "BLANK": " \n"})
    assert not mask and mask.unset == ["GONE", "EMPTY", "BLANK"]
    assert mask("a b\n") == "a b\n" and streamed(mask, [b"a", b"\xff"]) == b"a\xff"


def test_bytes_round_a_secret_are_untouched():
    mask = mask_of(os.fsdecode(b"p\xe4ssword"))
    assert mask(b"\xff\x00p\xe4ssword\xc3") == b"\xff\x00***\xc3"
    assert mask(b"is p\xe4ssword".decode(errors="replace")) == "is ***"


def test_overlapping_secrets_leave_nothing_of_either():
    assert mask_of("abcdef", "defghi", "cd")("<abcdefghi>") == "<***>"
    assert mask_of("abab")("<ababab>") == "<***>"


def test_a_final_newline_is_no_part_of_a_secret():
    assert mask_of(TOKEN + "\r\n")(f"{TOKEN} and\n") == "*** and\n"


def test_a_secret_of_many_lines_is_masked_whole_and_by_line():
    mask = mask_of(KEY)
    assert mask(KEY) == "***\n" and mask(KEY.replace("\n", "\r\n")) == "***\r\n"
    assert mask('{\n[web] "key": "MIIEvQIBADAN",\n}') == "{\n[web] ***\n}"


@pytest.mark.parametrize(
    "spell",
    [
        json.dumps,
        lambda text: json.dumps(text, ensure_ascii=False),
        lambda text: json.dumps(text).replace("/", "\\/"),
        html.escape,
        escape,
        quoteattr,
        visible,
        shlex.quote,
        repr,
        lambda text: text.replace("\\", "\\\\").replace('"', '\\"'),
        lambda text: quote(text, safe=""),
    ],
)
def test_an_escaped_secret_is_masked(spell):
    assert mask_of(AWKWARD)(spell(AWKWARD)).strip("'\"") == "***"


@pytest.mark.parametrize("user", ["", "u:", "me:", "you:"])
def test_a_secret_in_base64_is_masked(user):
    masked = mask_of(TOKEN)(base64.b64encode(f"{user}{TOKEN}".encode()).decode())
    assert "***" in masked and len(masked.rstrip("=")) <= len(user) * 4 // 3 + 5


def test_a_partly_coloured_secret_is_masked():
    assert mask_of(TOKEN)("\x1b[1ma hun\x1b[01;31m\x1b[Kter\x1b[m2-t0ken\x1b[m!") == "\x1b[1ma ***\x1b[m!"
    assert mask_of(TOKEN)("hun\x1b]8;;file:///a\x1b\\ter\x1b(B2-t0ken") == "***"


def test_what_a_cut_left_of_a_secret_is_masked():
    mask = mask_of(TOKEN)
    assert mask("curl -u hunter2-…") == "curl -u ***…"
    assert mask(b"hunter\n[output truncated: 7 bytes lost]\n") == b"***\n[output truncated: 7 bytes lost]\n"
    assert mask.tail("r2-t0ken was refused") == "*** was refused"
    assert streamed(mask, [b"killed at hunter2"]) == b"killed at ***"
    assert mask("a hunter waits…") == "a hunter waits…"


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(st.sampled_from([TOKEN, KEY, "é\nü\nö", "\n", "é\n", "{\n", "hunt", " "]), max_size=12),
    st.lists(st.integers(0, 150)),
)
def test_where_reads_end_makes_no_difference(words, cuts):
    mask, data = mask_of(TOKEN, KEY, "é\nü\nö"), ("".join(words) + "!").encode()
    edges = [0, *sorted(cuts), None]
    pieces = [data[start:end] for start, end in pairwise(edges)]
    assert streamed(mask, pieces) == mask(data)


def test_a_stream_holds_back_little():
    stream = MaskedStream(mask_of(TOKEN))
    assert stream.feed(b"one\ntw") == b"one\n"
    endless = TOKEN.encode() * 40_000
    passed = b"".join(stream.feed(endless[at : at + 5000]) for at in range(0, len(endless), 5000))
    held = stream.flush()
    assert passed + held == b"tw" + b"***" * 40_000 and len(held) < len(passed) / 4


def test_data_is_masked_in_keys_tags_and_numbers():
    value = {TOKEN: [Variant(TOKEN), Variant("pin", 271828), TOKEN.encode(), 7, None]}
    masked = mask_of(TOKEN, "271828")(value)
    assert masked == {"***": [Variant("***"), Variant("pin", "***"), b"***", 7, None]}
    assert TOKEN in value


def test_data_of_any_depth_is_masked():
    value = TOKEN
    for _ in range(5000):
        value = [value]
    value = mask_of(TOKEN)(value)
    for _ in range(5000):
        (value,) = value
    assert value == "***"


def test_no_secret_changes_a_verdict():
    result = mask_of("fail")(ScriptResult("a.ral", Case("a.ral", "failed", message="it failed")))
    assert (result.verdict, result.own.message) == ("failed", "it ***ed")


def test_a_card_is_masked_in_its_marks_and_its_value():
    card = mask_of(TOKEN)(decode(Surfaced(1, Variant("measure", {"label": TOKEN, "value": 3}))))
    assert "".join(text for _, text in card_lines(card)[0]) == "  ***  3"
    assert card.value.payload["label"] == "***"


@pytest.mark.parametrize(("marked", "expected"), [("oops", "oops"), ("login", "login"), ("t0k", "***")])
def test_an_underline_stays_in_its_place(marked, expected):
    line = f"login {TOKEN} oops"
    place = Location("a.ral", 1, line.index(marked) + 1, len(marked), line)
    place = mask_of(TOKEN)(Diagnostic("T1", "no", place)).location
    assert place.text == "login *** oops"
    assert place.text[place.col - 1 :][: place.width] == expected
