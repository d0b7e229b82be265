"""D11, D12, D16: cancellation, the ceiling, the kill of a tree, and closing."""

import os
import signal
import subprocess
import sys

import pytest

from leaks import alive
from ralx_workers.cancellation import Cancelled, Cause
from ralx_workers.events import Dropped
from ralx_workers.options import SpawnOptions
from ralx_workers.port import Refused
from ralx_workers.results import Outcome, TaskFailed
from workers.rig import PATIENCE, idle, say, summary, surfacing, wait_readable, wait_stopped

pytestmark = pytest.mark.contract

TIMED_OUT = Outcome("err", 124, "timed out", Cause.TIMED_OUT, stopped=Cause.TIMED_OUT)
CANCELLED = Outcome("err", 143, "cancelled", Cause.CANCELLED, stopped=Cause.CANCELLED)


def guarded(cleanup):
    def task(port, scope):
        port.surface("started")
        say("ready")
        try:
            idle(port, scope)
        finally:
            with scope.child(shielded=True) as shielded:
                cleanup(port, shielded)

    return task


def test_d11_the_ceiling_is_an_hour_and_cleanups_run(host):
    def cleanup(port, scope):
        port.join([port.spawn(surfacing("cleaned"), SpawnOptions("cleanup", held=True), scope)], scope)

    handle = host.spawn(guarded(cleanup))
    host.said("task")
    host.skip(3500)
    assert host.boundary(0.05) == []
    host.skip(100)
    [delivery] = host.drain()
    assert (delivery.outcome, summary([delivery])) == (
        host.placed(TIMED_OUT),
        [("task", ["started", "cleaned"])],
    )
    assert 3600 <= delivery.elapsed < 3700
    assert not host.port.info(handle).cancelled


def test_d11_a_short_ceiling_needs_no_call_to_fire(make_host):
    host = make_host(ceiling=0.05)
    host.spawn(idle)
    assert host.died("task") == host.placed(TIMED_OUT)


def test_d11_a_value_returned_after_the_ceiling_is_still_a_timeout(host):
    handle = host.spawn(lambda port, scope: wait_readable(scope.fileno()))
    host.skip(3600)
    assert host.join(handle).outcome == host.placed(TIMED_OUT)


@pytest.mark.parametrize("how", ["spinning", "ignoring SIGTERM", "stopping again and again"])
def test_d11_a_worker_that_will_not_stop_is_killed_after_the_grace(make_host, how):
    def task(port, scope):
        if how == "ignoring SIGTERM":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        say(subprocess.Popen(["sh", "-c", "trap '' TERM; sleep 999"]).pid)
        while how == "stopping again and again":
            os.kill(os.getpid(), signal.SIGSTOP)
        sum(range(10**15))

    host = make_host(grace=0.1)
    handle = host.spawn(task)
    [command] = host.said("task")
    host.skip(3600)
    assert host.join(handle).outcome == host.placed(TIMED_OUT)
    assert not alive(int(command))


def test_d11_a_stopped_worker_is_resumed_for_its_cleanups(host):
    handle = host.spawn(guarded(lambda port, scope: port.surface("cleaned")))
    host.said("task")
    os.kill(pid := host.born("task").pid, signal.SIGSTOP)
    wait_stopped(pid)
    host.port.cancel(handle)
    assert summary(host.drain()) == [("task", ["started", "cleaned"])]


@pytest.mark.parametrize("ending", ["return", "crash"])
def test_d11_no_command_outlives_its_worker_but_other_trees_do(host, ending):
    def leave_behind(then):
        def task(port, scope):
            subprocess.run(["sh", "-c", "setsid sleep 999 & echo $!; sleep 999 & kill -STOP $!; echo $!"])
            then(port, scope)

        return task

    host.spawn(leave_behind(idle), "bystander")
    others = host.said("bystander", 2)
    report = host.join(host.spawn(leave_behind(lambda *_: ending == "crash" and os.abort())))
    assert report.outcome.kind == ("ok" if ending == "return" else "panic")
    assert [os.path.exists(f"/proc/{int(pid)}") for pid in report.stdout.split()] == [False, False]
    assert [alive(int(pid)) for pid in others] == [True, True]


def test_d11_a_tree_that_keeps_forking_is_killed(host, tmp_path):
    hopper = """if True:
        import os, time
        for hop in range(2000):
            if hop == 20:
                os.write(1, b"going")
            if os.fork():
                time.sleep(20 * (hop % 20 == 0))
                break
            os.setsid()
    """
    os.mkfifo(witness := tmp_path / "witness")
    reader = os.open(witness, os.O_RDONLY | os.O_NONBLOCK)

    def task(port, scope):
        with open(witness, "wb") as held:
            tree = subprocess.Popen([sys.executable, "-Sc", hopper], stdout=subprocess.PIPE, stderr=held)
        return tree.stdout.read(5)

    try:
        assert host.run(task) == b"going"
        assert os.read(reader, 1) == b"", "EOF means that no member of the tree is left to hold the pipe"
    finally:
        os.close(reader)


