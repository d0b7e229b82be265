"""Which workers fail their script. All the scripts run as one job, since a job takes a while to start."""

from xml.etree import ElementTree

import pytest

from ci.jobs import blocks, ci, summary, verdicts, write
from cli.test_doctor import MACHINES, run_on
from harness import RALX

PRELUDE = """let settle = { |h| if !{is-done $h} { () } else { sleep 0.01; settle $h } }
let appear = { |path| sh -c 'until test -e "$0"; do sleep 0.01; done' $path }
"""
BAD = "let h = spawn { sh -c 'exit 3' }\n"
CRASH = "sh -c 'kill -SEGV $PPID; sleep 60'"

SCRIPTS = {
    "unobserved": ("failed", BAD),
    "nested": (
        "failed",
        "let outer = spawn { let inner = spawn { sleep 0.1; sh -c 'exit 3' }; () }\nawait $outer",
    ),
    "only_is_done": ("failed", BAD + "settle $h"),
    "cancelled_too_late": ("failed", BAD + "settle $h; cancel $h"),
    "polled_while_pending": (
        "failed",
        "let h = spawn { appear polled; sh -c 'exit 3' }\nlet seen = poll $h\ntouch polled",
    ),
    "lost_a_race_by_failing": (
        "failed",
        "let good = spawn { sh -c true }\nsettle $good\n" + BAD + "settle $h\nrace [$good, $h]",
    ),
    "worker_crash": ("crashed", f"let h = spawn {{ {CRASH} }}"),
    "nested_crash": ("crashed", f"let h = spawn {{\n  let inner = spawn {{ {CRASH} }}\n  ()\n}}"),
    "worker_terminated": ("crashed", "let h = spawn { sh -c 'kill $PPID; sleep 60' }"),
    "awaited": ("passed", BAD + "try { await $h; () } { |e| () }"),
    "polled": ("passed", BAD + "settle $h\nlet seen = poll $h"),
    "won_a_race": ("passed", BAD + "let slow = spawn { sleep 60 }\ntry { race [$h, $slow]; () } { |e| () }"),
    "awaited_by_a_worker": ("passed", BAD + "let w = spawn { try { await $h; () } { |e| () } }"),
    "polled_after_the_boundary": (
        "passed",
        BAD + "let w = spawn { settle $h; sleep 0.1; let seen = poll $h; () }",
    ),
    "par_recovered": ("passed", "try { par { |c| sh -c $c } ['exit 3', 'sleep 60'] 0; () } { |e| () }"),
    "crash_awaited": ("passed", f"let h = spawn {{ {CRASH} }}\ntry {{ await $h; () }} {{ |e| () }}"),
    "cancelled": ("passed", "let h = spawn { sleep 60 }\ncancel $h"),
    "cancelled_messily": (
        "passed",
        f"let h = spawn {{ guard {{ touch up; sleep 60 }} {{ {CRASH} }} }}\nappear up\ncancel $h",
    ),
    "exit_0_waits": ("failed", BAD + "exit 0"),
    "exit_3": ("failed", "exit 3"),
    "script_segv": ("crashed", f"echo so far\nlet w = spawn {{ sleep 60 }}\n{CRASH}"),
    "script_killed": ("crashed", "sh -c 'setsid sleep 60 & echo so far; kill -KILL $PPID; sleep 60'"),
    "script_terminated": ("crashed", "sh -c 'kill $PPID; sleep 60'"),
}


def test_a_worker_fails_its_script_unless_it_was_observed_or_cancelled(tmp_path):
    write(tmp_path, **{name: PRELUDE + text for name, (_, text) in SCRIPTS.items()})
    ran = ci(tmp_path, ".", "--jobs", "4")
    assert verdicts(ran.stdout) == {name: verdict for name, (verdict, _) in SCRIPTS.items()}
    assert (ran.status, ran.stderr) == (1, "")
    shown = blocks(ran.stdout)
    assert "│ so far" in shown["script_segv"][1] and "│ so far" in shown["script_killed"][1]
    assert "--> worker_crash.ral:3:9" in shown["worker_crash"][1]
    nested = "hint: it was spawned from within the worker that starts here"
    assert {"--> nested_crash.ral:3:9", nested} <= set(shown["nested_crash"][1])
    assert nested not in shown["worker_crash"][1]
    assert "  cancelled.ral, spawn 'h': cancelled by the script" in ran.stdout.partition("\nCancelled:\n")[2]


