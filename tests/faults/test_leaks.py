"""The check that follows every test can fail, for each kind of leftover."""

import re
import subprocess
import sys

from harness import ROOT

SUITE = """
import gc, os, socket, subprocess, sys, threading, warnings
import leaks

leaks.PATIENCE = 0.2

def test_process():
    os.posix_spawnp("sleep", ["sleep", "60"], os.environ)

def test_orphan():
    # Unlike a shell's `&`, Popen returns only once the child has become `sleep`.
    leave = "import subprocess; subprocess.Popen(['sleep', '61'], start_new_session=True)"
    subprocess.run([sys.executable, "-c", leave])

def test_descriptor():
    os.open(os.devnull, os.O_RDONLY)

def test_thread():
    threading.Thread(target=threading.Event().wait, name="forgotten", daemon=True).start()

def test_warning():
    warnings.warn("of something", DeprecationWarning)

def test_unclosed():
    cycle = [socket.socket(socket.AF_UNIX)]
    cycle.append(cycle)

def test_crashed_thread():
    (thread := threading.Thread(target=lambda: 1 / 0)).start()
    thread.join()

def test_failed_with_a_file_open():
    file = open(os.devnull)
    assert file.closed

def test_tidy():
    subprocess.run(["true"])
    gc.collect()
"""


def test_each_kind_of_leftover_fails_its_own_test_and_no_other(folder):
    (folder / "conftest.py").write_text((ROOT / "tests/conftest.py").read_text())
    (folder / "test_untidy.py").write_text(SUITE)
    options = [
        "-c",
        ROOT / "setup.cfg",
        "--rootdir",
        folder,
        "--confcutdir",
        folder,
        "-p",
        "no:cacheprovider",
    ]
    done = subprocess.run([sys.executable, "-m", "pytest", *options, folder], capture_output=True, text=True)
    blamed = set(re.findall(r"^(?:FAILED|ERROR) \S+::(\w+)", done.stdout, re.MULTILINE))
    assert blamed == set(re.findall(r"def (\w+)", SUITE)) - {"test_tidy"}, done.stdout
    for named in (": sleep 60", ": sleep 61", ": /dev/null", "thread forgotten", "unclosed <socket"):
        assert named in done.stdout
