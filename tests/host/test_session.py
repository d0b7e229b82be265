"""Runs, turns and boundaries through the public `ralx.Session`."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import ralx
from harness import read_events


@pytest.fixture
def session(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("gate")
    with ralx.Session(events="log") as session:
        yield session


def test_a_run_reports_its_value_streams_and_cards(session):
    run = session.run("echo out; sh -c 'echo err >&2'; surface `up 1; [n: [1.5], v: `none, u: ()]")
    assert run == ralx.Run(
        0,
        {"n": [1.5], "u": None, "v": {"tag": "none"}},
        b"out\n",
        b"err\n",
        None,
        [{"tag": "up", "payload": 1}],
    )


def test_bindings_keep_their_types_from_run_to_run(session):
    session.run("let n = 2; let same = { |x| $x }; let say = { echo hi }")
    assert session.run('let said = say; "!{same $n} !{same a} $said"').value == "2 a hi"
    refused = session.run("echo ran; upper $n")
    assert (refused.status, refused.stdout) == (1, b"")
    assert refused.error.startswith("<run>:1:17: ")


def test_what_came_before_a_failure_stays(session):
    assert session.run("let a = 1; mkdir d; cd d; alias hi { |_| echo hi }; ^false; let b = 2").status == 1
    assert session.run("hi; basename !{cwd}; echo $a").stdout == b"hi\nd\n1\n"
    assert "$b" in session.run("$b").error
    assert not os.getcwd().endswith("/d")


def test_decoded_data_is_admitted_again_by_each_run(session):
    session.run("""let doc = from-json << '{"n": "text"}'""")
    assert session.run("upper $doc[n]").value == "TEXT"
    misuse = session.run("echo ran; $[$doc[n] + 1]")
    assert (misuse.status, misuse.stdout) == (1, b"")
    assert "/n" in misuse.error


def test_an_error_points_into_the_run_that_wrote_the_block(session):
    session.run("\n\nlet boom = { $[1 / 0] }")
    assert session.run("await !{spawn $boom}").error.startswith("<run>:3:")


def test_a_timeout_stops_the_run_and_spares_its_worker(session, patient_timeouts):
    code = "let h = spawn { cat gate; 7 }; touch begun; attempt { await $h }"
    assert session.run(code, timeout=0.1).status == 124
    assert session.run("echo > gate; !{await $h}[value]").value == 7


def test_d5_an_idle_boundary_wakes_for_a_worker_once(session):
    session.run("let h = spawn { cat gate; surface `done; 1 }")
    assert session.boundary() == []
    session.run("echo > gate")
    assert session.boundary(timeout=60) == [ralx.Turn("[spawn 'h' finished]", "h", "ok", [{"tag": "done"}])]
    assert session.boundary(timeout=60) == []


def test_d6_after_its_turn_a_worker_gives_its_result_and_no_cards(session):
    session.run("let h = spawn { surface `done; 1 }")
    assert len(session.boundary(timeout=60)) == 1
    run = session.run("!{await $h}[value]")
    assert (run.value, run.cards) == (1, [])


def test_d5_no_boundary_comes_inside_a_turn_on_another_thread(session):
    code = "let h = spawn { surface `card [] }; let spin = { if !{is-done $h} { () } else { spin } }; spin"
    with ThreadPoolExecutor() as threads:
        run = threads.submit(session.run, f"{code}; echo > gate; sleep 0.1; await $h")
        with open("gate") as gate:
            gate.read()
        assert session.boundary(timeout=60) == []
        assert len(run.result().cards) == 1


def test_d5_a_boundary_stops_waiting_when_another_thread_takes_the_last_batch(session):
    session.run("let h = spawn { cat gate }")
    with ThreadPoolExecutor() as threads:
        turns = threads.submit(session.boundary, None)
        assert session.run("!{ sleep 0.1; echo > gate } | !{ await $h }").status == 0
        assert turns.result(timeout=60) == []


def test_d10_clearing_drops_a_batch_and_keeps_its_result(session):
    session.run("let h = spawn { cat gate; surface `old; 1 }")
    session.clear(cancel=False)
    run = session.run("echo > gate; !{await $h}[value]")
    assert (run.value, run.cards, session.boundary(timeout=60)) == (1, [], [])
    assert [record["worker"] for record in read_events("log") if record["kind"] == "dropped"] == [1]


def test_d16_closing_logs_what_was_not_delivered(session):
    session.run("let h = spawn { cat gate }")
    session.close()
    assert [record["kind"] for record in read_events("log")] == ["session", "turn", "born", "died", "dropped"]
    with pytest.raises(RuntimeError, match="closed"):
        session.run("echo")


def test_sessions_share_nothing_and_change_nothing_of_the_program(session):
    before = sys.getrecursionlimit(), [signal.getsignal(number) for number in signal.valid_signals()]
    deep = "let f = { |n| if $[$n == 0] { 0 } else { $[1 + !{f $[$n - 1]}] } }"
    deep += "; let a = await !{spawn { 1 }}; f 5000"
    assert session.run(deep).value == 5000
    with ralx.Session() as other:
        assert other.run("$a").status == 1
    assert (
        sys.getrecursionlimit(),
        [signal.getsignal(number) for number in signal.valid_signals()],
    ) == before
