"""`ralx log`, and the folder in which shells keep their logs."""

import fcntl
import json
import os
import re
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import RALX, ralx
from ralx.host.log.files import KEPT_BYTES, KEPT_LOGS
from ralx.host.log.type_hints import hints_for, restored
from ralx.library.jsontext import encode
from ralx.ui.layout import width
from ralx_workers import Cancellation, Cause
from ralx_workers.data import Variant
from shell.screen import Screen

SAMPLE = Path(__file__).parent / "logs" / "format-1.jsonl"
"""Never rewrite it: every release must open what the first one wrote."""

SHOWN = r"""  héllo
  `pair [payload: 1, tag: x]
  done  ███████████████░░░░░ 3/4
[spawn 'stopped' was cancelled] 0.0s
[spawn 'build' failed (status 2): sh: exited with status 2] 0.1s
  │ no rule
  a\x1bb
[spawn 'inner' notified] 0.2s
  `up
[spawn 'inner' finished] 0.2s
[spawn 'slow' timed out after 1s] 1.0s
"""


def log(data, *flags, columns=40):
    return ralx("log", *flags, "-", stdin=data, env={"COLUMNS": str(columns)})


def jsonl(*records):
    return "".join(json.dumps({"seq": 1, "time": 0, **record}) + "\n" for record in records).encode()


def test_format_1_replays():
    status, out, err = ralx("log", str(SAMPLE))
    assert (status, err) == (0, "")
    assert out.endswith("… cancel $stopped\n" + SHOWN)
    assert "exec sleep 30 (status 124)" in ralx("log", "--verbose", str(SAMPLE)).stdout


def test_format_1_as_a_timeline():
    assert log(SAMPLE.read_bytes(), "--timeline").stdout.splitlines()[1:] == [
        "quiet   █··············  13ms finished",
        "build   ███············ 149ms failed 2",
        "└ inner ████··········· 211ms finished",
        "slow    ███████████████  1.0s timed out",
        "stopped █··············  30ms cancelled",
        "        0          1.0s",
        "5 workers:  2 finished  1 failed",
        "  1 timed out  1 cancelled",
    ]


def test_a_replay_shows_what_was_shown_live(tmp_path):
    code = """
        surface `card [[tag: 'raw', payload: [bytes: [104, 105]]]]
        surface `raw [bytes: [104, 105]]
        surface `raw [bytes: !{printf hi | from-bytes}]
        surface `card [`text [spans: [[role: 'bad', text: "a\\e[2Jb"]]]]
    """
    live = ralx("--events", "log", "-c", code, cwd=tmp_path)
    assert live.status == 0 and len(set(live.stderr.splitlines())) == 4, live.stderr
    assert ralx("log", "log", cwd=tmp_path).stdout.endswith(live.stderr)


_NAMES = st.sampled_from(["tag", "payload", "a", "z"])


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | _NAMES | st.binary() | _NAMES.map(Variant),
        lambda inner: (
            st.lists(inner)
            | st.dictionaries(_NAMES, inner).map(lambda record: dict(sorted(record.items())))
            | st.builds(Variant, _NAMES, inner)
        ),
        max_leaves=10,
    )
)
def test_any_value_comes_back(value):
    assert repr(restored(json.loads(encode(value, Cancellation())), hints_for(value))) == repr(value)


@pytest.mark.parametrize(
    "saved",
    [
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n"),
        lambda data: data.replace(b'"kind"', b'"later":[1],"kind"') + jsonl({"kind": "later"}),
    ],
)
def test_a_log_opens_however_it_was_saved(saved):
    assert log(saved(SAMPLE.read_bytes())) == log(SAMPLE.read_bytes())


