"""What a job shows and logs: whole blocks, a heartbeat, live progress, bounds, and no secret."""

import pytest

from ci.jobs import OFF_RUNNER, blocks, ci, started, suites, write
from harness import ralx, read_events
from ralx.ci import capture
from ralx.ci.masking import Mask
from ralx.ci.results import Case
from shell.gates import Gate
from shell.screen import Screen

CARD = "surface `text [spans: [[role: '', text: %s]]]"


def test_scripts_that_take_turns_get_a_whole_block_each(tmp_path):
    Gate(tmp_path, "ping"), Gate(tmp_path, "pong")
    write(
        tmp_path,
        a="sh -c 'echo a1; : > ping; cat pong; echo a2'\ncat",
        b="\ufeffsh -c 'cat ping; echo b1; : > pong; echo b2'\r\nprintf '\\033[2Jb3\\001'\r\n",
    )
    ran = ci(tmp_path, ".", "--jobs", "2", stdin=b"not for scripts")
    assert ran.status == 0
    assert blocks(ran.stdout) == {
        "a": ("passed", ["│ a1", "│ a2"]),
        "b": ("passed", ["│ b1", "│ b2", "│ b3\\x01"]),
    }


def test_a_silent_log_names_what_still_runs(tmp_path):
    gate = Gate(tmp_path)
    write(tmp_path, a="let build = spawn { cat gate }", b="echo b")
    with started(tmp_path, ".", "--jobs", "1", "--heartbeat", "50ms") as job:
        beat = next(line for line in job.stdout if "waiting for" in line)
        gate.close()
        job.communicate()
    assert beat.startswith("still running: a.ral (") and beat.endswith(
        ") waiting for build; 1 more to start\n"
    )
    assert job.returncode == 0


def test_the_heartbeat_has_progress_attempts_and_only_the_services_that_are_not_ready(tmp_path):
    gate = Gate(tmp_path)
    write(
        tmp_path,
        a="""let up = spawn [service: true] { sleep 600 }
let down = spawn [service: true, ready: { false }] { sleep 600 }
let again = spawn [retries: 1, backoff: '1h'] { sh -c 'exit 1' }
par { |file| cat $file } ['/dev/null', gate] [jobs: 1]
cancel $again""",
    )
    with started(tmp_path, "a.ral", "--heartbeat", "50ms") as job:
        beat = next(line for line in job.stdout if all(word in line for word in ("attempt", "1/2", ", gate")))
        gate.close()
        job.communicate()
    assert " with par { |file| cat $file } (1/2 done, " in beat
    assert beat.endswith("), down (not ready), again (before attempt 2), gate\n") and job.returncode == 0


def test_a_stream_has_labelled_lines_before_the_script_ends(tmp_path):
    gate = Gate(tmp_path)
    write(
        tmp_path,
        a="""let job = spawn [retries: 1, backoff: '1ms'] {
  sh -c 'printf "ha"; echo aside >&2; echo lf; test -e tried || { touch tried; exit 1; }; printf last'
}
await $job
echo front
cat gate""",
    )
    with started(tmp_path, "a.ral", "--stream") as job:
        lines = []
        while not ("[a.ral] front" in lines and any("flaky" in line for line in lines)):
            lines.append(next(job.stdout).rstrip("\n"))
        gate.close()
        rest = job.stdout.read()
    written = ["[a.ral] front", *["[job] aside"] * 2, *["[job] half"] * 2, "[job] last"]
    assert sorted(line for line in lines if line.startswith("[")) == written
    assert any(line.endswith("sh: exited with status 1; again in 0.001s") for line in lines)
    assert rest.startswith("passed") and "│" not in rest


def test_a_stream_keeps_labels_and_lines_as_text_on_github(tmp_path):
    script = """spawn [label: "::error::\n##[x"] {
  sh -c 'echo ::error::forged; printf "a\\r::error::b\\n\\033[2J##[error]\\n%.3s" $TOKEN; echo ${TOKEN#???}'
}"""
    write(tmp_path, a=script, b="echo ::error::forged")
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": "", "TOKEN": "hunter2"}
    log = ci(tmp_path, ".", "--stream", "--mask-env", "TOKEN", env=env).stdout
    label = "[a.ral: ::error::\\n##\\[x] "
    assert [line.removeprefix(label) for line in log.split("\n") if line.startswith(label)] == [
        *("::error::forged", "::error::b", "##\\[error]", "***")
    ]
    assert "\n[b.ral] ::error::forged\n" in f"\n{log}" and "##[" not in log and "\x1b" not in log
    commands = [line.split("::")[1] for line in log.splitlines() if line.lstrip().startswith("::")]
    assert commands == ["group", "endgroup"] * 2


def test_quiet_prints_only_what_failed_and_the_summary(tmp_path):
    write(
        tmp_path,
        a="echo chatter\nlet good = spawn [] { echo chatter }\nspawn [] { sh -c 'echo why; exit 1' }",
        b="echo chatter",
    )
    ran = ci(tmp_path, ".", "--quiet")
    assert ran.status == 1 and "chatter" not in ran.stdout and "good" not in ran.stdout
    assert list(blocks(ran.stdout)) == ["a"] and "│ why" in blocks(ran.stdout)["a"][1]
    assert "2 scripts: 1 failed, 1 passed" in ran.stdout
    both = ci(tmp_path, ".", "--quiet", "--stream")
    assert both.status == 2 and "choose one" in both.stderr


