"""ralx is a good guest in a program. Each test is a fresh interpreter."""

import os

import pytest

from leaks import alive
from python.programs import output_of


def test_importing_and_constructing_start_nothing(tmp_path):
    program = """
    import os, sys, threading
    before = os.listdir("/proc/self/fd")
    from ralx import *
    kept = Executor(), Session()
    print(threading.active_count(), repr(open(f"/proc/self/task/{os.getpid()}/children").read()))
    print(os.listdir("/proc/self/fd") == before, "cloudpickle" in sys.modules)
    """
    assert output_of(program, tmp_path) == ["1 ''", "True False"]


def test_the_program_is_left_as_it_was_and_keeps_its_children(tmp_path):
    program = """
    import multiprocessing, os, signal, subprocess, sys, ralx

    def state():
        return (
            [signal.getsignal(number) for number in signal.valid_signals()],
            signal.pthread_sigmask(signal.SIG_BLOCK, ()), signal.set_wakeup_fd(-1), os.getcwd(),
            dict(os.environ), sys.getrecursionlimit(), sys.path[:], sys.stdout, os.umask(0o22),
            multiprocessing.get_start_method(allow_none=True),
        )

    os.umask(0o22)
    before = state()
    child = subprocess.Popen(["sh", "-c", "exit 7"])
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    with ralx.Session() as session, ralx.Executor() as pool:
        print(session.run("mkdir d; cd d; echo a | cat; await !{spawn { ^true }}; cwd").value[-2:])
        print(session.run("let f = { |n| if $[$n == 0] { 0 } else { $[1 + !{f $[$n - 1]}] } }; f 5000").value)
        pool.submit(os.chdir, "/").result()
        print(state() == before)
    print(state() == before, os.waitstatus_to_exitcode(os.waitpid(child.pid, 0)[1]))
    """
    assert output_of(program, tmp_path) == ["/d", "5000", "True", "True 7"]


def test_with_sigchld_ignored_no_failure_passes_for_a_success(tmp_path):
    program = """
    import signal, subprocess, ralx
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with ralx.Session() as session, ralx.Executor() as pool:
        print(pool.submit(subprocess.call, "false").result(), pool.submit(signal.raise_signal, 9).exception())
        print(session.run("await !{spawn { sh -c 'exit 3' }}").status)
        run = session.run("sh -c 'exit 3'")
        print(run.status, "ignores SIGCHLD" in run.error, signal.getsignal(signal.SIGCHLD).name)
    """
    assert output_of(program, tmp_path) == ["1 killed by SIGKILL", "3", "126 True SIG_IGN"]


@pytest.mark.parametrize("ending", ["pass", "os._exit(0)"])
def test_exiting_without_closing_leaves_nothing_running(tmp_path, ending):
    program = f"""
    import os, subprocess, time, ralx
    from pathlib import Path

    def task():
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        Path("gate").write_text(f"{{os.getppid()}} {{os.getpid()}} {{child.pid}}")
        time.sleep(600)

    os.mkfifo("gate")
    pool, session = ralx.Executor(1), ralx.Session()
    for start in (pool.submit, session.spawn):
        start(task)
        print(Path("gate").read_text(), flush=True)
    pool.submit(os.mkdir, "queued")
    {ending}
    """
    pids = [int(pid) for line in output_of(program, tmp_path) for pid in line.split()]
    if ending != "pass":
        # The two keepers fall to this process, and end when they have swept.
        os.wait(), os.wait()
    assert len(pids) == 6 and not any(map(alive, pids)) and not (tmp_path / "queued").exists()


def test_tasks_left_to_finish_by_shutdown_do_so_before_the_exit(tmp_path):
    program = """
    import ralx
    pool = ralx.Executor(1)
    for n in range(3):
        pool.submit(print, n)
    pool.shutdown(wait=False)
    """
    assert output_of(program, tmp_path) == ["0", "1", "2"]


