"""D3, D4: every worker settles once, with all that it surfaced and wrote, however it ends."""

import contextlib
import ctypes
import os
import signal
import threading

import pytest

from ralx_workers.data import Variant
from ralx_workers.events import Born, Died, Observed, Output, Queued
from ralx_workers.options import SpawnOptions
from ralx_workers.port import Refused
from ralx_workers.results import Outcome, Surfaced, TaskFailed
from ralx_workers.wire.frames import CARD, CONTROL, HEADER, value_frame
from ralx_workers.wire.messages import Finished, Join, Start, control_frame
from workers.rig import idle, say, summary, surfacing, wait_gone

pytestmark = pytest.mark.contract


def test_d4_ok_keeps_the_value_with_the_handle(host):
    card = Variant("card", [{"n": 1}, b"\xff"])
    handle = host.spawn(surfacing(card, 2, result={1, 2}), "build")
    [delivery] = host.drain()
    assert delivery[:4] == (
        handle.id,
        "build",
        host.placed(Outcome("ok", 0)),
        [Surfaced(handle.id, card), Surfaced(handle.id, 2)],
    )
    assert host.join(handle).value() == {1, 2}


@pytest.mark.parametrize(
    ("fault", "outcome"),
    [
        (
            lambda: TaskFailed(2, "make failed", {"cmd": "make"}),
            Outcome("err", 2, "make failed", detail={"cmd": "make"}),
        ),
        (lambda: TaskFailed(3, "odd detail", print), Outcome("err", 3, "odd detail")),
        (lambda: KeyError("k"), Outcome("panic", 1, "KeyError: 'k'")),
        (lambda: os._exit(7), Outcome("panic", 7, "exited with status 7 before it gave a result")),
        (lambda: ctypes.string_at(0), Outcome("panic", 139, "killed by SIGSEGV", signal=11)),
        (lambda: os.kill(os.getpid(), 9), Outcome("panic", 137, "killed by SIGKILL", signal=9)),
        (lambda: os.kill(os.getpid(), 40), Outcome("panic", 168, "killed by SIG40", signal=40)),
    ],
)
def test_d3_d4_any_ending_delivers_what_came_before(host, fault, outcome):
    def task(port, scope):
        port.surface("half way")
        print("out", end="")
        os.write(2, b"err")
        raise fault()

    handle = host.spawn(task)
    [delivery] = host.drain()
    assert (delivery.outcome, delivery.stderr_tail) == (host.placed(outcome), b"err")
    assert summary([delivery]) == [("task", ["half way"])]
    report = host.join(handle)
    assert (report.outcome, report.stdout, report.stderr) == (host.placed(outcome), b"out", b"err")
    with pytest.raises(Refused, match="no value"):
        report.value()
    first = [Queued, Born] if host.cluster else [Born]
    kinds = [*map(type, host.events)]
    assert [kind for kind in kinds if kind is not Output] == [*first, Died, Observed]
    assert kinds[: len(first)] + kinds[-2:] == [*first, Died, Observed]


def test_d4_one_crash_in_ten_harms_no_other(host):
    handles = [host.spawn(lambda port, scope, n=n: ctypes.string_at(0) if n == 4 else n) for n in range(10)]
    reports = [host.join(handle) for handle in handles]
    assert reports.pop(4).outcome.signal == signal.SIGSEGV
    assert [report.value() for report in reports] == [0, 1, 2, 3, 5, 6, 7, 8, 9]


def test_d4_a_value_that_cannot_be_returned_is_an_error(host):
    def deep(port, scope):
        value = []
        for _ in range(100_000):
            value = [value]
        return value

    outcome = host.join(host.spawn(lambda port, scope: threading.Lock())).outcome
    assert outcome.kind == "err" and "return value" in outcome.message and "lock" in outcome.message
    outcome = host.join(host.spawn(deep)).outcome
    assert outcome.kind == "err" and "nested too deeply" in outcome.message


def test_a_task_that_cannot_be_sent_is_refused_and_the_session_goes_on(host):
    lock = threading.Lock()
    with pytest.raises(Refused, match=r"the task cannot be sent.*lock"):
        host.spawn(lambda port, scope: lock)
    assert host.events == []
    assert host.run(lambda port, scope: 1) == 1


def test_a_result_is_not_unpickled_until_it_is_asked_for(host):
    class Unloadable:
        def __reduce__(self):
            return int, ("not a number",)

    report = host.join(host.spawn(lambda port, scope: Unloadable()))
    assert report.outcome.kind == "ok"
    with pytest.raises(Refused, match=r"cannot be loaded.*ValueError"):
        report.value()


def test_d3_only_data_can_be_surfaced(host):
    def task(port, scope):
        refusals = []
        loop = []
        loop.append(loop)
        for value in ([handle], lambda: 1, loop):
            for post in (port.surface, port.notify):
                try:
                    post(value)
                except Refused as refusal:
                    refusals.append(str(refusal))
        return refusals

    handle = host.spawn(idle)
    for refusals in (host.run(task), task(host.port, None)):
        assert ["not plain data" in text for text in refusals] == [True] * 4 + [False] * 2
        assert "nested too deeply" in refusals[-1]
    assert host.shown == host.boundary() == []


