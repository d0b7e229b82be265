"""ral on a cluster: what a worker has of its spawner's shell, and how its machine is named."""

import json
import socket
import subprocess
from xml.etree import ElementTree

import pytest

from cluster.dask_processes import Dask
from harness import ralx, read_events
from ralx import Executor
from ralx.cli.job_table import job_table
from ralx.host.config import starting_shell
from ralx.host.notices import boundary_turn
from ralx.runtime import placement
from ralx.runtime.context import Context
from ralx.ui.layout import plain
from ralx_workers import Cancellation, Delivery, Outcome, SpawnOptions, WorkerInfo
from sessions.conftest import jobs  # noqa: F401

pytestmark = pytest.mark.cluster

ONE = f"one@{socket.gethostname()}"
GPU = 'resources: ["GPU": 1]'
HOST = {"PLACE": "host", "SECRET": "hunter2", "SAME": "same"}

ENVIRONMENTS = """
let seen = { sh -c 'echo "$PLACE,$SECRET,$SAME,$SET"' }
let there = { |block| !{await !{spawn $block}}[value] }
let here = { |block| !{await !{spawn [on: `here] $block}}[value] }
let text = { let line = !$seen; return $line }
echo plain !{there $text}
within [env: [SAME: same, SET: outer]] {
    echo set !{there $text}
    echo back !{there { within [env: [SET: inner]] { here $text } }}
    echo out !{here { there $text }}
    echo far !{there { there { here { there $text } } }}
    echo par ...!{par { |_| !$text } [1] 1}
}
echo ended !{there $text}
alias probe { |_| within [env: [SET: alias]] { echo alias !{there $text} } }
probe
"""


def test_a_job_with_an_input_stays_here_and_a_remote_worker_can_talk_to_it(shared):
    code = """let h = spawn [input: `pipe] { printenv PLACE; cat }
        let far = spawn { send-input $h "far\\n"; await-output $h 'far\\n'; close-input $h }
        await-output $far 'far\\n'"""
    assert ralx("--cluster", shared.address, "--wait", "-c", code, env=HOST).stdout == "host\nfar\n"


def test_a_worker_has_its_machines_environment_and_what_the_script_set(shared):
    ran = ralx("--cluster", shared.address, "-c", ENVIRONMENTS, env=HOST)
    assert ran.stdout.replace("two,", "one,").splitlines() == [
        "plain one,,,",
        "set one,,same,outer",
        "back host,hunter2,same,inner",
        "out one,,same,outer",
        "far one,,same,outer",
        "par one,,same,outer",
        "ended one,,,",
        "alias one,,,alias",
    ], ran.stderr


def test_no_secrets_hides_those_of_the_machine_too(tmp_path):
    (tmp_path / "home/.ssh").mkdir(parents=True)
    (tmp_path / "home/.ssh/id").write_text("classified")
    look = 'echo "$PLACE,$ITS_TOKEN,$SECRET,$(cat ~/.ssh/id 2>&-)"'
    script = f"let seen = await !{{spawn {{ let line = sh -c '{look}'; return $line }}}}; echo $seen[value]"
    with Dask(tmp_path) as dask:
        dask.add_worker("one", env={"PLACE": "one", "ITS_TOKEN": "its", "HOME": str(tmp_path / "home")})
        ran = ralx("--cluster", dask.address, "--capabilities", "no-secrets", "-c", script, env=HOST)
        assert ran.stdout == "one,,,\n", ran.stderr
        with Executor(cluster=dask.address) as pool:
            assert pool.submit(subprocess.getoutput, look).result() == "one,its,,classified"
            hiding = pool.with_options(capabilities="no-secrets")
            assert hiding.submit(subprocess.getoutput, look).result() == "one,,,"


def test_the_shell_that_is_sent_holds_nothing_of_the_hosts_environment(monkeypatch):
    class Port:
        has_cluster = True

    monkeypatch.setenv("SECRET", "hunter2")
    with Cancellation() as scope:
        cx = Context(starting_shell(), Port(), scope, None, None, None)
        assert "hunter2" not in repr(placement.departing(cx, SpawnOptions("away"))[0])
        assert "hunter2" in repr(placement.departing(cx, SpawnOptions("service", service=True))[0])


def test_a_missing_directory_fails_only_what_needs_it(shared, tmp_path):
    (gone := tmp_path / "gone").mkdir()
    script = """
        rmdir !{cwd}
        let tries = [
            { $[1 + 1]; () }, { cd /; ls -d /; () }, { exists /; () },
            { ls; () }, { exists a; () }, { glob '*'; () }, { echo x > f; () }, { use m.ral; () },
        ]
        let say = { |block| try { !$block; return fine } { |error| return $error[message] } }
        for !{par $say $tries [timeout: '1m']} { |line| echo $line }
    """
    ran = ralx("--cluster", shared.address, "--capabilities", "workspace", "-c", script, cwd=gone)
    cause = f"the working directory {gone} does not exist on this machine"
    failures = [f"{subject}: {cause}" for subject in ("ls", "a", "*", "f", "use: m.ral")]
    assert ran.stdout.splitlines() == ["fine"] * 3 + failures, ran.stderr


