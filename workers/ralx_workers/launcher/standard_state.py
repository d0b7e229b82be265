"""Keeping `threading`, `logging` and `multiprocessing` right in each worker, at little cost to a fork.

The launcher's use of their private names is all here. It loads none of the three until a task has needed it.

The fork hooks of the first two mend the locks that other threads held, and the launcher has no other thread.
So they are withheld, until a worker registers them for its own forks or a module shows a need for them.
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from ralx_workers import on_demand

_register = os.register_at_fork
_withheld: list[dict[str, Callable[[], object]]] = []


def withhold_hooks() -> None:
    vars(os)["register_at_fork"] = _register_or_withhold


def release_hooks() -> None:
    vars(os)["register_at_fork"] = _register
    while _withheld:
        _register(**_withheld.pop(0))


def _register_or_withhold(**hooks: Callable[[], object]) -> None:
    """Any other module's hook may start a thread or log something."""
    if sys._getframe(1).f_globals.get("__name__") in ("threading", "logging"):
        _withheld.append(hooks)
    else:
        release_hooks()
        _register(**hooks)


def before_first_fork() -> None:
    """The preloaded modules are in by now."""
    if "threading" in sys.modules and sys.modules["threading"].active_count() > 1:
        release_hooks()
    on_demand.after_import("multiprocessing", partial(_become_its_process, os.getpid()))


def after_fork() -> None:
    if "threading" in sys.modules:
        sys.modules["threading"].main_thread()._set_native_id()
    release_hooks()


def _become_its_process(launcher: int, multiprocessing: Any) -> None:
    """What `Process.start` does in its child. If the launcher does it, each worker inherits the result.

    `start` itself holds two descriptors for each child, which later children inherit, and polls them all.
    """
    process = multiprocessing.process
    worker = process.BaseProcess(name="ralx-worker")
    worker._parent_pid = launcher
    process._process_counter, process._children = type(process._process_counter)(1), set()
    process._parent_process = process._ParentProcess(worker._parent_name, launcher, None)
    process._current_process = worker
    if "multiprocessing.util" in sys.modules:
        worker._after_fork()
