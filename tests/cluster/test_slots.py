"""D20: a cluster's slots and resources, as workers wait and as machines and hosts come and go."""

import subprocess
import sys
import time
from functools import partial

import psutil
import pytest

import ralx
from cluster.scene import eventually, troubles
from ralx_workers import Cluster, SpawnOptions, Team
from ralx_workers.events import Born
from workers.rig import Gate, Host, idle, say, surfacing

pytestmark = pytest.mark.cluster


def tree(log, depth):
    """It writes + whenever it begins to work, and - whenever it is about to wait or end."""

    def note(sign):
        with open(log, "a") as file:
            file.write(sign)

    def task(port, scope):
        note("+")
        time.sleep(0.01)
        leaves = 0 if depth else 1
        for handle in [
            port.spawn(tree(log, depth - 1), SpawnOptions("inner")) for _ in range(3 if depth else 0)
        ]:
            note("-")
            leaves += port.join([handle], scope)[1].value()
            note("+")
            time.sleep(0.01)
        note("-")
        return leaves

    return task


def most_at_once(log):
    signs = log.read_text()
    return max(2 * signs[:end].count("+") - end for end in range(len(signs)))


def test_nested_waits_keep_to_the_slots_and_two_hosts_share_them_and_leave_nothing(scene):
    dask_worker = psutil.Process(scene.add_worker("first", threads=1).pid)
    state = """[
        client.run_on_scheduler(lambda dask_scheduler: [
            len(dask_scheduler.tasks), len(dask_scheduler.handlers), len(dask_scheduler.plugins),
            len(dask_scheduler.clients), [op for op in dask_scheduler._comms.values() if "ralx" in str(op)],
            psutil.Process().num_fds() - len(dask_scheduler._comms) - dask_scheduler.rpc.open]),
        *client.run(lambda dask_worker: [
            len(dask_worker.state.tasks), psutil.Process().num_fds() - dask_worker.rpc.open,
            [each.name for each in threading.enumerate() if "ralx" in each.name],
            sum("Dask-Default" in each.name for each in threading.enumerate()) <= 1]).values()]"""
    before = scene.ask(state)  # It leaves out the connections that Dask pools.
    log = scene.folder / "signs"
    hosts = [scene.host(), scene.host()]
    handles = [host.spawn(tree(str(log), 2), waits=False) for host in hosts]
    assert [host.join(handle).value() for host, handle in zip(hosts, handles, strict=True)] == [9, 9]
    assert most_at_once(log) == 1
    for host in hosts:  # Each leaves with work under way, at every stage.
        for _ in range(5):
            host.spawn(idle, waits=False)
        host.close()
    hasty = scene.host()
    hasty.spawn(idle, waits=False)
    hasty.close()
    eventually(lambda: not dask_worker.children())
    seen = []
    try:
        eventually(lambda: seen.append(scene.ask(state)) or seen[-1] == before)
    finally:
        assert seen[-1] == before
    for name in ("scheduler", "first"):
        assert "Traceback" not in scene.log(name) and "Compute Failed" not in scene.log(name)


def test_a_worker_that_has_waited_keeps_no_other_from_an_idle_machine(scene):
    for name in ("first", "second"):
        scene.add_worker(name, threads=1, waits=False)
    scene.wait_for("first", "second")
    host = scene.host()

    def resumed(port, scope):
        port.join([port.spawn(lambda *_: time.sleep(0.1), SpawnOptions("inner"))], scope)
        say("resumed")
        idle(port, scope)

    host.spawn(resumed)
    host.said("task")
    for _ in range(6):
        assert host.join(host.spawn(surfacing(), "next")).outcome.machine != host.born("task").machine