def test_a_torn_log_opens_and_so_does_the_session_after_it():
    whole = SAMPLE.read_bytes()
    torn = whole[: whole.index(b'"seq":27') + 12]
    status, out, err = log(torn, "--timeline")
    assert (status, err) == (0, "ralx: -: passed over line 27, torn or damaged\n")
    assert re.search(r"^slow .* unfinished$", out, re.MULTILINE)
    assert log(torn + b"\n" + whole, "--timeline").stdout == out + log(whole, "--timeline").stdout
    assert log(torn + b"\n" + whole).stdout.count("[spawn 'inner' finished]") == 2


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"", "is empty"),
        (b"\n\xff\x00\x01", "is not a ralx event log: line 2"),
        (b'{"level": "info"}\n', "is not a ralx event log: line 1"),
        (jsonl({"kind": "session", "format": 2}), "is in format 2"),
    ],
)
def test_what_cannot_be_read_gets_one_line(data, complaint):
    status, out, err = log(data)
    assert (status, out, err.count("\n")) == (1, "", 1) and complaint in err


def test_a_thousand_workers_fold_but_a_failure_keeps_its_name():
    records = [{"kind": "session", "format": 1}]
    for n in range(1000):
        outcome, status = ("err", 3) if n == 617 else ("ok", 0)
        records += [
            {"kind": "born", "time": n, "worker": n, "label": f"試験\x1b{n}", "parent": 0 if n else None},
            {"kind": "died", "time": n + 1, "worker": n, "outcome": outcome, "status": status},
        ]
    lines = log(jsonl(*records), "--timeline", columns=60).stdout.splitlines()
    assert len(lines) == 6 and max(map(width, lines)) <= 60
    assert lines[2].startswith("└ 試験\\x1b# \N{MULTIPLICATION SIGN}998")
    assert re.fullmatch(r"└ 試験\\x1b617 +·+█·+ 1.0s failed 3", lines[3])
    assert len(log(jsonl(*records), "--timeline", "--verbose").stdout.splitlines()) > 1000


def test_a_timeline_shows_waiting_attempts_and_readiness():
    def job(worker, label, service=False):
        names = {"worker": worker, "label": label, "parent": None}
        return {"kind": "queued", "service": service, **names}, {"kind": "born", **names}

    db, tests, deploy = job(1, "db", service=True), job(2, "tests"), job(3, "deploy")
    failed = {"outcome": "err", "status": 1}
    records = [
        *(db[0], db[1], tests[0], deploy[0]),
        {"time": 4, "kind": "ready", "worker": 1},
        {"time": 4, **tests[1]},
        {"time": 8, "kind": "retrying", "worker": 2, **failed},
        {"time": 12, "kind": "attempt", "worker": 2},
        {"time": 24, "kind": "died", "worker": 2, **failed, "attempts": 2},
        {"time": 24, "kind": "died", "worker": 3, **failed, "skipped": "'tests' failed"},
        {"time": 32, "kind": "died", "worker": 1, **failed, "cause": Cause.TERMINATED.message},
    ]
    assert log(jsonl(*records), "--timeline", columns=66).stdout.splitlines()[1:] == [
        "db     ░░░░████████████████████████████ 32.0s stopped",
        "tests  ────xxxx────████████████········ 20.0s failed 1, attempt 2",
        "deploy ────────────────────────········       skipped",
        "       0                          32.0s",
        "─ waiting  ░ not ready yet  x failed attempt",
        "3 workers:  1 stopped  1 failed  1 skipped",
    ]
    status, out, err = log(jsonl(*records[:7], {"kind": "ready"}), "--timeline")
    assert (status, out.count("unfinished")) == (0, 4) and "passed over line 8" in err


