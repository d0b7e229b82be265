"""The launcher starts with little, and loads what its tasks turn out to need."""

import subprocess
import sys
from ast import literal_eval
from fractions import Fraction
from textwrap import dedent

import pytest

import ralx
from harness import ralx as run_ralx
from ralx_workers.wire.pickling import pack


def printed_by(program, cwd):
    """A fresh program, since the loggers of this one would be set up in each task, which loads `logging`."""
    output = subprocess.check_output([sys.executable, "-c", dedent(program)], cwd=cwd, text=True)
    return [*map(literal_eval, output.splitlines())]


def test_a_launcher_holds_only_the_common_modules_that_a_task_has_imported(tmp_path):
    (tmp_path / "mine.py").write_text("import threading")
    program = """
        import ralx

        def show_loaded():
            import sys
            names = "cloudpickle dataclasses inspect logging mine multiprocessing subprocess threading"
            print([name for name in [*names.split(), "ralx.runtime.block_task"] if name in sys.modules])

        with ralx.Session() as session:
            session.spawn(show_loaded).result()
            assert session.run("await !{spawn { sh -c true; return [a: [1]] }}").status == 0
            session.spawn(show_loaded).result()
            session.spawn(exec, "import mine").result()
            session.spawn(show_loaded).result()
    """
    ral = "ralx.runtime.block_task"
    assert printed_by(program, tmp_path) == [[], [ral], ["threading", ral]]


def test_a_task_sees_the_same_whether_it_or_its_launcher_has_loaded_a_module(tmp_path):
    program = """
        import multiprocessing, os, sys, ralx

        def task(key):
            was_loaded = "multiprocessing" in sys.modules
            import logging, multiprocessing as mp, random, threading
            me, child = mp.current_process(), mp.get_context("fork").Process(target=os._exit, args=[3])
            child.start()
            child.join()
            record = logging.makeLogRecord({})
            seen = (
                (me.name, me.pid == os.getpid(), me.authkey == key, me.daemon, child.exitcode, child.name),
                (mp.parent_process().pid == os.getppid(), mp.parent_process().name),
                (threading.main_thread().native_id == os.getpid(), threading.active_count()),
                (record.process == os.getpid(), record.processName, record.threadName),
            )
            return was_loaded, seen, random.random()

        with ralx.Session() as session:
            for _ in range(3):
                print(session.spawn(task, bytes(multiprocessing.current_process().authkey)).result())
    """
    loaded, seen, numbers = zip(*printed_by(program, tmp_path), strict=True)
    right = (
        ("ralx-worker", True, True, False, 3, "ForkProcess-1:1"),
        (True, "MainProcess"),
        (True, 1),
        (True, "ralx-worker", "MainThread"),
    )
    assert (loaded, seen, len({*numbers})) == ((False, True, True), (right,) * 3, 3)


def test_what_a_task_has_changed_does_not_reach_the_modules_that_its_worker_loads_later(tmp_path):
    (tmp_path / "own").mkdir()
    for name in ("dis", "logging", "threading", "token", "traceback", "statistics"):
        (tmp_path / "own" / f"{name}.py").write_text("is_own = True")
    program = """
        import builtins, sys, ralx

        def moves():
            sys.path[:] = ["own"]
            import statistics
            return lambda: 1, statistics.is_own

        def breaks():
            builtins.open = None
            raise KeyError(2)

        with ralx.Session() as session:
            function, is_own = session.spawn(moves).result()
            print((function(), is_own))
        with ralx.Executor(warm=False) as pool:
            print(pool.submit(breaks).exception().args)
    """
    assert printed_by(program, tmp_path) == [(1, True), (2,)]


def test_a_preload_with_a_fork_hook_and_a_path_with_a_subclass_of_str_do_no_harm(tmp_path):
    program = """
        import os, sys, threading, ralx

        sys.path.append(type("Path", (str,), {})("more"))
        with ralx.Session(preload=["threading", "random"]) as session:
            print(session.spawn(lambda: threading.main_thread().native_id == os.getpid()).result())
            print(session.run("await !{spawn { 1 }}").status)
    """
    assert printed_by(program, tmp_path) == [True, 0]


def test_a_launcher_works_in_a_directory_that_it_may_not_enter(tmp_path):
    program = """
        import ctypes, os, ralx

        for capability in (1, 2):  # Root's children then lack the two that override permissions.
            ctypes.CDLL(None).prctl(24, capability, 0, 0, 0)
        os.chmod(here := os.getcwd(), 0)
        try:
            with ralx.Session() as session:
                print(session.run("cd /; await !{spawn { 1 }}").status)
                os.chdir("/")
                print(session.spawn(abs, -1).result())
        finally:
            os.chmod(here, 0o700)
    """
    assert printed_by(program, tmp_path) == [0, 1]


def test_a_reducer_that_the_program_has_given_to_cloudpickle_is_used(monkeypatch):
    import cloudpickle

    monkeypatch.setitem(cloudpickle.Pickler.dispatch_table.maps[0], Fraction, lambda _: (str, ("reduced",)))
    assert pack([Fraction(1, 2)], "the value", None).open() == ["reduced"]


def test_a_task_with_no_descriptor_left_still_reports_its_exception_and_where():
    code = "import os, resource as r\nr.setrlimit(r.RLIMIT_NOFILE, (20, 20))\nwhile True: os.dup(0)"
    with ralx.Session() as session, pytest.raises(OSError, match="Too many open files") as raised:
        session.spawn(exec, code, {}).result()
    assert 'File "<string>", line 3' in raised.value.__cause__.traceback


@pytest.mark.parametrize(
    ("code", "launchers"),
    [("echo spawning", 0), ("if false { await !{spawn { 1 }}; () }", 1), ("await !{spawn { 1 }}", 1)],
)
def test_a_script_that_names_a_spawn_has_its_one_launcher_from_the_start(code, launchers):
    show = "until grep -a . /proc/$p/cmdline; do :; done"  # It is empty for a moment during an exec.
    children = f"for p in $(cat /proc/$PPID/task/*/children); do [ $p = $$ ] || {show}; done"
    ran = run_ralx("-c", f"{code}; sh -c '{children}'")
    assert (ran.status, ran.stdout.count("launcher.keeper")) == (0, launchers)
