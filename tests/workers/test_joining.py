"""D6, D8, D9: pulling a batch forward, adopting it, and what happens to a claim that comes to nothing."""

import fcntl
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ralx_workers.cancellation import Cancellation, Cancelled, Cause
from ralx_workers.options import SpawnOptions
from ralx_workers.port import Refused
from ralx_workers.results import Surfaced
from ralx_workers.wire.joined_flags import JoinedFlags
from workers.rig import forged, idle, say, summary, surfacing, wait_stopped

pytestmark = pytest.mark.contract


def test_d6_await_shows_the_cards_once_and_there_is_no_notice(host):
    handle = host.spawn(surfacing(1, 2, result="value"))
    assert [host.join(handle).value() for _ in range(3)] == ["value"] * 3
    assert host.shown == [(1, "await"), (2, "await")]
    assert host.boundary(None) == []


def test_d6_await_after_the_boundary_shows_nothing(host):
    handle = host.spawn(surfacing(1, result="value"))
    assert summary(host.drain()) == [("task", [1])]
    assert host.join(handle).value() == "value"
    assert host.run(lambda port, scope: port.join([handle], scope)[1].value()) == "value"
    assert host.shown == []


def test_d6_race_pulls_only_the_winner_and_list_order_breaks_a_tie(host):
    slow, first, second = (
        host.spawn(idle, "slow"),
        host.spawn(surfacing(1), "1"),
        host.spawn(surfacing(2), "2"),
    )
    host.died("1"), host.died("2")
    assert host.port.join([slow, second, first], Cancellation())[0] == 1
    assert host.shown == [(2, "await")]
    assert summary(host.boundary()) == [("1", [1])]


def test_d6_of_many_awaiters_and_the_boundary_exactly_one_shows_a_batch(host, make_gate):
    for n in range(10):
        gate = make_gate()
        target = host.spawn(surfacing(n, gate=gate, result=n))
        for _ in range(3):
            host.spawn(lambda port, scope, target=target: port.join([target], scope)[0], "awaiter")
        with ThreadPoolExecutor(3) as pool:
            joins = [pool.submit(host.join, target) for _ in range(2)]
            boundary = pool.submit(host.drain)
            gate.open()
        assert [join.result().value() for join in joins] == [n, n]
        delivered = [item.value for delivery in boundary.result() for item in delivery.values]
        assert delivered + [value for value, _ in host.shown] == [n]
        host.shown.clear()


def test_d6_the_boundary_passes_over_a_held_batch(host):
    joined, released, forgotten = (host.spawn(surfacing(n), str(n), held=True) for n in range(3))
    for n in range(3):
        host.died(str(n))
    assert host.boundary(0.01) == []
    host.join(joined)
    host.port.release(released)
    assert summary(host.boundary()) == [("1", [1])]
    del forgotten
    assert summary(host.drain()) == [("2", [2])]


def test_d6_a_hold_ends_when_the_result_with_its_last_handle_goes(host):
    def returning(handle):
        return lambda port, scope: handle

    carrier = host.spawn(returning(host.spawn(surfacing("card"), "held", held=True)))
    host.join(carrier)
    host.died("held")
    assert host.boundary() == []
    del carrier
    assert summary(host.boundary(30)) == [("held", ["card"])]


def test_d6_d8_a_par_inside_a_spawn_gives_one_delivery(host):
    def task(port, scope):
        port.surface("before")
        for handle in [port.spawn(surfacing(n), SpawnOptions(str(n), held=True)) for n in range(3)]:
            port.join([handle], scope)
        port.surface("after")

    outer = host.spawn(task)
    [delivery] = host.drain()
    inner = [Surfaced(host.id(str(n)), n) for n in range(3)]
    assert delivery.values == [Surfaced(outer.id, "before"), *inner, Surfaced(outer.id, "after")]


