"""ralx looks at a confined command's output, and neither the command nor its reader can tell."""

import os
import signal
import socket
import subprocess
from contextlib import suppress

import pytest

from harness import RALX

PIPE = subprocess.PIPE


@pytest.fixture
def start(tmp_path):
    (tmp_path / "work").mkdir()
    os.mkfifo(tmp_path / "work/go")
    env = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path), "TMPDIR": str(tmp_path / "work")}

    def start(code, **streams):
        argv = [RALX, "--capabilities", "workspace", "-c", code]
        return subprocess.Popen(
            argv, cwd=tmp_path / "work", env=env, **{"stdin": subprocess.DEVNULL} | streams
        )

    return start


def go(tmp_path):
    (tmp_path / "work/go").write_text("\n")


def test_streams_that_share_a_pipe_keep_their_order_and_their_bulk(start):
    code = "sh -c 'for i in $(seq 300); do echo out $i; echo err $i >&2; done'; echo then; seq 600000"
    with start(code, stdout=PIPE, stderr=subprocess.STDOUT) as process:
        lines = process.stdout.read().decode().splitlines()
    assert lines[:601] == [f"{name} {i}" for i in range(1, 301) for name in ("out", "err")] + ["then"]
    assert lines[601:] == [*map(str, range(1, 600001))]


def test_a_complaint_is_found_after_bulk_that_was_not_read(start):
    with start(
        "sh -c 'head -c 20000000 /dev/zero; echo x > ../x'", stdout=PIPE, stderr=subprocess.STDOUT
    ) as process:
        printed = process.stdout.read()
    assert printed.count(0) == 20_000_000 and b"--allow-write" in printed


def test_a_socket_is_watched_like_a_pipe(start):
    near, far = socket.socketpair()
    with near, start("sh -c 'seq 100000; echo x > ../x'", stdout=far, stderr=far):
        far.close()
        printed = b"".join(iter(lambda: near.recv(1 << 16), b"")).decode()
    assert printed.startswith("".join(f"{i}\n" for i in range(1, 100001))) and "--allow-write" in printed


def test_a_reader_that_has_gone_gives_sigpipe(start, tmp_path):
    """The command writes again only once `poll` has told it that its own pipe has no reader."""
    wait = "import select; (p := select.poll()).register(1, 0); p.poll()"
    command = f"""sh -c #'echo a; python3 -ISc "{wait}"; echo b; touch reached'#"""
    code = f"try {{ {command} }} {{ |e| warn $e[message] }}; yes"
    with start(code, stdout=PIPE, stderr=PIPE) as process:
        assert process.stdout.readline() == b"a\n"
        process.stdout.close()
        said = process.stderr.read()
    assert b"sh: killed by signal 13" in said and not (tmp_path / "work/reached").exists()
    assert process.returncode == 128 + signal.SIGPIPE


def test_what_a_command_left_running_writes_on_after_ralx_has_ended(start, tmp_path):
    with start("sh -c '(read x < go; echo late; echo later >&2) &'", stdout=PIPE, stderr=PIPE) as process:
        assert process.wait() == 0
        go(tmp_path)
        assert (process.stdout.read(), process.stderr.read()) == (b"late\n", b"later\n")


def test_a_cancelled_commands_last_words_arrive(start):
    waiting = 'from signal import *; pthread_sigmask(SIG_BLOCK, [15]); print("ready"); sigwait([15])'
    code = f"""python3 -ISuc '{waiting}; print("cleaned")'"""
    with start(code, stdout=PIPE, stderr=PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        process.terminate()
        assert process.stdout.read() == b"cleaned\n"


def test_a_terminal_stays_one_and_the_arguments_give_the_hint(start):
    near, far = os.openpty()
    with start("sh -c 'test -t 1 && test -t 2 && echo both'; touch ../x", stdout=far, stderr=far):
        os.close(far)
        printed = b""
        with suppress(OSError):  # This is how a terminal ends.
            while part := os.read(near, 4096):
                printed += part
    os.close(near)
    assert b"both" in printed and b"--allow-write" in printed
