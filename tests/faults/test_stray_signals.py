"""A signal to one of ralx's own processes harms no later task, and does not hang the exit."""

import os
import signal
import subprocess
from functools import partial
from pathlib import Path

import psutil
import pytest

import ralx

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
