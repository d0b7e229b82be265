"""`with_options(capture=True)`: a task's prints stay on its future."""

import ctypes
import os
import queue
import subprocess
import sys
import time
from pathlib import Path

import pytest

import ralx


@pytest.mark.parametrize("capabilities", [(), ralx.Grant(read=[])], ids=["free", "confined"])
def test_every_kind_of_print_is_kept_by_the_time_of_a_callback(pool, capfd, capabilities):
    def task(name):
        print(name)
        os.write(1, b"\xff\n")
        subprocess.run("echo command; echo complaint >&2", shell=True, check=True)
        ralx.spawn(lambda: ralx.spawn(print, "descendant").result()).result()
        ctypes.CDLL(None).printf(b"from C")
        print("unfinished", end="", file=sys.stderr)

    view, seen = pool.with_options(capture=True).with_options(capabilities=capabilities), queue.SimpleQueue()
    for name in "ab":
        view.submit(task, name).add_done_callback(lambda done: seen.put((done.stdout, done.stderr)))
    assert sorted([seen.get(), seen.get()]) == [
        (name + b"\n\xff\ncommand\ndescendant\nfrom C", b"complaint\nunfinished") for name in (b"a", b"b")
    ]
    assert capfd.readouterr() == ("", "")


def test_they_are_kept_however_it_ends(pool, capfd):
    def task(end):
        print("before")
        end()

    def hang():
        Path("gate").write_text("")
        time.sleep(60)

    view = pool.with_options(capture=True)
    killed = view.submit(task, hang)
    Path("gate").read_text()
    view.kill(killed)
    raised, crashed = view.submit(task, lambda: 1 / 0), view.submit(task, lambda: os.kill(os.getpid(), 9))
    retried = view.with_options(retries=2, backoff=0).submit(task, lambda: os._exit(3))
    late = view.with_options(timeout=1).submit(task, lambda: time.sleep(60))
    assert (killed.exception().status, crashed.exception().signal, retried.exception().status) == (143, 9, 3)
    assert isinstance(raised.exception(), ZeroDivisionError) and late.exception().timed_out
    assert [each.stdout for each in (killed, raised, crashed, late)] == [b"before\n"] * 4
    assert (retried.stdout, capfd.readouterr()) == (b"before\n" * 3, ("", ""))


def test_a_flood_is_cut_with_the_marker(pool):
    flood = pool.with_options(capture=True).submit(lambda: print("x" * ((16 << 20) + 9)))
    flood.result()
    assert flood.stdout.lstrip(b"x") == b"\n[output truncated: 10 bytes lost]\n"


def test_only_a_capturing_view_keeps_them_and_map_drops_them(pool, capfd):
    view = pool.with_options(capture=True)
    assert list(view.map(print, ["dropped"])) == [None]
    for other in (pool, view.with_options(capture=False)):
        future = other.submit(lambda: ralx.spawn(print, "shown").result())
        assert (future.result(), future.stdout, future.stderr) == (None, None, None)
    assert capfd.readouterr() == ("shown\n" * 2, "")
    unsent = view.submit(id, (n for n in ()))
    assert (bool(unsent.exception()), unsent.stdout, unsent.stderr) == (True, b"", b"")
    with pytest.raises(TypeError, match="capture takes True or False, not 'stdout'"):
        pool.with_options(capture="stdout")
