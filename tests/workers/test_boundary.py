"""D1, D2, D5, D7, D10, D14: what reaches the host, when, and by which way."""

import threading

import pytest

from ralx_workers.cancellation import Cancellation, Cancelled, Cause
from ralx_workers.events import Dropped
from ralx_workers.options import SpawnOptions
from ralx_workers.results import Surfaced
from workers.rig import PATIENCE, forged, idle, say, summary, surfacing, wait_readable

pytestmark = pytest.mark.contract


def test_d1_the_foreground_renders_now_on_the_calling_thread(host):
    seen = []
    port = host.supervisor.port(lambda *args: seen.append((*args, threading.current_thread())))
    port.surface("read", io=True)
    assert seen == [(Surfaced(None, "read", True), "live", threading.current_thread())]
    assert host.boundary(None) == []


def test_d1_d2_a_worker_renders_nothing_before_it_settles(host, gate):
    host.spawn(surfacing("card", gate=gate))
    host.said("task")
    assert host.boundary() == host.boundary(0.01) == host.shown == []
    gate.open()
    assert summary(host.drain()) == [("task", ["card"])]
    assert host.shown == host.boundary(None) == []


def test_d5_batches_come_in_order_of_completion(host, make_gate):
    gates = {label: make_gate() for label in "abc"}
    handles = {label: host.spawn(surfacing(gate=gates[label]), label, held=label == "c") for label in "abc"}
    for label in "cab":
        gates[label].open()
        host.died(label)
    host.port.release(handles["c"])
    assert [delivery.label for delivery in host.boundary()] == ["c", "a", "b"]


def test_d5_fifty_that_end_together_give_fifty_deliveries(host, gate):
    for n in range(50):
        host.spawn(surfacing(n, gate=gate), str(n))
    gate.open()
    assert sorted(summary(host.drain())) == sorted((str(n), [n]) for n in range(50))


def test_d5_d15_the_descriptor_is_readable_just_while_something_is_due(host, gate):
    fd = host.supervisor.fileno()
    host.spawn(surfacing(gate=gate))
    host.said("task")
    assert not wait_readable(fd, timeout=0)
    gate.open()
    assert wait_readable(fd, timeout=PATIENCE)
    assert len(host.boundary()) == 1
    host.look()
    assert not wait_readable(fd, timeout=0)


def test_d12_a_front_end_can_wait_for_all_but_the_batches_of_cancelled_workers(host):
    any_batch, news = host.supervisor.fileno(), host.supervisor.fileno(quiet=False)
    host.port.cancel(host.spawn(idle, "cancelled"))
    assert wait_readable(any_batch, timeout=PATIENCE)
    host.look()
    assert not wait_readable(news, timeout=0)
    host.spawn(surfacing(), "finished")
    assert wait_readable(news, timeout=PATIENCE)
    assert [delivery.label for delivery in host.boundary()] == ["cancelled", "finished"]


def test_d5_what_is_on_loan_goes_to_nobody_else_and_comes_back_in_its_place(host):
    for n in range(4):
        host.port.notify(n)
    first, second = host.supervisor.hand_over(), host.supervisor.hand_over()
    first.borrow(most=2), second.borrow(most=1)
    assert second.next().values[0].value == 2
    second.end()
    first.taken = 1
    first.end(), first.end()
    assert [values for _, values in summary(host.boundary())] == [[1], [2], [3]]


@pytest.mark.parametrize("fault", [KeyboardInterrupt, ValueError])
def test_d5_an_interrupted_hand_over_leaves_the_rest(host, fault):
    for label in "abc":
        host.spawn(surfacing(label), label)
        host.died(label)
    taken = []

    def receive(delivery):
        if delivery.label == "b":
            raise fault
        taken.append(delivery)

    with pytest.raises(fault):
        host.supervisor.deliver(receive)
    assert summary(taken + host.boundary()) == [("a", ["a"]), ("b", ["b"]), ("c", ["c"])]


def test_d5_a_waiting_boundary_can_be_cancelled(host):
    host.spawn(idle)
    scope = Cancellation()
    threading.Timer(0.01, scope.cancel, [Cause.INTERRUPTED]).start()
    with pytest.raises(Cancelled) as caught:
        host.supervisor.wait(None, scope)
    assert caught.value.cause is Cause.INTERRUPTED


def test_d5_d6_a_boundary_turn_may_await_a_later_batch(host):
    host.spawn(surfacing("a"), "a")
    host.died("a")
    later = host.spawn(surfacing("b"), "b")
    host.died("b")
    assert host.supervisor.deliver(lambda delivery: host.join(later)) == 1
    assert host.shown == [("b", "await")]


