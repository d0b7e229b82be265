"""A session's server starts on demand, once, and keeps nothing of its starter."""

import fcntl
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from harness import RALX
from leaks import alive
from ralx_workers import Refused, system
from ralx_workers.client.connect import connect
from sessions.connecting import PRELUDE, STAY, VERSION, client, folder, kill, listen, pid_of  # noqa: F401

# ruff: noqa: F811


def test_nothing_is_started_or_made_unless_asked(folder):
    assert connect(folder, VERSION, [], starts=False) is None
    assert not folder.exists()
    listen(folder).close()
    assert connect(folder, VERSION, [], starts=False) is None


def test_racing_clients_start_one_server_over_a_stale_socket(folder):
    listen(folder).close()
    with ExitStack() as stack, ThreadPoolExecutor(10) as pool:
        racers = [stack.enter_context(client("print(flush=True); input(); " + STAY)) for _ in range(3)]
        for racer in racers:
            racer.stdout.readline()
        for racer in racers:
            print(file=racer.stdin, flush=True)
        servers = [*map(stack.enter_context, pool.map(lambda _: connect(folder, VERSION, []), range(10)))]
        pids = {*map(pid_of, servers), *(int(racer.stdout.readline()) for racer in racers)}
        started = {
            one.pid for one in psutil.process_iter(["cmdline"]) if folder.path in (one.info["cmdline"] or ())
        }
        assert len(pids) == 1 and started == pids
        assert all(server.getblocking() and not server.get_inheritable() for server in servers)


def test_the_server_keeps_nothing_of_its_starter(folder, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "hunter2")
    spoil = """
import signal
system.become_subreaper()
os.umask(0)
os.close(2)
for number in (signal.SIGTERM, signal.SIGCHLD):
    signal.signal(number, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
"""
    reader, writer = os.pipe()
    with open(reader, "rb") as pipe, client(spoil + STAY, pass_fds=[writer]) as starter:
        os.close(writer)
        server = psutil.Process(int(starter.stdout.readline()))
        assert psutil.Process(starter.pid).children() == []
        assert server.cwd() == "/" and os.getsid(server.pid) != os.getsid(starter.pid)
        assert "API_TOKEN" not in server.environ()
        assert server.name() == "ralx-server" and "ralx-server=work" in server.cmdline()
        files = [path for path in Path(folder.path).rglob("*") if not path.is_symlink()]
        assert Path(folder.socket) in files and not any(path.stat().st_mode & 0o77 for path in files)
        with connect(folder, VERSION, []):
            assert starter.communicate() == ("", None) and pipe.read() == b""
            server.send_signal(signal.SIGHUP)
            with connect(folder, VERSION, []) as again:
                assert pid_of(again) == server.pid
            server.terminate()
            assert server.wait() == -signal.SIGTERM


def test_a_starter_is_still_a_subreaper_afterwards(folder):
    with connect(folder, VERSION, []) as server, client("print(os.fork() or exit(), flush=True)") as parent:
        orphan = int(parent.stdout.readline())
        parent.wait()
        assert psutil.Process(pid_of(server)).ppid() != os.getpid() == psutil.Process(orphan).ppid()


@pytest.mark.parametrize("step", ["_spawn", "_read", "_end"])
def test_a_starter_that_is_killed_holds_up_nobody(folder, step):
    die = f"from ralx_workers.client import starting; starting.{step} = lambda *_: os.kill(os.getpid(), 9); "
    with client(die + STAY) as starter:
        assert starter.wait() == -signal.SIGKILL
    with connect(folder, VERSION, []) as server:
        assert system.is_server(pid_of(server))


def test_a_server_that_is_dying_is_replaced(folder):
    pids = set()
    for _ in range(3):
        with connect(folder, VERSION, []) as server:
            pids.add(pid := pid_of(server))
            os.kill(pid, signal.SIGKILL)
    assert len(pids) == 3


def test_a_server_waits_for_the_one_that_is_leaving(folder):
    with listen(folder) as leaving, ThreadPoolExecutor(1) as pool:
        with open(f"{folder.path}/server.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            connecting = pool.submit(connect, folder, VERSION, [])
            with leaving.accept()[0]:
                os.unlink(folder.socket)
            waiter = f":{os.fstat(lock.fileno()).st_ino} "
            while not any(
                "->" in line and waiter in line for line in Path("/proc/locks").read_text().split("\n")
            ):
                assert not connecting.done()
            assert not os.path.lexists(folder.socket)
        with connecting.result() as server:
            assert system.is_server(pid_of(server))


def test_a_stopped_server_and_a_stopped_starter_are_named(folder):
    with connect(folder, VERSION, []) as server:
        os.kill(pid := pid_of(server), signal.SIGSTOP)
        while {thread.read_text().split()[2] for thread in Path(f"/proc/{pid}/task").glob("*/stat")} != {"T"}:
            pass
        with pytest.raises(Refused, match=f"is stopped; resume it with `kill -CONT {pid}`"):
            connect(folder, VERSION, [], patience=0.01)
        kill(pid)
    with open(f"{folder.path}/start.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(Refused, match="another process has been starting its server"):
            connect(folder, VERSION, [], patience=0.01)
    connect(folder, VERSION, []).close()


def test_the_reason_why_a_server_cannot_start_reaches_the_starter(folder, tmp_path, monkeypatch):
    os.makedirs(f"{folder.path}/server.lock")
    with pytest.raises(Refused, match=r"session 'work': .*server\.lock: Is a directory"):
        connect(folder, VERSION, [])
    os.rmdir(f"{folder.path}/server.lock")
    (tmp_path / "ralx_workers.py").write_text("raise ImportError('half installed')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(Refused, match="could not start: ImportError: half installed"):
        connect(folder, VERSION, [])


def test_a_hang_up_spares_the_server_and_no_confined_process_of_its_name(folder, tmp_path):
    """The inner ralx is a subreaper too, so the server is not even a child of the one that is hung up."""
    (tmp_path / "start.py").write_text(PRELUDE + STAY)
    (tmp_path / "pose.py").write_text(
        PRELUDE + "import signal\nif not os.fork():\n"
        "    os.setsid(); system.name_as_server(); print(os.getpid(), flush=True); signal.pause()"
    )
    python = sys.executable
    (tmp_path / "inner.ral").write_text(f"{python} start.py\nsh -c 'echo waits; exec sleep 60'\n")
    script = f"grant [net: `offline] {{ {python} pose.py }}\nsh -c 'read _'\n{RALX} inner.ral"
    launch = f"os.execv({RALX!r}, ['ralx', '-c', {script!r}])"
    with client(launch, cwd=tmp_path) as ralx:
        poser = int(ralx.stdout.readline())
        assert psutil.Process(poser).name() == "ralx-server"
        print(file=ralx.stdin, flush=True)
        ralx.stdout.readline()
        with connect(folder, VERSION, []) as server:
            ralx.stdin.close()
            assert ralx.stdout.readline() == "waits\n"
            assert ralx.pid in [parent.pid for parent in psutil.Process(pid_of(server)).parents()]
            ralx.send_signal(signal.SIGHUP)
            ralx.wait()
            assert not alive(poser)
            with connect(folder, VERSION, [], starts=False) as again:
                assert pid_of(again) == pid_of(server)
