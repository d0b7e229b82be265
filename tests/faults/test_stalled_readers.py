"""The ceiling, a timeout and the first signal work whoever has stopped reading."""

import fcntl
import json
import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import ralx
from harness import RALX
from ralx.host.log import output, writer

FLOOD = "for !{range 0 3000} { |n| surface `n $n }"


@contextmanager
def full_fifo(name):
    """The reading end of a named pipe that has no room left. It holds only newlines."""
    os.mkfifo(name)
    with open(os.open(name, os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0) as fifo:
        fcntl.fcntl(fifo, fcntl.F_SETPIPE_SZ, 4096)
        fifo.write(b"\n" * 4096)
        yield fifo


def test_an_unread_event_log_stops_no_ceiling_or_timeout_and_a_late_reader_gets_every_record():
    with full_fifo("log") as fifo, ralx.Session(events="log", ceiling=0.2) as session:
        assert session.run(f"{FLOOD}; spawn 'slow' {{ sleep 600 }}").status == 0
        assert session.run("surface `more; sleep 600", timeout=0.5).status == 124
        assert [turn.notice for turn in session.boundary(None)] == ["[spawn 'slow' timed out after 0.2s]"]
        os.set_blocking(fifo.fileno(), True)
        records = []
        with open(fifo.fileno(), "rb", closefd=False) as lines:
            for line in filter(bytes.strip, lines):
                records.append(json.loads(line))
                if records[-1]["kind"] == "done":
                    break
    assert [record["seq"] for record in records] == list(range(1, len(records) + 1))
    assert sum(record["kind"] == "card" for record in records) == 3001


@pytest.mark.parametrize("why", ["is more than 1K behind", "has stopped, with 3002 records unread"])
def test_a_log_that_is_never_read_is_given_up_with_one_warning(monkeypatch, why):
    monkeypatch.setattr(writer, "CLOSING_PATIENCE", 0.01)
    if "behind" in why:
        monkeypatch.setattr(output, "BACKLOG_LIMIT", 1024)
    with full_fifo("log"), pytest.warns(RuntimeWarning) as warned, ralx.Session(events="log") as session:
        assert session.run(FLOOD).status == 0
    assert [str(warning.message) for warning in warned] == [
        f"cannot write the event log log: its reader {why}; going on without it"
    ]


BLOCKERS = {
    "a card": "surface `stuck",
    "a card in a stage": "!{ surface `stuck } | cat",
    "a watched line": "await !{watch w { echo stuck; sleep 600 }}",
    "the last diagnostic": "sleep 600",
}


@pytest.mark.parametrize("blocker", BLOCKERS.values(), ids=BLOCKERS)
def test_the_first_signal_ends_a_run_whose_output_is_full_and_its_cleanups_finish(blocker):
    cleanup = "warn own; sh -c 'echo command >&2'; touch cleaned"
    script = f"spawn {{ sleep 600 }}; guard {{ sh -c ': > gate'; {blocker}; sleep 600 }} {{ {cleanup} }}"
    with full_fifo("out"), open("out", "wb") as out:
        process = subprocess.Popen([RALX, "-c", script], stdout=out, stderr=out)
        try:
            Path("gate").read_text()
            with suppress(subprocess.TimeoutExpired):  # Any moment must do, but most likely it is stuck now.
                process.wait(0.3)
            process.terminate()
            assert process.wait(30) == 128 + signal.SIGTERM
        finally:
            process.kill()
    assert os.path.exists("cleaned")


def test_the_first_signal_ends_a_run_whose_cleanup_fills_a_pipe_that_nobody_reads():
    script = "guard { sh -c ': > gate; exec sleep 600' } { seq 200000; touch cleaned }"
    with subprocess.Popen([RALX, "-c", script], stdout=subprocess.PIPE) as process:
        Path("gate").read_text()
        process.terminate()
        assert process.wait(30) == 128 + signal.SIGTERM
    assert os.path.exists("cleaned")


def test_an_alarm_from_outside_ends_ralx_as_it_ends_any_program():
    done = subprocess.run([RALX, "-c", "sh -c 'kill -ALRM $PPID'; sleep 2; echo on"], capture_output=True)
    assert (done.returncode, done.stdout) == (-signal.SIGALRM, b"")
