"""`par` keeps its seats busy, its cards in order, and within `jobs` and `--max-workers`."""

import itertools
import os
from pathlib import Path

import pytest

import ralx
from faults.watching import drain, logged, payloads, value
from harness import read_events
from leaks import alive
from workers.rig import PATIENCE

PLACES = ["CODE", "!{await !{spawn { CODE }}}[value]"]


@pytest.mark.parametrize("place", PLACES)
def test_a_slow_item_idles_no_other_seat_and_its_cards_still_come_first(session, place):
    item = "if $[$n == 0] { let _ = cat gate }; if $[$n == 9] { echo > gate }; surface `n $n; $n"
    run = session.run(place.replace("CODE", f"par {{ |n| {item} }} !{{range 0 10}} 2"), timeout=PATIENCE)
    assert run.value == payloads(run.cards) == list(range(10))
    assert drain(session) == []


@pytest.mark.parametrize("place", PLACES)
def test_a_failure_stops_the_later_items_and_the_earliest_items_error_is_raised(session, place):
    earliest = "let _ = cat cleaned; surface `n earliest; sh -c 'exit 3'"
    failing = "let _ = cat gate; surface `n failing; sh -c 'exit 4'"
    slow = "guard { sh -c 'echo > gate; exec sleep 999' } { surface `n cleaned; echo > cleaned }"
    item = f"if $[$n == 0] {{ {earliest} }} elsif $[$n == 1] {{ {failing} }} else {{ {slow} }}; $n"
    os.mkfifo("cleaned")
    run = session.run(place.replace("CODE", f"par {{ |n| {item} }} !{{range 0 10}} 3"), timeout=PATIENCE)
    assert (run.status, payloads(run.cards)) == (3, ["earliest", "failing", "cleaned"])
    pids = logged("born", "pid")
    assert len(pids) == 3 + ("spawn" in place) and not any(map(alive, pids))
    assert drain(session) == []


def test_a_failure_ends_a_par_that_is_queued_at_the_cap(folder):
    with ralx.Session(max_workers=1, events="log") as session:
        assert session.run("par { |_| sh -c 'exit 4' } !{range 0 10} 0").status == 4
    assert len(logged("born", "pid")) == 1


def test_cards_are_shown_as_items_finish_and_not_only_at_the_end(session):
    value(session, "par { |n| surface `n $n } [0, 1, 2, 3] 1")
    kinds = [(record["kind"], record.get("worker")) for record in read_events("log")]
    assert kinds.index(("card", 1)) < kinds.index(("born", 3))


def test_an_interrupted_par_leaves_every_batch_to_the_boundary(session, patient_timeouts):
    run = session.run("par { |n| if $[$n == 0] { touch begun; sleep 999 }; $n } [0, 1, 2] 2", timeout=0.2)
    assert run.status == 124
    drain(session)
    assert sorted(logged("done", "worker")) == sorted(logged("born", "worker"))


@pytest.mark.parametrize(("cap", "jobs"), [(1, 0), (2, 0), (3, 2), (None, 1)])
def test_no_more_run_at_once_than_allowed_however_par_nests(folder, cap, jobs):
    code = f"""
        let work = {{ echo 1 >> running; sleep 0.01; echo -1 >> running }}
        let level = {{ |f| work; let total = sum !{{par {{ |_| !$f }} [1, 2, 3] {jobs}}}; work; $total }}
        level {{ level {{ level {{ work; 1 }} }} }}
    """
    with ralx.Session(max_workers=cap) as session:
        assert value(session, code) == 27
        assert drain(session) == []
    assert max(itertools.accumulate(map(int, Path("running").read_text().split()))) <= (cap or jobs)
