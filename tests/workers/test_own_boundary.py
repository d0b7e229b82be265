"""A worker with a boundary of its own (D8), and what passes up however it ends (D9)."""

import os
import random
import signal

import pytest

from ralx_workers.cancellation import Cancellation, Cancelled, Cause
from ralx_workers.events import Born, Dropped
from ralx_workers.options import SpawnOptions
from ralx_workers.port import Refused
from ralx_workers.results import FinalMessage
from ralx_workers.sandbox.policy import Layer
from ralx_workers.wire.pickling import pack_grant
from workers.rig import forged, idle, say, summary, surfacing, take_all

pytestmark = pytest.mark.contract


def keeper(host, task, label="keeper", **options):
    return host.spawn(lambda port, scope: task(port, port.boundary(), scope), label, **options)


def keeping(host, task, label="keeper"):
    return keeper(host, task, label, own_boundary=True)


def test_descendants_report_to_it_in_order_and_their_values_join_its_batch(host, gate):
    def child(port, scope):
        port.notify("up")
        port.surface("child")
        port.spawn(surfacing("grandchild", gate=gate), SpawnOptions("grandchild"))

    def task(port, boundary, scope):
        port.surface("own")
        port.spawn(child, SpawnOptions("child"))
        taken = []
        while len(taken) < 2:
            assert boundary.wait(None, scope)
            boundary.deliver(taken.append)
        assert [worker.label for worker in boundary.running()] == ["grandchild"]
        assert boundary.wait(0.001) and boundary.deliver(taken.append) == 0
        gate.open()
        taken += take_all(boundary, scope)
        return FinalMessage(repr([(d.label, d.outcome and d.outcome.kind, d.values[0].value) for d in taken]))

    bystander = host.spawn(idle, "bystander")
    keeping(host, task)
    [delivery] = host.boundary(30)
    seen = [("child", None, "up"), ("child", "ok", "child"), ("grandchild", "ok", "grandchild")]
    assert (delivery.outcome.message, delivery.has_boundary) == (repr(seen), True)
    authors = map(host.id, ["keeper", "child", "child", "grandchild"])
    values = ["own", "up", "child", "grandchild"]
    assert [value[:2] for value in delivery.values] == list(zip(authors, values, strict=True))
    host.port.cancel(bystander)
    assert summary(host.drain()) == [("bystander", [])]


def test_what_it_or_an_outsider_awaits_does_not_come_to_its_boundary(host):
    def task(port, boundary, scope):
        port.join([port.spawn(surfacing("awaited"), SpawnOptions("awaited"))], scope)
        assert not boundary.wait(None, scope)
        escaped = port.spawn(surfacing("escaped"), SpawnOptions("escaped", held=True))
        say(escaped.id)
        return len(take_all(boundary, scope))

    handle = keeping(host, task)
    host.join(forged(host.said("keeper")[0]))
    assert host.join(handle).value() == 0
    assert host.shown == [("escaped", "await"), ("awaited", "await")]
    assert host.drain() == []


@pytest.mark.parametrize("ending", ["returns", "cancelled", "killed", "killed with a delivery in hand"])
def test_what_it_has_not_taken_and_what_still_runs_pass_up(host, make_gate, ending):
    gate, ready = make_gate(), make_gate()

    def child(port, scope):
        port.notify("up")
        port.surface("early")

    def task(port, boundary, scope):
        port.spawn(surfacing("taken"), SpawnOptions("taken"))
        take_all(boundary, scope)
        port.spawn(surfacing("late", gate=gate), SpawnOptions("late"))
        port.spawn(child, SpawnOptions("early"))
        ready.wait(scope)
        if ending == "killed with a delivery in hand":
            boundary.deliver(lambda delivery: os.kill(os.getpid(), signal.SIGKILL))
        if ending == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if ending == "cancelled":
            boundary.cancel(int(ready.wait()))
            idle(port, scope)

    handle = keeping(host, task)
    host.died("early")
    assert host.boundary() == []
    ready.open(str(handle.id))
    host.died("keeper")
    assert summary(host.boundary()) == [("early", ["up"]), ("early", ["early"]), ("keeper", ["taken"])]
    gate.open()
    assert summary(host.drain()) == [("late", ["late"])]


def test_an_inner_boundary_passes_to_the_next_and_not_to_the_host(host, gate):
    def inner(port, scope):
        port.spawn(surfacing("orphan", gate=gate), SpawnOptions("orphan"))

    def task(port, boundary, scope):
        port.spawn(inner, SpawnOptions("inner", own_boundary=True))
        taken = []
        boundary.wait(None, scope)
        boundary.deliver(taken.append)
        gate.open()
        return [(d.label, d.has_boundary) for d in taken + take_all(boundary, scope)]

    assert host.join(keeping(host, task)).value() == [("inner", True), ("orphan", False)]
    assert (host.shown, host.drain()) == ([("orphan", "await")], [])


