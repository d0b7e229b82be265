"""What code written for `ProcessPoolExecutor` relies on, and what `ralx.Executor` adds to it."""

import asyncio
import multiprocessing
import os
import pickle
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path
from pickle import PicklingError

import pytest

import ralx
from leaks import alive
from python.programs import output_of
from ralx.api.in_worker import call_each
from ralx.api.options import grant_of, label_of


@pytest.fixture
def sleeper():
    """A task that writes its pid to the gate, and leaves a mark if it is unwound."""

    def task():
        try:
            Path("gate").write_text(str(os.getpid()))
            time.sleep(600)
        finally:
            os.mkdir("unwound")

    return task


@pytest.mark.parametrize(
    ("args", "keywords"),
    [
        ((0,), {}),
        ((-1,), {}),
        ((1, None, "not callable"), {}),
        ((), {"max_tasks_per_child": 0}),
        ((), {"max_tasks_per_child": 1.5}),
        ((1, multiprocessing.get_context("fork")), {"max_tasks_per_child": 1}),
    ],
)
def test_it_refuses_the_arguments_that_the_standard_library_does(args, keywords):
    with pytest.raises((TypeError, ValueError)) as theirs:
        ProcessPoolExecutor(*args, **keywords)
    with pytest.raises(theirs.type, match=" ".join(str(theirs.value).split()[:4])):
        ralx.Executor(*args, **keywords)


def test_dask_finds_the_size_of_an_executor_and_its_views():
    pool = ralx.Executor(3, multiprocessing.get_context("spawn"), None, (), max_tasks_per_child=2)
    assert pool._max_workers == pool.with_options(timeout=1)._max_workers == 3


def test_errors_are_also_what_the_standard_library_raises(pool):
    class Loads:
        def __init__(self, *recipe):
            self.recipe = recipe

        def __reduce__(self):
            return self.recipe

    def facts(fault):
        kinds = (ralx.WorkerError, TypeError, BrokenProcessPool, PicklingError, TimeoutError)
        return {kind for kind in kinds if isinstance(fault, kind)}, getattr(fault, "timed_out", None)

    death, unsent = {ralx.WorkerError, BrokenProcessPool}, {ralx.WorkerError, PicklingError}
    confined = pool.with_options(capabilities="offline")
    for future, kinds, timed_out in [
        (pool.submit(signal.raise_signal, signal.SIGKILL), death, False),
        (pool.submit(os._exit, 124), death, False),
        (pool.with_options(timeout=0.05).submit(time.sleep, 60), death, True),
        (confined.with_options(timeout=0.05).submit(time.sleep, 60), death, True),
        (confined.submit(sys.exit, 124), {ralx.WorkerError}, False),
        (confined.submit(object), unsent, False),
        (pool.submit(lambda: (n for n in "")), unsent, False),
        (pool.submit(lambda: Loads(int, ("x",))), death | unsent, False),
        (pool.submit(lambda: Loads(sys.exit, ())), death | unsent, False),
        (pool.submit(id, (n for n in "")), {TypeError, PicklingError}, None),
        (pool.submit("not callable"), {TypeError}, None),
        (pool.submit(len, 1), {TypeError}, None),
    ]:
        fault = future.exception()
        copy = pickle.loads(pickle.dumps(fault))
        assert facts(fault) == (kinds, timed_out), fault
        assert (type(copy), str(copy), vars(copy)) == (type(fault), str(fault), vars(fault))
        assert type(fault).__name__ == ("TypeError" if TypeError in kinds else "WorkerError")
    for recipe, kind in [
        ((__import__, ("absent",)), ImportError),
        ((sys.exit, (3,)), SystemExit),
        ((exec, ("raise RuntimeError", {})), RuntimeError),
    ]:
        fault = pickle.loads(pickle.dumps(pool.submit(id, Loads(*recipe)).exception()))
        assert isinstance(fault, kind) and isinstance(fault, BrokenProcessPool), fault
    exits = pool.submit(lambda: type("Exits", (), {"__reduce__": lambda _: sys.exit(3)})()).exception()
    assert (type(exits), exits.code) == (SystemExit, 3)
    assert pool.submit(abs, -1).result() == 1
    with ralx.Executor(preload=["absent"]) as unstarted:
        assert isinstance(unstarted.submit(int).exception(), BrokenProcessPool)


def test_cancel_futures_spares_the_tasks_that_have_a_seat(pool):
    futures = [pool.submit(Path("gate").exists) for _ in range(2)]
    pool.shutdown(cancel_futures=True)
    assert [future.result() for future in futures] == [True, True]


@pytest.mark.parametrize(("method", "unwinds"), [("terminate_workers", True), ("kill_workers", False)])
def test_ending_the_workers_shuts_the_executor(tmp_path, monkeypatch, sleeper, method, unwinds):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("gate")
    getattr(ralx.Executor(), method)()
    with ralx.Executor(1) as pool:
        running, queued = pool.submit(sleeper), pool.submit(int)
        pid = int(Path("gate").read_text())
        getattr(pool, method)()
        assert isinstance(running.exception(), BrokenProcessPool) and queued.cancelled()
        assert not alive(pid) and os.path.exists("unwound") == unwinds
        with pytest.raises(RuntimeError, match="after shutdown"):
            pool.submit(int)
    getattr(pool, method)()


