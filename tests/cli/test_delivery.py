"""The delivery contract as a user of the command sees it: on stderr, and in the event log."""

import os

import pytest

from harness import ROOT, ralx, read_events

NOTE = "let note = { |text| surface `card [`text [spans: [[role: 'ok', text: $text]]]] }\n"


@pytest.fixture
def play(tmp_path):
    """Run a script that may use `note` and the named pipe `gate`."""
    os.mkfifo(tmp_path / "gate")

    def play(code, *flags):
        ran = ralx("--events", "log", *flags, "-c", NOTE + code, cwd=tmp_path)
        return ran, read_events(tmp_path / "log")

    return play


def cards(log):
    return [
        (record["value"]["payload"][0]["payload"]["spans"][0]["text"], record["worker"], record["via"])
        for record in log
        if record["kind"] == "card"
    ]


def test_d4_d5_d6_each_worker_reaches_the_user_once(play, tmp_path):
    ran, log = play(
        """
        let build = spawn { note 'compiled'; return 42 }
        let lint  = spawn { note 'clean' }
        let flaky = spawn { note 'half way'; sh -c 'echo $$ > pid; kill -SEGV $PPID; exec sleep 60' }
        let r = await $build
        await $build
        warn 'the end'
        echo $r[value]
        """,
        "--wait",
    )
    during, _, after = ran.stderr.partition("the end\n")
    turns = ["[spawn 'lint' finished]\n  clean\n", "[spawn 'flaky' crashed: killed by SIGSEGV]\n  half way\n"]
    assert (ran.status, ran.stdout, during) == (0, "42\n", "  compiled\n")
    assert after in ("".join(turns), "".join(reversed(turns)))
    assert not os.path.exists(f"/proc/{(tmp_path / 'pid').read_text().strip()}")

    assert (log[0]["kind"], log[0]["format"]) == ("session", 1)
    assert [record["seq"] for record in log] == list(range(1, len(log) + 1))
    assert sorted(cards(log)) == [
        ("clean", 2, "boundary"),
        ("compiled", 1, "await"),
        ("half way", 3, "boundary"),
    ]

    def having(kind, *fields):
        return sorted(tuple(record[field] for field in fields) for record in log if record["kind"] == kind)

    assert having("born", "worker", "label", "parent") == [
        (1, "build", None),
        (2, "lint", None),
        (3, "flaky", None),
    ]
    assert len(set(having("born", "pid"))) == 3
    assert having("died", "worker", "outcome", "status") == [(1, "ok", 0), (2, "ok", 0), (3, "panic", 139)]
    assert having("done", "label", "outcome", "status") == [("flaky", "panic", 139), ("lint", "ok", 0)]
    assert having("turn", "source") == [("boundary",), ("boundary",), ("user",)]
    assert having("turn", "text")[:2] == having("done", "notice")


def test_d1_the_foreground_renders_at_once(play):
    ran, log = play("warn a; note live; warn b")
    assert ran.stderr == "a\n  live\nb\n"
    assert cards(log) == [("live", None, "live")]


def test_d2_a_workers_output_is_not_the_scripts(play):
    ran, _ = play("let h = spawn { echo out; warn err }", "--wait")
    assert ran == (0, "", "[spawn 'h' finished]\n")


def test_d6_cards_come_before_the_failure_and_there_is_no_notice(play):
    ran, _ = play("let h = spawn { note tried; sh -c 'exit 2' }; await $h")
    assert ran.status == 2
    assert ran.stderr.startswith("  tried\nerror") and "[spawn" not in ran.stderr


def test_d6_a_par_inside_a_spawn_gives_one_notice(play):
    ran, log = play("let all = spawn { par { |n| note $n } [a, b, c] 2 }", "--wait")
    assert ran.stderr == "[spawn 'all' finished]\n  a\n  b\n  c\n"
    assert cards(log) == [("a", 2, "boundary"), ("b", 3, "boundary"), ("c", 4, "boundary")]


def test_d7_a_polled_worker_still_gets_its_turn(play):
    ran, _ = play("let h = spawn { note seen }; let spin = { if !{is-done $h} { () } else { spin } }; spin")
    assert ran.stderr == "[spawn 'h' finished]\n  seen\n"


def test_d8_a_nested_worker_delivers_by_itself(play):
    ran, log = play("await !{spawn { let inner = spawn { cat gate; note late } }}; echo x > gate", "--wait")
    assert ran.stderr == "[spawn 'inner' finished]\n  late\n"
    assert [record["parent"] for record in log if record["kind"] == "born"] == [None, 1]


def test_d11_the_ceiling_runs_cleanups_and_times_out(play):
    # The ceiling must find the guard entered, even on a busy machine.
    ran, log = play("let h = spawn { guard { sleep 60 } { note cleaned } }", "--wait", "--ceiling", "3s")
    assert ran == (0, "", "[spawn 'h' timed out after 3s]\n  cleaned\n")
    assert [record["status"] for record in log if record["kind"] == "done"] == [124]


