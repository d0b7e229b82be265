"""An executor warms by itself. tests/workers/test_warming.py has the rules."""

import os
from importlib import import_module

import pytest

import ralx


@pytest.fixture
def task(tmp_path, monkeypatch):
    """It imports a package that seems to take a second."""
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/heavy.py").write_text(
        "import os; pid, mode = os.getpid(), os.environ.get('MODE')\n"
        "from ralx_workers.worker import imports as i; now = i.monotonic; i.monotonic = lambda: now() + 1"
    )
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    return lambda: (import_module("heavy").pid != os.getpid(), import_module("heavy").mode)


def test_tasks_come_to_share_an_import_and_a_new_environment_is_honoured(task, monkeypatch):
    with ralx.Executor(2) as pool:
        assert any(pool.submit(task).result()[0] for _ in range(2000))
        monkeypatch.setenv("MODE", "new")
        assert pool.submit(task).result() == (False, "new")


def test_without_warming_the_advice_comes_once(task, caplog):
    with ralx.Executor(2, warm=False) as pool:
        assert [pool.submit(task).result() for _ in range(7)] == [(False, None)] * 7
    [advice] = caplog.messages
    assert "importing heavy" in advice and "preload=['heavy']" in advice
