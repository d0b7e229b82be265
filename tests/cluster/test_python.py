"""`ralx.Executor` and `ralx.Session` on a real cluster."""

import ctypes
import logging
import multiprocessing
import os
import queue
import socket
import subprocess
import sys
import textwrap
import time
from concurrent.futures import CancelledError
from pathlib import Path

import cloudpickle
import numpy as np
import psutil
import pytest

import ralx
from cluster.dask_processes import PATIENCE, Dask

pytestmark = pytest.mark.cluster


@pytest.fixture(autouse=True)
def by_value():
    """This module's functions travel as a script's do."""
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    yield
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


@pytest.fixture
def warned():
    """The warnings of the logger `ralx`, as a queue."""
    lines = queue.SimpleQueue()
    handler = logging.Handler()
    handler.emit = lambda record: lines.put(record.getMessage())
    logging.getLogger("ralx").addHandler(handler)
    yield lines
    logging.getLogger("ralx").removeHandler(handler)


def hang(fifo):
    Path(fifo).write_text(str(os.getpid()))
    time.sleep(600)


def start_hanging(pool, fifo):
    os.mkfifo(fifo)
    future = pool.submit(hang, fifo)
    return future, int(fifo.read_text())


def surroundings():
    return {name: os.environ.get(name) for name in ("PLACE", "SECRET", "CHOSEN", "HOME")}


def test_a_running_task_is_stopped_and_a_segfault_harms_no_other(shared, tmp_path, warned):
    with ralx.Executor(cluster=shared.file) as pool:
        assert pool._max_workers == 4
        one = pool.with_options(resources={"GPU": 0.25})
        bystander, pid = start_hanging(one, tmp_path / "bystander")
        crash = one.submit(ctypes.string_at, 0).exception()
        assert (crash.signal, crash.lost) == (11, False) and crash.machine.startswith("one@")
        assert str(crash) == f"killed by SIGSEGV (on {crash.machine})"
        assert one.with_options(timeout=0.05).submit(time.sleep, 600).exception().timed_out
        assert bystander.running() and psutil.pid_exists(pid) and not bystander.cancel()
        pool.kill(bystander)
        assert bystander.exception().status == 143 and not psutil.pid_exists(pid)

        nowhere = pool.with_options(resources={"TPU": 1})
        waiting, left = nowhere.submit(abs, 1), nowhere.submit(abs, 2)
        assert "no machine has the resources that 'abs' needs (TPU: 1)" in warned.get(timeout=PATIENCE)
        assert not waiting.running() and waiting.cancel()
        pool.shutdown(cancel_futures=True)
    with pytest.raises(CancelledError):
        left.result()


def test_a_killed_dask_workers_task_is_not_run_twice(tmp_path, warned):
    def count_and_hang(starts, fifo):
        with open(starts, "a") as file:
            file.write("started\n")
        hang(fifo)

    os.mkfifo(fifo := tmp_path / "fifo")
    with Dask(tmp_path) as dask, ralx.Executor(cluster=dask.address, lost_after=10) as pool:
        future = pool.submit(count_and_hang, tmp_path / "starts", fifo)
        assert warned.get(timeout=PATIENCE) == "ralx: the cluster has no workers yet; waiting for one"
        for name in ("a", "b"):
            dask.add_worker(name, threads=1, waits=False)
        task = psutil.Process(int(fifo.read_text()))
        dask.wait_for("a", "b")
        above = {process.pid for process in task.parents()}
        [name] = [name for name, process in dask.workers.items() if process.pid in above]
        dask.workers[name].kill()
        lost = future.exception()
        assert lost.lost and lost.machine.startswith(f"{name}@") and str(lost).startswith("lost on ")
        # Dask gives the older task to the other worker's only slot before this one.
        assert pool.submit(abs, -1).result(PATIENCE) == 1
        task.wait(PATIENCE)
    assert (tmp_path / "starts").read_text() == "started\n"


