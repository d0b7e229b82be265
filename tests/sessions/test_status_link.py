"""The link that a shell's hook looks at."""

import os
import subprocess
import sys

from ralx_workers.server.status_link import StatusLink


def needs_attention(path):
    return subprocess.run(["sh", "-c", '[ -L "$0" ] && [ ! -e "$0" ]', path]).returncode == 0


def test_it_dangles_while_something_is_due_and_goes_when_nothing_is(tmp_path):
    link = StatusLink(str(path := tmp_path / "status"))
    for is_due in (False, False, True, True, False):
        link.show(is_due)
        assert path.is_symlink() and needs_attention(path) == is_due
    link.close(True)
    assert needs_attention(path)
    StatusLink(str(path)).close(False)
    assert not path.is_symlink()
    StatusLink(str(path)).close(True)
    assert needs_attention(path)


def test_it_dangles_once_the_server_is_a_zombie(tmp_path):
    program = (
        "import sys, ralx_workers.server.status_link as s; s.StatusLink(sys.argv[1]).show(False); input('!')"
    )
    command = [sys.executable, "-c", program, path := tmp_path / "status"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout.read(1) == b"!" and not needs_attention(path)
        server.kill()
        os.waitid(os.P_PID, server.pid, os.WEXITED | os.WNOWAIT)
        assert needs_attention(path)


def test_another_session_with_the_same_pid_and_descriptor_does_not_stand_in(tmp_path):
    first, second = tmp_path / "a/status", tmp_path / "b/status"
    first.parent.mkdir()
    second.parent.mkdir()
    (link := StatusLink(str(first))).show(False)
    link.close(True)
    (link := StatusLink(str(second))).show(False)
    assert first.readlink().parent == second.readlink().parent
    assert needs_attention(first) and not needs_attention(second)
    link.close(False)


def test_a_link_that_could_not_be_made_is_made_later(tmp_path):
    (path := tmp_path / "status").mkdir()
    (link := StatusLink(str(path))).show(True)
    path.rmdir()
    link.show(True)
    assert needs_attention(path)
    link.close(False)
