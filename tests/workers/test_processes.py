"""What a worker's process is like, what the host's is spared, and what the death of either side leaves."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from leaks import alive
from ralx_workers.port import Refused
from workers.rig import PATIENCE, idle, say, summary, surfacing, wait_gone

PRELUDE = f"""
import os, resource, signal, subprocess, sys
sys.path.append({str(Path(__file__).parents[1])!r})
from ralx_workers.port import Refused
from workers.rig import *
host = Host()
def children():
    import psutil
    return psutil.Process().children()
"""


def program(text):
    return [sys.executable, "-W", "error", "-c", PRELUDE + textwrap.dedent(text)]


def output_of(text, **options):
    done = subprocess.run(program(text), capture_output=True, text=True, timeout=100, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


@pytest.mark.contract
def test_a_worker_is_a_multiprocessing_process_alone_in_its_session(host):
    def task(port, scope):
        import multiprocessing

        try:
            terminal = os.open("/dev/tty", os.O_RDONLY)
        except OSError:
            terminal = None
        return {
            "name": multiprocessing.current_process().name,
            "leader": os.getsid(0) == os.getpid(),
            "main thread": threading.enumerate() == [threading.main_thread()],
            "stdin": (sys.stdin.read(), subprocess.check_output("cat"), terminal),
            "recursion": sys.getrecursionlimit(),
        }

    assert list(host.run(task).values()) == ["ralx-worker", True, True, ("", b"", None), 10_000]
    assert len({host.run(lambda port, scope: os.getpid()) for _ in range(3)}) == 3


@pytest.mark.contract
def test_a_worker_holds_no_descriptor_of_its_siblings_and_its_commands_only_three(host):
    def task(port, scope):
        listing = subprocess.check_output(["ls", "/proc/self/fd"], close_fds=False)
        return len(os.listdir("/proc/self/fd")), listing.split()

    alone = host.run(task)
    for _ in range(10):
        host.spawn(idle)
    assert host.run(task) == alone
    assert alone[1] == [b"0", b"1", b"2", b"3"], "the fourth is the listing's own"


def test_commands_get_ordinary_signals_whatever_the_host_ignores_or_blocks():
    lines = output_of("""
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGCHLD):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGTERM])
        def task(port, scope):
            pid = os.posix_spawnp("grep", ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"], os.environ)
            return os.waitpid(pid, 0)[1]
        report = host.join(host.spawn(task))
        # Signals 32 and up are the C library's.
        print(report.value(), [int(mask, 16) % 2**31 for mask in report.stdout.split()[1::2]])
    """)
    assert lines == ["0 [0, 0]"]


@pytest.mark.contract
def test_a_process_forked_by_a_task_cannot_write_to_the_pipe(host):
    def task(port, scope):
        if pid := os.fork():
            os.waitpid(pid, 0)
            return "worker"
        try:
            port.surface("from the child")
        except Refused:
            say("refused")
        return "child"

    report = host.join(host.spawn(task))
    assert (report.value(), report.stdout, host.shown) == ("worker", b"refused\n", [])


def test_modules_are_preloaded_and_found_as_in_the_host(make_host, tmp_path, monkeypatch):
    (tmp_path / "early.py").write_text("import os; pid = os.getpid()")
    monkeypatch.syspath_prepend(tmp_path)
    host = make_host(preload=["early"])
    assert host.run(lambda port, scope: sys.modules["early"].pid == os.getppid())
    (later := tmp_path / "later").mkdir()
    (later / "late.py").write_text("answer = 42")
    monkeypatch.syspath_prepend(later)
    assert host.run(lambda port, scope: __import__("late").answer) == 42


def test_a_module_kept_out_of_the_launcher_loads_for_whoever_uses_it(host):
    def task(port, scope):
        was_loaded = "tempfile" in sys.modules
        from multiprocessing.connection import Listener

        with Listener(family="AF_UNIX") as listener:
            is_bound = bool(listener.address)
        # cloudpickle names a class that it sends by value with `uuid`.
        return was_loaded, is_bound, type("Made", (), {"home": __import__("tempfile").__name__})

    was_loaded, is_bound, made = host.run(task)
    assert (was_loaded, is_bound, made.home) == (False, True, "tempfile")


def test_the_launcher_keeps_no_descriptor_of_a_worker_that_died_before_its_task(host):
    def task(port, scope):
        launcher = psutil.Process(os.getppid())
        while not (spares := [child for child in launcher.children() if child.pid != os.getpid()]):
            os.sched_yield()
        spares[0].kill()
        spares[0].wait(20)
        return launcher.pid

    def held():
        host.run(lambda *_: psutil)  # A spare that is forked before the launcher has learnt is replaced.
        launcher = host.run(task)
        return len(os.listdir(f"/proc/{launcher}/fd"))

    assert held() == held() == held()


def test_a_stray_file_in_the_cwd_shadows_no_module_of_the_launcher(tmp_path):
    (tmp_path / "multiprocessing.py").write_text("raise SystemExit('imported from the cwd')")
    (tmp_path / "mine.py").write_text("answer = 42")
    assert output_of("import mine; print(host.run(lambda *_: mine.answer))", cwd=tmp_path) == ["42"]


@pytest.mark.parametrize("ending", ["SystemExit", "ImportError"])
def test_a_library_that_cannot_be_loaded_fails_the_spawn_and_does_not_hang_it(tmp_path, ending):
    (tmp_path / "ctypes.py").write_text(f"raise {ending}('no libffi')")
    code = """
        try:
            host.run(lambda *_: 1)
        except BaseException as fault:
            print("no libffi" in str(fault))
    """
    assert output_of(code, cwd=tmp_path) == ["True"]


def test_a_launcher_that_cannot_start_refuses_spawns_with_the_cause(make_host, monkeypatch):
    with pytest.raises(Refused, match="No module named 'no_such_module'"):
        make_host(preload=["no_such_module"]).spawn(idle)
    host = make_host()
    causes = {"/no/such/python": "No such file", "/bin/false": "ended unexpectedly", None: "names no Python"}
    for executable, cause in causes.items():
        with monkeypatch.context() as patch, pytest.raises(Refused, match=cause):
            patch.setattr(sys, "executable", executable)
            host.spawn(idle)
    assert host.run(lambda port, scope: 1) == 1


def test_nothing_is_started_or_loaded_before_the_first_spawn():
    lines = output_of("""
        host.port.surface(1)
        host.boundary(None), host.supervisor.running(), host.close()
        print(list({"cloudpickle", "multiprocessing", "socket", "ctypes", "queue"} & sys.modules.keys()))
        host = Host()
        host.port.notify(2)
        print(summary(host.boundary(None)), threading.active_count())
        print(children())
    """)
    assert lines == ["[]", "[('', [2])] 1", "[]"]


def test_the_host_program_is_left_as_it_was():
    lines = output_of("""
        import multiprocessing
        def state():
            handlers = [signal.getsignal(number) for number in signal.valid_signals()]
            limits = sys.getrecursionlimit(), resource.getrlimit(resource.RLIMIT_NOFILE)
            method = multiprocessing.get_start_method(allow_none=True)
            return handlers, signal.pthread_sigmask(0, []), os.getcwd(), dict(os.environ), method, limits
        before, own = state(), os.posix_spawnp("sh", ["sh", "-c", "exit 7"], os.environ)
        os.waitid(os.P_PID, own, os.WEXITED | os.WNOWAIT)
        host.run(surfacing())
        during = state()
        host.close()
        print(before == during == state(), os.waitstatus_to_exitcode(os.wait()[1]))
        print(children())
    """)
    assert lines == ["True 7", "[]"]


def test_supervisors_work_side_by_side_from_threads_that_then_end(make_host, gate):
    hosts = [make_host() for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        handles = list(pool.map(lambda n: hosts[n].spawn(surfacing(n, gate=gate, result=n)), range(3)))
    gate.open()
    for n, (host, handle) in enumerate(zip(hosts, handles, strict=True)):
        assert (host.join(handle).value(), host.shown) == (n, [(n, "await")])


def test_the_terminals_interrupt_reaches_only_the_host():
    script = """
        handle = host.spawn(idle)
        try:
            threading.Timer(0.05, os.killpg, [0, signal.SIGINT]).start()
            host.join(handle)
        except KeyboardInterrupt:
            print(host.run(lambda *_: "alive"), host.port.poll(handle).outcome)
        host.port.cancel(handle)
        print(summary(host.drain()))
    """
    script = "signal.signal(signal.SIGINT, signal.default_int_handler)" + textwrap.dedent(script)
    assert output_of(script, start_new_session=True) == ["alive None", "[('task', [])]"]


def test_d16_a_host_that_exits_without_closing_still_runs_cleanups(tmp_path):
    script = """
        def task(port, scope):
            try:
                idle(port, scope)
            finally:
                open("cleaned", "w").close()
        host.spawn(task)
        print(host.born("task").pid)
    """
    [pid] = output_of(script, cwd=tmp_path)
    assert (tmp_path / "cleaned").exists() and not alive(int(pid))


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_d16_a_host_that_is_killed_takes_every_tree_with_it(kill):
    script = """
        def task(port, scope):
            subprocess.run(["sh", "-c", "trap '' TERM; setsid sleep 999 & echo $!"])
            os.kill(os.getpid(), signal.SIGSTOP)
        for label in "ab":
            host.spawn(task, label)
            host.said(label)
        print("ready", flush=True)
        signal.pause()
    """
    with subprocess.Popen(program(script), stdout=subprocess.PIPE, start_new_session=True) as process:
        assert process.stdout.readline() == b"ready\n"
        tree = psutil.Process(process.pid).children(recursive=True)
        kill(process.pid, signal.SIGKILL)
    assert len(tree) >= 6
    for member in tree:
        wait_gone(member.pid)


@pytest.mark.parametrize("victim", ["launcher", "keeper", "both"])
@pytest.mark.contract
def test_the_launchers_death_settles_every_handle_and_the_next_spawn_works(host, victim):
    def task(port, scope):
        port.surface("kept")
        subprocess.run(["sh", "-c", "setsid sleep 999 & echo $!"])
        signal.pause()

    handles = [host.spawn(task, label) for label in "ab"]
    pids = [int(host.said(label)[0]) for label in "ab"] + [born.pid for born in map(host.born, "ab")]
    launcher = psutil.Process(pids[-1]).parent()
    if victim == "both":
        os.killpg(launcher.ppid(), signal.SIGKILL)
    else:
        (launcher if victim == "launcher" else launcher.parent()).kill()
    assert [host.join(handle).outcome.signal for handle in handles] == [signal.SIGKILL] * 2
    assert host.shown == [("kept", "await")] * 2
    if victim == "both":
        # With nobody left to reap them, the workers have been sent SIGKILL but not waited for.
        for pid in pids[2:]:
            wait_gone(pid)
    assert not any(map(alive, pids))
    assert host.run(lambda port, scope: "again") == "again"


@pytest.mark.contract
def test_a_spawn_straight_after_the_launchers_death_or_stop_works(host):
    for number in (signal.SIGKILL, signal.SIGSTOP, signal.SIGKILL):
        os.kill(host.run(lambda port, scope: os.getppid()), number)
    host.spawn(surfacing("card"))
    assert summary(host.boundary(PATIENCE)) == [("task", ["card"])]


def test_out_of_descriptors_a_spawn_is_refused_and_the_session_goes_on():
    lines = output_of("""
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
        handles = []
        try:
            while len(handles) < 40:
                handles.append(host.spawn(idle))
        except Refused as refusal:
            print("too many open files" in str(refusal))
        for handle in handles:
            host.port.cancel(handle)
        print(len(host.drain()) == len(handles) > 3, host.run(lambda *_: "again"))
    """)
    assert lines == ["True", "True again"]


def test_a_failed_fork_is_refused_and_the_session_goes_on(make_host, tmp_path, monkeypatch):
    (full := tmp_path / "full").touch()
    (tmp_path / "failing_fork.py").write_text(
        "import errno, os\n"
        "def fork(fork=os.fork):\n"
        f"    if os.path.exists({str(full)!r}):\n"
        "        raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))\n"
        "    return fork()\n"
        "os.fork = fork\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    host = make_host(preload=["failing_fork"], max_workers=1)
    with pytest.raises(Refused, match=r"out of processes.*ulimit -u"):
        host.spawn(idle)
    full.unlink()
    assert host.run(lambda port, scope: 1) == 1


def test_the_soft_limit_on_descriptors_gives_way_and_workers_keep_the_old_one():
    lines = output_of("""
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        for _ in range(125):
            host.spawn(idle)
        soft, _ = host.run(lambda *_: resource.getrlimit(resource.RLIMIT_NOFILE))
        print(len(host.supervisor.running()), soft)
    """)
    assert lines == ["125 128"]
