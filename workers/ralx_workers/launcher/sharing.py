"""Importing packages for the workers to come, in a launcher that has none yet.

An import is shared only if a worker could not tell it from its own. Otherwise this launcher is spoilt, and
the host starts another without that package.
"""

import builtins
import gc
import importlib
import locale
import logging
import multiprocessing
import os
import signal
import socket
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from types import ModuleType
from typing import Any

from ralx_workers import system
from ralx_workers.launcher.generators import GeneratorWatch
from ralx_workers.wire.launcher_messages import Shared
from ralx_workers.wire.pickling import describe_fault
from ralx_workers.wire.surroundings import (
    USUAL_CSV_LIMIT,
    USUAL_NUMPY_ERRORS,
    Surroundings,
    set_warning_filters,
)
from ralx_workers.worker import imports
from ralx_workers.worker.imports import SharedImport, is_installed, package_of

_IDLE_THREADS = ("jemalloc_bg_thd",)
"""The threads that a process does as well without."""
_HARMLESS_FILES = (os.devnull, "/dev/urandom")
_MOST_PARTS = 40


class Sharing:
    def __init__(self, surroundings: Surroundings) -> None:
        self._start, self._filters = Surroundings.here(), [*warnings.filters]
        self._functions = _public_functions()
        gc.freeze()
        surroundings.enter(self._start)
        self._visible = {*sys.stdlib_module_names, *map(package_of, sys.modules)}
        self._parts: dict[str, None] = {}
        self._open: list[str] = []

    def share(self, name: str) -> Shared:
        known, held, before = set(sys.modules), _held(), Surroundings.here()
        self._parts, filters, patches = {}, [*warnings.filters], self._patches()
        generators = GeneratorWatch()
        gc.disable()
        try:
            imports.intercept(lambda inner: self._noting(inner, before, generators))
            with generators, _names_imported() as names:
                importlib.import_module(name)
            imports.intercept(None)
            new = {key: module for key, module in sys.modules.items() if key not in known}
            # First, since it touches every new object, which is dearer once `_held` has forked.
            drawn = generators.fault()
            why = _own_module(new) or next(iter(_held() - held), "") or drawn
        except BaseException as fault:
            why = f"it fails with {describe_fault(fault)}"
        if why:
            return Shared(name, why[:200], [*self._parts][:_MOST_PARTS])
        # A worker writes to each name as it takes the modules in. New copies lie on few pages.
        hidden = {
            f"{key} "[:-1]: module for key, module in new.items() if package_of(key) not in self._visible
        }
        packages, after = {*map(package_of, hidden)}, Surroundings.here()
        needs = {*map(package_of, names)} - self._visible
        patches = {key: now for key, now in self._patches().items() if now is not patches.get(key)}
        imports.shared.append(
            SharedImport(hidden, packages, needs, before, after, _added_filters(filters), patches)
        )
        imports.reseed += generators.reseed
        gc.freeze()
        gc.enable()
        return Shared(name, "", [])

    def hide(self) -> None:
        """Undo what a task could see of these imports without making them."""
        for each in imports.shared:
            for name in each.modules:
                sys.modules.pop(name, None)
        for module, name in self._patches():
            vars(sys.modules[module])[name] = self._functions[module, name]
        self._start.enter(Surroundings.here())
        set_warning_filters(self._filters)

    @contextmanager
    def _noting(self, name: str, before: Surroundings, generators: GeneratorWatch) -> Iterator[None]:
        """Note the other packages that this one imports. They may be worth sharing even if it is not."""
        package = package_of(name)
        is_part = self._open and {*self._open} == {self._open[0]} != {package}
        is_part = is_part and package not in self._visible and Surroundings.here() == before
        self._open.append(package)
        try:
            with generators.inside(package):
                yield
        finally:
            self._open.pop()
        if is_part:
            self._parts[name[:100]] = None

    def _patches(self) -> dict[tuple[str, str], object]:
        """The functions of the standard library that are not the launcher's own now."""
        return {
            (module, name): now
            for (module, name), own in self._functions.items()
            if (now := vars(sys.modules[module]).get(name, own)) is not own
        }