def test_d8_values_keep_their_author_through_adoptions(host):
    def nest(depth):
        def task(port, scope):
            if depth:
                port.join([port.spawn(nest(depth - 1), SpawnOptions(str(depth - 1), held=True))], scope)
            port.surface(depth, io=True)

        return task

    host.spawn(nest(3), "3")
    [delivery] = host.drain()
    assert delivery.values == [Surfaced(host.id(str(n)), n, True) for n in range(4)]


def test_d8_a_nested_spawn_outlives_its_spawner_who_can_return_its_handle(host, gate):
    inner = host.run(
        lambda port, scope: port.spawn(surfacing("card", gate=gate, result=7), SpawnOptions("inner"))
    )
    assert [info.label for info in host.supervisor.running()] == ["inner"]
    gate.open()
    assert summary(host.drain()) == [("inner", ["card"])]
    assert host.join(inner).value() == 7


def test_d9_a_hold_ends_with_its_spawner(host):
    def task(port, scope):
        handle = port.spawn(surfacing("card"), SpawnOptions("inner", held=True))
        signal.pause()
        return handle

    host.spawn(task)
    host.died("inner")
    assert host.boundary() == []
    os.kill(host.born("task").pid, signal.SIGKILL)
    assert summary(host.drain()) == [("inner", ["card"]), ("task", [])]


def stopping_awaiter(target, step):
    """A task that awaits `target`, and stops itself at that step of the claim."""

    def task(port, scope):
        lockf, claim = fcntl.lockf, JoinedFlags.claim

        def reach(here):
            if here == step:
                os.kill(os.getpid(), signal.SIGSTOP)

        def locking(fd, command, *args):
            if command == fcntl.LOCK_UN:
                reach("flag set, lock held")
            lockf(fd, command, *args)
            if command != fcntl.LOCK_UN:
                reach("lock held")

        def claiming(*args):
            reach("answered")
            won = claim(*args)
            reach("claimed")
            return won

        fcntl.lockf, JoinedFlags.claim = locking, claiming
        port.join([target], scope)
        reach("adopted")

    return task


by_its_own_flag = pytest.mark.local_only("a remote worker has no flags: the host claims and adopts for it")


def stopped_at(host, step):
    target = host.spawn(surfacing("card", result=1), "target")
    host.died("target")
    host.spawn(stopping_awaiter(target, step), "awaiter")
    wait_stopped(pid := host.born("awaiter").pid)
    return target, pid


@by_its_own_flag
@pytest.mark.parametrize("step", ["answered", "lock held", "flag set, lock held", "claimed"])
@pytest.mark.parametrize("then", ["boundary", "await"])
def test_d9_a_claimant_killed_before_adoption_gives_the_batch_back(host, step, then):
    target, pid = stopped_at(host, step)
    assert host.boundary() == []
    os.kill(pid, signal.SIGKILL)
    host.died("awaiter")
    if then == "await":
        host.join(target)
        assert (host.shown, summary(host.drain())) == ([("card", "await")], [("awaiter", [])])
    else:
        assert summary(host.drain()) == [("target", ["card"]), ("awaiter", [])]


def test_d9_a_claimant_killed_after_adoption_delivers_the_batch_as_its_own(host):
    _, pid = stopped_at(host, "adopted")
    os.kill(pid, signal.SIGKILL)
    assert summary(host.drain()) == [("awaiter", ["card"])]


@by_its_own_flag
@pytest.mark.parametrize("step", ["answered", "lock held", "flag set, lock held", "claimed"])
def test_d6_a_stopped_claimant_blocks_nobody_and_the_flag_decides(host, step):
    target, pid = stopped_at(host, step)
    assert host.join(target).value() == 1
    os.kill(pid, signal.SIGCONT)
    host_won = step == "answered"
    assert host.shown == ([("card", "await")] if host_won else [])
    assert summary(host.drain()) == [("awaiter", [] if host_won else ["card"])]


