"""The launcher starts with little, and loads what its tasks turn out to need."""

import subprocess
import sys
from ast import literal_eval
from textwrap import dedent

import pytest

import ralx
from harness import ralx as run_ralx


def printed_by(program, cwd):
    """A fresh program, since the loggers of this one would be set up in each task, which loads `logging`."""
    output = subprocess.check_output([sys.executable, "-c", dedent(program)], cwd=cwd, text=True)
    return [*map(literal_eval, output.splitlines())]


def test_a_launcher_holds_only_the_common_modules_that_a_task_has_imported(tmp_path):
    (tmp_path / "mine.py").write_text("import logging")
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
    assert printed_by(program, tmp_path) == [[], [ral], ["logging", "threading", ral]]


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
