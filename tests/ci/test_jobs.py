"""Jobs under `ralx ci`: needs, retries, timeouts and services. One run has all the scripts."""

from types import SimpleNamespace

import pytest

from ci.jobs import blocks, ci, summary, verdicts, write
from ci.test_junit import outcomes, read
from harness import RALX, read_events

PRELUDE = """let appear = { |path| sh -c 'until test -e "$0"; do sleep 0.01; done' $path }
let once = { |mark| sh -c 'test -e $0 && echo fine || { touch $0; echo first try; exit 1; }' $mark }
"""
GRAPH = """let lint = spawn [] { sh -c 'echo unused import; exit 3' }
let build = spawn [needs: $lint] { echo built }
let deploy = spawn [needs: $build] { echo deployed }
"""
LINT_FAILED = {"lint": "failed", "build": "skipped", "deploy": "skipped"}
UP = "let db = spawn [service: true, ready: { test -e $mark }] { echo serving; touch $mark; sleep 600 }\n"
PAR = "par $upper [a] [resume: done]"
NEVER_UP = "let db = spawn [service: true, ready: { false }, ready-timeout: '1h'] { sleep 600 }\n"

SCRIPTS = {
    "graph": ("failed", GRAPH, LINT_FAILED),
    "awaits_failed": ("failed", GRAPH + "await $lint", {"script": "stopped", **LINT_FAILED}),
    "awaits_skipped": (
        "failed",
        GRAPH + "attempt { await $lint }\nawait $deploy",
        {"script": "stopped", **LINT_FAILED},
    ),
    "awaited_twice": (
        "failed",
        GRAPH + "let a = spawn [] { await $lint }\nlet b = spawn [] { await $lint }",
        {**LINT_FAILED, "a": "stopped", "b": "stopped"},
    ),
    "fails_itself_too": (
        "failed",
        GRAPH + "attempt { await $deploy }\nsh -c 'exit 1'",
        {"script": "failed", **LINT_FAILED},
    ),
    "handled": ("passed", GRAPH + "attempt { await $lint }", {"build": "skipped", "deploy": "skipped"}),
    "need_cancelled": (
        "failed",
        "let a = spawn [] { sleep 600 }\nlet b = spawn [needs: $a] { echo b }\ncancel $a\nawait $b",
        {"script": "failed", "a": "cancelled", "b": "skipped"},
    ),
    "warned": (
        "failed",
        "echo old > kept\nlet t = spawn [] { sh -c 'echo new; exit 1' > kept }",
        {"t": "failed"},
    ),
    "flaky": ("passed", "let t = spawn [retries: 2, backoff: '1ms'] { once flaky }\nawait $t", {}),
    "hopeless": (
        "failed",
        "let t = spawn [retries: 1, backoff: '1ms'] { once hopeless; sh -c 'exit 4' }",
        {"t": "failed"},
    ),
    "flaky_par": (
        "passed",
        "let t = spawn [retries: 1, backoff: '1ms'] { par { |mark| once $mark } [item] 1 }",
        {},
    ),
    "slow": (
        "timed out",
        "let t = spawn [timeout: '100ms'] { sleep 600 }\nawait $t",
        {"script": "stopped", "t": "timed out"},
    ),
    "items": (
        "failed",
        "par { |n| sh -c 'test $0 != 25' $n } !{range 0 26} [jobs: 2]",
        {"script": "stopped", "25": "failed"},
    ),
    "served": ("passed", "let mark = 'served'\n" + UP + "let t = spawn [needs: $db] { echo tested }", {}),
    "served_and_failed": (
        "failed",
        "let mark = 'failed'\n" + UP + "await-ready $db\nlet t = spawn [needs: $db] { echo tested }\nexit 1",
        {"script": "failed"},
    ),
    "never_served": (
        "failed",
        NEVER_UP + "let t = spawn [needs: $db] { echo t }\nlet u = spawn [needs: $t] { echo u }\n"
        "let w = spawn [] { await-ready $db }\nexit 1",
        {"script": "failed", "t": "skipped", "u": "skipped", "w": "stopped"},
    ),
    "service_spawns": (
        "passed",
        "let db = spawn [service: true] { par { |f| touch $f; sleep 600 } [part] 1 }\nappear part",
        {},
    ),
    "resumed": ("passed", f"{RALX} -c '{PAR}'\n{PAR}", {}),
    "service_ends": (
        "failed",
        "let db = spawn [service: true, ready: { false }] { echo bye }\nlet t = spawn [needs: $db] { () }",
        {"db": "failed", "t": "skipped"},
    ),
    "service_pauses": (
        "passed",
        "let db = spawn [service: true, retries: 1, backoff: '1h'] { exit 7 }\n"
        "sh -c 'until grep -q \"retryin[g].*service_pauses\" log; do sleep 0.05; done'",
        {},
    ),
    "crashes": (
        "crashed",
        NEVER_UP + "let t = spawn [needs: $db] { echo t }\nlet w = spawn [] { touch w; sleep 600 }\n"
        "appear w\nsh -c 'kill $PPID; sleep 60'",
        {"script": "crashed", "t": "skipped", "w": "cancelled"},
    ),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")
    write(folder, **{name: PRELUDE + text for name, (_, text, _) in SCRIPTS.items()})
    ran = ci(folder, ".", "--jobs", "4", "--junit", "report.xml", "--events", "log")
    assert (ran.status, ran.stderr) == (1, "")
    return SimpleNamespace(
        log=ran.stdout,
        blocks={name: "\n".join(lines) for name, (_, lines) in blocks(ran.stdout).items()},
        suites={name.removesuffix(".ral"): suite for name, suite in read(folder / "report.xml").items()},
        events=read_events(folder / "log"),
    )


def test_each_failure_counts_once_and_the_rest_is_skipped(run):
    assert verdicts(run.log) == {name: verdict for name, (verdict, _, _) in SCRIPTS.items()}
    found = {
        name: {
            case.removeprefix("spawn ").strip("'"): kinds[0]
            for case, kinds in outcomes(suite).items()
            if kinds
        }
        for name, suite in run.suites.items()
    }
    assert found == {name: cases for name, (_, _, cases) in SCRIPTS.items()}
    assert [name for name, case in run.suites["awaits_skipped"].items() if case.is_skipped] == [
        *("script", "spawn 'build'", "spawn 'deploy'")
    ]
    assert {case._elem.get("file") for case in run.suites["graph"].values()} == {"graph.ral"}


def test_a_par_that_had_nothing_left_to_do_says_so(run):
    assert "(1/1 done, 1 from an earlier run)" in run.blocks["resumed"]


def test_a_skipped_job_names_the_need_that_failed(run):
    why = "'build' was skipped because 'lint' failed"
    assert run.blocks["graph"].endswith(
        f"spawn 'build' skipped: 'lint' failed\nspawn 'deploy' skipped: {why}"
    )
    assert run.suites["graph"]["spawn 'deploy'"].result[0].text == why
    assert f"\n  graph.ral, spawn 'deploy': {why}\n" in summary(run.log).partition("Skipped:")[2]
    assert (
        f"the script stopped: it awaited 'deploy', which was skipped: {why}" in run.blocks["awaits_skipped"]
    )


def test_a_pass_after_a_retry_is_flaky_and_each_attempt_keeps_its_output(run):
    heading, attempt, first, second = run.blocks["flaky"].split("\n")
    assert heading.startswith("spawn 't' is flaky: it passed on attempt 2")
    assert attempt.startswith("attempt 1") and (first, second) == ("│ first try", "│ fine")
    assert (
        "Flaky:\n  flaky.ral, spawn 't': passed on attempt 2; attempt 1: sh: exited with status 1\n"
        in run.log
    )
    flaky, hopeless = (run.suites[name]["spawn 't'"]._elem for name in ("flaky", "hopeless"))
    assert [child.tag for child in flaky] == ["flakyFailure", "system-out", "system-err"]
    assert [child.tag for child in hopeless] == ["failure", "rerunFailure", "system-out"]
    for earlier in flaky[0], hopeless[1]:
        assert earlier.findtext("system-out") == "first try\n" and "status 1" in earlier.findtext(
            "stackTrace"
        )
    assert "spawn 't' failed on attempt 2" in run.blocks["hopeless"] and "status 4" in hopeless[0].text


def test_a_warning_that_is_both_output_and_a_card_is_shown_once(run):
    assert run.blocks["warned"].count("kept keeps its old content") == 1


def test_a_timeout_is_the_error_of_its_step(run):
    case = run.suites["slow"]["spawn 't'"]
    assert case.is_error and case.result[0].message == "timed out after 0.1s"


def test_a_large_par_is_counted_and_its_failure_named(run):
    assert "5 more passed with no output\npar { |n| " in run.blocks["items"]
    assert "(25/26 done, 1 failed" in run.blocks["items"] and "spawn '25' failed" in run.blocks["items"]


def test_a_service_retires_quietly_and_shows_its_log_only_beside_a_failure(run):
    assert "spawn 'db' retired" in run.blocks["served"] and "serving" not in run.blocks["served"]
    assert "served.ral, spawn 'db'" not in summary(run.log)
    assert run.suites["served"]["spawn 'db'"].system_out == "serving\n"
    assert "│ serving" in run.blocks["served_and_failed"] and "│ tested" in run.blocks["served_and_failed"]
    assert "spawn 'u' skipped: the script failed before 'db' was ready" in run.blocks["never_served"]
    assert "spawn 'part' retired" in run.blocks["service_spawns"]
    assert "error: the service ended by itself" in run.blocks["service_ends"]
    assert "is flaky: it failed, and was retired before attempt 2" in run.blocks["service_pauses"]


def test_the_event_log_numbers_jobs_and_their_needs_across_scripts(run):
    first = {}
    for record in run.events:
        if record["kind"] in ("queued", "born"):
            first.setdefault(record["worker"], record)
    assert sorted(first) == sorted(record["worker"] for record in run.events if record["kind"] == "died")
    for record in run.events:
        for number in filter(None, [record.get("worker"), *record.get("needs", [])]):
            assert first[number]["script"] == record["script"]
    deploys = [record for record in first.values() if record["label"] == "deploy"]
    assert [[first[need]["label"] for need in record["needs"]] for record in deploys] == [["build"]] * 6
    assert {"attempt", "ready", "retrying"} <= {record["kind"] for record in run.events}


def test_the_timeout_of_a_script_blames_neither_a_ready_service_nor_a_waiting_job(tmp_path):
    write(
        tmp_path,
        a=NEVER_UP + "let up = spawn [service: true] { sleep 600 }\nlet t = spawn [needs: $db] { echo t }\n"
        "let paused = spawn [retries: 1, backoff: '1h'] { exit 1 }",
    )
    ran = ci(tmp_path, "a.ral", "--timeout", "4s", "--junit", "r.xml")
    assert ran.status == 1 and "spawn 'paused' timed out (" in ran.stdout
    suite = read(tmp_path / "r.xml")["a.ral"]
    assert {name: [(each.type, each.message) for each in case.result] for name, case in suite.items()} == {
        "script": [("timed out", "timed out after 4s")],
        "spawn 'db'": [("timed out", "still not ready when the script timed out after 4s")],
        "spawn 'up'": [],
        "spawn 't'": [("skipped", "the script timed out after 4s")],
        "spawn 'paused'": [("timed out", "still waiting for attempt 2 when the script timed out after 4s")],
    }


def test_a_secret_is_masked_in_all_that_jobs_add_to_the_reports(tmp_path):
    write(
        tmp_path,
        a="""let secret = 'hunter2-xyzzy'
let bad = spawn [label: $secret, retries: 1, backoff: '1ms'] {
  echo $secret; fail [status: 1, message: $secret]
}
let next = spawn [needs: $bad] { echo next }
let flaky = spawn [retries: 1, backoff: '1ms'] { sh -c 'echo $TOKEN; test -e x || { touch x; exit 1; }' }
attempt { par { |n| echo hunter2-xyzzy; sh -c 'exit 1' } [$secret] 1 }""",
    )
    env = {"TOKEN": "hunter2-xyzzy", "GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": "step"}
    ran = ci(tmp_path, "a.ral", "--mask-env", "TOKEN", "--junit", "report", "--events", "log", env=env)
    for text in ran.stdout, *[(tmp_path / name).read_text() for name in ("report", "log", "step")]:
        assert "'***' failed" in text and "hunter" not in text and "xyzzy" not in text
    assert [record["stdout"] for record in read_events(tmp_path / "log") if "stdout" in record] == ["***\n"]
    assert "title=spawn 'flaky' is flaky::passed on attempt 2" in ran.stdout.partition("\n::warning ")[2]
    assert "spawn 'flaky' passed on attempt 2" in (tmp_path / "step").read_text()
