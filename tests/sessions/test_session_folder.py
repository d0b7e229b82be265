"""Where a session's files are, and that they are the user's alone."""

import os
from pathlib import Path

import pytest

from ralx_workers import Refused
from ralx_workers.wire.session_folder import SessionFolder


def create(folder):
    with folder.opened():
        pass


@pytest.fixture
def sessions(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state/ralx/sessions"


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("", "empty"),
        *((name, "lead out") for name in (".", "..", "../x", "/tmp/x", "a/b")),
        *((name, "control character") for name in ("a\0", "a\n", "\x1b[2J", "\u202e", "\udcff")),
        ("é" * 128, "longer than 255 bytes"),
    ],
    ids=ascii,
)
def test_a_bad_name_is_refused_in_plain_text(sessions, name, why):
    with pytest.raises(Refused, match=why) as refusal:
        SessionFolder.named(name)
    assert str(refusal.value).isprintable()


@pytest.mark.parametrize("state", ["", "relative"])
def test_only_an_absolute_state_home_counts(monkeypatch, state):
    monkeypatch.setenv("XDG_STATE_HOME", state)
    monkeypatch.setenv("HOME", "/home/ada")
    assert SessionFolder.named("x").path == "/home/ada/.local/state/ralx/sessions/x"


def test_only_creating_makes_a_folder_and_no_umask_changes_its_mode(sessions):
    folders = [SessionFolder.named(name) for name in ("b c", "-é", "x" * 255)]
    assert SessionFolder.all() == [] and not sessions.parent.parent.exists()
    for folder, umask in zip(folders, (0o777, 0, 0o22), strict=True):
        before = os.umask(umask)
        create(folder)
        os.umask(before)
    (sessions / "file").touch()
    assert [folder.name for folder in SessionFolder.all()] == ["-é", "b c", "x" * 255]
    paths = [sessions, sessions.parent, *(Path(folder.path) for folder in folders)]
    assert {path.stat().st_mode & 0o777 for path in paths} == {0o700}


def test_a_folder_that_is_open_to_others_is_closed(sessions):
    (sessions / "x").mkdir(parents=True)
    for path in (sessions, sessions / "x"):
        path.chmod(0o777)
    create(SessionFolder.named("x"))
    assert {path.stat().st_mode & 0o777 for path in (sessions, sessions / "x")} == {0o700}


def test_a_link_or_a_file_in_its_place_is_refused(sessions, tmp_path):
    sessions.mkdir(parents=True)
    (sessions / "link").symlink_to(tmp_path)
    (sessions / "dangling").symlink_to(tmp_path / "nowhere")
    (sessions / "file").touch()
    for name, why in (("link", "symbolic link"), ("dangling", "symbolic link"), ("file", "not a folder")):
        with pytest.raises(Refused, match=why):
            create(SessionFolder.named(name))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
@pytest.mark.parametrize("given", ["x", "."])
def test_a_folder_of_another_user_is_refused(sessions, given):
    (sessions / "x").mkdir(parents=True)
    os.chown(sessions / given, 65534, 65534)
    with pytest.raises(Refused, match=r"belongs to another user \(uid 65534\)"):
        create(SessionFolder.named("x"))
