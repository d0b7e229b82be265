"""What crosses between a program and its tasks: code, surroundings, results and exceptions."""

import os
import sys
import threading
import traceback

import pytest

import ralx
from python.programs import output_of


@pytest.fixture
def pool():
    with ralx.Executor(2) as pool:
        yield pool


def test_exceptions_come_back_as_themselves(pool):
    class Coded(Exception):
        def __init__(self, code):
            super().__init__(f"code {code}")
            self.code = code

    class Missing(FileNotFoundError):
        def __init__(self, *, path):
            super().__init__(2, "gone", path)

    class Stop(BaseException):
        pass

    def throw(make):
        try:
            {}["first"]
        except KeyError as cause:
            raise make() from cause

    for make in (
        lambda: Coded(3),
        lambda: Missing(path="a"),
        lambda: Stop("now"),
        lambda: SystemExit(4),
        lambda: KeyboardInterrupt(),
        lambda: ExceptionGroup("many", [ValueError(1)]),
    ):
        fault, expected = pool.submit(throw, make).exception(), make()
        assert (type(fault), str(fault), vars(fault)) == (type(expected), str(expected), vars(expected))
        shown = "".join(traceback.format_exception(fault))
        assert "raise make() from cause" in shown and "KeyError: 'first'" in shown


def test_an_exception_that_cannot_travel_keeps_its_type_message_and_traceback(pool, tmp_path):
    (tmp_path / "only_there.py").write_text("class Far(Exception): pass")

    def unpicklable():
        raise ValueError("locked", threading.Lock())

    def unloadable():
        sys.path.append(str(tmp_path))
        raise __import__("only_there").Far("away")

    for task, name, text in ((unpicklable, "ValueError", "locked"), (unloadable, "only_there.Far", "away")):
        fault = pool.submit(task).exception()
        assert (type(fault), fault.type_name) == (ralx.WorkerError, name)
        assert text in fault.message and f"in {task.__name__}" in fault.traceback


def test_what_cannot_be_pickled_or_loaded_fails_that_task_alone(pool):
    class Unloadable:
        def __reduce__(self):
            return int, ("x",)

    for future, kind, text in (
        (pool.submit(id, threading.Lock()), TypeError, "arguments cannot be sent to another process"),
        (pool.submit(7), TypeError, "must be a callable"),
        (pool.submit(id, Unloadable()), ValueError, "invalid literal"),
        (pool.submit(lambda: threading.Lock()), ralx.WorkerError, "return value cannot be sent"),
        (pool.submit(Unloadable), ralx.WorkerError, "return value cannot be loaded"),
    ):
        with pytest.raises(kind, match=text):
            future.result()
    assert pool.submit(bytes.upper, b"x" * (1 << 22)).result() == b"X" * (1 << 22)


def test_a_queued_task_sees_things_as_they_were_at_its_submit(tmp_path, monkeypatch):
    def task(items):
        return (
            items,
            os.getcwd(),
            os.environ.get("COLOUR"),
            "HOME" in os.environ,
            sys.path,
            __import__("near").N,
        )

    os.mkfifo(gate := tmp_path / "gate")
    monkeypatch.setenv("HOME", "/")
    monkeypatch.setattr(sys, "path", ["lib", *sys.path])
    with ralx.Executor(1) as pool:
        pool.submit(gate.read_text)
        items, futures = [], []
        with gate.open("w"):
            monkeypatch.delenv("HOME")
            for name in ("red", "a=b"):
                (tmp_path / name / "lib").mkdir(parents=True)
                (tmp_path / name / "lib/near.py").write_text(f"N = {name!r}")
                monkeypatch.chdir(tmp_path / name)
                monkeypatch.setenv("COLOUR", name)
                futures.append(pool.submit(task, items))
                items.append(name)
    assert [future.result() for future in futures] == [
        ([], str(tmp_path / "red"), "red", False, sys.path, "red"),
        (["red"], str(tmp_path / "a=b"), "a=b", False, sys.path, "a=b"),
    ]


@pytest.mark.parametrize("how", ["file", "command", "repl"])
def test_main_needs_no_guard_and_keeps_its_own_classes(tmp_path, how):
    program = """
    import dataclasses, enum, ralx
    print("once")
    scale = 2
    Colour = enum.Enum("Colour", "RED")
    @dataclasses.dataclass
    class Point:
        x: int
        def scaled(self):
            return Point(self.x * scale)

    def adder(n):
        return lambda point: (Point(point.scaled().x + n), Colour.RED)

    pool = ralx.Executor()
    point, colour = pool.submit(adder(1), Point(3)).result()
    scale = 10
    print(type(point) is Point, colour is Colour.RED, point, point.scaled())
    """
    assert output_of(program, tmp_path, how=how) == ["once", "True True Point(x=7) Point(x=70)"]


def test_a_process_that_a_task_forks_dies_of_a_sigterm_however_early(tmp_path):
    """`multiprocessing.Pool.terminate` waits for ever for one that misses it."""
    program = """
    import os, signal, ralx

    def fork_and_terminate():
        if not (child := os.fork()):
            signal.alarm(5)
            signal.pause()
        os.kill(child, signal.SIGTERM)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    with ralx.Executor(1) as pool:
        print(pool.submit(lambda: all(fork_and_terminate() == -15 for _ in range(50))).result())
    """
    assert output_of(program, tmp_path) == ["True"]


def test_a_task_may_use_any_kind_of_concurrency(tmp_path):
    program = """
    import asyncio, concurrent.futures as cf, multiprocessing as mp, ralx

    def square(n):
        return n * n

    def forked():
        with mp.get_context("fork").Pool(2) as pool:
            return pool.map(square, [1, 2])

    def spawned():
        with cf.ProcessPoolExecutor(1, mp.get_context("spawn")) as pool:
            return pool.submit(abs, -3).result()

    def threaded():
        return asyncio.run(asyncio.to_thread(square, 4))

    def nested():
        with ralx.Executor(1) as inner, ralx.Session() as session:
            inner.submit(print, "from two levels down").result()
            return session.run("!{await !{spawn { 5 }}}[value]").value, ralx.spawn(square, 6).result()

    with ralx.Executor(2) as pool:
        print([future.result() for future in [*map(pool.submit, (forked, spawned, threaded, nested))]])
        print(pool.submit(lambda: ralx.spawn(square, 7).result()).result())
    """
    assert output_of(program, tmp_path) == ["from two levels down", "[[1, 4], 3, 16, (5, 36)]", "49"]
