"""The cap on live workers, and the freeing of results that nothing can reach."""

import gc
import os
import signal
import threading

import pytest

from ralx_workers.cancellation import Cancellation, Cancelled, Cause
from ralx_workers.events import Born, Died
from ralx_workers.options import SpawnOptions, Team
from ralx_workers.port import Refused
from workers.rig import forged, idle, say, summary, surfacing

pytestmark = pytest.mark.contract
spawn_waits = pytest.mark.local_only(
    "a spawn to a cluster returns at once, and its worker waits for the seat"
)


def par(tasks):
    def task(port, scope):
        handles = [port.spawn(each, SpawnOptions(label, held=True), scope) for label, each in tasks]
        return [port.join([handle], scope)[1].value() for handle in handles]

    return task


def most_at_once(host, label):
    ids = {born.worker.id for born in host.of(Born) if born.worker.label == label}
    live = most = 0
    for event in host.of(Born | Died):
        live += (event.worker.id in ids) * (1 if isinstance(event, Born) else -1)
        most = max(most, live)
    return most


def test_a_bare_spawn_past_the_cap_is_refused_by_name(make_host):
    host = make_host(max_workers=1)
    first = host.spawn(idle)
    with pytest.raises(Refused, match="--max-workers 1"):
        host.spawn(idle)
    host.port.cancel(first)
    host.join(first)
    assert (
        "--max-workers 1"
        in host.join(host.spawn(lambda port, _: port.spawn(idle, SpawnOptions("x")))).outcome.message
    )


@pytest.mark.parametrize("cap", [1, 2, 3])
def test_nested_par_keeps_within_the_cap_and_does_not_deadlock(make_host, cap):
    host = make_host(max_workers=cap)
    rows = [("row", par([("leaf", surfacing(result=(i, j))) for j in range(4)])) for i in range(4)]
    assert par(rows)(host.port, Cancellation()) == [[(i, j) for j in range(4)] for i in range(4)]
    assert 1 <= most_at_once(host, "leaf") <= cap
    assert host.boundary(None) == []


@spawn_waits
def test_a_spawner_that_gave_up_its_seat_runs_again_only_when_it_has_one(make_host, gate):
    host = make_host(max_workers=1)

    def task(port, scope):
        inner = port.spawn(surfacing(gate=gate), SpawnOptions("inner", held=True))
        return port.info(inner).outcome is not None

    outer = host.spawn(task)
    host.said("inner")
    gate.open()
    assert host.join(outer).value() is True


@spawn_waits
@pytest.mark.parametrize("stop", ["cancel", "kill"])
def test_a_spawner_can_be_stopped_while_it_waits_for_its_seat(make_host, gate, stop):
    host = make_host(max_workers=1)

    def task(port, scope):
        port.spawn(surfacing("card", gate=gate), SpawnOptions("inner", held=True), scope)
        scope.check()

    outer = host.spawn(task)
    host.said("inner")
    host.port.cancel(outer) if stop == "cancel" else os.kill(host.born("task").pid, signal.SIGKILL)
    assert host.join(outer).outcome.status == (143 if stop == "cancel" else 137)
    gate.open()
    assert summary(host.drain()) == [("inner", ["card"])]
    assert host.run(lambda port, scope: "a free seat") == "a free seat"


@spawn_waits
def test_the_wait_for_a_seat_can_be_cancelled_and_then_nothing_starts(make_host, gate):
    host = make_host(max_workers=2)

    def queue_up(port, team):
        scope = Cancellation()
        threading.Timer(0.05, scope.cancel, [Cause.INTERRUPTED]).start()
        try:
            port.spawn(idle, SpawnOptions("never", held=True, team=team), scope)
        except Cancelled as cancelled:
            return cancelled.cause
        return None

    def task(port, scope):
        port.spawn(surfacing(gate=gate), SpawnOptions("blocker", held=True, team=(team := Team.new(1))))
        say(queue_up(port, team).message)
        gate.wait()

    host.spawn(task)
    assert host.said("task") == ["interrupted"]
    assert queue_up(host.port, None) is Cause.INTERRUPTED
    gate.open()
    host.drain()
    assert [born.worker.label for born in host.of(Born)] == ["task", "blocker"]


@spawn_waits
def test_d16_closing_refuses_a_spawn_that_waits_for_a_seat(make_host):
    host = make_host(max_workers=1)
    host.spawn(idle)
    threading.Timer(0.05, host.close).start()
    with pytest.raises(Refused, match="closed"):
        host.spawn(idle, held=True)


def known(host, id):
    try:
        host.port.poll(forged(id))
    except Refused:
        return False
    return True


def test_a_result_goes_once_it_is_delivered_and_its_last_handle_has_gone(host):
    handle, unwanted = host.spawn(surfacing(), "kept"), host.spawn(surfacing(), "unwanted").id
    host.died("kept"), host.died("unwanted")
    assert known(host, unwanted)
    host.drain()
    assert known(host, id := handle.id) and not known(host, unwanted)
    del handle
    assert not known(host, id)


def test_a_batch_that_waits_in_the_inbox_keeps_no_result_that_nothing_can_reach(host):
    def task(port, scope):
        port.surface("card")
        say("output")
        return port.spawn(surfacing(), SpawnOptions("inner", held=True))

    id = host.spawn(task).id
    host.died("task"), host.died("inner")
    record = host.supervisor._collector.ledger.references.records[id]
    assert (record.output, record.value, record.value_handles) == ({}, b"", [])
    assert sorted(summary(host.drain())) == [("inner", []), ("task", ["card"])]


def test_a_handle_keeps_its_result_from_inside_a_task_or_another_result(host, gate):
    def passing_on(handle):
        return lambda port, scope: (gate.wait(), handle)[1]

    first = host.spawn(surfacing(result="kept"))
    host.join(first)
    id, second = first.id, host.spawn(passing_on(first))
    del first
    assert known(host, id)
    gate.open()
    host.drain()
    assert host.join(host.join(second).value()).value() == "kept"
    del second
    host.look()
    assert not known(host, id)


def test_a_long_lived_worker_lets_results_go_too(host):
    def task(port, scope):
        for _ in range(3):
            port.join([port.spawn(surfacing(), SpawnOptions("inner", held=True))], scope)
        say("done")
        idle(port, scope)

    outer = host.spawn(task)
    host.said("task")
    assert not known(host, outer.id + 1)


def test_the_host_stays_flat_over_many_spawns(host):
    def rounds(count):
        for _ in range(count):
            host.spawn(surfacing("unawaited"))
            host.run(par([("inner", surfacing("card", result=bytes(1000)))]))
            host.drain()
            host.events.clear()
            host.shown.clear()
        host.look()
        gc.collect()
        return len(gc.get_objects()), len(os.listdir("/proc/self/fd")), threading.active_count()

    objects, *resources = rounds(5)
    later_objects, *later_resources = rounds(50)
    assert later_resources == resources
    assert later_objects - objects < 50, "150 more workers must leave far less than one object each"
    ledger = host.supervisor._collector.ledger
    assert not ledger.references.records and len(ledger.references._free_slots) < 10
    assert len(ledger.reaper._heap) < 70
