"""The calls that only Linux has."""

import ast
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from harness import ROOT
from ralx_workers import system


def test_every_public_function_is_reached_through_the_package():
    paths = Path(system.__file__).parent.glob("*.py")
    nodes = [node for path in paths for node in ast.parse(path.read_text()).body]
    names = [node.name for node in nodes if isinstance(node, ast.FunctionDef) and node.name[0] != "_"]
    assert "sweep" in names and [name for name in names if not hasattr(system, name)] == []


def test_no_source_uses_a_name_that_some_builds_of_python_lack():
    lacking = r"\b(os\.(pidfd_|P_PIDFD|memfd_|MFD_|RWF_)|signal\.pidfd_|fcntl\.F_\w*SEAL)"
    paths = [path for top in ("ralx", "workers", "benchmarks") for path in (ROOT / top).rglob("*.py")]
    assert paths and [path for path in paths if re.search(lacking, path.read_text())] == []


def test_a_pidfd_signals_and_reaps_its_process():
    pid = os.posix_spawnp("sleep", ["sleep", "60"], os.environ)
    with open(system.open_process(pid), "rb", 0) as process:
        assert not os.get_inheritable(process.fileno())
        system.signal_process(process.fileno(), signal.SIGKILL)
        system.reap_process(process.fileno())
        with pytest.raises(ProcessLookupError):
            system.signal_process(process.fileno(), 0)


def test_a_thread_that_ends_during_a_walk_hides_no_child(monkeypatch):
    (ended := threading.Thread()).start()
    ended.join()
    listdir = os.listdir
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child, monkeypatch.context() as patch:
        patch.setattr(os, "listdir", lambda path: [str(ended.native_id), *listdir(path)])
        assert child.pid in system.children(os.getpid())


def test_a_write_without_waiting_takes_what_fits_and_then_declines():
    near, far = socket.socketpair()
    with near, far:
        data = bytes(range(256)) * 2**14
        count = system.write_without_waiting(near.fileno(), data)
        with pytest.raises(BlockingIOError):
            system.write_without_waiting(near.fileno(), data)
        assert 0 < count < len(data) and far.recv(count, socket.MSG_WAITALL) == data[:count]


def test_shared_memory_cannot_be_resized():
    with open(system.shared_memory("test", 8192), "r+b") as file:
        assert os.fstat(file.fileno()).st_size == 8192
        for size in (0, 16384):
            with pytest.raises(PermissionError):
                file.truncate(size)


def test_the_initial_environment_keeps_a_variable_until_it_is_erased():
    code = """if True:
        import os
        from ralx_workers import system
        del os.environ["A"]
        print(system.initial_environment()[b"A"])
        system.erase_initial_variables({b"A"})
        print(system.initial_environment())
    """
    done = subprocess.run([sys.executable, "-c", code], env={"A": "1=2", "B": "3"}, capture_output=True)
    assert done.stdout == b"b'1=2'\n{b'B': b'3'}\n"