def test_a_failure_names_its_machine_to_people_and_not_to_scripts(shared, tmp_path):
    script = f"""
        let unheard = spawn [{GPU}] {{ touch inside; touch {shared.folder}/outside }}
        let caught = spawn [{GPU}] {{ sh -c 'exit 3' }}
        try {{ await $caught; () }} {{ |error| echo $error[message] }}
        par {{ |n| sh -c "exit $n" }} [4] [{GPU}]
    """
    flags = "--cluster", shared.file, "--wait", "--events=log", "--capabilities=workspace"
    ran = ralx(*flags, "-c", script, cwd=tmp_path, env={"TMPDIR": str(tmp_path)})
    notice = f"[spawn 'unheard' failed (status 1): touch: exited with status 1] (on {ONE})\n"
    assert (ran.status, ran.stdout) == (4, "sh: exited with status 3\n")
    assert notice in ran.stderr and f"item '4': sh: exited with status 4 (on {ONE})\n" in ran.stderr
    assert (tmp_path / "inside").exists() and not (shared.folder / "outside").exists()
    records = [each for each in read_events(tmp_path / "log") if each["kind"] in ("born", "died", "done")]
    assert [each["machine"] for each in records] == [ONE] * 7
    assert notice.strip() in ralx("log", tmp_path / "log").stdout


def test_a_machines_name_is_only_text_and_its_pid_is_not_looked_up():
    name = "a\x1b[2J\nb"
    lost = Outcome("panic", 125, "its machine stopped answering", is_lost=True, machine=name)
    notice = boundary_turn(Delivery(1, "build", lost, [], 0)).notice
    assert notice == "[spawn 'build' was lost: its machine stopped answering] (on a\\x1b[2J\\nb)"
    worker = WorkerInfo(1, "build", 1, None, 0, None, "kept", None, False, True, False, None, machine=name)
    row = plain(job_table([worker], 5, 200)[1:]).split()
    assert row == ["1", "build", "running", "on", "a\\x1b[2J\\nb", "5s"]


def test_ci_names_the_machine(shared, tmp_path):
    (tmp_path / "a.ral").write_text(
        f"let good = spawn [{GPU}] {{ () }}; let bad = spawn [{GPU}] {{ sh -c 'exit 3' }}"
    )
    ran = ralx("--cluster", shared.address, "ci", "--junit=junit.xml", "a.ral", cwd=tmp_path)
    assert ran.status == 1 and f" on {ONE}\n" in ran.stdout
    script, good, bad = ElementTree.parse(tmp_path / "junit.xml").iter("testcase")
    assert script.find("system-err") is None and good.findtext("system-err") == f"[ran on {ONE}]\n"
    assert f"sh: exited with status 3 (on {ONE})" in bad.findtext("failure")


def test_a_cluster_that_cannot_be_reached_is_one_line_and_a_check_needs_none(tmp_path):
    for name in "a.ral", "b.ral":
        (tmp_path / name).write_text("echo ran")
    ran = ralx("ci", "--cluster=missing.json", ".", cwd=tmp_path)
    assert (ran.status, ran.stdout, ran.stderr.count("\n")) == (2, "", 1) and "missing.json" in ran.stderr
    assert ralx("--cluster=missing.json", "--check", "a.ral", cwd=tmp_path) == (0, "", "")
    ran = ralx("--cluster=missing.json", "--lost-after=999ms", "a.ral", cwd=tmp_path)
    assert ran.status == 2 and "at least 1s" in ran.stderr


@pytest.mark.usefixtures("jobs")
def test_a_job_goes_to_its_cluster_again_and_comes_back_to_its_own_environment(shared, tmp_path):
    seen = "sh -c 'echo \"$PLACE,$SECRET\"'"
    code = f"{seen}; let back = spawn [on: `here] {{ {seen} }}; await $back; job-output $back"
    file = str(shared.file)
    started = ralx("--cluster", shared.file.name, "job", "start", "-c", code, cwd=shared.folder, env=HOST)
    assert (started.stdout, ralx("job", "wait", "1").status) == ("1\n", 0), started.stderr
    again = ralx("job", "restart", "1", cwd=tmp_path, env={**HOST, "SECRET": "new"})
    assert f"  on the cluster {file}\n" in again.stderr
    first, back = ralx("job", "log", "-f", again.stdout.strip()).stdout.split()
    assert first in ("one,", "two,") and back == "host,new"
    ralx("job", "start", "--cluster", file, "--label=bad", "false")
    assert "false: exited with status 1 (on " in ralx("job", "wait", "bad").stderr
    rows = json.loads(ralx("job", "list", "--json").stdout)
    assert [bool(row["machine"]) for row in rows] == [row["parent"] is None for row in rows]
    ralx("job", "stop")  # The next server has only the journal.
    assert "false: exited with status 1 (on " in ralx("job", "wait", "bad").stderr


@pytest.mark.usefixtures("jobs")
def test_each_job_start_is_told_that_there_are_no_workers(tmp_path):
    with Dask(tmp_path) as dask:
        for _ in range(2):
            ran = ralx("job", "start", "--cluster", dask.address, "only-there")
            assert ran.stderr.count("no workers yet") == 1 and "not found" not in ran.stderr, ran.stderr
        ralx("job", "stop")
