"""The pickler for tasks and results. It builds on cloudpickle, so that more of a program can travel by value.

The host and workers use this. Only it and `pickling` touch cloudpickle's private names. cloudpickle is slow
to import and makes every fork dearer, so it is loaded by the first value that needs it.
"""

import _io
import _pickle
import copyreg
import marshal
import os
import sys
from _pickle import PicklingError
from contextvars import ContextVar
from enum import Enum
from importlib import import_module
from operator import getitem
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType, resolve_bases
from typing import Any, Protocol

from ralx_workers.cancellation import Cancelled
from ralx_workers.wire import by_value, inherited, namespaces
from ralx_workers.wire.by_value import Call
from ralx_workers.wire.inherited import Reduced

PROTOCOL = 5
_HEAP_TYPE = 1 << 9
_OF_THE_IMPORT = ("__builtins__", "__loader__", "__spec__")
_BASICS = ("__name__", "__package__", "__path__", "__file__")
_EACH_PROCESS_HAS = {
    "Random": ("random", "_inst"),
    "RandomState": ("numpy.random.mtrand", "_rand"),
    "_Environ": ("os", "environ", "environb"),
    "_MISSING_TYPE": ("dataclasses", "MISSING"),
}
"""By the name of its type: the module and names of an object that stands for the receiver's own."""
_STREAMS = ("stdout", "stderr", "__stdout__", "__stderr__", "stdout.buffer", "stderr.buffer")
_INPUTS = ("stdin", "__stdin__", "stdin.buffer")
_HELPED_BY_CLOUDPICKLE = {"builtins", "_io", "_weakrefset", "abc", "dataclasses", "logging", "typing"}
"""The modules of the types in its table."""
_NEED_NO_HELP = (BaseException, BuiltinFunctionType, complex, range, slice)


class Sender(Protocol):
    """Whoever is pickling a Python task. It stays alive meanwhile, and so can lend what cannot be copied."""

    is_trusted: bool
    """A confined task gets only the globals that its code names outright."""
    sent: set[tuple[int, str]]
    """Globals, by the `id` of their dict, that the receiver will have already."""
    sending: set[tuple[int, str]]
    """The pickler adds those that it sends."""
    shared: dict[str, Any] | None
    """The globals of a module that functions must use as the receiver imports it, with no copy."""

    def reduce(self, value: object, is_inherited: bool) -> Reduced | None: ...


sender: ContextVar[Sender | None] = ContextVar("sender", default=None)


class _Step:
    """Marks, among the things to pickle, where those that code refers to begin (1) and end (-1)."""

    __slots__ = ("by",)

    def __init__(self, by: int) -> None:
        self.by = by


def _cloudpickle() -> Any:
    return import_module("cloudpickle.cloudpickle")


def _reducer_of(kind: type) -> Any:
    """The function, if any, that cloudpickle or `copyreg` has for instances of that type."""
    if kind.__module__ in _HELPED_BY_CLOUDPICKLE and not issubclass(kind, _NEED_NO_HELP):
        _cloudpickle()
    # A program that has loaded cloudpickle may have added types of its own.
    pickler = getattr(sys.modules.get("cloudpickle"), "Pickler", None)
    return (pickler and pickler._dispatch_table.get(kind)) or copyreg.dispatch_table.get(kind)


def _is_registered_by_value(module: str) -> bool:
    """By the program's call of cloudpickle's `register_pickle_by_value`."""
    registered: set[str] = getattr(sys.modules.get("cloudpickle"), "list_registry_pickle_by_value", set)()
    return any(f"{module}.".startswith(f"{each}.") for each in registered)


