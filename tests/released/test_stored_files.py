"""Files that a released ralx stored still open, whole. Each was written by the first ralx with its format."""

import json
import shutil
from functools import partial
from pathlib import Path

from harness import ralx
from ralx.ui.editing.history import open_history

HERE = Path(__file__).parent


def test_an_event_log_of_format_1_replays_as_it_did():
    ran = ralx("log", HERE / "events-1.jsonl")
    opening, _, rest = ran.stdout.partition("\n")
    assert (ran.status, ran.stderr, rest) == (0, "", (HERE / "events-1.txt").read_text())
    assert opening.startswith("── session of 2026-12-2")


def test_a_history_file_gives_every_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (tmp_path / "ralx").mkdir()
    shutil.copy(HERE / "history-1", tmp_path / "ralx/history")
    entries = list(open_history().load_history_strings())[::-1]
    assert (len(entries), entries[0], entries[-1]) == (8, "echo 'café ✓'", "/clear")
    assert entries[1] == "let job = spawn {\n surface `measure [label: passed, value: 3]\n notify `up\n}"


def test_a_resume_file_of_format_1_gives_every_result(tmp_path):
    shutil.copy(HERE / "resume-1", tmp_path / "db")
    items = "[[size: 2, name: 'b'], [name: 'café', size: 1], [name: 'café', size: 1]]"
    ran = ralx("-c", f"to-json !{{par {{ |_| exit 9 }} {items} [resume: 'db']}}", cwd=tmp_path)
    rest = {"raw": [255], "tags": [{"tag": "seen", "payload": None}, {"tag": "new"}]}
    assert json.loads(ran.stdout) == [
        {"name": "B", "half": 1.0, **rest},
        *[{"name": "CAFÉ", "half": 0.5, **rest}] * 2,
    ]


def test_a_session_journal_of_format_1_gives_every_notice_and_can_restart_a_job(tmp_path):
    """Its server was killed while it ran one job, held one back, and was handing over a third's batch."""
    (folder := tmp_path / "ralx/sessions/default").mkdir(parents=True)
    shutil.copy(HERE / "session-1", folder / "journal.db")
    job = partial(ralx, "job", env={"XDG_STATE_HOME": str(tmp_path), "RALX_SESSION": "", "GREETING": "hello"})
    try:
        rows = json.loads(job("list", "--json").stdout)
        assert [(row["id"], row["label"], row["state"]) for row in rows] == [
            *((1, "greet", "finished"), (2, "build", "failed"), (3, "café", "finished")),
            *((4, "serve", "lost"), (5, "deploy", "lost")),
        ]
        assert job("notices").stdout.splitlines() == [
            *("[spawn 'build' failed (status 2): sh: exited with status 2] (repeat)", "  │ broken"),
            *("[spawn 'café' finished]", "  passed  3", "[spawn 'serve' notified]", "  port  80"),
            *("[spawn 'serve' was lost: its session's server died]", "  step  1"),
            "[spawn 'deploy' was lost: its session's server died]",
        ]
        restarted = job("restart", "greet")
        assert restarted.stdout == "6\n" and "the profile offline" in restarted.stderr
        assert job("log", "--follow", "6").stdout == "hello\n"
    finally:
        job("stop")
