"""An executor's initializer, made ready to pickle. A forked pool's would be inherited, with its arguments."""

import sys
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from ralx_workers.wire import by_value, namespaces
from ralx_workers.wire.by_value import Call
from ralx_workers.wire.pickler import as_inherited


def function_of(initializer: Any) -> Any:
    while isinstance(initializer, partial):
        initializer = initializer.func
    return initializer


def to_send(initializer: object) -> Call:
    return Call(_last, _imported_containers(function_of(initializer)), as_inherited(initializer))


def _last(first: object, inherited: tuple[object, ...]) -> object:
    return inherited[1]


def _imported_containers(function: object) -> object:
    """After `from state import CACHE`, the script and `state` must both see what the initializer adds."""
    if type(function) is not FunctionType:
        return None
    used = {name: function.__globals__.get(name) for name in by_value.global_names(function.__code__)}
    near = {function.__module__}
    near |= {each.__name__ for each in used.values() if type(each) is ModuleType}
    near |= {each.__module__ for each in used.values() if type(each) is FunctionType}
    script, calls = vars(sys.modules["__main__"]), []
    for name, value in script.copy().items():
        if issubclass(type(value), dict | list | set) and not name.startswith("__"):
            home = namespaces.home_of(name, value, script, None if used.get(name) is value else near)
            if home and home.partition(".")[0] not in sys.stdlib_module_names:
                calls.append(Call(_refill, home, name, value))
    return as_inherited(calls)


def _refill(home: str, name: str, copy: Any) -> None:
    own: Any = by_value.imported(home, name)
    own.clear()
    (own.extend if isinstance(own, list) else own.update)(copy)
    namespaces.bind("__main__", name, own)
