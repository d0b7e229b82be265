import os

import pytest

import ralx


@pytest.fixture
def pool(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("gate")
    with ralx.Executor(2) as pool:
        yield pool
