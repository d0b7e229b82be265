"""A worker, the launcher or the host dies, or something that a worker started will not."""

import json
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from faults.watching import drain, logged, payloads, value
from harness import RALX, ralx
from leaks import alive
from ralx.host.log.writer import EventLog
from workers.rig import wait_gone, wait_stopped


def test_one_segfault_in_ten_is_named_and_nine_succeed(session):
    crash = "if $[$n == 4] { sh -c 'kill -SEGV $PPID; exec sleep 60' }"
    value(session, f"let hs = map {{ |n| spawn {{ {crash}; $n }} }} !{{range 0 10}}")
    told = value(session, 'map { |h| try { let r = await $h; "$r[value]" } { |e| $e[message] } } $hs')
    assert "SIGSEGV" in told.pop(4)
    assert told == list("012356789")


def test_a_worker_killed_part_way_through_receiving_100_mb_fails_alone(session, monkeypatch):
    def stop_the_first(log, kind, **fields):
        """A birth is logged before the task is sent. Stopped, the worker gets only what fits in its pipe."""
        if kind == "born" and fields["worker"] == 1:
            os.kill(fields["pid"], signal.SIGSTOP)
        write(log, kind, **fields)

    write = EventLog.write
    monkeypatch.setattr(EventLog, "write", stop_the_first)
    value(session, "let big = repeat 100000000 x; let h = spawn { length $big }")
    [pid] = logged("born", "pid")
    assert value(session, "!{await !{spawn { length $big }}}[value]") == 100_000_000
    os.kill(pid, signal.SIGKILL)
    assert session.run("await $h").status == 137


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_killed_host_leaves_no_process_no_file_and_a_log_that_reads(folder, kill):
    (temp := folder / "temp").mkdir()
    code = """
        let stay = { sh -c 'trap "" TERM; setsid sleep 999 & echo > gate; exec sleep 999' }
        let outer = spawn { await !{spawn { stay }} }
        let _ = cat gate
        echo ready
        let chatter = { surface `n 1; chatter }
        chatter
    """
    with subprocess.Popen(
        [RALX, "--events", "log", "-c", code],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "TMPDIR": str(temp)},
        start_new_session=True,
    ) as host:
        try:
            assert host.stdout.readline() == b"ready\n"
            tree = [psutil.Process(host.pid), *psutil.Process(host.pid).children(recursive=True)]
            # Others may use /dev/shm meanwhile, so look at what these processes have there.
            used = [entry.path for each in tree for entry in (*each.memory_maps(), *each.open_files())]
        finally:
            kill(host.pid, signal.SIGKILL)
    assert len(tree) >= 7
    for process in tree:
        wait_gone(process.pid)
    assert [path for path in used if path.startswith("/dev/shm")] == list(temp.iterdir()) == []
    records = [json.loads(line) for line in Path("log").read_text().split("\n")[:-1]]
    assert [record["seq"] for record in records] == list(range(1, len(records) + 1))
    assert [record["parent"] for record in records if record["kind"] == "born"] == [None, 1]


@pytest.mark.parametrize("whole_group", [False, True])
def test_a_killed_launcher_settles_every_handle_and_orphans_nothing(session, whole_group):
    inner = "surface `n 1; sh -c 'setsid sleep 999 & echo $! $$ > gate; exec sleep 999'"
    value(session, f"let outer = spawn {{ let inner = spawn {{ {inner} }}; sleep 999 }}")
    pids = [*map(int, Path("gate").read_text().split()), *logged("born", "pid")]
    launcher = psutil.Process(pids[-1]).ppid()
    os.kill(-os.getpgid(launcher) if whole_group else launcher, signal.SIGKILL)
    assert sorted((turn.notice, payloads(turn.cards)) for turn in drain(session)) == [
        ("[spawn 'inner' crashed: killed by SIGKILL]", [1]),
        ("[spawn 'outer' crashed: killed by SIGKILL]", []),
    ]
    for pid in pids:
        wait_gone(pid)
    assert value(session, "par { |n| $n } [1, 2] 0") == [1, 2]


def test_a_cancelled_command_that_is_stopped_is_resumed_to_clean_up(session):
    cleanup = "kill -STOP $$; echo done > cleaned; exit"
    Path("tidy").write_text(f"trap '{cleanup}' TERM\nkill -STOP $$\nsleep 999 &\n: < gate\nwait\n")
    value(session, "let h = spawn { sh tidy }")
    open("gate", "w").close()
    value(session, "cancel $h")
    wait_gone(*logged("born", "pid"))
    assert Path("cleaned").read_text() == "done\n"


@pytest.mark.parametrize(
    "leftover",
    [
        "setsid sleep 999",
        '(trap "" TERM HUP; exec sleep 999)',
        "setsid sh -c 'kill -STOP $$'",
        "setsid sh -c 'for n in $(seq 200); do (setsid sleep 999 &); done; sleep 999'",
    ],
)
def test_what_a_worker_leaves_holding_its_stdout_delays_no_notice_and_is_killed(session, leftover):
    Path("leave").write_text(f"{leftover} &\necho $! > pid\ncat gate\n")
    value(session, "let h = spawn { sh leave }")
    with open("gate", "w"):
        pid = int(Path("pid").read_text())
        if "STOP" in leftover:
            wait_stopped(pid)
    assert [turn.notice for turn in drain(session)] == ["[spawn 'h' finished]"]
    assert not alive(pid)


def test_a_worker_that_spins_in_pure_computation_ends_at_its_ceiling():
    code = "let h = spawn { let spin = { |n| spin $[$n + 1] }; spin 0 }"
    assert ralx("--wait", "--ceiling", "1s", "-c", code) == (0, "", "[spawn 'h' timed out after 1s]\n")