def test_what_a_remote_task_is_given(shared, tmp_path, monkeypatch, capsys, caplog):
    def nest():
        here = ralx.spawn(lambda: (surroundings(), ralx.spawn(surroundings).result()), on="here")
        return surroundings(), *here.result()

    def talk():
        print("printed")
        logging.getLogger("talk").info("logged")
        raise KeyError("raised")

    monkeypatch.setenv("SECRET", "the host's")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.syspath_prepend(tmp_path / "own")
    caplog.set_level(logging.INFO, "talk")
    arguments = {"initializer": os.umask, "initargs": [0o27], "preload": ["colorsys"]}
    with ralx.Executor(cluster=shared.address, **arguments) as pool:
        there, here, back = pool.with_options(env={"CHOSEN": "x", "HOME": None}).submit(nest).result()
        assert here == {"PLACE": None, "SECRET": "the host's", "CHOSEN": "x", "HOME": None}
        for seen in (there, back):
            assert seen.pop("PLACE") in ("one", "two")
            assert seen == {"SECRET": None, "CHOSEN": "x", "HOME": None}
        assert pool.with_options(on="here").submit(surroundings).result()["SECRET"] == "the host's"
        monkeypatch.setenv("SECRET", "newer than the launcher")
        assert pool.submit(nest).result()[1]["SECRET"] == "newer than the launcher"

        cwd, path, key, umask, is_preloaded = pool.submit(
            lambda: (
                *(os.getcwd(), sys.path, bytes(multiprocessing.current_process().authkey)),
                *(os.umask(0), "colorsys" in sys.modules),
            )
        ).result()
        assert (cwd, path[0], umask, is_preloaded) == (str(tmp_path), str(tmp_path / "own"), 0o27, True)
        assert str(tmp_path / "site-packages") not in path
        assert key != multiprocessing.current_process().authkey

        ones = np.ones(300_000)
        assert (pool.submit(np.add, ones, pool.share(ones)).result() == 2).all()
        fault = pool.submit(talk).exception()
        assert type(fault) is KeyError and "in talk" in fault.__cause__.traceback
        assert capsys.readouterr() == ("printed\n", "INFO:talk:logged\n")
        assert "install it on each machine" in str(pool.submit(__import__, "not_there").exception())
        confined = pool.with_options(capabilities="read-only")
        assert confined.submit(lambda: __import__("fractions").__name__).result() == "fractions"
        assert confined.submit(Path("new").touch).exception().type_name == "PermissionError"
        narrow = pool.with_options(capabilities=ralx.Grant(read=[]), capture=True)
        kept = narrow.submit(lambda: print("kept") or ralx.spawn(np.arange, 3).result())
        assert (repr(kept.result()), kept.stdout) == ("array([0, 1, 2])", b"kept\n")
        retried = narrow.with_options(retries=1, backoff=0).submit(lambda: print("again") or os._exit(3))
        assert (retried.exception().status, retried.stdout) == (3, b"again\n" * 2)
        assert capsys.readouterr() == ("", "")

        near, far = multiprocessing.Pipe()
        with near, far, socket.socket() as plug:
            for lent in (far, plug):
                assert "works on one machine only" in str(pool.submit(id, lent).exception(0))
            pool.with_options(on="here").submit(lambda end: end.send(1), far).result()
            assert near.recv() == 1

        astray = pool.with_options(cwd="missing")
        assert astray.submit(lambda: ralx.spawn(pow, 2, 5).result()).result() == 32
        uses = [
            (open, "out", "w"),
            (open, "../out", "w"),
            (os.getcwd,),
            (os.listdir,),
            (subprocess.run, "true"),
        ]
        for future in [astray.submit(*use) for use in uses]:
            assert f"the working directory {tmp_path}/missing is missing" in str(future.exception())