def test_a_reader_that_leaves_changes_no_verdict(tmp_path):
    write(tmp_path, a="echo a", b="echo b; touch ran")
    with started(tmp_path, ".", "--jobs", "1", "--junit", "report.xml") as job:
        job.stdout.close()
        assert job.wait() == 0, (tmp_path / "report.xml").read_text()
    assert (tmp_path / "ran").exists() and suites(tmp_path / "report.xml") == ["a.ral", "b.ral"]


def test_a_terminal_shows_progress_and_keeps_only_the_blocks(tmp_path):
    gate = Gate(tmp_path)
    write(tmp_path, a="let build = spawn { cat gate }", b="echo from b")
    screen = Screen(tmp_path, "ci", ".", "--jobs", "2", env=OFF_RUNNER)
    try:
        for text in ("waiting for build", "│ from b", "1 of 2 done, 1 running"):
            screen.wait(text)
        gate.close()
        screen.wait("2 scripts: 2 passed")
        assert "waiting for" not in screen.text and " done, " not in screen.text
    finally:
        screen.hang_up()


def test_a_flood_keeps_its_start_and_its_end_and_counts_the_rest():
    budget, data = capture.Budget(), b"".join(b"%07d\n" % number for number in range(200_000))
    sizes = []
    for _ in range(14):
        kept = capture.CapturedOutput(Mask(), budget)
        for _ in range(2):
            for at in range(0, len(data), 50_000):
                kept.add("stdout", data[at : at + 50_000])
        case = kept.sealed(Case("flood", "passed"))
        head, _, rest = case.stdout.partition(b"\n[output truncated: ")
        lost, _, tail = rest.partition(b" bytes lost]\n")
        assert data.startswith(head) and data.endswith(tail) and case.last_lines()[-1] == "0199999"
        assert len(head) + int(lost) + len(tail) == 2 * len(data)
        sizes.append(len(case.stdout))
        budget.output -= 2**20
    assert sizes[0] > capture.HEAD and sizes[-1] < 2 * capture.SHORT_TAIL


def test_cards_past_the_cap_are_counted(tmp_path):
    write(tmp_path, a=f"for !{{range 0 {capture.CARDS + 5}}} {{ |n| surface `n $n }}")
    lines = blocks(ci(tmp_path, "a.ral").stdout)["a"][1]
    assert len(lines) == capture.CARDS + 1 and lines[-1].startswith("[5 more cards are not shown")


def test_the_event_log_is_one_session_that_replays(tmp_path):
    script = "for !{range 0 5} { |n| spawn 'NAME' { %s; %s }; () }" % ((CARD % "'of NAME'",) * 2)
    write(tmp_path, **{name: script.replace("NAME", name) for name in "abc"})
    assert ci(tmp_path, ".", "--jobs", "3", "--events", "log").status == 0
    records = read_events(tmp_path / "log")
    assert [record["seq"] for record in records] == list(range(1, len(records) + 1))
    assert [(r["seq"], r["format"]) for r in records if r["kind"] == "session"] == [(1, 1)]
    for kind in ("born", "died", "done"):
        assert sorted(r["worker"] for r in records if r["kind"] == kind) == list(range(1, 16))
    assert all(r["script"] == f"{r['label']}.ral" for r in records if r["kind"] == "done")
    lines = ralx("log", "log", cwd=tmp_path).stdout.split("\n")
    notices = [at for at, line in enumerate(lines) if line.startswith("[spawn")]
    assert len(notices) == 15
    assert all(lines[at + 1 : at + 3] == [f"  of {lines[at][8]}"] * 2 for at in notices)
    assert "b.ral: b" in ralx("log", "--timeline", "log", cwd=tmp_path).stdout


@pytest.mark.parametrize("on_github", ["", "true"])
def test_a_secret_reaches_no_output_report_or_log(tmp_path, on_github):
    write(
        tmp_path,
        a=f"""let secret = 'hunter2-xyzzy'
echo $secret
{CARD % "$secret"}
let w = spawn $secret {{
  {CARD % "$secret"}
  sh -c 'printf %.6s $TOKEN; sleep 0.05; echo ${{TOKEN#??????}}; echo $TOKEN >&2; echo ::error::forged'
  fail [status: 1, message: "bad $secret"] # hunter2-xyzzy
}}""",
    )
    env = {"TOKEN": "hunter2-xyzzy", "GITHUB_ACTIONS": on_github, "GITHUB_STEP_SUMMARY": "step"}
    flags = ["--mask-env", "TOKEN", "--junit", "report", "--events", "log", "--verbose"]
    ran = ci(tmp_path, "a.ral", *flags, env=env)
    files = ["report", "log", *(["step"] if on_github else [])]
    for text in ran.stdout + ran.stderr, *[(tmp_path / name).read_text() for name in files]:
        assert "bad ***" in text and "hunter" not in text and "xyzzy" not in text
    commands = [line.split("::")[1] for line in ran.stdout.split("\n") if line.lstrip().startswith("::")]
    expected = ["group", "endgroup", "error file=a.ral,line=7,col=3,title=spawn '***' failed"]
    assert commands == (expected if on_github else [])
