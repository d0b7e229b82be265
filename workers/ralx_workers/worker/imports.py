"""A task's imports: the host hears of each, and one that the launcher has made already is handed over.

A warm launcher hides what it has imported, so a task sees a package only once it asks for it. By then the
task may have changed its surroundings or another package, and it must not get one that has ignored that.
"""

import _thread
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from time import monotonic
from types import ModuleType
from typing import Any, NamedTuple

from ralx_workers import on_demand
from ralx_workers.port import Refused
from ralx_workers.wire.messages import Imported, Importing, Message
from ralx_workers.wire.namespaces import find_spec
from ralx_workers.wire.surroundings import Surroundings, set_warning_filters

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_TOO_QUICK_TO_REPORT = 0.001


class SharedImport(NamedTuple):
    """What one import of the launcher's has left."""

    modules: dict[str, ModuleType]
    """Those that are hidden: all but the standard library's, and those of preloaded packages."""
    packages: set[str]
    needs: set[str]
    """The packages that it imported, loaded or not."""
    before: Surroundings
    after: Surroundings
    filters: tuple[list[Any], list[Any]]
    """The warning filters that it put before and after the others."""
    patches: dict[tuple[str, str], object]
    """What it put in place of the standard library's functions."""


shared: list[SharedImport] = []
"""In the order in which they were made, so each may depend on those before it."""
reseed: list[Callable[[], object]] = []
"""A function for each random generator that they have left."""

_bootstrap: Any = sys.modules["_frozen_importlib"]
_find_and_load = _bootstrap._find_and_load
_around: Callable[[str], AbstractContextManager[object]] | None = None


def _intercepted(name: str, *args: Any, **options: Any) -> Any:
    if _around is None or name in sys.modules:
        return _find_and_load(name, *args, **options)
    with _around(name):
        return _find_and_load(name, *args, **options)


# Tracebacks and warnings pass over frames with this file name.
_intercepted.__code__ = _intercepted.__code__.replace(co_filename="<frozen importlib._bootstrap>")


def intercept(around: Callable[[str], AbstractContextManager[object]] | None) -> None:
    """Make each import of a module that is not loaded happen inside `around(name)`.

    Python has no public hook that sees an import end. Every way to import calls this one private function.
    """
    global _around
    _around, _bootstrap._find_and_load = around, _intercepted


def package_of(name: str) -> str:
    return name.partition(".")[0]


def is_installed(spec: ModuleSpec) -> bool:
    """Any other module is the user's own, and may be edited between two tasks."""
    places = [spec.origin] if spec.has_location else spec.submodule_search_locations or ()
    return all(
        place.startswith(_STANDARD_LIBRARY) or "/site-packages/" in place or "/dist-packages/" in place
        for place in map(str, places)
    )


class ImportWatch:
    def __init__(self, send: Callable[[Message], None], surroundings: bytes) -> None:
        self._send = send
        self._packed = surroundings
        self._expected: Surroundings | None = None
        """What the task began with, and whatever installed packages have changed since."""
        self._globals: dict[str, dict[str, object]] = {}
        """Likewise for the installed modules that it has asked for, whose globals a later import may read."""
        self._imported_afresh: set[str] = set()
        self._open: dict[int, list[_Import]] = {}
        """For each thread, the imports that it is inside."""
        for each in reseed:
            each()
        intercept(lambda name: _Import(self, self._open.setdefault(_thread.get_ident(), []), name))

    def is_undisturbed(self) -> bool:
        self._expected = self._expected or Surroundings.unpack(self._packed)
        return Surroundings.here() == self._expected and not any(
            _is_reassigned(before, _globals_of(name)) for name, before in self._globals.items()
        )

    def accept_changes(self, name: str) -> None:
        """Those made by an import of that module."""
        self._expected = Surroundings.here()
        names = () if package_of(name) in sys.stdlib_module_names else (name, package_of(name))
        self._globals = {each: _globals_of(each).copy() for each in {*self._globals, *names}}

    def report(self, message: Message) -> None:
        with suppress(Refused):  # This may be a process that the task has forked.
            self._send(message)

    def hand_over(self, name: str) -> bool:
        """Reveal that module, if the launcher has it. False means that a fresh import might have differed."""
        package = package_of(name)
        with _bootstrap._ImportLockContext():  # Unlike any other lock, a fork cannot leave it held.
            if package in self._imported_afresh or not (places := _needed_for(package)):
                return True
            due = [shared[at] for at in sorted(places)]
            is_same = self.is_undisturbed() and not any(
                name in sys.modules for each in due for name in each.packages
            )
            # It may have read what an earlier import set, which this task has not made.
            has_gap = any(
                each.after != each.before for at, each in enumerate(shared[: max(places)]) if at not in places
            )
            if (has_gap or not is_same) and _can_load_twice(package):
                self._imported_afresh.add(package)
                return True
            shared[:] = [each for at, each in enumerate(shared) if at not in places]
            taken = self._imported_afresh | {
                name for each in due for name in each.packages if name in sys.modules
            }
            for each in due:
                modules = each.modules
                if taken:
                    modules = {name: modules[name] for name in modules if package_of(name) not in taken}
                sys.modules.update(modules)
                each.after.enter(each.before)
                _add_filters(*each.filters)
                for (module, function), patch in each.patches.items():
                    vars(sys.modules[module])[function] = patch
            if is_same:
                self.accept_changes(name)
            return is_same