def test_an_interrupt_ends_any_wait_and_loses_nothing(tmp_path):
    program = """
    import os, signal, sys, threading, time, ralx
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupted(wait, ready=lambda: None):
        def ring():
            ready()
            while sys._current_frames()[threading.main_thread().ident].f_code.co_name not in ("wait", "call"):
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)

        try:
            threading.Timer(0.02, ring).start()
            wait()
        except KeyboardInterrupt:
            return True

    os.mkfifo("gate")
    with ralx.Session() as session:
        handle = session.spawn(time.sleep, 600)
        print(interrupted(handle.result), interrupted(lambda: session.boundary(None)), handle.poll())
        code = "guard { sh -c 'echo > gate; exec sleep 600' | cat } { mkdir cleaned }"
        print(interrupted(lambda: session.run(code), lambda: open("gate").read()), os.path.isdir("cleaned"))
        handle.cancel()
        print([turn.notice for turn in session.boundary(None)], session.run("1").value)

    def within_with():
        with pool:
            futures[0].result()

    for wait in (within_with, lambda: pool.shutdown()):
        pool = ralx.Executor(1)
        futures = [pool.submit(lambda: (open("gate", "w").close(), time.sleep(600))) for _ in range(2)]
        open("gate").read()
        print(interrupted(wait), futures[0].exception(0), futures[1].cancelled())
    """
    assert output_of(program, tmp_path) == [
        "True True None",
        "True True",
        """["[spawn 'sleep' was cancelled]"] 1""",
        "True cancelled True",
        "True cancelled True",
    ]


def test_d5_an_interrupt_between_showing_and_logging_repeats_no_turn(tmp_path):
    program = """
    import json, os, signal, threading, ralx
    from ralx.host.log.writer import EventLog
    heard, write = threading.Event(), EventLog.write

    def interrupt(*_):
        heard.set()
        raise KeyboardInterrupt

    def write_late(log, kind, **fields):
        if kind == "turn" and not heard.is_set():
            os.kill(os.getpid(), signal.SIGINT)
            heard.wait()
        write(log, kind, **fields)

    signal.signal(signal.SIGINT, interrupt)
    EventLog.write = write_late
    with ralx.Session(events="log") as session:
        session.spawn(ralx.surface, "card")
        try:
            session.boundary(None)
        except KeyboardInterrupt:
            print([turn.cards for turn in session.boundary(None) + session.boundary(None)])
    print([json.loads(line)["kind"] for line in open("log")][3:])
    """
    assert output_of(program, tmp_path) == ["[['card']]", "['turn', 'card', 'done']"]


def test_many_threads_share_an_executor_and_have_sessions_of_their_own(tmp_path):
    program = """
    import os, ralx
    from concurrent.futures import ThreadPoolExecutor

    def own(n):
        with ralx.Session() as session:
            session.bind("n", n)
            name = session.run('mkdir "d$n"; cd "d$n"; cwd').value[-2:]
            return name, session.spawn(abs, -n).result()

    def shared(n):
        return sum(pool.map(abs, [-n] * 5)) + session.spawn(abs, n).result() + session.run(f"{n}").value

    with ThreadPoolExecutor(16) as threads, ralx.Executor(3) as pool, ralx.Session() as session:
        owns = threads.map(own, range(3))
        print(list(threads.map(shared, range(16))) == [7 * n for n in range(16)], list(owns))
    """
    assert output_of(program, tmp_path) == ["True [('d0', 0), ('d1', 1), ('d2', 2)]"]


def test_a_forked_child_neither_uses_nor_ends_its_parents_executor(tmp_path):
    program = """
    import os, sys, warnings, ralx
    warnings.simplefilter("ignore", DeprecationWarning)
    with ralx.Executor() as pool:
        pool.submit(int).result()
        if not os.fork():
            try:
                pool.submit(int)
            except RuntimeError as refusal:
                print("after a fork" in str(refusal))
            sys.exit()
        os.wait()
        print(pool.submit(int).result())
    """
    assert output_of(program, tmp_path) == ["True", "0"]


def test_an_executor_that_is_first_used_after_a_fork_works_in_each_process(tmp_path):
    program = """
    import os, sys, ralx
    pool, shut = ralx.Executor(1).with_options(env={"A": "b"}), ralx.Executor()
    shut.shutdown()
    if not os.fork():
        print(pool.submit(os.getenv, "A").result())
        pool.kill_workers()
        try:
            shut.submit(int)
        except RuntimeError as refusal:
            print(refusal)
        sys.exit()
    os.wait()
    print(pool.submit(int).result())
    """
    assert output_of(program, tmp_path) == ["b", "cannot schedule new futures after shutdown", "0"]
