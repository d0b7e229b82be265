"""The runtime's modules import each other in one direction.

import-linter cannot say this: its contracts treat a folder as one unit, and the folders do use each other.
"""

import ast
from graphlib import TopologicalSorter

from harness import ROOT


def imported(path, modules):
    """Imports inside functions and under TYPE_CHECKING count too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in modules else node.module for name in names)


def test_no_import_circle():
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "ralx/runtime").rglob("*.py")
    }
    graph = {name: paths.keys() & imported(path, paths) for name, path in paths.items()}
    order = list(TopologicalSorter(graph).static_order())
    assert order.index("ralx.runtime.context") < order.index("ralx.runtime.calls")