def test_d7_poll_leaves_the_batch_for_the_boundary(host, gate):
    handle = host.spawn(surfacing("card", gate=gate, result=5))
    host.said("task")

    def look(port, scope):
        report = port.poll(handle)
        return report.stdout, report.outcome and report.value()

    assert look(host.port, None) == host.run(look) == (b"surfaced\n", None)
    gate.open()
    host.died("task")
    assert look(host.port, None) == host.run(look) == (b"surfaced\n", 5)
    assert host.shown == []
    assert summary(host.boundary()) == [("task", ["card"])]


def test_d10_clearing_drops_the_inbox_and_cancels(host, gate):
    done = host.spawn(surfacing("old", result=1), "done")
    host.died("done")
    running = host.spawn(surfacing("old", gate=gate), "running")
    host.port.notify("old")
    host.supervisor.clear()
    assert host.join(running).outcome.cause is Cause.CANCELLED
    assert host.join(done).value() == 1
    assert host.shown == host.drain() == []
    assert host.of(Dropped) == [(done.id, "cleared"), (None, "cleared"), (running.id, "cleared")]
    host.new_turn()
    host.spawn(surfacing("new"), "new")
    assert summary(host.drain()) == [("new", ["new"])]


def test_d8_d10_a_worker_that_outlives_a_clear_is_never_shown_nor_are_its_spawns(host, gate):
    def task(port, scope):
        gate.wait()
        port.notify("late")
        port.spawn(surfacing("late"), SpawnOptions("inner"))
        return "result"

    handle = host.spawn(task)
    host.supervisor.clear(cancel=False)
    host.new_turn()
    gate.open()
    assert host.drain() == []
    assert sorted(drop.id for drop in host.of(Dropped)) == [handle.id, handle.id, host.id("inner")]
    assert host.join(handle).value() == "result"


def test_d8_d10_a_cleared_worker_does_not_take_a_newer_batch_down_with_it(host, gate):
    stale = host.spawn(lambda port, scope: port.join([forged(gate.wait())], scope)[1].value(), "stale")
    host.supervisor.clear(cancel=False)
    host.new_turn()
    fresh = host.spawn(surfacing("card", result=5), "fresh")
    gate.open(str(fresh.id))
    assert host.join(stale).value() == 5
    assert summary(host.drain()) == [("fresh", ["card"])]


def test_d10_a_port_keeps_the_generation_in_which_it_was_taken(host):
    host.supervisor.clear()
    handle = host.spawn(surfacing("stale"))
    assert host.drain() == []
    assert host.of(Dropped) == [(handle.id, "cleared")]


def test_d10_a_clear_ends_a_hand_over_that_is_under_way(host):
    for n in range(3):
        host.port.notify(n)
    assert host.supervisor.deliver(lambda delivery: host.supervisor.clear()) == 1
    assert host.of(Dropped) == [(None, "cleared")] * 2

    def frame(value, via):
        host.shown.append(value.value)
        host.supervisor.clear()

    host.port = host.supervisor.port(frame)
    assert host.run(surfacing("first", "second", result=3)) == 3
    assert host.boundary() == []
    assert (host.shown, len(host.of(Dropped))) == (["first"], 3)


def test_d14_notify_arrives_now_and_is_no_part_of_the_batch(host, gate):
    def task(port, scope):
        port.surface("card")
        port.notify("up")
        gate.wait()
        port.notify("going down")

    handle = host.spawn(task, "server", held=True)
    [first] = host.boundary(PATIENCE)
    assert first[:4] == (handle.id, "server", None, [Surfaced(handle.id, "up")])
    gate.open()
    host.died("server")
    host.port.release(handle)
    assert summary(host.drain()) == [("server", ["going down"]), ("server", ["card"])]


def test_d14_await_does_not_pull_a_notified_value(host):
    host.run(lambda port, scope: port.notify("up"))
    host.port.notify("from here")
    assert host.shown == []
    assert [(d.worker, d.outcome, d.values[0].value) for d in host.boundary()] == [
        (1, None, "up"),
        (None, None, "from here"),
    ]


def test_running_lists_live_workers_with_their_parents(host):
    def task(port, scope):
        port.spawn(idle, SpawnOptions("inner"))
        say("spawned")
        idle(port, scope)

    outer = host.spawn(task, "outer")
    host.said("outer")
    inner = host.born("inner")
    assert [info[:4] for info in host.supervisor.running()] == [host.born("outer")[:4], inner[:4]]
    assert inner.parent == outer.id
