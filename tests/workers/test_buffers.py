"""D13, D15: buffers are bounded visibly, and neither a flood nor a slow display holds up the rest."""

import collections
import ctypes
import os
import signal
import subprocess
import threading
import tracemalloc

import pytest

from ralx_workers.data import Variant
from ralx_workers.events import Died, Output
from ralx_workers.options import SpawnOptions
from ralx_workers.state.buffers import MAX_BYTES, MAX_VALUES
from ralx_workers.wire.messages import Poll, control_frame
from workers.rig import PATIENCE, idle, say, summary, surfacing

pytestmark = pytest.mark.contract

MEGABYTE = bytes(1_000_000)


def test_d13_output_is_cut_with_one_marker_and_the_tail_is_the_true_one(host):
    def task(port, scope):
        subprocess.run(f"head -c {MAX_BYTES} /dev/zero; head -c {MAX_BYTES + 100} /dev/zero >&2", shell=True)
        os.write(2, b"the end")

    handle = host.spawn(task)
    [delivery] = host.drain()
    report = host.join(handle)
    assert report.stdout == bytes(MAX_BYTES)
    assert report.stderr == bytes(MAX_BYTES) + b"\n[output truncated: 107 bytes lost]\n"
    assert delivery.stderr_tail.endswith(b"\0the end") and len(delivery.stderr_tail) == 4096


def test_d13_io_events_give_way_to_cards_and_the_loss_is_counted(host):
    def task(port, scope):
        for n in range(3):
            port.surface(f"io {n}", io=True)
        for n in range(MAX_VALUES - 1):
            port.surface(n)
        port.surface("io late", io=True)

    host.spawn(task)
    assert summary(host.drain()) == [("task", ["io 0", *range(MAX_VALUES - 1), Variant("overflow", 3)])]


def test_d8_d13_adoption_is_outside_the_cap_and_keeps_the_marker(host):
    def task(port, scope):
        surfacing(*[MEGABYTE] * 16)(port, scope)
        port.join([port.spawn(surfacing(*[MEGABYTE] * 20), SpawnOptions("inner", held=True))], scope)
        port.surface(bytes(MAX_BYTES + 1))
        port.surface("small")

    host.run(task)
    tail = [Variant("overflow", 4), "small", Variant("overflow", 1)]
    assert [value for value, _ in host.shown] == [MEGABYTE] * 32 + tail


def test_d13_d14_undelivered_notifications_are_capped_until_the_boundary_takes_them(host, gate):
    def task(port, scope):
        for _ in range(20):
            port.notify(MEGABYTE)
        port.poll(other)
        print("flooded")
        gate.wait()
        port.notify(MEGABYTE)

    other = host.spawn(surfacing(), "other", held=True)
    host.spawn(task)
    host.said("task")
    assert [values for _, values in summary(host.boundary())] == [[MEGABYTE]] * 16 + [
        [Variant("overflow", 4)]
    ]
    gate.open()
    host.join(other)
    assert summary(host.drain()) == [("task", [MEGABYTE]), ("task", [])]


def test_d14_paced_notifications_hold_their_worker_up_and_none_is_lost(host):
    values = [bytes(MAX_BYTES + 1), *[MEGABYTE] * 20, *range(3000)]

    def task(port, scope):
        for value in values:
            port.notify(value, paced=True)

    handle = host.spawn(task)
    assert host.supervisor.wait(PATIENCE)
    assert host.run(lambda port, scope: "served") == "served"
    assert host.port.info(handle).outcome is None
    assert summary(host.drain()) == [*[("task", [value]) for value in values], ("task", [])]


def test_d13_floods_do_not_starve_other_workers_or_hold_the_boundary_open(make_host):
    host = make_host(grace=0)

    def flood(post):
        def task(port, scope):
            port.notify("going")
            while True:
                getattr(port, post)("again")

        return task

    for post in ("surface", "notify"):
        host.spawn(flood(post), post)
    host.spawn(lambda port, scope: subprocess.run(["yes"]), "yes")
    host.said("yes")
    host.events = collections.deque(maxlen=1)
    assert host.boundary(PATIENCE)
    assert [host.run(lambda port, scope, n=n: n) for n in range(3)] == [0, 1, 2]


def test_a_worker_that_never_reads_its_answers_costs_one_answer_and_loses_no_value(host):
    def chatty(port, scope):
        say("x" * len(MEGABYTE))
        idle(port, scope)

    def deaf(port, scope):
        polls = [part for ask in range(200) for part in control_frame(Poll(ask, target.id))]
        port._host.write(b"".join(polls))
        port.surface("behind the requests")
        say("asked")
        signal.pause()

    target = host.spawn(chatty, "chatty")
    host.said("chatty")
    tracemalloc.start()
    try:
        handle = host.spawn(deaf, "deaf")
        host.said("deaf")
        assert host.run(lambda port, scope: "served") == "served"
        os.kill(host.born("deaf").pid, signal.SIGKILL)
        host.join(handle)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20 * len(MEGABYTE)
    assert host.shown == [("behind the requests", "await")]


def test_a_c_call_that_prints_while_holding_the_gil_does_not_deadlock(host):
    report = host.join(host.spawn(lambda port, scope: ctypes.PyDLL(None).write(1, MEGABYTE, len(MEGABYTE))))
    assert report.stdout == MEGABYTE


def test_d15_a_stuck_display_holds_up_only_the_watched_worker_and_loses_nothing(make_host):
    unstuck = threading.Event()
    host = make_host(
        observe=lambda event: (
            isinstance(event, Output) and event.worker.label == "w" and unstuck.wait(PATIENCE)
        )
    )
    watched = host.spawn(
        lambda port, scope: subprocess.run(["seq", "200000"]).returncode, "w", output="watched"
    )
    host.said("w")
    host.spawn(lambda port, scope: print("unwatched"), "other")
    assert summary(host.boundary(PATIENCE)) == [("other", [])]
    assert host.port.poll(watched).outcome is None
    unstuck.set()
    assert host.join(watched).stdout == b""
    *output, died = [event for event in host.of(Output | Died) if event.worker.id == watched.id]
    assert (type(died), {type(event) for event in output}) == (Died, {Output})
    assert b"".join(event.data for event in output).split() == [b"%d" % n for n in range(1, 200_001)]


def test_d15_a_stuck_display_cannot_keep_a_cancelled_worker_from_settling(make_host):
    unstuck = threading.Event()
    host = make_host(grace=0, observe=lambda event: isinstance(event, Output) and unstuck.wait(PATIENCE))
    handle = host.spawn(lambda port, scope: subprocess.run(["yes"]), output="watched")
    host.said("task")
    host.port.cancel(handle)
    try:
        [delivery] = host.boundary(PATIENCE / 2)
    finally:
        unstuck.set()
    assert delivery.outcome.status == 143
    host.close()
    assert len(host.of(Output)) == 1


def test_d15_an_observer_that_raises_is_reported_and_loses_no_delivery(make_host, monkeypatch):
    faults = []
    monkeypatch.setattr(threading, "excepthook", lambda args: faults.append(args.exc_type))
    host = make_host(observe=lambda event: 1 / 0)
    host.spawn(surfacing("card"))
    assert summary(host.drain()) == [("task", ["card"])]
    assert faults == [ZeroDivisionError] * (3 if host.cluster else 2)  # There it is also queued.