class _Import:
    """One import. Of those inside an installed package's, the host hears nothing."""

    _is_installed: bool

    def __init__(self, watch: ImportWatch, stack: list["_Import"], name: str) -> None:
        self._watch, self._stack, self._name = watch, stack, name
        self._is_inner = any(outer._is_installed for outer in stack)
        self._is_installed = self._is_shareable = self._is_reported = False
        self._began = monotonic()

    def __enter__(self) -> None:
        watch, name = self._watch, self._name
        if not watch.hand_over(name) and not self._is_inner:
            watch.report(Imported(name, 0.0, is_shareable=False, came_too_early=True))
        if on_demand.is_offered(name):
            self._is_installed = True  # The launcher hears of it directly.
        elif name not in sys.modules and not self._is_inner and (spec := _spec_of(package_of(name))):
            self._is_reported, self._is_installed = True, is_installed(spec)
            self._is_shareable = self._is_installed and watch.is_undisturbed()
            if self._is_shareable and spec.name not in sys.stdlib_module_names:
                watch.report(Importing(name))
        self._stack.append(self)
        self._began = monotonic()

    def __exit__(self, fault: type[BaseException] | None, *_: object) -> None:
        self._stack.pop()
        if not self._is_reported:
            return
        seconds = monotonic() - self._began
        for outer in self._stack:  # The user's own modules count only their own time.
            outer._began += seconds
        if self._is_shareable:
            self._watch.accept_changes(self._name)
        is_announced = self._is_shareable and package_of(self._name) not in sys.stdlib_module_names
        if is_announced or seconds > _TOO_QUICK_TO_REPORT:
            self._watch.report(
                Imported(self._name, 0.0 if fault else seconds, self._is_shareable and not fault)
            )


def _globals_of(name: str) -> dict[str, object]:
    """Not by `vars`, which would load a lazy module."""
    module = sys.modules.get(name)
    return object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}


def _is_reassigned(before: dict[str, object], now: dict[str, object]) -> bool:
    """A private name does not count, since that is where a package keeps its caches."""
    return any(now.get(key, value) is not value and not key.startswith("_") for key, value in before.items())


def _add_filters(first: list[Any], last: list[Any]) -> None:
    if first or last:
        filters = [*first, *(each for each in warnings.filters if each not in first)]
        set_warning_filters([*filters, *(each for each in last if each not in filters)])


def _needed_for(package: str) -> set[int]:
    """Places in `shared`. A package is revealed whole, since a submodule that came later is its attribute."""
    packages, places = {package}, set[int]()
    while more := {at for at, each in enumerate(shared) if not packages.isdisjoint(each.packages)} - places:
        places |= more
        packages.update(*(shared[at].packages | shared[at].needs for at in more))
    return places


def _spec_of(package: str) -> ModuleSpec | None:
    """`importlib.util` would do, but on some Pythons it loads `threading`."""
    try:
        return (
            getattr(sys.modules[package], "__spec__", None) if package in sys.modules else find_spec(package)
        )
    except (ImportError, ValueError):
        return None


def _can_load_twice(package: str) -> bool:
    """An extension module may not, unless the name now leads to another package."""
    modules = {name: module for each in shared for name, module in each.modules.items()}
    spec = _spec_of(package)
    if spec is None or spec.origin != getattr(
        getattr(modules.get(package), "__spec__", None), "origin", None
    ):
        return True
    own = (module for name, module in modules.items() if package_of(name) == package)
    return not any(
        isinstance(getattr(each, "__dict__", {}).get("__loader__"), ExtensionFileLoader) for each in own
    )
