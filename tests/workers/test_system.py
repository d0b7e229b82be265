"""The calls that only Linux has."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ralx_workers import system


def test_every_public_function_is_reached_through_the_package():
    paths = Path(system.__file__).parent.glob("*.py")
    nodes = [node for path in paths for node in ast.parse(path.read_text()).body]
    names = [node.name for node in nodes if isinstance(node, ast.FunctionDef) and node.name[0] != "_"]
    assert "sweep" in names and [name for name in names if not hasattr(system, name)] == []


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