def test_a_child_that_needs_what_its_waiting_parent_holds_is_explained_and_goes_elsewhere(scene):
    scene.add_worker("first", "--resources=GPU=1")
    host = scene.host()

    def parent(port, scope):
        options = SpawnOptions("child", resources={"GPU": 1})
        return [port.join([port.spawn(surfacing(), options)], scope)[1].outcome.machine for _ in range(4)]

    handle = host.spawn(parent, "parent", resources={"GPU": 1})
    assert troubles(host) == [
        "'parent' holds the resources that 'child' needs (GPU: 1) while it waits for others; "
        "waiting for a machine with more"
    ]
    scene.add_worker("second", "--resources=GPU=1")
    assert [machine.split("@")[0] for machine in host.join(handle).value()] == ["second"] * 4


def test_a_team_follows_the_cluster_from_nothing_as_it_grows_and_shrinks(scene):
    host, gate, team = scene.host(), scene.gate(), Team.new(1, fail_fast=False, follows_cluster=True)
    ledger = host.supervisor._collector.ledger

    def asked():
        return sum(record.state in ("starting", "running") for record in [*ledger.live.values()])

    handles = [host.spawn(surfacing(gate=gate), waits=False, is_job=True, team=team) for _ in range(80)]
    assert troubles(host) == ["the cluster has no workers yet; waiting for one"]
    narrowest = asked()
    scene.add_worker("first", threads=1)
    host.until(lambda: len(host.of(Born)) == 1)
    second = scene.add_worker("second", threads=3)
    host.until(lambda: len(host.of(Born)) == 4)
    assert asked() == narrowest + 8
    second.kill()
    lost = []
    while len(lost) < 3:
        lost += host.boundary(30)
    # It takes no place away, but gives none out until it is narrow enough.
    eventually(lambda: ledger.teams.find(None, team).size == narrowest + 2)
    for record in [record for record in [*ledger.live.values()] if record.state == "starting"][-8:]:
        host.port.cancel(handle := next(each for each in handles if each.id == record.id))
        host.join(handle)
    assert asked() == narrowest + 2
    gate.open()
    outcomes = [host.join(handle).outcome for handle in handles]
    assert sorted(outcome.is_lost for outcome in outcomes) == [False] * 77 + [True] * 3


ADAPTIVE = """
import sys, distributed
with distributed.LocalCluster(
    n_workers=0, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, local_directory=sys.argv[1],
    scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
) as cluster:
    cluster.adapt(minimum=0, maximum=2, interval="100ms", wait_count=2)
    print(cluster.scheduler_address, flush=True)
    for _ in sys.stdin:
        print(len(cluster.scheduler.workers), flush=True)
"""


def test_an_adaptive_cluster_grows_from_nothing_and_keeps_the_machine_of_a_waiting_worker(tmp_path):
    command = [sys.executable, "-c", ADAPTIVE, str(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as dask:

        def size():
            print(file=dask.stdin, flush=True)
            return int(dask.stdout.readline())

        host = Host(cluster=Cluster(dask.stdout.readline().strip(), ralx.__version__, ["workers.rig"]))
        try:
            gate = Gate(tmp_path / "gate")
            here = host.spawn(surfacing(gate=gate, result=7), "here", is_local=True)
            waiter = host.spawn(lambda port, scope: (say("up"), port.join([here], scope)[1].value())[1])
            host.said("task")
            assert host.boundary(1.5) == [] and size() == 1  # Dask has had many chances to retire it.
            gate.open()
            assert host.join(waiter).value() == 7
            eventually(lambda: size() == 0)
            assert host.run(surfacing(result=8)) == 8
        finally:
            host.close()


def test_a_worker_can_cancel_those_that_have_taken_the_only_slot(scene):
    def race(port, scope, contenders):
        tasks = lambda port, scope: time.sleep(0.3), idle, idle
        runners = [port.spawn(task, SpawnOptions("runner")) for task in tasks]
        winner = port.join(runners[:contenders], scope)[0]
        for runner in runners:
            port.cancel(runner)
        return winner

    scene.add_worker("first", threads=1)
    host = scene.host()
    for contenders in (3, 1):
        assert host.join(host.spawn(partial(race, contenders=contenders))).value() == 0
