"""What a Python task's process does before it ends, of all that an interpreter does as it exits."""

import _io
import gc
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ralx_workers import system

_GRACE = 2.0
"""Seconds. The result is held up meanwhile, and a thread that the task left may never end."""
_COMPRESSED = ("gzip", "bz2", "lzma", "compression.zstd._zstdfile")
"""A flush does not make such a file whole."""

_preloaded: list[Any] = []
"""The plain files that modules opened as the launcher imported them."""
_callbacks: list[Callable[[], object]] = []
at_end = _callbacks.append
"""For work that is sure to end. It is done last first, after the task's threads have had their time."""


def finish(*, is_stopped: bool) -> None:
    try:
        if not is_stopped:
            _wind_down()
    finally:
        _flush(_files(gc.get_objects()) + _preloaded)


def _wind_down() -> None:
    """A task that has not imported these modules has left nothing in them."""
    threading, process = sys.modules.get("threading"), sys.modules.get("multiprocessing.process")
    if (threading and threading.active_count() > 1) or getattr(process, "_children", None):
        _within_grace(_join_the_rest)
    while _callbacks:
        _callbacks.pop()()
    if getattr(util := sys.modules.get("multiprocessing.util"), "_finalizer_registry", None):
        _within_grace(vars(util)["_run_finalizers"])


def save_coverage() -> None:
    """coverage.py saves from `atexit`, which no worker reaches."""
    if (module := sys.modules.get("coverage")) and hasattr(getattr(module, "process_startup", 0), "coverage"):
        measurement = module.Coverage.current() or module.process_startup.coverage
        measurement.stop()
        measurement.save()


def _within_grace(work: Callable[[], None]) -> None:
    import threading

    thread = threading.Thread(target=work, name="ralx-end", daemon=True)
    with suppress(OSError):
        system.start_thread(thread)
        thread.join(_GRACE)
        if thread.is_alive():
            left = ", ".join(each.name for each in _unfinished()) or "a queue or pool"
            print(f"ralx: the task returned {_GRACE:g} seconds ago, so ending {left}", file=sys.stderr)


def _join_the_rest() -> None:
    # These tell the idle threads of `concurrent.futures` to end.
    for callback in reversed(vars(sys.modules["threading"])["_threading_atexits"]):
        callback()
    while unfinished := _unfinished():
        with suppress(RuntimeError):  # It is still starting.
            unfinished[0].join()


def _unfinished() -> list[Any]:
    threading, process = sys.modules["threading"], sys.modules.get("multiprocessing.process")
    running: list[Any] = [*threading.enumerate(), *getattr(process, "active_children", list)()]
    # A manager's process runs until its finaliser tells it to stop.
    return [
        each
        for each in running
        if not (each.daemon or each is threading.main_thread() or "Manager-" in each.name)
    ]


def rehearse() -> None:
    _flush(_files([_callbacks]))


def note_preloaded_files() -> None:
    """In the launcher, whose objects are then frozen, and so hidden from a task's search for files."""
    layers = _io.TextIOWrapper, _io.BufferedWriter, _io.BufferedRandom
    streams = sys.__stdout__, sys.__stderr__, sys.__stdin__
    files = _files(gc.get_objects())
    _preloaded.extend(
        file for file in files if type(file) in layers and not any(file is each for each in streams)
    )


def _files(objects: list[Any]) -> list[Any]:
    kinds = set(filter(_io._IOBase.__subclasscheck__, set(map(type, objects))))
    return [each for each in objects if type(each) in kinds] if kinds else []


def _flush(files: list[Any]) -> None:
    """Outer layers first."""
    for file in sorted(files, key=_layer):
        try:
            if not file.closed and file.writable():
                (file.close if type(file).__module__ in _COMPRESSED else file.flush)()
        except (ValueError, AttributeError, BrokenPipeError):
            continue  # It is detached or half made, or nobody reads it.
        except Exception as fault:
            print(f"ralx: the task left {file!r} open, and it cannot be flushed: {fault}", file=sys.stderr)
    system.prepared_call("fflush", None)()


def _layer(file: object) -> int:
    if isinstance(file, _io.TextIOWrapper):
        return 0
    return 2 if type(file).__module__ == "_io" else 1