def test_d9_a_cancelled_awaiter_leaves_the_batch_to_the_boundary(host, gate):
    target = host.spawn(surfacing("card", gate=gate), "target")

    def task(port, scope):
        with scope.child() as inner:
            threading.Timer(0.01, inner.cancel, [Cause.READER_GONE]).start()
            try:
                port.join([target], inner)
            except Cancelled as cancelled:
                say(cancelled.cause.message)
        idle(port, scope)

    host.spawn(task)
    assert host.said("task") == ["reader gone"]
    gate.open()
    assert summary(host.boundary(30)) == [("target", ["card"])]


def test_d9_an_interrupted_replay_leaves_the_rest_and_the_notice(host):
    def frame(value, via):
        if value.value == 2:
            raise KeyboardInterrupt
        host.shown.append(value.value)

    handle = host.spawn(surfacing(1, 2, 3))
    with pytest.raises(KeyboardInterrupt):
        host.supervisor.port(frame).join([handle], Cancellation())
    [delivery] = host.boundary()
    assert (host.shown, summary([delivery]), delivery.outcome.kind) == ([1], [("task", [2, 3])], "ok")


def interrupted_at(step, action):
    """Run `action`, raising KeyboardInterrupt at the nth place in the executor where a signal could."""
    places = iter(range(step - 1))

    def profile(frame, event, _):
        inside = frame.f_globals["__name__"].startswith("ralx_workers") and frame.f_code.co_name != "__del__"
        if event in ("call", "c_return") and inside and next(places, None) is None:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


@pytest.mark.parametrize("way", ["join", "deliver"])
def test_d5_d9_an_interrupt_at_any_step_loses_and_doubles_nothing(host, way):
    deliveries = []

    def act():
        if way == "join":
            host.join(handle)
        else:
            host.supervisor.wait(5)
            host.supervisor.deliver(lambda delivery: deliveries.append(delivery))

    for step in range(1, 1000):
        handle = host.spawn(surfacing(1, 2), str(step))
        host.died(str(step))
        host.shown.clear()
        deliveries.clear()
        hit = interrupted_at(step, act)
        deliveries += host.boundary()
        values = [value for value, _ in host.shown] + [item.value for d in deliveries for item in d.values]
        assert values == [1, 2], f"interrupted at step {step}"
        assert len(deliveries) == 1 or (way == "join" and not deliveries)
        if not hit:
            break
    assert 20 < step < 999


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_cycle_of_waits_is_refused_in_exactly_one_awaiter(host, gate, size):
    def member(n):
        def task(port, scope):
            try:
                port.join([forged(gate.wait().split()[(n + 1) % size])], scope)
            except Refused as refusal:
                return str(refusal)
            return ""

        return task

    handles = [host.spawn(member(n)) for n in range(size)]
    gate.open(" ".join(str(handle.id) for handle in handles))
    [refusal] = filter(None, [host.join(handle).value() for handle in handles])
    assert "cycle" in refusal


def test_a_race_with_a_way_out_is_no_cycle(host, make_gate):
    ids, out = make_gate(), make_gate()
    free = host.spawn(surfacing(gate=out))

    def racer(port, scope):
        other = forged(ids.wait())
        threading.Timer(0.1, out.open).start()
        return port.join([other, free], scope)[0]

    first = host.spawn(racer)
    second = host.spawn(lambda port, scope: port.join([first], scope)[1].value())
    ids.open(str(second.id))
    assert host.join(second).value() == 1


def test_handles_of_other_sessions_and_unknown_workers_are_refused(make_host):
    one, other = make_host(), make_host()
    handle = one.spawn(surfacing())
    other.spawn(surfacing())
    with pytest.raises(Refused, match="another session"):
        other.join(handle)
    with pytest.raises(Refused, match="another session"):
        other.spawn(lambda port, scope: handle)
    with pytest.raises(Refused, match="no worker 99"):
        one.join(forged(99))
    with pytest.raises(Refused, match="no worker to wait for"):
        one.port.join([], Cancellation())
