"""`ralx.Executor` as a `concurrent.futures.Executor`. Tasks are local, so that they travel by value."""

import asyncio
import concurrent.futures as cf
import gc
import io
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from pathlib import Path
from queue import SimpleQueue

import pytest

import ralx
from leaks import alive
from ralx_workers.state.record import Record


def hold(pool):
    """A task that is running, and the file whose closing ends it."""
    future = pool.submit(Path("gate").read_text)
    return future, open("gate", "w")


def test_submit_passes_every_keyword_to_the_callable(pool):
    names = {"timeout": 1, "memory": 2, "capabilities": 3, "fn": 4, "self": 5}
    assert isinstance(pool, cf.Executor)
    assert pool.submit(dict, **names).result() == pool.with_options(timeout=60).submit(dict, **names).result()
    assert pool.submit(lambda **given: given, **names).result() == names


def test_map_keeps_order_and_chunks_share_a_process(pool):
    assert list(pool.map(pow, range(9), [2] * 5)) == [0, 1, 4, 9, 16]
    results = list(pool.map(lambda a, b: (a + b, os.getpid()), range(7), range(9), chunksize=3))
    assert [total for total, _ in results] == [0, 2, 4, 6, 8, 10, 12]
    assert len({pid for _, pid in results}) == 3
    with pytest.raises(ValueError, match="chunksize"):
        pool.map(int, [], chunksize=0)


@pytest.mark.parametrize("chunksize", [1, 2])
def test_a_map_that_times_out_cancels_what_is_queued(pool, chunksize):
    held, gate = hold(pool)
    os.mkfifo("other")
    second = pool.submit(Path("other").read_text)
    with gate, open("other", "w"), pytest.raises(TimeoutError):
        next(pool.map(os.mkdir, "abc", timeout=0, chunksize=chunksize))
    pool.shutdown()
    assert (held.result(), second.result(), sorted(os.listdir())) == ("", "", ["gate", "other"])


def test_wait_as_completed_and_asyncio(pool):
    slow, gate = hold(pool)
    with gate:
        quick = pool.submit(int)
        assert cf.wait([slow, quick], return_when=cf.FIRST_COMPLETED) == ({quick}, {slow})
        assert next(cf.as_completed([slow, quick])) is quick

    async def main():
        loop = asyncio.get_running_loop()
        return await asyncio.gather(*(loop.run_in_executor(pool, abs, -n) for n in range(4)))

    assert asyncio.run(main()) == [0, 1, 2, 3]


def test_callbacks_may_submit_fail_block_and_shut_down(pool, monkeypatch):
    faults, later, carry_on = [], SimpleQueue(), threading.Event()
    monkeypatch.setattr(threading, "excepthook", faults.append)
    first, gate = hold(pool)

    def callback(future):
        later.put(
            [pool.submit(os.mkdir, name) for name in "abc"] + [pool.submit(Path("gate").write_text, "on")]
        )
        pool.shutdown()
        carry_on.wait()
        sys.exit(3)

    first.add_done_callback(callback)
    gate.close()
    futures = later.get()
    assert Path("gate").read_text() == "on"
    carry_on.set()
    assert [future.result() for future in futures] == [None, None, None, 2]
    assert [fault.exc_type for fault in faults] == [SystemExit]


@pytest.mark.parametrize("cancel_futures", [False, True])
def test_tasks_queue_without_a_process_or_thread_each(tmp_path, monkeypatch, cancel_futures):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("gate")
    with ralx.Executor(1) as pool:
        running, gate = hold(pool)
        with gate:
            threads = threading.active_count()
            queued = [pool.submit(int, n) for n in range(500)]
            assert threading.active_count() == threads
            assert not any(future.running() for future in queued)
            assert all(future.cancel() for future in queued[3:]) and not running.cancel()
            assert not cf.wait(queued[3:], timeout=0).not_done
            pool.shutdown(wait=False, cancel_futures=cancel_futures)
            with pytest.raises(RuntimeError, match="after shutdown"):
                pool.submit(int)
    assert running.result(0) == ""
    assert [f.cancelled() or f.result(0) + 10 for f in queued[:3]] == (
        [True] * 3 if cancel_futures else [10, 11, 12]
    )


def test_kill_unwinds_one_task_and_ends_its_tree(pool):
    def task():
        try:
            Path("gate").write_text(str(subprocess.Popen(["sleep", "60"], start_new_session=True).pid))
            time.sleep(60)
        finally:
            os.mkdir("unwound")

    future = pool.submit(task)
    child = int(Path("gate").read_text())
    pool.kill(future)
    with pytest.raises(ralx.WorkerError, match="cancelled"):
        future.result()
    assert os.path.exists("unwound") and not alive(child)
    for _ in range(10):
        pool.kill(early := pool.submit(time.sleep, 60))
        assert early.cancelled() or early.exception().status == 143


