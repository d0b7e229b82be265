"""Machines that lack something, by real namespaces and seccomp filters: what runs, and what is said."""

import os
import signal
import subprocess
import sys

import pytest

from harness import RALX, Ran
from ralx.cli.doctor_trial import try_ralx
from ralx_workers.system.libc import SYS_MEMFD_CREATE, SYS_PIDFD_OPEN, SYS_PIDFD_SEND_SIGNAL

UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]
NEW_PIDS = ["--pid", "--fork", "--kill-child"]


def hiding(path):
    return [*UNSHARE, "sh", "-c", f'mount -t tmpfs none {path} && exec "$@"', "sh"]


def refusing(number, *only):
    code = f"""if True:
        import errno, os, sys
        from ralx_workers.sandbox.linux import seccomp, syscalls
        syscalls._NUMBERS["it"] = {number if isinstance(number, tuple) else (number, number)}
        seccomp.call_libc("prctl", 38, 1, 0, 0, 0)
        seccomp.install(seccomp.assemble([seccomp.Rule("it", errno.ENOSYS, *{only})]))
        os.execv(sys.argv[1], sys.argv[1:])
    """
    return [sys.executable, "-c", code]


# How to get there, the doctor's row, and the cause that every refusal names.
MACHINES = {
    "no-pidfd": (refusing(SYS_PIDFD_OPEN), "pidfd", "pidfd_open is refused"),
    "no-memfd": (refusing(SYS_MEMFD_CREATE), "memfd", "memfd_create is refused"),
    "no-children": (hiding("/proc/$$/task"), "/proc's `children` files", "CONFIG_PROC_CHILDREN"),
    "no-proc": (hiding("/proc"), "/proc of this pid namespace", "/proc is not mounted"),
    "foreign-proc": ([*UNSHARE, *NEW_PIDS], "/proc of this pid namespace", "another pid namespace"),
}


def run_on(way, *argv, cwd=None):
    if way[0] == "unshare" and subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make namespaces")
    done = subprocess.run([*way, *argv], cwd=cwd, input="", capture_output=True, text=True)
    assert "Traceback" not in done.stderr and "internal error" not in done.stderr, done.stderr
    return Ran(done.returncode, done.stdout, done.stderr)


def verdicts(report):
    rows = (line.partition("  ") for line in report.stdout.partition("\n\n")[2].splitlines())
    return {subject: verdict.strip() for subject, _, verdict in rows}


@pytest.mark.parametrize("machine", MACHINES)
def test_the_doctor_names_what_is_missing(machine):
    way, subject, cause = MACHINES[machine]
    report = run_on(way, RALX, "doctor")
    rows = verdicts(report)
    assert report.status == 1 and cause in rows[subject]
    assert [name for name in list(rows)[:4] if rows[name].startswith("NO: ")] == [subject]
    if machine != "no-children":  # Those are hidden from the first process alone.
        assert cause in rows["run a command" if machine == "no-pidfd" else "spawn a worker"]
        assert rows["kill a worker's tree"] == "not tried"


@pytest.mark.parametrize("machine", MACHINES)
def test_a_spawn_is_refused_and_a_command_runs_if_it_can_be_waited_for(machine, tmp_path):
    way, _, cause = MACHINES[machine]
    ran = run_on(way, RALX, "--wait", "-c", "touch command; spawn { touch worker }", cwd=tmp_path)
    assert cause in ran.stderr.splitlines()[0] and ran.stderr.count(cause) == 1
    assert (ran.status, os.listdir(tmp_path)) == ((126, []) if machine == "no-pidfd" else (1, ["command"]))


def test_where_no_process_may_adopt_orphans_a_command_and_a_spawn_say_so():
    prctl, set_child_subreaper = (157, 167), 36
    acts = ["/bin/true", "spawn { 1 }"]
    script = "\n".join(f"try {{ {act}; return () }} {{ |why| echo $why[message] }}" for act in acts)
    ran = run_on(refusing(prctl, 0, (set_child_subreaper,)), RALX, "-c", script)
    assert ["PR_SET_CHILD_SUBREAPER is refused" in line for line in ran.stdout.splitlines()] == [True] * 2


