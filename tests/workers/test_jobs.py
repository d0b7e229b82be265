"""A job's time and seats (D17), with a clock that skips ahead."""

import os

import pytest

from ralx_workers.cancellation import Cancellation
from ralx_workers.events import Born, Died, Ready, Retrying
from ralx_workers.limits import Limits
from ralx_workers.options import SpawnOptions
from ralx_workers.results import TaskFailed
from workers.rig import idle, say, summary, surfacing

pytestmark = pytest.mark.contract


def job(host, task, label="job", needs=(), **options):
    return host.port.spawn(task, SpawnOptions(label, is_job=True, **options), None, needs)


def failing():
    def task(port, scope):
        port.surface(os.getpid())
        raise TaskFailed(3, "no")

    return task


def births(host, label="job"):
    host.look()
    return [born.worker for born in host.of(Born) if born.worker.label == label]


def pause_after(host, attempt):
    pause = host.until(lambda: host.of(Retrying)[attempt - 1 :])[0].pause
    host.look()
    return pause


def test_each_pause_is_twice_the_last_and_all_attempts_share_one_batch(host):
    job(host, failing(), retries=3, backoff=1000)
    for attempt, pause in enumerate([1000, 2000, 4000], 1):
        assert pause_after(host, attempt) == pause
        host.skip(pause - 500)
        [waiting] = host.supervisor.running()
        assert (waiting.attempt, waiting.pid, waiting.waits_for) == (attempt, 0, "its next attempt")
        assert host.boundary() == []
        host.skip(500)
    [delivery] = host.drain()
    pids = [worker.pid for worker in births(host)]
    assert summary([delivery]) == [("job", pids)] and len(set(pids)) == 4
    assert (delivery.outcome.status, delivery.outcome.attempts) == (3, 4)


@pytest.mark.parametrize("stop", ["cancel", "clear", "close"])
def test_a_stop_during_the_pause_ends_the_attempts(host, stop):
    handle = job(host, failing(), retries=3, backoff=1000)
    pause_after(host, 1)
    if stop == "cancel":
        host.port.cancel(handle)
    else:
        getattr(host.supervisor, stop)()
    assert host.until(lambda: host.of(Died))[0].outcome.is_quiet
    if stop != "close":
        host.skip(10_000)
    assert len(host.of(Born)) == 1


def test_waiting_costs_no_process_and_no_ceiling_time(make_host, gate):
    host = make_host(ceiling=1000)
    need = host.spawn(surfacing(gate=gate), "need", limits=Limits(10_000))
    handle = job(host, idle, needs=[need])
    host.skip(5000)
    assert births(host) == [] and host.port.info(handle).waits_for == "'need'"
    gate.open()
    host.born("job")
    host.skip(500)
    assert not host.port.info(handle).cancelled and host.port.poll(handle).outcome is None
    host.skip(500)
    assert host.join(handle).outcome.status == 124


@pytest.mark.parametrize(("timeout", "ceiling"), [(100, 100), (5000, 1000)])
def test_a_timeout_only_narrows_the_ceiling(make_host, timeout, ceiling):
    host = make_host(ceiling=1000)
    job(host, idle, limits=Limits(timeout), narrows=True)
    assert host.born("job").ceiling == ceiling


def test_a_job_waits_for_a_seat_and_a_service_takes_none(make_host, gate):
    host = make_host(max_workers=1)
    job(host, idle, "service", service=True)
    job(host, surfacing(gate=gate), "first")
    second = job(host, surfacing(result=2), "second")
    job(host, idle, "late service", service=True)
    host.born("late service")
    assert host.port.info(second).waits_for == "a seat"
    gate.open()
    assert host.join(second).value() == 2


def test_a_service_outlives_the_default_ceiling_and_nothing_waits_for_it(host):
    handle = job(host, idle, service=True)
    host.until(lambda: host.of(Ready))
    host.skip(100_000)
    assert not host.supervisor.wait(None)
    assert host.port.poll(handle).outcome is None
    last = []
    host.supervisor.close(last.append)
    assert [(each.is_retired, each.outcome.is_quiet) for each in last] == [(True, True)]


def test_one_notice_says_that_it_is_ready_however_many_attempts_become_so(host, gate):
    def serve(port, scope):
        port.report_readiness()
        gate.wait(scope)

    handle = job(host, serve, service=True, ready_timeout=60, retries=1, backoff=0)
    assert host.port.wait_ready(handle, Cancellation()).is_ready
    gate.open()
    host.died("job")
    assert len(host.of(Ready)) == 2
    assert [(each.is_ready, each.outcome and each.outcome.message) for each in host.drain()] == [
        (True, None),
        (False, "the service ended by itself"),
    ]


def test_a_job_that_is_never_ready_fails_with_the_last_complaint_and_its_output(host):
    def serve(port, scope):
        port.report_readiness("refused")
        say("port in use")
        idle(port, scope)

    handle = job(host, serve, service=True, ready_timeout=600)
    dependent = job(host, idle, "dependent", needs=[handle])
    host.said("job")
    host.port.read_log(handle)
    host.skip(600)
    report = host.join(handle)
    assert (report.outcome.status, report.outcome.message) == (124, "not ready after 10m: refused")
    assert report.last_output == b"port in use\n"
    assert host.join(dependent).outcome.message == "skipped: 'job' failed"


def test_a_long_chain_is_skipped_with_no_process(host, gate):
    last = first = host.spawn(surfacing(gate=gate), "first")
    for _ in range(1200):
        last = job(host, None, needs=[last])
    host.port.cancel(first)
    assert host.join(last).outcome.message == "skipped: 'job' was skipped because 'first' was cancelled"
    assert len(host.drain()) == 1200 and len(host.of(Born)) == 1