class Pickler(_pickle.Pickler):
    def __init__(self, file: Any, buffer_callback: Any = None) -> None:
        super().__init__(file, PROTOCOL, buffer_callback=buffer_callback)
        self._sender = sender.get()
        self._depth = 0
        self._stand_ins: dict[int, tuple[object, Call]] = {}
        """For each cell and dict of globals, so that functions which share one still do."""

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType:
            return NotImplemented if self._is_imported(value) else self._function(value)
        if issubclass(kind, type):
            return self._class(value)
        if kind is _Step:
            self._depth += value.by
            return tuple, ()
        if kind is Call:
            return NotImplemented
        if kind is CodeType:  # cloudpickle strips code of its file name, which a traceback needs.
            return marshal.loads, (marshal.dumps(value),)
        if kind is ModuleType:
            return self._module(value)
        if not self._depth:
            if callable(value) and kind.__flags__ & _HEAP_TYPE and self._binding(value):
                return getitem, (as_inherited(value), 1)  # A decorator's instance, in a function's place.
            if reduced := self._instance(value):
                return reduced
            return reducer(value) if (reducer := _reducer_of(kind)) else NotImplemented
        try:
            return self._instance(value) or inherited.reduce(value) or self._as_usual(value)
        except (Cancelled, MemoryError, RecursionError):
            raise
        except Exception as fault:
            return inherited.left_behind(value, "" if "cannot pickle" in str(fault) else str(fault))

    def _is_importable(self, module: str) -> bool:
        return namespaces.is_importable(module, for_task=self._sender is not None)

    def _is_imported(self, value: Any) -> bool:
        module = getattr(value, "__module__", None)
        if module is not None and not self._is_importable(module):
            return False
        if isinstance(value, FunctionType | type):
            return module is not None and by_value.is_named(value) and not _is_registered_by_value(module)
        return by_value.is_named(value)

    def _instance(self, value: Any) -> Reduced | None:
        kind = type(value)
        if place := _EACH_PROCESS_HAS.get(kind.__name__):
            for name in place[1:]:
                if getattr(sys.modules.get(place[0]), name, None) is value:
                    return by_value.imported, (place[0], name)
        if kind.__module__ in ("functools", "typing", "annotationlib"):
            parts = by_value.decorated(value)
            return self._decorated(value, *parts) if parts and not self._is_imported(value) else None
        if issubclass(kind, BaseException) and hasattr(kind, "__dataclass_fields__"):
            return None if by_value.has_own_pickle(kind) else by_value.without_init(value)
        if kind.__name__ == "SystemRandom" and kind.__module__ == "random":
            return kind, ()
        if value is sys.stdout or value is sys.stderr or issubclass(kind, _io._IOBase):
            for name in _STREAMS + _INPUTS if self._depth else _STREAMS:
                stream, _, part = name.partition(".")
                if value is getattr(getattr(sys, stream), part, getattr(sys, stream)):
                    return by_value.imported, ("sys", name)
        if self._sender is not None and (reduced := self._sender.reduce(value, self._depth > 0)):
            return reduced
        if kind is _io.TextIOWrapper and not value.closed and value.writable():
            raise PicklingError("what is written to a copy of an open file would be lost: send its name")
        connections = sys.modules.get("multiprocessing.connection")
        if connections and issubclass(kind, connections.Connection):
            raise PicklingError("an end of a pipe can only be given to a task, and not to a confined one")
        return None

    def _as_usual(self, value: Any) -> Reduced:
        kind = type(value)
        if self._sender is None and hasattr(kind, "__del__") and kind.__module__ in ("tempfile", "zipfile"):
            return inherited.left_behind(value)  # A copy that is dropped would remove or spoil the file.
        if (foreign := _foreign(kind)) and (loaded_again := foreign.reduce(value)):
            return loaded_again  # type: ignore[no-any-return]
        reducer = _reducer_of(kind)
        reduced: Reduced = reducer(value) if reducer else value.__reduce_ex__(PROTOCOL)
        if isinstance(reduced, str) and not self._is_importable(getattr(value, "__module__", None) or "sys"):
            # It asks to go by name, as a sentinel or a decorator's instance may, but has no module to be in.
            return object.__new__, (kind,), (vars(value), self._binding(value)), None, None, _fill_instance
        is_plain = len(reduced) > 2 and type(reduced[2]) is dict and not hasattr(kind, "__setstate__")
        if is_plain and (hasattr(kind, "__del__") or hasattr(kind, "__getattr__")):
            # `pickle` would ask the empty object for `__setstate__`, and a `__getattr__` may fail on that.
            fill = inherited.update if self._sender is None else inherited.update_and_keep
            return *(*reduced, None, None)[:5], fill
        return reduced

    def _function(self, function: FunctionType) -> Reduced:
        if parts := by_value.decorated(function):
            return self._decorated(function, *parts)
        code, names = function.__code__, function.__globals__
        is_named, contents = by_value.is_named(function), by_value.contents_of(function)
        if self._uses_imported_globals(function):
            home, used = Call(by_value.globals_of, names["__name__"]), {}
        else:
            home = self._globals(names)
            used = {name: names[name] for name in by_value.global_names(code) if name in names}
            if self._sender is not None and self._sender.is_trusted and self._is_script(names):
                used |= by_value.named_indirectly(function)
        submodules = _cloudpickle()._find_imported_submodules(code, [*used.values(), *contents.values()])
        cells = tuple(self._stand_in(cell, Call(by_value.new_cell)) for cell in function.__closure__ or ())
        own = by_value.attributes_of(function), contents
        state = (
            as_inherited(self._unsent(names, used)),
            (_Step(is_named), own, _Step(-is_named)),
            submodules,
            self._binding(function),
        )
        return by_value.new_function, (code, home, cells), state, None, None, by_value.fill_function

    def _uses_imported_globals(self, function: FunctionType) -> bool:
        """So does the wrapper that a library's decorator makes. Other closures take a copy of theirs."""
        names = function.__globals__
        if not _is_module(names) or not self._is_importable(names["__name__"]):
            return False
        is_shared = self._sender is not None and names is self._sender.shared
        return is_shared or function.__module__ != names["__name__"]

    def _globals(self, names: dict[str, Any]) -> Call:
        basics = {name: names[name] for name in _BASICS if name in names}
        origin = os.getpid(), id(names)
        return self._stand_in(names, Call(namespaces.globals_for, origin, basics, self._is_script(names)))

    def _is_script(self, names: dict[str, Any]) -> bool:
        """Whether these are the globals of a module that travels by value."""
        return _is_module(names) and not self._is_importable(names["__name__"])

    def _stand_in(self, original: object, call: Call) -> Call:
        return self._stand_ins.setdefault(id(original), (original, call))[1]

    def _unsent(self, names: dict[str, Any], used: dict[str, Any]) -> dict[str, Any]:
        if self._sender is not None:
            used = {name: value for name, value in used.items() if (id(names), name) not in self._sender.sent}
            self._sender.sending.update((id(names), name) for name in used)
        for name, value in used.items():
            if inherited.has_identity(value) and (home := namespaces.home_of(name, value, names)):
                used[name] = Call(by_value.imported, home, name)
        return used

    def _decorated(self, value: Any, make: Any, args: tuple[Any, ...], attributes: dict[str, Any]) -> Reduced:
        is_named = by_value.is_named(value)
        state = _Step(is_named), attributes, _Step(-is_named), self._binding(value)
        wrapped = _Step(is_named), make, args, _Step(-is_named)
        return _make, wrapped, state, None, None, by_value.fill_decorated

    def _class(self, kind: type) -> Any:
        if self._is_imported(kind):
            return NotImplemented
        if (foreign := _foreign(kind)) and (made_again := foreign.reduce_class(kind)):
            return made_again
        reduced = _cloudpickle()._class_reduce(kind)
        if reduced is NotImplemented:
            if not kind.__flags__ & _HEAP_TYPE:
                return NotImplemented
            reduced = _cloudpickle()._dynamic_class_reduce(kind)
        if len(reduced) == 2:
            return reduced
        make, (*args, _), (attributes, _), *rest = reduced
        extras: list[object] = [self._binding(kind)]
        if self._sender is not None and (reducer := copyreg.dispatch_table.get(kind)):
            extras.append(Call(copyreg.pickle, kind, reducer))
        if foreign:
            first, attributes = foreign.split(attributes)
            args[3] |= first
        if issubclass(kind, Enum):
            args[3] = {name: member.value for name, member in kind.__members__.items()}
            attributes = {name: value for name, value in attributes.items() if name not in args[3]}
            extras.append(Call(by_value.fill_members, kind, by_value.member_attributes(kind)))
        elif "__slots__" in vars(kind) and not issubclass(kind, tuple):  # `NamedTuple` sets its own.
            args[3]["__slots__"] = vars(kind)["__slots__"]
        # cloudpickle ignores the last argument and the second half of the state.
        return _skeleton, (make, *args, _Step(1)), (attributes, (*extras, _Step(-1))), *rest

    def _module(self, module: ModuleType) -> Any:
        named = sys.modules.get(module.__name__)
        is_same = getattr(named, "__file__", None) == vars(module).get("__file__")
        if is_same and self._is_importable(module.__name__):
            if _is_registered_by_value(module.__name__):
                return _reducer_of(ModuleType)(module)
            return import_module, (module.__name__,)
        if module.__name__ == "__main__" and _is_module(vars(module)):
            return namespaces.module_for, ("__main__",)
        return whole_module(module).reduced

    def _binding(self, value: Any) -> Call | None:
        name = getattr(value, "__qualname__", getattr(value, "__name__", "."))
        if (
            type(name) is not str
            or "." in name
            or not by_value.is_named(value)
            or self._is_importable(value.__module__)
        ):
            return None
        return Call(namespaces.bind, value.__module__, name, value)


