"""The launcher starts with little, and loads what its tasks turn out to need."""

import sys
from textwrap import dedent

import pytest

import ralx
from harness import ralx as run_ralx

HEAVY = ["cloudpickle", "dataclasses", "inspect", "logging", "multiprocessing", "subprocess", "threading"]
LOADED = "[name for name in names if name in __import__('sys').modules]"


def evaluate(session, code, **names):
    """`eval` travels by its name, so the task needs nothing of this module."""
    return session.spawn(eval, code, names).result()


def test_a_launcher_holds_only_the_common_modules_that_a_task_has_imported(tmp_path, monkeypatch):
    (tmp_path / "logging_too.py").write_text("import logging")
    monkeypatch.syspath_prepend(tmp_path)
    names = [*HEAVY, "logging_too", "ralx.runtime.block_task"]
    with ralx.Session() as session:
        assert evaluate(session, LOADED, names=names) == []
        assert session.run("await !{spawn { sh -c true; return [a: [1]] }}").status == 0
        assert evaluate(session, LOADED, names=names) == ["ralx.runtime.block_task"]
        evaluate(session, "__import__('logging_too').__name__")
        assert evaluate(session, LOADED, names=names) == ["logging", "threading", "ralx.runtime.block_task"]


def test_a_task_sees_the_same_whether_it_or_its_launcher_has_loaded_a_module():
    code = """
        import os, sys
        was_loaded = "multiprocessing" in sys.modules
        import logging, multiprocessing as mp, random, threading
        me, child = mp.current_process(), mp.get_context("fork").Process(target=os._exit, args=[3])
        child.start()
        child.join()
        record = logging.makeLogRecord({})
        seen = (
            (me.name, me.pid == os.getpid(), bytes(me.authkey), me.daemon, child.exitcode, child.name),
            (mp.parent_process().pid == os.getppid(), mp.parent_process().name),
            (threading.main_thread().native_id == os.getpid(), threading.active_count()),
            (record.process == os.getpid(), record.processName, record.threadName),
        )
        result = was_loaded, seen, random.random()
    """
    task = "exec(code, names := {}) or names['result']"
    with ralx.Session() as session:
        loaded, seen, numbers = zip(*[evaluate(session, task, code=dedent(code)) for _ in range(3)], strict=True)
    key = bytes(sys.modules["multiprocessing"].current_process().authkey)
    right = (
        ("ralx-worker", True, key, False, 3, "ForkProcess-1:1"),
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
    children = "for p in $(cat /proc/$PPID/task/*/children); do [ $p = $$ ] || cat /proc/$p/cmdline; done"
    ran = run_ralx("-c", f"{code}; sh -c '{children}'")
    assert (ran.status, ran.stdout.count("launcher.keeper")) == (0, launchers)