@pytest.mark.parametrize(
    ("flags", "body", "verdict", "words"),
    [
        (["--ceiling", "0.2s"], "sleep 60", "timed out", "timed out after 0.2s, the ceiling"),
        (["--max-processes", "2"], "sh -c 'sleep 60 & sleep 60 & wait'", "failed", "processes"),
        (["--recursion-limit", "50"], "let f = { |n| f $n; () }; f 1", "failed", "limit exceeded (50)"),
        (["--capabilities", "read-only"], "echo x > made", "failed", "made"),
    ],
)
def test_the_sessions_flags_bind_every_script(tmp_path, flags, body, verdict, words):
    write(tmp_path, a=f"let h = spawn {{ {body} }}")
    ran = ci(tmp_path, "a.ral", *flags)
    assert (ran.status, verdicts(ran.stdout)) == (1, {"a": verdict})
    assert words in summary(ran.stdout).split("\n")[1]


def test_the_summary_leads_with_the_worker_whose_failure_was_passed_up(tmp_path):
    write(
        tmp_path,
        a="""let idle = spawn { sleep 60 }
cancel $idle
let early = spawn { sh -c 'exit 9' }
try { await $early; () } { |e| () }
let outer = spawn {
  let lint = spawn { sh -c 'seq 30; echo warned >&2; exit 3' }
  await $lint
}
await $outer""",
    )
    log = ci(tmp_path, "a.ral").stdout
    first, cancelled, totals = summary(log).split("\n\n")
    assert first.startswith("First failure: a.ral, spawn 'lint' failed\n  error: sh: exited with status 3\n")
    assert "6 |   let lint = spawn" in first
    assert "│ 30" in first and "│ warned" in first and "│ 5\n" not in first
    shown = blocks(log)["a"][1]
    assert shown[0] == "the script stopped: it awaited 'outer', which failed"
    assert shown[shown.index("it awaited 'lint', which failed") - 1].startswith("spawn 'outer' stopped")
    assert cancelled == "Cancelled:\n  a.ral, spawn 'idle': cancelled by the script"
    assert totals.startswith("1 script: 1 failed")


def test_blame_goes_to_all_of_a_failed_par_and_to_the_last_of_several_tries(tmp_path):
    write(
        tmp_path,
        par="""par { |c| sh -c $c } [
  'until test -s pid; do sleep 0.01; done; while kill -0 $(cat pid); do sleep 0.01; done; exit 1',
  'echo $PPID > pid; exit 2',
] 0""",
        tries="""let once = { |name| await !{spawn $name { sh -c 'exit 3' }}; () }
try { once 'first' } { |e| once 'second' }""",
    )
    shown = blocks(ci(tmp_path, ".").stdout)
    endings = {
        name: [line.rpartition("' ")[2].split()[0] for line in lines if line.startswith("spawn")]
        for name, (_, lines) in shown.items()
    }
    assert endings == {"par": ["failed", "failed"], "tries": ["went", "failed"]}


@pytest.mark.parametrize("machine", ["no-pidfd", "no-memfd"])
def test_a_script_that_is_refused_a_process_has_crashed_and_says_why(tmp_path, machine):
    way, _, cause = MACHINES[machine]
    write(tmp_path, a="touch ran", b="touch ran")
    # With --quiet there is no heartbeat, so only the refusal itself can wake the run.
    ran = run_on(way, RALX, "ci", ".", "--jobs", "1", "--quiet", "--junit", "report.xml", cwd=tmp_path)
    assert (ran.status, verdicts(ran.stdout), ran.stderr) == (1, {"a": "crashed", "b": "crashed"}, "")
    why = f"it could not start: cannot start a worker: {cause}"
    assert summary(ran.stdout).startswith(f"First failure: a.ral crashed\n  error: {why}")
    errors = ElementTree.parse(tmp_path / "report.xml").findall("testsuite/testcase/error")
    assert [error.get("message")[: len(why)] for error in errors] == [why, why]
    assert not (tmp_path / "ran").exists()