def test_run_gives_the_result_and_cancelling_it_ends_the_task(pool, sleeper):
    async def main():
        assert await pool.run(dict, fn=1) == {"fn": 1}
        with pytest.raises(ZeroDivisionError):
            await pool.run(divmod, 1, 0)
        with pytest.raises(RuntimeError, match="StopIteration"):
            await pool.run(next, iter(()))
        running = asyncio.create_task(pool.run(sleeper))
        pid = int(await asyncio.to_thread(Path("gate").read_text))
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        assert not alive(pid) and os.path.exists("unwound")

    asyncio.run(main())


def test_a_view_has_its_own_environment_and_directory(pool, tmp_path, monkeypatch):
    def look():
        return os.getcwd(), [os.getenv(name) for name in ("KEPT", "GONE", "NEW")], __import__("beside").NAME

    (tmp_path / "beside.py").write_text("NAME = 'found'")
    os.makedirs("a/b")
    monkeypatch.setattr(sys, "path", ["", *sys.path])
    monkeypatch.setenv("GONE", "here")
    outer = pool.with_options(env={"NEW": "1", "GONE": None}, cwd="a")
    inner = outer.with_options(env={"NEW": Path("x=é")}, cwd=Path("b"))
    monkeypatch.setenv("KEPT", "late")
    assert [view.submit(look).result() for view in (inner, outer, pool)] == [
        (str(tmp_path / "a/b"), ["late", None, "x=é"], "found"),
        (str(tmp_path / "a"), ["late", None, "1"], "found"),
        (str(tmp_path), ["late", "here", None], "found"),
    ]
    with pytest.raises(FileNotFoundError, match="absent"):
        pool.with_options(cwd="absent").submit(int).result()
    for env in ({"A": 1}, {"A=": ""}, {"": ""}, {"A": "\0"}, ["A=b"]):
        with pytest.raises((TypeError, ValueError), match="env"):
            pool.with_options(env=env)
    for cwd in ("", 3):
        with pytest.raises((TypeError, ValueError), match="cwd"):
            pool.with_options(cwd=cwd)


def test_no_mistaken_capabilities_run_unconfined():
    for wrong in ({}, {"read-only": True}, set(), iter(()), False, 0, b"", [None], [[]], [{}]):
        for takes in (ralx.Executor, ralx.Session, ralx.Executor().with_options):
            with pytest.raises(TypeError, match="capabilities takes a profile"):
                takes(capabilities=wrong)
    assert grant_of(None) == grant_of([]) == grant_of(()) == () != grant_of({"offline"})
    with pytest.raises(ralx.ProfileError, match="not a name") as caught:
        ralx.Executor(capabilities="")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_chunk_has_the_label_of_its_function():
    assert label_of(partial(call_each, partial(divmod, 1))) == "divmod"


def test_joblib(tmp_path):
    program = """
    import os, signal, time, numpy, ralx
    from functools import partial
    from joblib import Parallel, delayed, parallel_config
    from pathlib import Path

    def failure(calls, **keywords):
        try:
            Parallel(**keywords)(calls)
        except Exception as fault:
            return f"{type(fault).__name__} {getattr(fault, 'timed_out', '-')}"

    def nested():
        return set(Parallel(2)(delayed(os.getpid)() for _ in "ab")) == {os.getpid()}

    def sleeper():
        try:
            Path("gate").write_text("")
            time.sleep(600)
        finally:
            Path("unwound").write_text("stopped")

    def fill(out, n):
        out[0] += n

    os.mkfifo("gate"), os.mkfifo("unwound"), os.mkfifo("other")
    ralx.register_joblib()
    config = partial(parallel_config, "ralx", preload=["joblib"], warm=False)
    with config(n_jobs=3, inner_max_num_threads=5):
        numbers, pids = zip(*Parallel()(delayed(lambda n: (n, os.getpid()))(n) for n in range(300)))
        print(numbers == (*range(300),), len(set(pids)) < 300)
        print(Parallel()([delayed(nested)(), delayed(os.getenv)("OMP_NUM_THREADS")]))
        print(failure([delayed(time.sleep)(600)], timeout=0.05))
        bystander = Parallel(return_as="generator")([delayed(Path("other").read_text)()])
        print(failure([delayed(sleeper)(), delayed(lambda: int(Path("gate").read_text()))()]))
        Path("other").write_text("unharmed")
        print(Path("unwound").read_text(), *bystander)
    with config(n_jobs=1):
        print(failure([delayed(signal.raise_signal)(signal.SIGKILL)]))
        print(Parallel()([delayed(os.getppid)()]) == Parallel()([delayed(os.getppid)()]))
        grid = numpy.memmap("grid", int, "w+", offset=8, shape=(2, 3))
        Parallel()([delayed(fill)(grid.T, 1), delayed(fill)(out=grid[::-1, 1:], n=2)])
        print(grid.tolist())
    with config(n_jobs=1, timeout=0.05):
        print(failure([delayed(time.sleep)(600)]))
    """
    assert output_of(program, tmp_path) == [
        "True True",
        "[True, '5']",
        "TimeoutError -",
        "ValueError -",
        "stopped unharmed",
        "WorkerError False",
        "True",
        "[[1, 0, 0], [1, 2, 2]]",
        "WorkerError True",
    ]