def test_one_death_fails_one_future(pool):
    bystander, gate = hold(pool)
    with gate:
        for number in (signal.SIGSEGV, signal.SIGKILL):
            fault = pool.submit(signal.raise_signal, number).exception()
            assert (str(fault), fault.signal, fault.status) == (
                f"killed by {number.name}",
                number,
                128 + number,
            )
        assert pool.submit(os._exit, 7).exception().status == 7
        gate.write("unharmed")
    assert bystander.result() == "unharmed"


def test_options_bind_their_own_tasks_alone(pool):
    def hog():
        kept = b"x" * (100 << 20)
        time.sleep(60)
        return len(kept)

    assert pool.with_options(timeout=0.05).submit(time.sleep, 60).exception().status == 124
    assert "more than 40M" in str(pool.with_options(memory="40M").submit(hog).exception())
    confined = pool.with_options(capabilities="read-only").with_options(timeout=60)
    assert confined.submit(os.mkdir, "made").exception().type_name == "PermissionError"
    assert list(confined.map(abs, [-1, -2], chunksize=2)) == [1, 2]
    assert pool.submit(os.mkdir, "made").result() is None


def test_preload_imports_once_and_a_bad_one_is_named(tmp_path, monkeypatch):
    (tmp_path / "heavy.py").write_text("import os; PID = os.getpid()")
    monkeypatch.syspath_prepend(tmp_path)

    def importer():
        return sys.modules["heavy"].PID

    with ralx.Executor(preload=["heavy"]) as pool, ralx.Session(preload=["heavy"]) as session:
        assert pool.submit(importer).result() == pool.submit(os.getppid).result()
        assert session.spawn(importer).result() == session.spawn(os.getppid).result()
    with ralx.Executor(1, preload=["absent"]) as pool:
        for future in [pool.submit(int), pool.submit(int)]:
            assert "No module named 'absent'" in str(future.exception())


@pytest.mark.parametrize(
    ("settings", "text"),
    [({"max_workers": 0}, "max_workers"), ({"preload": "numpy"}, "a list"), ({"memory": "x"}, "not a size")],
)
def test_bad_settings_are_refused_at_once(settings, text):
    with pytest.raises((TypeError, ValueError), match=text):
        ralx.Executor(**settings)


def test_nothing_of_a_finished_task_is_kept(pool):
    def task():
        ralx.surface("unseen")
        ralx.notify("unseen")
        return ralx.spawn(int).result()

    def records():
        return sum(type(item) is Record for item in gc.get_objects())

    gc.collect()
    before = records()
    futures = [weakref.ref(pool.submit(task)) for _ in range(30)]
    cf.wait(filter(None, [future() for future in futures]))
    for _ in range(2):
        pool.submit(int).result()
    gc.collect()
    assert [future() for future in futures] == [None] * 30 and records() <= before + 2


def test_an_executor_that_is_dropped_finishes_its_tasks_and_ends():
    assert list(ralx.Executor(1).with_options(timeout=60).map(abs, [-1, -2, -3])) == [1, 2, 3]


def test_prints_come_in_whole_lines_before_the_result(pool, capsys):
    def task(letter):
        for _ in range(50):
            for _ in range(20):
                sys.stdout.write(letter)
            print()
        subprocess.run(["sh", "-c", "echo é >&2"], check=True)

    list(pool.map(task, "ab"))
    out, err = capsys.readouterr()
    assert (sorted(out.splitlines()), err) == (["a" * 20] * 50 + ["b" * 20] * 50, "é\né\n")
    pool.submit(os.write, 1, b"no end \xff").result()
    assert capsys.readouterr().out == "no end \\xff"


def test_a_blocked_stdout_holds_up_only_who_prints(pool, monkeypatch):
    reached, freed = threading.Event(), threading.Event()

    class Blocked(io.StringIO):
        def write(self, text):
            reached.set()
            freed.wait()
            return super().write(text)

    monkeypatch.setattr(sys, "stdout", stdout := Blocked())
    talker = pool.submit(print, "hello")
    reached.wait()
    try:
        assert list(pool.map(abs, [-1, -2, -3])) == [1, 2, 3] and not talker.done()
    finally:
        freed.set()
    assert (talker.result(), stdout.getvalue()) == (None, "hello\n")


def test_a_progress_bar_shows_while_its_task_runs(pool, monkeypatch):
    shown = SimpleQueue()

    class Screen(io.StringIO):
        write = shown.put

    monkeypatch.setattr(sys, "stderr", Screen())
    future = pool.submit(lambda: (os.write(2, b"\r50%"), Path("gate").read_text()))
    try:
        assert shown.get(timeout=20) == "\r50%"
    finally:
        pool.kill(future)


def test_a_queued_future_that_the_program_answers_is_passed_over(pool):
    running = [pool.submit(time.sleep, 600) for _ in range(2)]
    answered, last = pool.submit(os.mkdir, "ran"), pool.submit(abs, -1)
    answered.set_exception(TimeoutError())
    pool.kill(running[0])
    try:
        assert last.result(20) == 1 and not os.path.exists("ran")
    finally:
        pool.kill(running[1])
