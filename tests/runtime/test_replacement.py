"""What a `>` that does not finish leaves behind, and what it says."""

import errno
import os
import subprocess

import pytest

from harness import RALX, run
from ralx_workers import system

FAILS = "sh -c 'echo FAILED; exit 1'"
DISCARDED = "ralx: t.log keeps its old content, and the output is discarded: "


def told(ran):
    return [line.strip() for line in (ran.stdout + ran.stderr).splitlines() if "`>~`" in line]


@pytest.mark.parametrize(
    "code",
    [
        f"{FAILS} > t.log",
        f"attempt {{ {FAILS} > t.log 2>&1 }}",
        f"try {{ {FAILS} > t.log 2> errors }} {{ |_| }}",
        f"{FAILS} > t.log ? echo next",
        f"echo a | {FAILS} > t.log | cat",
        "!{ echo new; exit 0 } > t.log",
        f"spawn {{ {FAILS} > t.log }}",
        f"await !{{watch w {{ {FAILS} > t.log }}}}",
        f"par {{ |_| attempt {{ {FAILS} > t.log }} }} [1] 1",
        "mkfifo up; let h = spawn { !{ echo new; echo > up; sleep 60 } > t.log }; cat up; cancel $h",
    ],
)
def test_one_line_tells_of_discarded_output(code, tmp_path):
    (tmp_path / "t.log").write_text("passed\n")
    [line] = told(run(code, cwd=tmp_path))
    assert DISCARDED in line
    assert (tmp_path / "t.log").read_text() == "passed\n"


def test_the_line_says_what_was_lost_and_is_left_out_if_nothing_was(tmp_path):
    (tmp_path / "old").write_text("passed\n")
    (tmp_path / "empty").touch()
    code = f"""for [old, empty, new] {{ |f| attempt {{ ^false > $f }} }}
        attempt {{ {FAILS} > new }}; attempt {{ {FAILS} >~ old }}; attempt {{ {FAILS} > /dev/null }}"""
    assert [line.split(": ")[1] for line in told(run(code, cwd=tmp_path))] == [
        "old keeps its old content",
        "new was not written, and the output is discarded",
    ]


@pytest.mark.parametrize("stop", ["kill", "terminate"])
def test_a_host_that_is_stopped_leaves_no_file(stop, tmp_path):
    (tmp_path / "t.log").write_text("passed\n")
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [RALX, "-c", "!{ echo new; warn up; from-line } > t.log"], cwd=tmp_path, **pipes
    ) as host:
        assert host.stderr.readline() == "up\n"
        getattr(host, stop)()
        assert (DISCARDED in host.stderr.read()) == (stop == "terminate")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"t.log": "passed\n"}


def test_a_worker_that_is_killed_leaves_no_file(tmp_path):
    ran = run("""spawn { sh -c 'echo new; kill -KILL $PPID' > f }""", cwd=tmp_path)
    assert "SIGKILL" in ran.stderr and not os.listdir(tmp_path)


def test_a_file_system_without_unnamed_files_gets_a_finished_copy(tmp_path, monkeypatch):
    def refuse(directory):
        raise OSError(errno.EOPNOTSUPP, "not here")

    def cross(fd, path):
        raise OSError(errno.EXDEV, "not here")

    monkeypatch.setattr(system, "unnamed_file", refuse)
    monkeypatch.setattr(system, "name_file", cross)
    code = f"""seq 400000 > f; wc -l < f; chmod 640 f; ls -A > f; attempt {{ {FAILS} > f }}
        cat f; stat -c %a f; ls -A"""
    assert run(code, cwd=tmp_path).stdout == "400000\nf\n640\nf\n"


@pytest.mark.parametrize("command", ["no-such-program", "cat < missing"])
def test_a_command_that_never_starts_tells_of_a_stale_file(command, tmp_path):
    (tmp_path / "old").write_text("passed\n")
    [line] = told(run(f"for [old, new] {{ |f| attempt {{ {command} > $f }} }}", cwd=tmp_path))
    assert line.startswith("ralx: old keeps its old content: nothing ran")
