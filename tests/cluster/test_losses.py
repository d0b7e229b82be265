"""D20: whatever part of a cluster fails, its workers are lost once, and only `retries` runs them again."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from cluster.scene import LOST_AFTER, eventually, troubles
from ralx_workers.events import Born, Died, Retrying
from workers.rig import surfacing, wait_gone, wait_stopped

pytestmark = pytest.mark.cluster


def start_two(scene, host):
    host.spawn(scene.counted("once"), "once")
    host.spawn(scene.counted("again"), "again", is_job=True, retries=1, backoff=0)
    host.said("once"), host.said("again")


def check_two(scene, host, why="its machine stopped answering"):
    """Returns the outcome of the one with a retry."""
    deliveries = sorted(host.drain(), key=lambda delivery: delivery.label)
    again, once = deliveries
    assert once.outcome.is_lost and why in once.outcome.message
    values = [item.value for item in once.values]
    assert len(values) >= 3 and values == [*range(len(values))]
    assert [each.outcome.is_lost for each in host.of(Retrying)] == [True] and len(host.of(Died)) == 2
    assert len(scene.starts("once")) == 1
    if again.outcome.kind == "ok":
        values = [item.value for item in again.values]
        assert values == [*range(len(values) - 3), 0, 1, 2] and len(scene.starts("again")) == 2
    for pid in scene.starts("once") + scene.starts("again"):
        wait_gone(pid)
    return again.outcome


@pytest.mark.parametrize(
    ("how", "nanny"),
    [
        *((how, "--no-nanny") for how in ("SIGKILL", "SIGSTOP", "SIGTERM", "retired")),
        *((how, "--nanny") for how in ("SIGKILL", "SIGTERM", "restarted")),
    ],
)
def test_a_dask_worker_that_goes_loses_its_workers_and_dask_runs_none_again(scene, how, nanny):
    first = scene.add_worker("first", nanny)
    start_two(scene, host := scene.host(LOST_AFTER))
    comes_back = nanny == "--nanny" and how != "SIGTERM"
    if not comes_back:
        scene.add_worker("second")
    if how == "retired":
        scene.ask("len(client.retire_workers(names=['first'], close_workers=True))")
    elif how == "restarted":
        scene.ask("bool(client.restart())")
    elif comes_back:
        [pid] = scene.ask("list(client.run(os.getpid).values())")
        os.kill(pid, signal.SIGKILL)
    else:
        first.send_signal(getattr(signal, how))
    outcome = check_two(scene, host)
    assert (outcome.kind, outcome.machine.split("@")[0]) == ("ok", "first" if comes_back else "second")
    if how == "SIGSTOP":
        first.send_signal(signal.SIGCONT)
    elif not comes_back:
        first.wait(10)  # Left to itself, Dask would wait 30 s for our tasks.
    assert host.run(surfacing(result=1)) == 1 and len(host.of(Born)) == 4


def test_a_killed_dask_client_is_replaced(scene):
    scene.add_worker("first")
    start_two(scene, host := scene.host(LOST_AFTER))
    os.kill(host.supervisor._collector.cluster_backend(host.cluster)._dask._client.pid, signal.SIGKILL)
    assert check_two(scene, host, "Dask client has died").kind == "ok"


@pytest.mark.parametrize("how", ["SIGKILL", "SIGSTOP"])
def test_a_scheduler_that_goes_leaves_no_process_and_no_wait(scene, how):
    scene.add_worker("first")
    start_two(scene, host := scene.host(LOST_AFTER))
    scene.scheduler.send_signal(getattr(signal, how))
    assert "cannot reach the scheduler" in check_two(scene, host, "").message


HOST = """
import sys, time
from cluster.scene import *
from ralx_workers.limits import Limits
host = Host(cluster=Cluster(sys.argv[1], ralx.__version__, ["workers.rig"], float(sys.argv[2])), grace=0.2)
def stubborn(port, scope):
    print("up")
    time.sleep(100)
handle = host.spawn(stubborn, limits=Limits(float(sys.argv[3])))
host.said("task")
print(host.born("task").pid, flush=True)
outcome = host.join(handle).outcome
print(outcome.is_lost, outcome.status == 124, host.run(lambda *_: "goes on"))
"""


def test_a_host_that_is_killed_or_stopped_leaves_no_process_and_its_ceiling_holds(scene):
    scene.add_worker("first", threads=3)
    killed, stopped, with_ceiling = hosts = [
        subprocess.Popen(
            [sys.executable, "-c", HOST, scene.address, str(lost_after), str(ceiling)],
            env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])},
            stdout=subprocess.PIPE,
            text=True,
        )
        for lost_after, ceiling in [(600, 600), (LOST_AFTER, 600), (600, 3)]
    ]
    try:
        pids = []
        for host in reversed(hosts):
            pids.append(int(host.stdout.readline()))
            host.send_signal(signal.SIGSTOP)
            wait_stopped(host.pid)
        killed.kill()
        for pid in pids:
            wait_gone(pid)
        for host in (stopped, with_ceiling):
            host.send_signal(signal.SIGCONT)
        assert stopped.stdout.read() == "True False goes on\n"
        assert with_ceiling.stdout.read() == "False True goes on\n"
    finally:
        for host in hosts:
            host.kill()
            host.communicate()
    eventually(lambda: not psutil.Process(scene.workers["first"].pid).children())


def test_a_task_that_dask_steals_or_runs_twice_starts_one_process(scene):
    scene.add_worker("first", threads=1)
    host, gate = scene.host(), scene.gate()
    host.spawn(scene.counted("running", gate), "running")
    waiting = host.spawn(scene.counted("stolen", other := scene.gate("other")), "stolen", waits=False)
    other.open()
    scene.add_worker("second", threads=1)
    assert host.join(waiting).outcome.machine.startswith("second@")
    # The scheduler takes the running task from its Dask worker, and gives it to the other.
    scene.ask(
        """client.run_on_scheduler(lambda dask_scheduler: [
            (setattr(task, "worker_restrictions", {dask_scheduler.aliases["second"]}),
             dask_scheduler.transitions({task.key: "released"}, "test")) and None
            for task in list(dask_scheduler.tasks.values()) if task.key[0] == "running"])"""
    )
    executed = "sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())"
    eventually(lambda: scene.ask(executed) == 2)  # The stolen one, and the second run, which was denied.
    gate.open()
    assert [delivery.outcome.kind for delivery in host.drain()] == ["ok"]
    assert len(scene.starts("running")) == len(scene.starts("stolen")) == 1


def test_work_waits_with_a_word_while_the_only_machine_is_silent(scene):
    first = scene.add_worker("first")
    host = scene.host(LOST_AFTER)
    first.send_signal(signal.SIGSTOP)
    handle = host.spawn(surfacing(result=1), waits=False)
    assert troubles(host) == ["no worker of the cluster answers; waiting for one"]
    scene.add_worker("second")
    assert host.join(handle).value() == 1
