"""A signal to one of ralx's own processes harms no later task, and does not hang the exit."""

import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from subprocess import PIPE

import psutil
import pytest

import ralx
from ralx_workers import system
from workers.rig import PATIENCE, wait_readable

SIGNALS = ["SIGTERM", "SIGSTOP", "SIGKILL", "SIGINT", "SIGSEGV", "SIGTSTP", "SIGRTMIN"]


def own_processes(session):
    launcher = psutil.Process(session.spawn(os.getppid).result())
    # The launcher forks its next spare before it reports a worker's exit.
    [spare] = launcher.children()
    return {"spare": [spare], "launcher": [launcher], "keeper": [launcher.parent()]}


LEAVES_AN_ORPHAN = partial(subprocess.call, "setsid sleep 600 &", shell=True)


@pytest.mark.parametrize("victims", ["spare", "launcher", "keeper", "keeper launcher spare"])
def test_the_next_task_runs_and_the_session_closes(victims):
    with ralx.Session() as session:
        for name in SIGNALS:
            processes = own_processes(session)
            for victim in victims.split():
                os.kill(processes[victim][0].pid, getattr(signal, name))
            assert session.spawn(LEAVES_AN_ORPHAN).result(30) == 0, name
        processes = own_processes(session)
        for victim in victims.split():
            processes[victim][0].suspend()


def test_a_running_worker_outlives_a_stray_signal_to_its_launcher():
    with ralx.Session() as session:
        launcher = own_processes(session)["launcher"][0]
        running = session.spawn(Path("gate").read_text)
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGUSR1):
            os.killpg(launcher.ppid(), number)
        with open("gate", "w") as gate:
            gate.write("fine")
        assert running.result() == "fine"


def test_a_worker_has_left_its_launchers_group_by_the_time_that_it_is_born(folder, monkeypatch):
    (folder / "slow.py").write_text(
        "import os, time; os.register_at_fork(after_in_child=lambda: time.sleep(0.2))"
    )
    monkeypatch.syspath_prepend(folder)
    with ralx.Session(preload=["slow"]) as session:
        running = session.spawn(signal.pause)
        assert os.getpgid(running.pid) == running.pid


def test_a_signal_that_lands_on_another_thread_still_ends_the_wait_of_the_main_one():
    program = """if True:
        import signal, threading
        from ralx.cli.main import main
        def signal_this_thread():
            open("gate").read()
            signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
        threading.Thread(target=signal_this_thread, daemon=True).start()
        main()
    """
    script = "await !{spawn { sleep 0.2; sh -c ': > gate; exec sleep 600' }}"
    assert subprocess.run([sys.executable, "-c", program, "-c", script], timeout=60).returncode == 143


def test_a_launcher_that_is_stuck_in_an_import_holds_up_no_timeout_and_no_close(folder, monkeypatch):
    (folder / "stuck.py").write_text("import time; time.sleep(600)")
    monkeypatch.syspath_prepend(folder)
    with ralx.Session(preload=["stuck"]) as session:
        assert session.run("spawn { 1 }", timeout=0.3).status == 124


def test_a_launcher_that_is_killed_before_its_first_fork_is_replaced(folder, monkeypatch):
    (folder / "killed_once.py").write_text(
        f"import os\nif os.path.exists(gate := {str(folder / 'gate')!r}):\n"
        "    os.unlink(gate)\n"
        "    import select; select.select([3], [], [])\n"  # Until the request for a worker has arrived.
        "    os.kill(os.getpid(), 9)\n"
    )
    monkeypatch.syspath_prepend(folder)
    with ralx.Session(preload=["killed_once"]) as session:
        assert session.spawn(partial(abs, -1)).result() == 1
    assert not os.path.exists("gate")


def test_no_task_starts_under_a_keeper_that_is_killed_but_not_yet_dead():
    """As its tracer, this process holds the keeper between its SIGKILL and its death."""
    seize, detach, stop_at_exit = 0x4206, 17, 0x40
    program = """if True:
        import os, ralx
        with ralx.Session() as session:
            print(session.spawn(os.getppid).result(), flush=True)
            input()
            print(session.spawn(os.getppid).result(), flush=True)
    """
    with subprocess.Popen([sys.executable, "-c", program], stdin=PIPE, stdout=PIPE, bufsize=0) as host:
        launcher = int(host.stdout.readline())
        keeper = psutil.Process(launcher).ppid()
        try:
            system.call_libc("ptrace", seize, keeper, 0, stop_at_exit)
        except PermissionError:
            pytest.skip("this user cannot trace processes")
        with open(system.open_process(launcher), "rb", 0) as launcher_ended:
            os.kill(keeper, signal.SIGKILL)
            assert os.WIFSTOPPED(os.waitpid(keeper, 0)[1])
            try:
                host.stdin.write(b"\n")
                assert wait_readable(launcher_ended, host.stdout, timeout=PATIENCE)
            finally:
                system.call_libc("ptrace", detach, keeper, 0, 0)
        assert int(host.stdout.readline()) != launcher
    assert host.returncode == 0
