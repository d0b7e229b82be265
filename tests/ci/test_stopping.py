"""Timeouts, --fail-fast and signals. The fixture in conftest.py fails a test that leaves a process."""

import signal

import psutil
import pytest

from ci.jobs import blocks, ci, started, suites, summary, verdicts, write
from shell.gates import Gate

GUARDED = """let w = spawn { guard { cat worker } { touch worker-cleaned } }
guard { sh -c 'setsid sleep 60 & cat script' } { touch script-cleaned }"""


def test_a_timeout_covers_the_workers_and_spares_other_scripts(tmp_path):
    write(tmp_path, a="let hung = spawn { guard { sleep 60 } { echo cleaned } }", b="echo fine")
    ran = ci(tmp_path, ".", "--timeout", "4s", "--jobs", "1")
    assert (ran.status, verdicts(ran.stdout)) == (1, {"a": "timed out", "b": "passed"})
    assert summary(ran.stdout).startswith("First failure: a.ral, spawn 'hung' timed out")
    assert "│ cleaned" in summary(ran.stdout)


@pytest.mark.parametrize(
    "failing", ["sh -c 'cat gate; exit 3'", "let h = spawn { sh -c 'cat gate; exit 3' }"]
)
def test_fail_fast_waits_for_nothing_that_cannot_save_the_job(tmp_path, failing):
    Gate(tmp_path)
    write(
        tmp_path,
        a=f"let server = spawn {{ sleep 600 }}\n{failing}",
        b="guard { sh -c ': > gate; sleep 600' } { echo cleaned }",
        c="touch ran",
    )
    ran = ci(tmp_path, ".", "--fail-fast", "--jobs", "2")
    assert (ran.status, verdicts(ran.stdout)) == (1, {"a": "failed", "b": "cancelled"})
    assert "│ cleaned" in blocks(ran.stdout)["b"][1]
    assert "Not run:\n  c.ral: --fail-fast, after a.ral failed" in ran.stdout
    assert not (tmp_path / "ran").exists()


def test_fail_fast_spares_a_failure_that_a_worker_may_yet_observe(tmp_path):
    write(
        tmp_path, a="let h = spawn { sh -c 'exit 3' }\nspawn { sleep 0.3; try { await $h; () } { |e| () } }"
    )
    assert ci(tmp_path, "a.ral", "--fail-fast").status == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_nothing_survives_a_signal(tmp_path, number):
    gates = [Gate(tmp_path, name) for name in ("worker", "script")]
    write(tmp_path, a=GUARDED, b="touch ran")
    with started(tmp_path, ".", "--jobs", "1", "--junit", "report.xml") as job:
        for gate in gates:
            gate.write()
        tree = psutil.Process(job.pid).children(recursive=True)
        job.send_signal(number)
        log = job.communicate()[0]
    assert psutil.wait_procs(tree, 10)[1] == []
    for gate in gates:
        gate.close()
    if number != signal.SIGKILL:
        assert (job.returncode, verdicts(log)) == (128 + number, {"a": "cancelled"})
        assert {path.name for path in tmp_path.glob("*-cleaned")} == {"worker-cleaned", "script-cleaned"}
        assert suites(tmp_path / "report.xml") == ["a.ral", "b.ral"]
        assert not (tmp_path / "ran").exists()


def test_a_second_signal_cuts_cleanups_short_and_the_report_is_still_written(tmp_path):
    body, cleanup = Gate(tmp_path, "body"), Gate(tmp_path, "cleanup")
    write(tmp_path, a="guard { cat body } { sleep 0.3; cat cleanup }")
    with started(tmp_path, "a.ral", "--junit", "report.xml") as job:
        for gate in body, cleanup:
            gate.write()
            job.terminate()
        job.communicate(timeout=4)
    body.close()
    cleanup.close()
    assert (job.returncode, suites(tmp_path / "report.xml")) == (143, ["a.ral"])


def test_a_stalled_reader_does_not_keep_a_signal_from_ending_the_job(tmp_path):
    write(tmp_path, a="seq 100000")
    with started(tmp_path, "a.ral", "--junit", "report.xml") as job:
        assert job.stdout.readline().startswith("passed")
        job.terminate()
        assert job.wait() == 143
    assert suites(tmp_path / "report.xml") == ["a.ral"]
