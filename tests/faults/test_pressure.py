"""Threads, crowds, floods and exhausted resources in the host, and workers that want what they lack."""

import fcntl
import logging
import os
import subprocess
import termios
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from faults.watching import drain, logged, payloads, value
from harness import RALX
from ralx_workers.state.buffers import MAX_BYTES
from workers.rig import wait_gone


def test_a_spawn_outlives_the_thread_that_made_it_and_the_launcher(session):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(value, session, "let h = spawn { cat gate; 42 }").result()
    open("gate", "w").close()
    assert value(session, "!{await $h}[value]") == 42


def test_500_spawns_finish_while_threads_of_the_host_print_and_log(session):
    done = threading.Event()
    with open(os.devnull, "w") as sink, ThreadPoolExecutor(2) as pool:
        log = logging.Logger("chatter")
        log.addHandler(logging.StreamHandler(sink))

        def chatter(say):
            while not done.wait(0.0001):
                say("chatter")

        chatting = [pool.submit(chatter, say) for say in (log.error, lambda text: print(text, file=sink))]
        try:
            run = session.run("par { |n| $n } !{range 0 500} 8")
        finally:
            done.set()
    assert run.value == list(range(500))
    assert [each.result() for each in chatting] == [None, None]


def test_fifty_workers_that_end_together_give_fifty_notices(session):
    with open("lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        value(session, "each { |n| spawn { flock --shared lock /bin/true; surface `n $n } } !{range 0 50}")
    turns = drain(session)
    assert sorted(payloads(turn.cards) for turn in turns) == [[n] for n in range(50)]
    assert sorted(logged("done", "worker")) == list(range(1, 51))


def test_yes_in_a_worker_is_cut_with_a_marker_while_others_are_served(session):
    value(session, "let h = spawn { yes }")
    while b"truncated" not in (kept := value(session, "poll $h")["payload"]["stdout"])[-100:]:
        assert value(session, "par { |n| $n } [1, 2] 0") == [1, 2]
    assert kept.startswith(b"y\n" * (MAX_BYTES // 2) + b"\n[output truncated: ")


@pytest.mark.parametrize("post", ["surface", "notify"])
def test_an_endless_loop_of_values_is_cut_with_a_marker_while_others_are_served(session, post):
    loop = f"let again = {{ |n| {post} `v $text; if $[$n == 40] {{ echo > gate }}; again $[$n + 1] }}"
    value(session, f"let text = repeat 1000000 x; let h = spawn {{ {loop}; again 1 }}; let _ = cat gate")
    assert value(session, "par { |n| $n } [1, 2] 0") == [1, 2]
    value(session, "cancel $h")
    wait_gone(logged("born", "pid")[0])
    value(session, "await !{spawn { () }}")
    *kept, marker = [card for turn in drain(session) for card in turn.cards]
    assert [card["tag"] for card in kept] == ["v"] * 16
    assert marker["tag"] == "overflow" and marker["payload"] >= 24


def test_a_worker_gets_neither_the_input_nor_the_terminal_of_its_host():
    code = """
        sh -c ': < /dev/tty'
        let input = await !{spawn { cat; from-string }}
        echo !{length $input[stdout]} !{length $input[value]}
        for [{ cat /dev/tty }, { echo !{from-string < /dev/tty} }, { echo !{ask name} }] { |read|
            try { await !{spawn $read}; echo read } { |_| echo refused }
        }
    """
    keyboard, terminal = os.openpty()
    try:
        os.write(keyboard, b"typed\n")
        done = subprocess.run(
            ["setsid", "--ctty", "--wait", RALX, "-c", code], stdin=terminal, capture_output=True, text=True
        )
        assert (done.stdout, done.stderr) == ("0 0\n" + "refused\n" * 3, "")
        assert fcntl.ioctl(terminal, termios.FIONREAD, bytes(4)) != bytes(4), "what was typed is still there"
    finally:
        os.close(keyboard)
        os.close(terminal)


@pytest.mark.parametrize("where", ["{ crowd }", "{ await !{spawn { crowd }}; () }"])
def test_out_of_descriptors_a_spawn_fails_catchably_and_the_script_goes_on(where):
    code = f"""
        let crowd = {{ par {{ |_| sleep 600 }} !{{range 0 40}} 0; () }}
        try {where} {{ |error| echo $error[message] }}
        echo !{{par {{ |n| $n }} [1, 2] 0}}
    """
    done = subprocess.run(["prlimit", "--nofile=40", RALX, "-c", code], capture_output=True, text=True)
    cause, rest = done.stdout.splitlines()
    assert "too many open files (the limit is 40)" in cause
    assert (done.returncode, rest, done.stderr) == (0, "[1, 2]", "")


def test_ral_cannot_name_a_handle_early_enough_to_await_in_a_cycle(session):
    run = session.run("let a = spawn { await $b }; let b = spawn { await $a }")
    assert "undefined variable: $b" in run.error and logged("born", "pid") == []
