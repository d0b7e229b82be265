"""Retries and needs, from Python."""

import os
import signal
from pathlib import Path

import pytest

import ralx
from workers.rig import PATIENCE, Gate


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def third_time_lucky():
    def task(name):
        with open(name, "a") as marks:
            marks.write("x")
        attempt = len(Path(name).read_text())
        ralx.surface(attempt)
        if attempt == 1:
            raise KeyError("first")
        if attempt == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return name

    return task


def test_a_session_retries_under_one_notice():
    with ralx.Session() as session:
        handle = session.spawn(third_time_lucky(), "a", retries=2, backoff=0)
        [turn] = session.boundary(PATIENCE)
        assert (turn.notice, turn.cards) == ("[spawn 'task' finished on attempt 3]", [1, 2, 3])
        assert handle.result() == "a"
        with pytest.raises(ralx.WorkerError, match="SIGKILL"):
            session.spawn(third_time_lucky(), "b", retries=1, backoff=0).result()


def test_an_executor_retries_only_through_the_view_that_asks():
    with ralx.Executor(1) as pool:
        patient = pool.with_options(retries=2, backoff=0).with_options(timeout=PATIENCE)
        assert list(patient.map(third_time_lucky(), "ab")) == ["a", "b"]
        assert isinstance(pool.submit(third_time_lucky(), "c").exception(), KeyError)


def test_kill_ends_a_task_that_waits_for_its_next_attempt():
    os.mkfifo("tried")
    with ralx.Executor(1) as pool:
        future = pool.with_options(retries=1, backoff=600).submit(lambda: [open("tried", "w").close(), 1 / 0])
        Path("tried").read_text()
        assert pool.submit(int, "2").result(PATIENCE) == 2
        pool.kill(future)
        assert future.exception(PATIENCE).status == 143


def test_a_callable_starts_after_its_needs_or_is_skipped(tmp_path):
    gate = Gate(tmp_path / "gate")
    with ralx.Session(max_workers=2) as session:
        first = session.spawn(gate.wait, label="first")
        second = session.spawn(lambda: int(first.result()), needs=first, label="second")
        third = session.spawn(print, needs=[first, [second]])
        assert (second.pid, second.poll()) == (None, None)
        gate.open("no number")
        with pytest.raises(ralx.WorkerError, match="skipped: 'second' failed"):
            third.result()


def test_an_empty_list_of_needs_still_waits_for_a_seat(tmp_path):
    gate = Gate(tmp_path / "gate")
    with ralx.Session(max_workers=1) as session:
        session.spawn(gate.wait)
        waiting = session.spawn(abs, -1, needs=[])
        assert waiting.pid is None
        gate.open("go")
        assert waiting.result() == 1


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"retries": -1}, ValueError),
        ({"retries": 1.5}, ValueError),
        ({"backoff": "1s"}, ValueError),
        ({"needs": "lint"}, TypeError),
    ],
)
def test_a_bad_option_is_named(options, error):
    with ralx.Session() as session, pytest.raises(error, match=next(iter(options))):
        session.spawn(print, **options)


def test_a_need_from_another_session_is_refused():
    with ralx.Session() as one, ralx.Session() as other:
        mine = other.spawn(int)
        with pytest.raises(RuntimeError, match="another session"):
            other.spawn(print, needs=[mine, one.spawn(int)])
