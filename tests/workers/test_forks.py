"""The launcher spares its forks some work, and a task cannot tell."""

import os
import resource
import sys
import threading

import psutil
import pytest

from workers.rig import idle


def test_a_task_has_its_own_thread_id_and_the_launcher_as_its_parent_process(host):
    def task(port, scope):
        import multiprocessing

        ours, parent = multiprocessing.current_process(), multiprocessing.parent_process()
        return ours.pid, threading.main_thread().native_id, parent.pid == os.getppid()

    assert host.run(task) == (host.born("task").pid, host.born("task").pid, True)


def test_a_fork_by_a_task_mends_threads_and_the_locks_of_logging(host):
    def task(port, scope):
        import logging

        handler, holding = logging.Handler(), threading.Event()
        hold = lambda: (handler.acquire(), holding.set(), threading.Event().wait())  # noqa: E731
        threading.Thread(target=hold, daemon=True).start()
        holding.wait()
        if not (pid := os.fork()):
            os._exit(10 * threading.active_count() + handler.lock.acquire(blocking=False))
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    assert host.run(task) == 11


@pytest.mark.parametrize(
    ("module", "threads"),
    [
        ("start()", 1),
        ("os.register_at_fork(after_in_child=start)", 2),
    ],
)
def test_a_preloaded_module_may_have_threads_or_fork_hooks(make_host, tmp_path, monkeypatch, module, threads):
    start = "start = lambda: threading.Thread(target=threading.Event().wait, daemon=True).start()"
    (tmp_path / "early.py").write_text(f"import os, threading\n{start}\n{module}\n")
    monkeypatch.syspath_prepend(tmp_path)

    def task(port, scope):
        if not (pid := os.fork()):
            os._exit(threading.active_count())
        return threading.active_count(), os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    assert make_host(preload=["early"]).run(task) == (threads, threads)


def test_a_preloaded_random_is_seeded_again(make_host):
    host = make_host(preload=["random"])
    assert len({host.run(lambda *_: sys.modules["random"].random()) for _ in range(3)}) == 3


def test_spares_that_are_forked_in_a_row_hold_nothing_of_each_other(make_host, tmp_path, monkeypatch):
    (tmp_path / "early.py").write_text("from ralx_workers.launcher import fork; fork.monotonic = float")
    monkeypatch.syspath_prepend(tmp_path)
    host = make_host(preload=["early", "workers.rig"])
    launcher = psutil.Process(host.run(lambda *_: os.getppid()))
    held, spares = set(), set()
    steady = host.spawn(idle)  # Only workers that overlap make a burst.
    for _ in range(40):
        held.add(host.run(lambda *_: len(os.listdir("/proc/self/fd"))))
        spares.add(len(launcher.children()) - 1)
    assert len(held) == 1 and spares == {1, 2, 3}
    for spare in launcher.children():
        if spare.pid != host.port.info(steady).pid:
            spare.terminate()
    handle = host.spawn(idle)
    host.port.cancel(handle)
    assert host.join(handle).outcome.is_quiet and host.run(lambda *_: 7) == 7


def test_a_loop_of_calls_maps_no_memory_at_whatever_depth_a_task_runs_it(host):
    def faults_at(depth):
        if depth:
            return faults_at(depth - 1)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for _ in range(500):
            (lambda: None)()
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    assert host.run(lambda port, scope: max(map(faults_at, range(300)))) < 250