def test_a_session_on_a_cluster(shared, tmp_path, warned):
    def report():
        ralx.notify("early")
        ralx.surface(os.environ["PLACE"])

    def fail_once(mark):
        if not mark.exists():
            mark.touch()
            os._exit(3)
        return 20

    with ralx.Session(cluster=shared.address) as session:
        handle, turns = session.spawn(report, resources={"GPU": 1}), []
        while len(turns) < 2:
            turns += session.boundary(PATIENCE)
        assert [turn.cards for turn in turns] == [["early"], ["one"]] and handle.machine.startswith("one@")
        first = session.spawn(fail_once, tmp_path / "mark", retries=1, backoff=0)
        assert session.spawn(lambda other: other.result() + 1, first, needs=first).result() == 21
        here = session.spawn(surroundings, on="here")
        assert here.result()["PLACE"] is None and here.machine is None
        assert session.run("let h = spawn { printenv PLACE }; await $h").value["stdout"] in (
            b"one\n",
            b"two\n",
        )
        waiting = session.spawn(abs, 1, resources={"TPU": 1})
        assert "no machine has the resources" in warned.get(timeout=PATIENCE) and waiting.pid is None


def test_dasks_own_objects_are_used_and_left_open(tmp_path):
    (tmp_path / "program.py").write_text(
        textwrap.dedent("""
        import asyncio, os
        import dask, distributed, joblib, ralx

        small = dict(n_workers=1, threads_per_worker=3, processes=False, scheduler_port=0)
        small["dashboard_address"] = small["worker_dashboard_address"] = "127.0.0.1:0"
        small["scheduler_kwargs"] = {"dashboard": False}

        async def main():
            async with distributed.LocalCluster(**small, asynchronous=True) as cluster:
                async with distributed.Client(cluster, asynchronous=True) as client:
                    pool = ralx.Executor(cluster=client)
                    print(await pool.run(os.getpid) != os.getpid())
                    await asyncio.to_thread(pool.shutdown)
                    print(await client.submit(abs, -1))

        asyncio.run(main())
        ralx.register_joblib()
        with distributed.LocalCluster(**small, host="127.0.0.1", protocol="tls://", security=True) as cluster:
            with joblib.parallel_config(backend="ralx", cluster=cluster):
                print(joblib.effective_n_jobs(-1), joblib.Parallel()(map(joblib.delayed(abs), (-2, -3))))
            keys = cluster.security.get_tls_config_for_role("client")
            tls = {"ca-file": keys["ca_file"], "client": {"cert": keys["cert"], "key": keys["key"]}}
            with dask.config.set({f"distributed.comm.tls.{name}": value for name, value in tls.items()}):
                with ralx.Session(cluster=cluster.scheduler_address) as session:
                    print(session.spawn(abs, -4).result())
        try:
            ralx.Executor(cluster=cluster)
        except ValueError as error:
            print(error)
        """)
    )
    run = subprocess.run(
        [sys.executable, "program.py"], cwd=tmp_path, capture_output=True, text=True, timeout=90
    )
    closed = "this LocalCluster is not running: its status is 'closed'"
    assert run.stdout.splitlines() == ["True", "1", "3 [2, 3]", "4", closed], run.stderr


@pytest.mark.parametrize("make", [ralx.Executor, ralx.Session])
def test_a_cluster_that_cannot_be_used_is_refused(make, tmp_path):
    for arguments, kind in [
        ({"cluster": 8786}, TypeError),
        ({"cluster": ""}, ValueError),
        ({"cluster": "local", "lost_after": "5s"}, TypeError),
        ({"cluster": "local", "lost_after": float("nan")}, ValueError),
    ]:
        with pytest.raises(kind):
            make(**arguments)
    with pytest.raises(RuntimeError, match="cannot read the scheduler file"):
        make(cluster=tmp_path / "missing.json")


def test_a_bad_place_is_refused():
    with ralx.Executor() as pool:
        for options, kind in [
            ({"on": "there"}, ValueError),
            ({"resources": ["GPU"]}, TypeError),
            ({"resources": {"GPU": 0}}, ValueError),
        ]:
            with pytest.raises(kind):
                pool.with_options(**options)