def test_where_no_pidfd_may_be_signalled_workers_are_swept_and_commands_asked_to_stop(tmp_path):
    script = """
        mkfifo gate
        let other = spawn { cat gate }
        await !{spawn { sh -c 'sleep 600 &' }}
        spawn { sh -c 'echo > gate' }
        await $other
        sh -c 'trap "echo asked; exit" TERM; kill $PPID; while :; do :; done'
    """
    ran = run_on(refusing(SYS_PIDFD_SEND_SIGNAL), RALX, "-c", script, cwd=tmp_path)
    assert (ran.status, ran.stdout) == (128 + signal.SIGTERM, "asked\n")


def test_python_ci_and_mcp_refuse_with_the_same_cause(tmp_path):
    way, _, cause = MACHINES["foreign-proc"]
    (tmp_path / "job.ral").write_text("touch ran")
    ran = run_on(way, RALX, "ci", "job.ral", cwd=tmp_path)
    assert ran.status == 1 and cause in ran.stdout + ran.stderr and not (tmp_path / "ran").exists()
    code = "import ralx\ntry: ralx.Executor().submit(abs, 1).result()\nexcept RuntimeError as why: print(why)"
    assert cause in run_on(way, sys.executable, "-c", code).stdout
    way, _, cause = MACHINES["no-pidfd"]
    ran = run_on(way, RALX, "mcp")
    assert ran.status == 1 and cause in ran.stderr and ran.stderr.count("\n") == 1


def test_without_proc_a_grant_does_not_make_files_seem_absent(tmp_path):
    way, _, cause = MACHINES["no-proc"]
    acts = ["glob '*'", "exists .", "echo x > f", "/bin/true"]
    script = "\n".join(f"try {{ {act}; return () }} {{ |why| echo $why[message] }}" for act in acts)
    ran = run_on(way, RALX, "--capabilities", "workspace", "-c", script, cwd=tmp_path)
    assert [cause in line for line in ran.stdout.splitlines()] == [True] * len(acts), ran


def test_no_pid_is_taken_from_a_foreign_proc():
    """In the outer namespace, 1 has the child 2. In the inner one, 2 is a bystander."""
    code = """if True:
        import subprocess
        from ralx_workers import system
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
            print(bystander.pid, open("/proc/1/task/1/children").read().split())
            print(list(system.walk_trees([1])), system.sweep(1))
        print(bystander.returncode)
    """
    way = [*UNSHARE, *NEW_PIDS, "--mount-proc", "unshare", *NEW_PIDS]
    assert run_on(way, sys.executable, "-c", code).stdout == "2 ['2']\n[1] set()\n0\n"


def test_a_command_can_be_stopped_without_proc():
    ran = run_on(MACHINES["no-proc"][0], RALX, "-c", "sh -c 'kill $PPID; exec sleep 600'")
    assert ran.status == 128 + signal.SIGTERM


def test_all_is_well_as_the_first_process_of_a_container():
    report = run_on([*UNSHARE, *NEW_PIDS, "--mount-proc"], RALX, "doctor")
    assert list(verdicts(report).values()) == ["present"] * 4 + ["works"] * 3


def customise(monkeypatch, folder, code):
    """Have every Python that the trial starts run this first."""
    (folder / "sitecustomize.py").write_text(code)
    monkeypatch.syspath_prepend(folder)


def test_the_trial_notices_commands_that_outlive_their_worker(monkeypatch, tmp_path):
    customise(monkeypatch, tmp_path, "from ralx_workers import system; system.sweep = lambda *_: set()")
    assert try_ralx() == (2, "its commands outlived it")


def test_the_trial_gives_up_on_a_ralx_that_hangs(monkeypatch, tmp_path):
    customise(monkeypatch, tmp_path, "import signal; signal.pause()")
    assert try_ralx(patience=0.1) == (0, "it had not finished after 0.1 seconds")
