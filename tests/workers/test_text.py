"""The one escape, and the one buffer that keeps the ends of a stream."""

import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ralx_workers import HeadTail, abridged, one_line, visible


@pytest.mark.parametrize("char", "\0\n\r\x1b\x7f\x9b\u2028\u202e\u2066")
def test_what_a_terminal_obeys_is_spelled_the_same_everywhere(char):
    assert visible(f"a{char}b") == one_line(f"a{char}b", 20) == ascii(f"a{char}b")[1:-1]


def test_only_a_message_spells_out_what_is_merely_invisible():
    text = "👩\u200d💻\t\xa0é"
    assert visible(text) == text
    assert one_line(text + "\udc80", 40) == r"👩\u200d💻\t\xa0é\udc80"


def test_a_line_is_bounded_after_escaping():
    assert [one_line(text, 4) for text in ("abcd", "abcde", "\n\n\n")] == ["abcd", "abc…", r"\n\…"]


def test_an_abridged_text_counts_what_is_left_out():
    assert abridged("abcde", 5) == "abcde"
    assert abridged("abcdefg", 5) == "ab\n… 3 characters left out …\nfg"


@settings(max_examples=200, derandomize=True, database=None)
@given(st.lists(st.binary(max_size=9)), st.integers(0, 6), st.integers(0, 6))
def test_the_ends_do_not_depend_on_how_a_stream_is_cut(pieces, head, tail):
    kept, whole = HeadTail(head, tail), b"".join(pieces)
    for piece in pieces:
        kept.add(piece)
    lost = len(whole) - head - tail
    assert kept.total == len(whole)
    assert kept.marked(b"<%d>") == (
        whole[:head] + b"<%d>" % lost + whole[head + lost :] if lost > 0 else whole
    )


def test_an_extension_module_that_finds_no_descriptor_is_a_shortage(tmp_path):
    script = """
import _imp, resource, sys
from importlib.machinery import ModuleSpec
from ralx_workers import shortage
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
try:
    _imp.create_dynamic(ModuleSpec("copy", None, origin=sys.argv[1]))
except ImportError as fault:
    print(shortage(fault))
"""
    library = shutil.copy(find_spec("psutil._psutil_linux").origin, tmp_path / "copy.so")
    said = subprocess.check_output([sys.executable, "-c", script, library], text=True)
    assert said == "too many open files (see `ulimit -n`)\n"
