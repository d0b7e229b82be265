"""The `ral` tool's results, as a model reads them."""

import re
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ralx.agent.clipping import ROOM, Ends, value_text
from ralx.agent.conversation import ToolError
from ralx.agent.ral_tool import ral_tool
from ralx.host.config import SessionConfig, starting_shell
from ralx.host.session import HostSession
from ralx.runtime.values import List, Variant
from ralx.ui.terminal import Terminal
from ralx_workers import cancellation
from ralx_workers.cancellation import Cancellation, Cause


@pytest.fixture
def call(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    session = HostSession(Terminal(), SessionConfig(starting_shell()))

    def perform(cmd=None, scope=None, **arguments):
        with session.turn("test"), scope or Cancellation() as scope:
            return ral_tool(session).perform({"cmd": cmd, **arguments}, scope)

    yield perform
    session.close(deliver=False)


def test_a_result_has_each_part_that_is_not_empty(call):
    assert call("let n = 2") == "status: 0"
    assert call("printf out; warn err; return [n: $n, s: [\"it's\", '']]") == (
        "status: 0\nstdout:\nout\nstderr:\nerr\nvalue:\n[n: 2, s: [#'it's'#, '']]"
    )
    assert call("cat; from-string") == "status: 0\nvalue:\n''"
    assert call("echo a; exit 7") == "status: 7\nstdout:\na"
    assert call("ints-to-bytes [255, 97]") == "status: 0\nstdout:\n\ufffda"


def test_a_wildcard_that_reached_a_program_is_told_of_though_its_errors_are_dropped(call):
    assert "write `...!{glob '*.tmp'}`" in call("touch a.tmp; rm -f *.tmp 2> /dev/null")


def test_a_static_error_shows_its_line_and_hint_and_runs_nothing(call, tmp_path):
    result = call("touch made\nls && pwd")
    assert result.startswith("status: 2 (nothing was run)\n")
    assert " 2 | ls && pwd\n" in result and "hint: write `a; b`" in result
    assert not (tmp_path / "made").exists()


def test_a_failure_keeps_what_came_before_it(call):
    result = call("let kept = 1; echo before\nexport X=1")
    assert result.startswith("status: 127\nstdout:\nbefore\nerror")
    assert " 2 | export X=1\n" in result and "within [env:" in result
    assert call("return $kept").endswith("value:\n1")


def test_cards_go_to_the_display(call, capfd):
    assert call("surface `hello") == "status: 0"
    assert capfd.readouterr().err == "  `hello\n"


def test_a_timeout_says_to_spawn_and_leaves_workers_running(call):
    call("mkfifo gate; let job = spawn { cat gate }")
    result = call("await $job", timeout=0.05)
    assert result.startswith("status: 124\n")
    assert "spawn { … }` and end your turn" in result and "Never poll" in result
    result = call("await-output $job never", timeout=1.5)
    assert "no new output has matched" in result and result.endswith("workers that it spawned go on.")
    assert "stdout: 'go'" in call("sh -c 'printf go > gate'; await $job")


@pytest.mark.parametrize("code", ["let f = { |n| f $n }; f 1", "guard { sleep 100 } { sleep 100 }"])
def test_nothing_outlasts_the_timeout(call, code, monkeypatch):
    monkeypatch.setattr(cancellation, "GRACE", 0.05)
    assert call(code, timeout=0.05).startswith("status: 124\n")


def test_only_its_own_timeout_brings_the_advice(call):
    assert "Never poll" not in call("timeout 0.01 sleep 100")
    scope = Cancellation()
    scope.cancel(Cause.INTERRUPTED)
    result = call("sleep 100", scope)
    assert result.startswith("status: 130\n") and "Never poll" not in result


@pytest.mark.parametrize(
    "arguments",
    [
        {"cmd": None},
        {"cmd": " "},
        {"cmd": ["ls"]},
        {"cmd": "echo \ud800"},
        {"cmd": "ls", "cwd": "/"},
        *({"cmd": "ls", "timeout": bad} for bad in (0, -1, "5", True, float("nan"))),
    ],
    ids=ascii,
)
def test_bad_arguments_are_misuse(call, arguments):
    with pytest.raises(ToolError, match=r"`cmd`|`timeout`"):
        call(**arguments)


@pytest.mark.parametrize("timeout", [None, 10**400, float("inf")], ids=["null", "huge", "infinite"])
def test_any_long_timeout_will_do(call, timeout):
    assert call("echo", timeout=timeout).startswith("status: 0")


def test_each_stream_keeps_its_true_tail_in_bounded_memory(call):
    call("printf ''")
    tracemalloc.start()
    try:
        result = call("sh -c 'echo first; head -c 40000000 /dev/zero; echo last; seq 100000 >&2'")
        assert tracemalloc.get_traced_memory()[1] < 4_000_000
    finally:
        tracemalloc.stop()
    assert result.startswith("status: 0\nstdout:\nfirst\n") and result.endswith("\n99999\n100000")
    assert f"\n[… {40_000_011 - ROOM:,} bytes left out …]\n" in result
    assert "last\nstderr:\n1\n2\n" in result and len(result) < 2 * ROOM + 200


@settings(max_examples=100, derandomize=True, database=None)
@given(st.lists(st.text("ab\n", max_size=12)))
def test_the_ends_do_not_depend_on_how_a_stream_is_cut(pieces):
    ends, whole = Ends(10), "".join(pieces)
    for piece in pieces:
        ends.write(piece.encode())
    lost = len(whole) - 10
    gap = f"\n[… {lost} byte{'s' * (lost > 1)} left out …]\n"
    assert ends.text() == (whole[:5] + gap + whole[-5:] if lost > 0 else whole)


def test_an_awaited_result_shows_both_ends_of_both_streams_as_text(call):
    result = call("await !{spawn { sh -c 'seq 100000; seq 200000 300000 >&2'; return 42 }}")
    for end in ("stdout: '1\n2\n", "\n100000\n'", "stderr: '200000\n", "\n300000\n'", "value: 42]"):
        assert end in result
    assert result.count("bytes left out") == 2 and len(result) < ROOM + 200


def test_a_long_list_keeps_both_ends_and_counts_the_rest(call):
    head, count, tail = re.fullmatch(
        r"status: 0\nvalue:\n\[(.*), \[… ([\d,]+) items left out …\], (.*)\]", call("range 0 100000")
    ).groups()
    head, tail = ([int(item) for item in end.split(", ")] for end in (head, tail))
    assert head == list(range(len(head)))
    assert tail == list(range(len(head) + int(count.replace(",", "")), 100000))


@pytest.mark.parametrize(
    "wrap",
    [lambda v: List([v, v]), lambda v: {"k": v}, lambda v: Variant("t", v)],
    ids=["list", "map", "tag"],
)
def test_a_value_of_any_depth_or_size_fits(wrap):
    value = "x"
    for _ in range(6000):
        value = wrap(value)
    assert "…" in (text := value_text(value)) and len(text) <= ROOM + 500
