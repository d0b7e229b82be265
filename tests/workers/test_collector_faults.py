"""A bug in the collector ends every wait with one message, and leaves no worker."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import ralx
from ralx_workers import Cancellation, ExecutorFault, SpawnOptions
from ralx_workers.host.local_backend import LocalBackend
from ralx_workers.state.endings import Endings
from ralx_workers.state.inbox import Inbox
from ralx_workers.state.ledger import Ledger
from ralx_workers.state.reaper import Reaper
from workers.rig import PATIENCE, idle, surfacing, wait_gone, wait_readable

MESSAGE = (
    r"^internal error, please report it: the collector failed with KeyError: 'planted' at test_\w+\.py:\d+"
)


def planted(*_):
    raise KeyError("planted")


@pytest.mark.parametrize("where", [(Inbox, "add"), (Ledger, "report"), (Reaper, "advance")])
def test_every_wait_fails_alike_and_the_workers_are_killed(make_host, gate, monkeypatch, where):
    host = make_host(max_workers=2)
    bystander, trigger = host.spawn(idle, "bystander"), host.spawn(surfacing(gate=gate), "trigger")
    host.said("trigger")
    due = host.supervisor.fileno()
    with ThreadPoolExecutor() as threads:
        waits = [
            threads.submit(host.join, bystander),
            threads.submit(host.join, trigger),
            threads.submit(host.supervisor.wait, None),
            threads.submit(host.spawn, idle, held=True),
        ]
        monkeypatch.setattr(*where, planted)
        # The reaper runs after each round, and one round is enough for an ungated worker to settle well.
        threads.submit(host.look if where[0] is Reaper else gate.open)
        faults = [wait.exception(PATIENCE) for wait in waits]
    assert {type(fault) for fault in faults} == {ExecutorFault} and len(set(map(str, faults))) == 1
    assert wait_readable(due, timeout=PATIENCE), "an idle front end must wake"
    for later in (host.boundary, partial(host.spawn, idle), partial(host.port.poll, trigger)):
        with pytest.raises(ExecutorFault, match=MESSAGE):
            later()
    wait_gone(host.born("bystander").pid)
    host.close()


def test_a_fault_that_no_call_has_raised_is_raised_by_close(host, monkeypatch):
    host.spawn(idle)
    monkeypatch.setattr(Endings, "settle", planted)
    with pytest.raises(ExecutorFault, match=MESSAGE):
        host.close()
    assert not os.path.exists(f"/proc/{host.born('task').pid}")


def test_every_future_fails_whether_it_ran_or_was_queued(monkeypatch, gate):
    with ralx.Executor(2) as pool:
        futures = [pool.submit(gate.wait) for _ in range(6)]
        assert futures.pop().cancel()
        monkeypatch.setattr(Endings, "settle", planted)
        gate.open()
        futures[0].exception(PATIENCE)
        for future in [*futures, pool.submit(int)]:
            with pytest.raises(RuntimeError, match=MESSAGE):
                future.result(PATIENCE)


def test_a_shutdown_that_meets_the_fault_strands_no_future(monkeypatch, gate):
    with ralx.Executor(1) as pool:
        futures = [pool.submit(gate.wait) for _ in range(1500)]
        monkeypatch.setattr(Endings, "settle", planted)
        gate.open()
        futures[0].exception(PATIENCE)
    assert all(future.done() for future in futures)


def test_try_does_not_hide_it(monkeypatch):
    with ralx.Session() as session:
        monkeypatch.setattr(Endings, "settle", planted)
        with pytest.raises(RuntimeError, match=MESSAGE):
            session.run("try { await !{spawn { 1 }}; () } { |_| () }")


def test_the_collector_needs_only_a_backend(make_host):
    calls = []

    class Recording:
        def __init__(self, *wiring):
            self._local = LocalBackend(*wiring)

        def __getattr__(self, name):
            calls.append(name)
            return getattr(self._local, name)

    host = make_host(backend=Recording)
    handle = host.port.spawn(idle, SpawnOptions("task"))
    host.port.cancel(handle)
    assert host.port.join([handle], Cancellation())[1].outcome.is_quiet
    host.close()
    assert list(dict.fromkeys(calls)) == ["warm_up", "start", "signal", "hang_up"]