def test_d12_a_cancelled_worker_delivers_once_with_its_cause(host):
    handle = host.spawn(guarded(lambda port, scope: port.surface("cleaned")))
    assert not host.port.info(handle).cancelled
    assert host.run(lambda port, scope: (port.cancel(handle), port.info(handle).cancelled)[1])
    assert host.port.info(handle).cancelled
    [delivery] = host.drain()
    assert (delivery.outcome, summary([delivery])) == (
        host.placed(CANCELLED),
        [("task", ["started", "cleaned"])],
    )


def test_d12_cancelling_an_awaiter_ends_its_wait_and_not_its_target(host):
    target = host.spawn(idle, "target")
    awaiter = host.spawn(lambda port, scope: (say("waiting"), port.join([target], scope)), "awaiter")
    host.said("awaiter")
    host.port.cancel(awaiter)
    assert host.join(awaiter).outcome == host.placed(CANCELLED)
    assert host.port.poll(target).outcome is None


def test_d12_cancelling_a_settled_worker_changes_nothing(host):
    handle = host.spawn(surfacing(result=1))
    host.died("task")
    host.port.cancel(handle)
    assert not host.port.info(handle).cancelled
    assert host.join(handle).value() == 1


def test_d12_a_cleanup_that_fails_is_reported_as_itself(host):
    def cleanup(port, scope):
        raise TaskFailed(9, "could not unmount")

    host.port.cancel(handle := host.spawn(guarded(cleanup)))
    assert host.join(handle).outcome == host.placed(
        Outcome("err", 9, "could not unmount", stopped=Cause.CANCELLED)
    )


def test_d12_d16_closing_does_not_cut_short_the_cleanups_of_a_cancelled_worker(host):
    def cleanup(port, scope):
        say("cleaning")
        while True:
            try:
                port.join([port.spawn(surfacing(), SpawnOptions("probe", held=True))], scope)
            except Refused:
                return port.surface(wait_readable(scope.fileno(), timeout=0.05))

    host.port.cancel(host.spawn(guarded(cleanup)))
    host.said("task", 2)
    deliveries = []
    host.supervisor.close(deliveries.append)
    assert (deliveries[-1].outcome, summary(deliveries)[-1]) == (
        host.placed(CANCELLED),
        ("task", ["started", False]),
    )


def test_d16_close_refuses_cancels_settles_and_delivers(host):
    def cleanup(port, scope):
        try:
            port.spawn(idle, SpawnOptions("late"))
        except Refused as refusal:
            port.surface("closed" in str(refusal))

    held = host.spawn(surfacing("held", result=1), "held", held=True)
    host.died("held")
    host.spawn(guarded(cleanup))
    deliveries = []
    host.supervisor.close(deliveries.append)
    assert summary(deliveries) == [("held", ["held"]), ("task", ["started", True])]
    assert deliveries[1].outcome == host.placed(
        Outcome("err", 143, "terminated", Cause.TERMINATED, stopped=Cause.TERMINATED)
    )
    host.supervisor.close(pytest.fail)
    assert host.join(held).value() == 1
    with pytest.raises(Refused, match="closed"):
        host.spawn(idle)
    with pytest.raises(Refused, match="closed"):
        host.port.notify(1)
    assert host.of(Dropped) == host.shown == host.boundary(PATIENCE) == []


def test_d16_without_a_receiver_batches_are_reported_dropped(host):
    host.port.notify("unheard")
    handle = host.spawn(idle)
    host.close()
    assert host.of(Dropped) == [(None, "closed"), (handle.id, "closed")]
    assert not os.path.exists(f"/proc/{host.born('task').pid}")


def test_d16_what_a_failing_receiver_did_not_take_is_reported_dropped(host):
    def receive(delivery):
        raise BrokenPipeError

    handles = [host.spawn(idle) for _ in range(2)]
    with pytest.raises(BrokenPipeError):
        host.supervisor.close(receive)
    assert sorted(host.of(Dropped)) == [(handle.id, "closed") for handle in handles]


def test_d16_an_interrupted_close_skips_the_grace(host):
    def interrupt(number, frame):
        raise Cancelled(Cause.INTERRUPTED)

    tests = os.getpid()
    handle = host.spawn(guarded(lambda port, scope: (os.kill(tests, signal.SIGUSR1), signal.sigwait([]))))
    previous = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises(Cancelled):
            host.supervisor.close(pytest.fail)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert host.of(Dropped) == [(handle.id, "closed")]
    assert host.join(handle).outcome.cause is Cause.TERMINATED


def test_d16_a_supervisor_closed_before_its_first_spawn_stays_closed(host):
    host.close()
    with pytest.raises(Refused, match="closed"):
        host.spawn(idle)