def test_d3_frames_from_many_threads_stay_whole(host):
    def task(port, scope):
        def stage(name):
            for n in range(10):
                port.surface([name, n, bytes(300_000)])
                assert port.join([port.spawn(lambda *_, n=n: (name, n), SpawnOptions("inner"))], scope)[
                    1
                ].value() == (
                    name,
                    n,
                )

        threads = [threading.Thread(target=stage, args=(name,)) for name in "abcd"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    assert host.join(host.spawn(task)).stderr == b""
    for name in "abcd":
        assert [value[1] for value, _ in host.shown if value[0] == name] == list(range(10))


def test_d3_half_of_a_large_frame_holds_nobody_up_and_is_discarded(host, gate):
    header = HEADER.pack(CONTROL, 100_000_000)

    def task(port, scope):
        port.surface("whole")
        port._host.write(header, bytes(50_000_000))
        if not os.fork():
            signal.pause()
        say("half")
        gate.wait()
        os.kill(os.getpid(), signal.SIGKILL)

    host.spawn(task, "torn")
    host.said("torn")
    assert host.run(lambda port, scope: "served") == "served"
    gate.open()
    [delivery] = host.drain()
    assert summary([delivery]) == [("torn", ["whole"])]
    assert delivery.outcome.signal == signal.SIGKILL


def test_d3_a_worker_that_stops_receiving_holds_nobody_up(make_host):
    def stop(event):
        if isinstance(event, Born) and event.worker.label == "deaf":
            os.kill(event.worker.pid, signal.SIGSTOP)

    host, big = make_host(observe=stop), bytes(100_000_000)
    handle = host.spawn(lambda port, scope: len(big), "deaf")
    assert host.run(lambda port, scope: "served") == "served"
    os.kill(host.born("deaf").pid, signal.SIGKILL)
    assert host.join(handle).outcome.signal == signal.SIGKILL


def test_large_tasks_and_results_cross_whole(host):
    big = os.urandom(1_000_000) * 20

    def relay(port, scope):
        return port.join([port.spawn(lambda *_: big[::-1], SpawnOptions("inner"))], scope)[1].value()

    assert host.run(relay) == big[::-1]


def test_d3_a_complete_result_beats_a_later_kill(host):
    def task(port, scope):
        os._exit = lambda status: os.kill(os.getpid(), signal.SIGKILL)
        return 42

    assert host.run(task) == 42


@pytest.mark.parametrize(
    "garbage",
    [
        b"\xff" * 20,
        HEADER.pack(CONTROL, 3) + b"abc",
        HEADER.pack(CARD, 1 << 40),
        value_frame(CONTROL, ["Dance"]),
        *(
            control_frame(message)[0]
            for message in (Join(1, "x"), Finished(["ok"], []), Start(0, [], [], []))
        ),
    ],
)
def test_a_malformed_frame_fails_that_worker_alone(host, garbage):
    def task(port, scope):
        port._host.write(value_frame(CARD, "sound") + garbage)
        signal.pause()

    outcome = host.join(host.spawn(task)).outcome
    assert outcome.kind == "panic" and "cannot be read" in outcome.message
    assert host.shown == [("sound", "await")]
    assert host.run(lambda port, scope: 1) == 1


def test_a_value_that_cannot_be_decoded_is_shown_as_such(host):
    frame = HEADER.pack(CARD, 2) + b"??"
    host.run(lambda port, scope: port._host.write(frame))
    assert [value.tag for value, _ in host.shown] == ["unreadable"]


@pytest.mark.parametrize("written", [1, HEADER.size, -1])
def test_d3_a_kill_in_mid_frame_loses_only_the_value_whose_call_never_returned(host, written):
    def task(port, scope):
        port.surface("whole")
        port._host.write(value_frame(CARD, "torn")[:written])
        os.kill(os.getpid(), signal.SIGKILL)

    host.spawn(task)
    [delivery] = host.drain()
    assert (summary([delivery]), delivery.outcome.signal) == ([("task", ["whole"])], signal.SIGKILL)


def test_d3_d9_values_still_in_the_pipe_at_a_kill_are_delivered(make_host, gate):
    def stall(event):
        """The collector reads nothing from the first value until the worker is dead."""
        if isinstance(event, Output):
            gate.open()
            wait_gone(host.born("task").pid)

    def task(port, scope):
        say("ready")
        gate.wait()
        for n in range(5):
            port.surface([n, bytes(20_000)])
        os.kill(os.getpid(), signal.SIGKILL)

    host = make_host(observe=stall)
    host.spawn(task)
    [delivery] = host.drain()
    assert [item.value[0] for item in delivery.values] == list(range(5))


def test_d3_a_signal_handler_that_raises_cannot_tear_a_frame(host):
    def task(port, scope):
        def give_up(number, frame):
            raise TimeoutError

        signal.signal(signal.SIGALRM, give_up)
        large = bytes(4_000_000)
        for n in range(40):
            with contextlib.suppress(TimeoutError):
                signal.setitimer(signal.ITIMER_REAL, 0.0002 * (n + 1))
                while True:
                    port.surface(large, io=True)
            port.surface(n)
        return "result"

    assert host.run(task) == "result"
    assert [value for value, _ in host.shown if isinstance(value, int)] == list(range(40))


def test_d3_a_signal_handler_may_surface_while_its_task_does(host):
    def task(port, scope):
        ticks = []

        def tick(number, frame):
            port.surface("tick")
            ticks.append(number)

        signal.signal(signal.SIGALRM, tick)
        for n in range(1, 21):
            signal.setitimer(signal.ITIMER_REAL, 0.0005)
            while len(ticks) < n:
                port.surface(bytes(500_000), io=True)

    host.run(task)
    assert [value for value, _ in host.shown].count("tick") == 20
