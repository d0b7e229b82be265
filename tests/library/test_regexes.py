"""A pattern gives the same answer wherever it runs, and can be stopped there."""

import os
import re
import signal
import subprocess
import threading
from contextlib import suppress

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import RALX, run
from ralx.library import regex_search
from ralx.library.regex_engine import STEPS_HERE, STEPS_ON_A_THREAD, Regex
from ralx.runtime.calls import EvalThread
from ralx.runtime.errors import Failure
from ralx_workers import Cancellation, Cancelled, Cause

quick = settings(max_examples=200, derandomize=True, deadline=None, database=None)

atoms = st.sampled_from(["a", "b", ".", "[^a]", r"\w", "(a)", "(?i:B)", " "])
loops = st.sampled_from(["", "", "*", "+", "?", "*?", "+?", "??", "{2}", "{1,2}", "{0}"])
pieces = st.builds(str.__add__, atoms, loops) | st.sampled_from(["^", r"\b", "|", "(a|ab)"])

ENDLESS = "a{0,50000}[ab]{50000}[cd]", b"ab" * 5_000_000
"""Hours of work for one search."""


def spans(pattern, text, most=None):
    regex = Regex(pattern, "re", scope := Cancellation())
    cuts = regex.find(text.encode(), scope, groups=range(1, regex.groups + 1), most=most)
    return tuple(zip(cuts[::2], cuts[1::2], strict=True))


@quick
@given(st.lists(pieces, max_size=5).map("".join), st.text("ab \n", max_size=6))
def test_the_first_match_is_the_one_that_re_finds(pattern, text):
    found = re.search(pattern, text)
    assert spans(pattern, text, most=1) == (found.regs if found else ())


@quick
@given(st.text("ab()[]{}|*+?^$\\.-&~:,<>=!12ipPxdw #", max_size=10))
def test_a_small_pattern_runs_or_is_refused_for_its_syntax(pattern):
    try:
        assert all(start <= end <= 3 for start, end in spans(pattern, "ab1"))
    except Failure as refusal:
        assert "too large" not in refusal.message


@pytest.mark.parametrize("steps", [100, STEPS_HERE, STEPS_ON_A_THREAD])
def test_a_search_gives_the_same_on_this_thread_on_another_and_in_a_process(steps):
    gap = steps // 100
    assert spans("(é)(x)?y{1,50}", f"éy{'-' * gap}éxyy") == (
        *((0, 3), (0, 2), (-1, -1)),
        *((gap + 3, gap + 8), (gap + 3, gap + 5), (gap + 5, gap + 6)),
    )


def test_a_search_on_a_thread_is_left_behind_when_cancelled():
    scope, is_released = Cancellation(), threading.Event()

    class Slow:
        def search(self, data, position):
            scope.cancel(Cause.TIMED_OUT)
            is_released.wait()

    search = EvalThread(lambda: regex_search.find(Slow(), b"", (), None, scope.check), scope)
    with pytest.raises(Cancelled):
        search.result_or_cancelled()
    is_released.set()
    assert not search.result()


def test_a_name_that_is_not_utf8_is_matched_and_keeps_its_bytes(tmp_path):
    (tmp_path / os.fsdecode(b"caf\xe9.txt")).write_text("here")
    script = "let f = !{glob '*'}[0]; echo !{re-match $f $f}; cat !{re-replace '^(.{4})[.]txt$' '$1.txt' $f}"
    assert run(script, cwd=tmp_path) == (0, "true\nhere", "")


def searcher_of(pid):
    """The searching process, once it has read its request and so has a second thread."""
    while True:
        for child in psutil.Process(pid).children():
            with suppress(psutil.NoSuchProcess):
                if "regex_search" in "".join(child.cmdline()) and child.num_threads() == 2:
                    return child
        threading.Event().wait(0.01)


@pytest.mark.parametrize(
    ("act", "raised", "text"),
    [
        (lambda scope, child: scope.cancel(Cause.TIMED_OUT), Cancelled, None),
        (lambda scope, child: child.kill(), Failure, "the process that was searching died"),
    ],
)
def test_an_endless_search_ends_with_its_scope_or_its_process(act, raised, text):
    scope, seen = Cancellation(), []

    def interfere():
        seen.append(searcher_of(os.getpid()))
        act(scope, seen[0])

    (other := threading.Thread(target=interfere)).start()
    with pytest.raises(raised, match=text):
        Regex(ENDLESS[0], "re", scope).find(ENDLESS[1], scope)
    other.join()
    assert not seen[0].is_running()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_endless_search_does_not_outlive_ralx(number, status):
    script = f"re-match '{ENDLESS[0]}' !{{repeat 5000000 ab}}"
    with subprocess.Popen([RALX, "-c", script], stderr=subprocess.DEVNULL) as ralx:
        child = searcher_of(ralx.pid)
        ralx.send_signal(number)
        assert ralx.wait() in (status, -number)
    with suppress(psutil.NoSuchProcess):
        while child.status() != psutil.STATUS_ZOMBIE:
            threading.Event().wait(0.01)