def test_jobs_replay_as_they_were_shown_and_a_pars_items_fold(tmp_path):
    code = """
        let db = spawn [service: true, ready: { () }] { sleep 600 }
        let tests = spawn [needs: $db, retries: 1, backoff: '1ms'] { sh -c 'echo 1 failed; exit 1' }
        let deploy = spawn [needs: $tests] { () }
        par { |name| () } [...!{map { |n| "a$n" } !{range 0 30}}, ...!{map { |n| "b$n" } !{range 0 30}}] 2
        par { |n| () } [1, 2] 2
    """
    live = ralx("--wait", "--events", "log", "-c", code, cwd=tmp_path).stderr.splitlines()
    assert live == [
        "[spawn 'db' is ready]",
        "[spawn 'tests' failed after 2 attempts (status 1): sh: exited with status 1]",
        "  │ 1 failed",
        "[spawn 'deploy' skipped: 'tests' failed]",
    ]
    data = (tmp_path / "log").read_bytes()
    assert re.sub(r"\] [\d.]+s\n", "]\n", log(data).stdout).splitlines()[-4:] == live
    rows = log(data, "--timeline", columns=80).stdout.splitlines()[1:6]
    assert [re.sub(r" +[·─░x▁-█]+ +([\d.]+m?s )?", ": ", row) for row in rows] == [
        "db: stopped",
        "tests: failed 1, attempt 2",
        "deploy: skipped",
        "items \N{MULTIPLICATION SIGN}60: finished",
        "items \N{MULTIPLICATION SIGN}2: finished",
    ]


def test_a_reader_that_leaves_ends_it_quietly(tmp_path):
    (tmp_path / "long").write_bytes(SAMPLE.read_bytes() * 500)
    done = subprocess.run(["sh", "-c", f"{RALX} log long | head -1"], cwd=tmp_path, capture_output=True)
    assert (done.stdout.count(b"\n"), done.stderr) == (1, b"")


def test_a_shell_replays_its_own_private_log_and_others_the_latest(tmp_path):
    outside = {"XDG_STATE_HOME": str(tmp_path / ".local/state"), "RALX_LOG": ""}
    assert "there is no log" in ralx("log", env=outside).stderr
    with Screen(tmp_path) as first, Screen(tmp_path) as second:
        first.run("surface `first")
        second.run("surface `second")
        assert "`second" in ralx("log", env=outside).stdout
        first.run(f"sh -c 'touch -d 2001-01-01 $RALX_LOG; {RALX} log > own'")
    assert "  `first" in (tmp_path / "own").read_text()
    folder = tmp_path / ".local/state/ralx/logs"
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [
        0o700,
        0o600,
        0o600,
    ]


def test_a_shell_that_cannot_make_its_log_says_so_and_goes_on(tmp_path):
    (state := tmp_path / "state").touch()
    done = ralx("-i", "--norc", stdin=b"echo on\n", env={"XDG_STATE_HOME": str(state)})
    assert f"this session will not be logged: {state}/ralx: Not a directory" in done.stderr
    assert done.stdout == "on\n"


@pytest.mark.parametrize(("old", "size", "kept"), [(150, 0, KEPT_LOGS - 1), (5, KEPT_BYTES // 3, 3)])
def test_old_logs_are_pruned_but_never_a_live_one(tmp_path, old, size, kept):
    program = [sys.executable, "-c", "from ralx.host.log.files import new_log; print(new_log()); input()"]
    env = {**os.environ, "XDG_STATE_HOME": str(tmp_path), "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(
        program, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as shell:
        live = Path(shell.stdout.readline().strip())
        os.utime(live, (0, 0))
        logs = [live.with_name(f"2020-01-01T000000-{n}.jsonl") for n in range(old)]
        for age, path in enumerate([*logs, notes := live.with_name("notes.jsonl")]):
            path.touch()
            os.truncate(path, size)
            os.utime(path, (1000 - age, 1000 - age))
        subprocess.run(program, env=env, input=b"\n", capture_output=True, check=True)
        shell.communicate("\n")
    assert live.exists() and notes.exists()
    assert [path for path in logs if path.exists()] == logs[:kept]


def test_a_non_blocking_pipe_gets_all_of_it(tmp_path):
    ralx("--events", "log", "-c", f"# {'x' * 100_000}", cwd=tmp_path)
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    os.set_blocking(writer, False)
    with (
        subprocess.Popen([RALX, "log", tmp_path / "log"], stdout=writer) as shown,
        open(reader, "rb", 0) as pipe,
    ):
        os.close(writer)
        assert b"".join(iter(lambda: pipe.read(16), b"")).count(b"x") == 100_000 and shown.wait() == 0
