"""A confined command is a command like any other, and the process that starts it leaves no trace."""

import os
import select
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from harness import RALX, ralx, run
from leaks import alive
from ralx_workers.sandbox.forker import client
from ralx_workers.sandbox.forker.request import CommandRequest
from ralx_workers.sandbox.linux.enforce import confine
from ralx_workers.sandbox.policy import Layer, Unenforceable
from ralx_workers.system import open_process

OFFLINE = (Layer(offline=True),)


def offline(body):
    return f"grant [net: `offline] {{ {body} }}"


@pytest.mark.parametrize(
    "body",
    [
        "sh -c 'echo out; echo err >&2; exit 3'",
        "sh -c 'kill -TERM $$'",
        "yes | head -n 2 | tr y é",
        "sh -c 'echo $PPID; pwd'",
        # Signal 32 is glibc's own, and its `posix_spawn`, which Python 3.13 uses, leaves it ignored.
        "grep -E '^Sig(Blk|Ign)' /proc/self/status | cut -c 1-7,17- | sed s/:8/:0/",
        "./no-format",
        "./no-interpreter",
        f"sh -c 'echo $#' x {' '.join(['w' * 100_000] * 5)}",
    ],
    ids=lambda body: body[:20],
)
def test_it_behaves_as_an_unconfined_one(body, tmp_path):
    for name, text in {"no-format": "text", "no-interpreter": "#!/no/such\n"}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    script = f"try {{ {body} }} {{ |error| echo $error[status] $error[message] }}"
    assert run(offline(script), cwd=tmp_path) == run(script, cwd=tmp_path)


def test_sessions_close_while_others_start_commands():
    def session(index):
        return run(offline(f"printf {index} | cat | cat; printf ."))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(session, range(8))) == [(0, f"{index}.", "") for index in range(8)]


def test_unconfined_commands_start_no_forker():
    listing = "sh -c 'cat /proc/$PPID/task/*/children'"
    assert len(ralx("-c", f"grant [shell: []] {{ {listing} }}").stdout.split()) == 1
    assert len(ralx("-c", offline(listing)).stdout.split()) == 2


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_killed_or_stopped_forker_does_not_hold_up_the_next_command(number):
    command = CommandRequest(OFFLINE, "/bin/true", ["true"], {}, "/", group=0)
    before = set(psutil.Process().children())
    try:
        assert os.waitpid(client.start(command, (0, 1, 2)), 0)[1] == 0
        (forker,) = set(psutil.Process().children()) - before
        forker.send_signal(number)
        os.waitid(os.P_PID, forker.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
        pid = client.start(command, (0, 1, 2))
        assert os.getpgid(pid) == pid
        assert os.waitpid(pid, 0)[1] == 0
    finally:
        client.close()


def test_the_forker_dies_with_its_owner():
    script = offline("true; sh -c 'echo $$; exec cat'")
    with subprocess.Popen([RALX, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        command = int(host.stdout.readline())
        (forker,) = (child for child in psutil.Process(host.pid).children() if child.pid != command)
        with open(open_process(forker.pid), "rb", 0) as death:
            host.kill()
            assert select.select([death], [], [], 20)[0]


def test_a_process_with_threads_is_refused():
    with ThreadPoolExecutor(1) as pool, pytest.raises(Unenforceable, match="several threads"):
        pool.submit(confine, OFFLINE).result()


def test_pytest_runs_under_the_ready_profiles(tmp_path):
    (tmp_path / "test_it.py").write_text("def test_it(tmp_path):\n    (tmp_path / 'x').write_text('x')\n")
    script = f"{sys.executable} -m pytest -q --basetemp base"
    ran = ralx("--capabilities", "workspace,offline", "-c", script, cwd=tmp_path)
    assert ran.status == 0 and "1 passed" in ran.stdout


def test_cancelling_a_worker_ends_its_confined_tree(tmp_path):
    os.mkfifo(tmp_path / "started")
    body = "sh -c 'setsid sleep 300 & echo $! > started; wait'"
    ran = run(f"let job = spawn {{ {offline(body)} }}; cat started; cancel $job", cwd=tmp_path)
    assert ran.status == 0 and not alive(int(ran.stdout))


def test_one_grant_leaves_nothing_on_the_next(tmp_path):
    attempt = f"{sys.executable} -c 'import socket; socket.socket()' 2> /dev/null"
    online = f"grant [exec: [allow: [`dir `absolute /]]] {{ {attempt}; echo online }}"
    script = f"try {{ {offline(attempt)} }} {{ |_| echo offline }}; {online}"
    assert run(f"{script}; {script}", cwd=tmp_path)[:2] == (0, "offline\nonline\n" * 2)
