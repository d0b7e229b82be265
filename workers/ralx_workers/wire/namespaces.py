"""Where code that travels by value finds its globals, and which code must travel so. Any process uses this.

A module travels by value if no other process could import it: `__main__`, or one that was loaded by path.
While a task is being opened, such code moves into a module of that name, as if it had been defined there.
"""

import os
import sys
from collections.abc import Callable, Container
from contextvars import ContextVar
from functools import lru_cache
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeVar

T = TypeVar("T")

is_opening = ContextVar("is_opening", default=False)
_by_origin: dict[tuple[int, int], dict[str, Any]] = {}
"""The globals that have arrived, by the sender's pid and their `id` there."""
arrived: dict[str, ModuleType] = {}
"""The modules that have arrived by value."""
_NO_LOADER: Any = object()
"""With None, Python 3.15 warns whenever it looks for the module's source, as for a traceback."""
_has_task = False
_provisional: set[tuple[int, str]] = set()
"""The globals, by the `id` of their dict, that only a shared object has brought."""
is_in_shared_object = ContextVar("is_in_shared_object", default=False)


def open_task(load: Callable[[], T]) -> T:
    """Everything that is loaded this way shares its globals. A name that is already bound keeps its value."""
    global _has_task
    _has_task, token = True, is_opening.set(True)
    try:
        return load()
    finally:
        is_opening.reset(token)
        _provisional.clear()


def define(names: dict[str, Any], name: str, value: object) -> None:
    """Bind a global that has arrived. A shared object was pickled before its task, so its value gives way."""
    key = id(names), name
    if is_in_shared_object.get():
        if name not in names:
            names[name] = value
            _provisional.add(key)
    elif name not in names or key in _provisional:
        names[name] = value
        _provisional.discard(key)


def globals_for(origin: tuple[int, int], basics: dict[str, Any], is_module: bool) -> dict[str, Any]:
    if not is_opening.get():
        return dict(basics)
    if not is_module:
        return _by_origin.setdefault(origin, dict(basics))
    names = vars(module_for(basics["__name__"]))
    names.update(basics)
    if basics["__name__"] == "__main__" and (package := basics.get("__package__")):
        names["__spec__"] = ModuleSpec(f"{package}.__main__", _NO_LOADER)
    return names


def module_for(name: str) -> ModuleType:
    if not is_opening.get():
        return ModuleType(name)
    if name not in arrived:
        arrived[name] = sys.modules[name] = ModuleType(name)
        # With a spec, `multiprocessing` does not run the file of `__main__` again in a child that it spawns.
        arrived[name].__spec__ = ModuleSpec(name, _NO_LOADER)
        top = name.partition(".")[0]
        if top not in sys.modules and not find_spec(top):
            module_for(top)  # `pickle` imports a module's package too.
    return arrived[name]


def bind(module: str, name: str, value: object) -> None:
    """Put a function or class where a plain `pickle` will look for it."""
    if is_opening.get():
        define(vars(module_for(module)), name, value)


def is_importable(name: str, *, for_task: bool) -> bool:
    """Whether the receiver would get this process's module by importing its name."""
    top = name.partition(".")[0]
    if name == "__main__" or name in arrived or name not in sys.modules:
        return False
    # A result names only modules that its task imported, perhaps before it changed directory.
    if top in sys.stdlib_module_names or top in ("ralx", "ralx_workers") or (_has_task and not for_task):
        return True
    return _is_found(name, id(sys.modules[name]), tuple(sys.path), os.stat(".").st_ino)


def home_of(
    name: str, value: object, user: dict[str, Any], among: Container[str] | None = None
) -> str | None:
    """The module from which the globals `user` may have got `value`, by `from module import name`."""
    for home, module in sys.modules.copy().items():
        names = vars(module) if type(module) is ModuleType and (among is None or home in among) else user
        if names is not user and names.get(name) is value and is_importable(home, for_task=True):
            return home
    return None


@lru_cache(maxsize=1024)
def _is_found(name: str, *surroundings: object) -> bool:
    """The answer stands for as long as the `surroundings` do."""
    file = getattr(sys.modules[name], "__file__", None)
    if isinstance(file, str) and not file.endswith((".py", ".pyc")):
        return True  # An extension has no other way to travel.
    parts = name.split(".")
    for depth in range(1, len(parts) + 1):
        module = sys.modules.get(prefix := ".".join(parts[:depth]))
        if module is None or (spec := find_spec(prefix)) is None:
            return False
        if spec.has_location:
            # What a package has below it is its own affair, since many make submodules as they are imported.
            loaded = getattr(module, "__file__", None) or spec.origin
            return os.path.realpath(str(loaded)) == os.path.realpath(str(spec.origin))
    return True


def find_spec(name: str) -> ModuleSpec | None:
    """Unlike `importlib.util.find_spec`, this takes no notice of the module being loaded already."""
    parent = name.rpartition(".")[0]
    path = getattr(sys.modules.get(parent), "__path__", []) if parent else None
    for finder in sys.meta_path:
        if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path)):
            return spec
    return None