def test_d12_a_cancelled_worker_delivers_without_a_word_of_wait(play):
    ran, _ = play("let h = spawn { note begun; echo x > gate; sleep 60 }; let _ = cat gate; cancel $h")
    assert ran == (0, "", "[spawn 'h' was cancelled]\n  begun\n")


def test_d13_lost_values_are_counted(play):
    ran, _ = play("let h = spawn { for !{range 0 20} { |_| note !{repeat 1000000 x} } }", "--wait")
    shown = ran.stderr.count("x" * 1_000_000)
    assert 0 < shown < 20
    assert f"[{20 - shown} more surfaced values were lost" in ran.stderr


def test_d14_a_notification_is_a_turn_before_the_batch(play):
    ran, _ = play("let h = spawn { note last; notify `up 8080 }", "--wait")
    assert ran.stderr == "[spawn 'h' notified]\n  `up 8080\n[spawn 'h' finished]\n  last\n"


def test_d16_workers_that_outlive_the_script_are_cancelled_and_delivered(play):
    code = "let h = spawn { guard { note begun; echo x > gate; sleep 60 } { note cleaned } }"
    ran, _ = play(f"{code}; let _ = cat gate; exit 5")
    hint, rest = ran.stderr.split("\n", 1)
    assert ran.status == 5
    assert "--wait" in hint and "'h'" in hint
    assert rest == "[spawn 'h' was cancelled]\n  begun\n  cleaned\n"


def test_a_failed_worker_leaves_the_exit_status_alone(play):
    ran, _ = play("let h = spawn { sh -c 'exit 2' }", "--wait")
    assert ran == (0, "", "[spawn 'h' failed (status 2): sh: exited with status 2]\n")


def test_io_events_are_logged_always_and_shown_when_asked(play, tmp_path):
    code = "attempt { sh -c 'exit 3' > f }; await !{spawn { cat < /dev/null }}"
    quiet, log = play(code)
    assert quiet.stderr == ""
    assert [(record["via"], record["value"]) for record in log if record["kind"] == "io"] == [
        (
            "live",
            {"tag": "write", "payload": {"path": f"{tmp_path}/f", "mode": "write", "outcome": "aborted"}},
        ),
        ("live", {"tag": "exec", "payload": {"argv": ["sh", "-c", "exit 3"], "status": 3}}),
        ("await", {"tag": "read", "payload": {"path": "/dev/null"}}),
        ("await", {"tag": "exec", "payload": {"argv": ["cat"], "status": 0}}),
    ]
    assert play(code, "--verbose")[0].stderr.splitlines() == [
        f"  write {tmp_path}/f (aborted)",
        "  exec sh -c 'exit 3' (status 3)",
        "  read /dev/null",
        "  exec cat (status 0)",
    ]


def test_a_log_is_appended_to_even_after_a_torn_line(tmp_path):
    (tmp_path / "log").write_text('{"seq":1,"ti')
    ralx("--events", "log", "-c", "", cwd=tmp_path)
    torn, first, _ = (tmp_path / "log").read_text().splitlines()
    assert torn == '{"seq":1,"ti' and '"kind":"session"' in first


def test_a_log_that_cannot_be_opened_stops_the_run():
    ran = ralx("--events", "/no/such/log", "-c", "echo ran")
    assert ran == (1, "", "ralx: cannot open /no/such/log: No such file or directory\n")


def test_a_full_disk_under_the_log_warns_once_and_loses_no_delivery():
    ran = ralx("--events", "/dev/full", "--wait", "-c", NOTE + "let h = spawn { note kept }")
    warning, rest = ran.stderr.split("\n", 1)
    assert "No space left on device" in warning
    assert (ran.status, rest) == (0, "[spawn 'h' finished]\n  kept\n")


def test_the_demo():
    ran = ralx("--wait", str(ROOT / "examples/check-repo.ral"), cwd="/")
    assert ran.status == 0 and ran.stdout.endswith(" files compile\n")
    assert sorted(line for line in ran.stderr.splitlines() if line.startswith("[")) == [
        "[spawn 'celebrate' skipped: 'crash on purpose' failed]",
        "[spawn 'count' finished]",
        "[spawn 'crash on purpose' crashed after 2 attempts: killed by SIGSEGV]",
        "[spawn 'search for notes to self' finished]",
    ]


def test_a_script_that_ends_first_says_in_one_short_line_what_it_cancels(play):
    ran, _ = play("".join(f"let worker-{number} = spawn {{ sleep 60 }}\n" for number in range(7)))
    assert ran.stderr.splitlines()[0] == (
        "ralx: the script has ended: cancelling 7 workers still running "
        "('worker-0', 'worker-1', 'worker-2', 'worker-3', 'worker-4',…); --wait lets workers finish"
    )