@contextmanager
def _names_imported() -> Iterator[set[str]]:
    """All that is imported meanwhile by its full name, even if it is loaded already."""
    names: set[str] = set()
    bootstrap = vars(sys.modules["_frozen_importlib"])
    statement, function = builtins.__import__, bootstrap["_gcd_import"]

    def by_statement(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        if not level:
            names.add(name)
        return statement(name, globals, locals, fromlist, level)

    def by_function(name: str, package: str | None = None, level: int = 0) -> Any:
        names.add(package if level and package else name)
        return function(name, package, level)

    vars(builtins)["__import__"], bootstrap["_gcd_import"] = by_statement, by_function
    yield names
    if vars(builtins)["__import__"] is by_statement:  # The package may have put its own around it.
        vars(builtins)["__import__"] = statement
    bootstrap["_gcd_import"] = function


def _public_functions() -> dict[tuple[str, str], object]:
    return {
        (name, key): value
        for name, module in list(sys.modules.items())
        if package_of(name) in sys.stdlib_module_names
        for key, value in vars(module).items()
        if callable(value) and not key.startswith("_")
    }


def _added_filters(before: list[Any]) -> tuple[list[Any], list[Any]]:
    first = [*takewhile(lambda each: each not in before, warnings.filters)]
    return first, [each for each in warnings.filters if each not in before and each not in first]


def _own_module(new: dict[str, ModuleType]) -> str:
    for name, module in new.items():
        # Not `getattr`, which would load a lazy module.
        with suppress(AttributeError, KeyError):
            if not is_installed(object.__getattribute__(module, "__dict__")["__spec__"]):
                return f"it imports {name}, which is not an installed package"
    return ""


def _held() -> set[str]:
    """All that this process has and that a fork would lose or share, each as a reason."""
    held = {f"it leaves the thread {name} running" for name in _threads()}
    held |= {f"it leaves the process {pid} running" for pid in system.children(os.getpid())}
    held |= {f"it keeps {name} open" for name in system.open_files() if not name.endswith(_HARMLESS_FILES)}
    held |= {f"it keeps shared memory at {place}" for place in system.shared_mappings()}
    held |= {f"it handles signal {number} with {signal.getsignal(number)}" for number in range(1, 32)}
    # A task takes these from its caller before it imports anything.
    settings: dict[str, object] = {
        "the root logger": (logging.root.level, logging.root.handlers, logging.root.manager.disable),
        "the recursion limit": sys.getrecursionlimit(),
        "the limit on digits": sys.get_int_max_str_digits(),
        "the timeout of sockets": socket.getdefaulttimeout(),
        "the locale": locale.setlocale(locale.LC_ALL),
        "the umask": system.umask(),
        "the start method": multiprocessing.get_start_method(allow_none=True),
        "the standard streams": (id(sys.stdin), id(sys.stdout), id(sys.stderr)),
        "the priority": os.nice(0),
    }
    if (csv := sys.modules.get("_csv")) and csv.field_size_limit() != USUAL_CSV_LIMIT:
        settings["the limit on a CSV field"] = csv.field_size_limit()
    if (numpy := sys.modules.get("numpy")) and numpy.geterr() != USUAL_NUMPY_ERRORS:
        settings["numpy's handling of errors"] = numpy.geterr()
    if decimal := sys.modules.get("decimal"):
        now, usual = decimal.getcontext(), decimal.DefaultContext
        if (now.prec, now.rounding, now.traps) != (usual.prec, usual.rounding, usual.traps):
            settings["the decimal context"] = now.prec, now.rounding, now.traps
    held |= {f"it sets {name} to {value}" for name, value in settings.items()}
    return held | ({"it sets an alarm"} if any(signal.getitimer(signal.ITIMER_REAL)) else set())


def _threads() -> list[str]:
    """Those that outlast a fork. A library that is ready for one, as OpenBLAS is, stops its own first."""
    if len(system.thread_names()) > 1:
        if not (pid := os.fork()):
            os._exit(0)
        os.waitpid(pid, 0)
    return [name for name in system.thread_names() if not name.endswith(_IDLE_THREADS)]
