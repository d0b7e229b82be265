import pytest

from sessions.commands import Jobs, kill_servers


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    """The sessions are where a `Screen` with this home has them."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ".local/state"))
    monkeypatch.delenv("RALX_SESSION", raising=False)
    yield Jobs(tmp_path)
    kill_servers()