def as_inherited(value: object) -> tuple[object, ...]:
    """It is pickled under the rules for what code refers to, and loads with the value as its second item."""
    return _Step(1), value, _Step(-1)


def whole_module(module: ModuleType) -> Call:
    names = {name: value for name, value in vars(module).items() if name not in _OF_THE_IMPORT}
    call = Call(namespaces.module_for if _is_module(vars(module)) else ModuleType, module.__name__)
    call.reduced += as_inherited(names), None, None, _fill_module
    return call


def _is_module(names: dict[str, Any]) -> bool:
    return getattr(sys.modules.get(names.get("__name__", "")), "__dict__", None) is names


def _foreign(kind: type) -> ModuleType | None:
    """The module that helps with the types of `ctypes`, if this is one."""
    is_of_ctypes = any(base.__module__ in ("ctypes", "_ctypes") for base in kind.__mro__)
    return import_module("ralx_workers.wire.foreign") if is_of_ctypes else None


def _skeleton(make: Any, *args: Any) -> Any:
    """An empty class. A base or metaclass that came by value has had its say, and must not say it again."""
    cloudpickle = _cloudpickle()
    if (known := cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.get(args[-2])) is not None:
        return known
    if make is not cloudpickle._make_skeleton_class or not namespaces.is_opening.get():
        return make(*args)
    places = [(base, "__init_subclass__") for parent in resolve_bases(args[2]) for base in parent.__mro__]
    places += [(meta, name) for meta in args[0].__mro__ for name in ("__new__", "__init__")]
    hooks = {
        (owner, name): vars(owner)[name]
        for owner, name in places
        if name in vars(owner) and owner in cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS
    }
    for owner, name in hooks:
        delattr(owner, name)
    try:
        return make(*args)
    finally:
        for (owner, name), hook in hooks.items():
            setattr(owner, name, hook)


def _make(begin: object, make: Any, args: tuple[Any, ...], end: object) -> object:
    return make(*args)


def _fill_instance(value: object, state: tuple[Any, ...]) -> None:
    inherited.update(value, state[0])


def _fill_module(module: ModuleType, state: tuple[Any, ...]) -> None:
    for name, value in state[1].items():
        if name.startswith("__") or name not in vars(module):
            setattr(module, name, value)
