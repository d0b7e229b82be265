"""Modules that the launcher loads only once a worker has needed them. The launcher and workers use this.

Each loaded module makes every fork dearer, and most tasks use few. So a worker that imports one of these
tells its launcher, which imports it too, and later workers find it loaded.
"""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

COMMON = frozenset(
    """array ast cloudpickle copy dataclasses dis heapq inspect json locale logging math multiprocessing
    multiprocessing.connection pickle platform queue selectors socket string subprocess textwrap threading
    traceback weakref""".split()  # noqa: SIM905
)
"""Many tasks use these, and a fork has all that their import leaves."""
_NEEDED_BY_COMMON = frozenset(("codeop", "linecache", "opcode", "pathlib", "token", "tokenize", "uuid"))
_LAUNCHERS_PATH = [*sys.path]

_offered: tuple[str, ...] = tuple(
    f"ralx_workers.{start}" for start in ("sandbox.", "system.", "wire.pickler", "worker.")
)
"""How the names of the others begin."""
_launcher: int | None = None
_callbacks: dict[str, list[Callable[[Any], object]]] = {}


def offer(prefixes: Iterable[str]) -> None:
    global _offered
    _offered += tuple(prefixes)


def is_offered(name: str) -> bool:
    return name in COMMON or name.startswith(_offered)


def report_to(pipe: int | None) -> None:
    """From now on, the name of each offered module that is imported goes to that pipe, as a line."""
    global _launcher
    _launcher = pipe


def ask_for(names: Iterable[str]) -> None:
    if _launcher is not None:
        with suppress(OSError):  # The pipe is full, or the task has closed it. Either only costs time.
            os.write(_launcher, "".join(f"{name}\n" for name in names).encode())


def ask_for_all() -> None:
    """For a worker that is about to be confined, and so to lose its way to the launcher."""
    ask_for(sorted(COMMON - sys.modules.keys()))
    if _launcher is not None:
        os.close(_launcher)
        report_to(None)


def after_import(name: str, callback: Callable[[Any], object]) -> None:
    """Give `callback` that top-level module of `COMMON`: now if it is loaded, or before its import ends."""
    if name in sys.modules:
        callback(sys.modules[name])
    else:
        _callbacks.setdefault(name, []).append(callback)


def _is_on_launchers_path(name: str) -> bool:
    """Such a module must be the same whoever loads it, whatever a task has done to its own path by then."""
    is_private = name.startswith("_") and name in sys.stdlib_module_names
    return (name in COMMON or name in _NEEDED_BY_COMMON or is_private) and not (
        BuiltinImporter.find_spec(name) or FrozenImporter.find_spec(name)
    )


class Finder:
    """It is first on `sys.meta_path` in the launcher, and so in each worker."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if is_offered(name):
            ask_for([name])
        if path is not None or not _is_on_launchers_path(name):
            return None
        spec = PathFinder.find_spec(name, _LAUNCHERS_PATH)
        if name not in _callbacks or not spec or not spec.loader:
            return spec
        loader = spec.loader

        def exec_module(module: ModuleType) -> None:
            del vars(loader)["exec_module"]
            loader.exec_module(module)
            for callback in _callbacks.pop(name, ()):
                callback(module)

        vars(loader)["exec_module"] = exec_module
        return spec