def test_an_interrupted_hand_over_leaves_the_rest_due(host):
    def task(port, boundary, scope):
        port.join(
            [port.spawn(lambda port, scope: [port.notify(n) for n in range(3)], SpawnOptions("child"))], scope
        )
        seen = []

        def receive(delivery):
            seen.append(delivery.values[0].value)
            if len(seen) == 2:
                raise Cancelled(Cause.INTERRUPTED)

        try:
            boundary.deliver(receive)
        except Cancelled:
            boundary.deliver(receive)
        return seen

    assert host.join(keeping(host, task)).value() == [0, 1, 1, 2]
    assert [value for value, _ in host.shown] == [0, 1, 2]


def test_it_waits_without_a_seat_and_needs_one_to_go_on(make_host, make_gate):
    host, first, second = make_host(max_workers=2), make_gate(), make_gate()

    def task(port, boundary, scope):
        def child(port, scope):
            first.wait(scope)
            port.notify("up")
            say("notified")
            idle(port, scope)

        handle = port.spawn(child, SpawnOptions("child"))
        boundary.wait(None, scope)
        woken_after = os.path.exists(second._path + ".open")
        port.cancel(handle)
        return woken_after

    handle = keeping(host, task)
    host.born("child")
    host.spawn(surfacing(gate=second), "queued", held=True)
    first.open()
    host.said("child")
    host.look()
    second.open()
    assert host.join(handle).value() is True


def test_a_clear_drops_what_was_due_at_it(host, gate):
    def task(port, boundary, scope):
        port.spawn(surfacing("stale"), SpawnOptions("child"))
        gate.wait(scope)
        return len(take_all(boundary, scope))

    handle = keeping(host, task)
    host.died("child")
    host.supervisor.clear(cancel=False)
    gate.open()
    assert host.join(handle).value() == 0
    assert [event.id for event in host.of(Dropped)] == [host.id("child"), handle.id]
    assert (host.shown, host.drain()) == ([], [])


def test_closing_delivers_each_batch_below_it_once(host, gate):
    def task(port, boundary, scope):
        port.spawn(surfacing("partial", gate=gate), SpawnOptions("child"))
        idle(port, scope)

    keeping(host, task)
    host.said("child")
    closed = []
    host.supervisor.close(closed.append)
    assert sorted(summary(closed)) == [("child", ["partial"]), ("keeper", [])]


def test_only_an_unconfined_worker_that_was_given_a_boundary_has_one(host):
    grant = pack_grant((Layer(offline=True),))

    def task(port, boundary, scope):
        refusals = []
        for attempt in (
            lambda: boundary.wait(None, Cancellation()),
            lambda: boundary.deliver(print),
            boundary.running,
            lambda: port.spawn(idle, SpawnOptions("inner", own_boundary=True)),
        ):
            try:
                attempt()
            except Refused as refusal:
                refusals.append(str(refusal))
        return refusals

    confined = "a confined worker cannot have a boundary of its own"
    refusals = host.join(keeper(host, task, grant=grant)).value()
    assert refusals == [*["this worker has no boundary of its own"] * 3, confined]
    with pytest.raises(Refused, match=confined):
        host.spawn(idle, grant=grant, own_boundary=True)


def test_kills_at_random_lose_and_double_nothing(host):
    """Only keepers are killed, so every leaf that was born has given both its values."""
    chance = random.Random(8)

    def leaf(port, scope):
        port.notify(["notified", os.getpid()])
        port.surface(["surfaced", os.getpid()])

    def tree(depth, fuse):
        def task(port, scope):
            boundary = port.boundary()
            signal.setitimer(signal.ITIMER_REAL, fuse)  # SIGALRM has no handler, so it kills on the spot.
            if depth:
                port.spawn(tree(depth - 1, fuse / 2), SpawnOptions("keeper", own_boundary=True))
            for _ in range(3):
                port.spawn(leaf, SpawnOptions("leaf"))
                boundary.deliver(lambda delivery: None)
            take_all(boundary, scope)

        return task

    deliveries = []
    for _ in range(10):
        for _ in range(2):
            host.spawn(tree(1, 10 ** chance.uniform(-3, -0.5)), "keeper", own_boundary=True)
        deliveries += host.drain()
    values = [tuple(item.value) for delivery in deliveries for item in delivery.values]
    pids = [born.worker.pid for born in host.of(Born) if born.worker.label == "leaf"]
    assert sorted(values) == sorted((how, pid) for pid in pids for how in ("notified", "surfaced"))
    assert pids and any(d.outcome and d.outcome.signal == signal.SIGALRM for d in deliveries)
