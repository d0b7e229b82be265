"""Taking apart, and building again, the code that no other process could import. Any process uses this."""

import builtins
import functools
import re
import sys
import typing
from collections.abc import Callable
from enum import Enum
from importlib import import_module
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any

from ralx_workers.wire import namespaces
from ralx_workers.wire.inherited import Reduced, update

_USES_A_GLOBAL = {"LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_ATTRIBUTES = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")
_CACHED = type(functools.cache(len))
_DEFINITIONS = (type, FunctionType, BuiltinFunctionType, ModuleType, int, float, str, type(None))


class Call:
    """Unpickles as the result of the call."""

    __slots__ = ("reduced",)

    def __init__(self, function: Callable[..., object], *args: object) -> None:
        self.reduced: tuple[Any, ...] = function, args

    def __reduce__(self) -> Reduced:
        return self.reduced


def imported(module: str, name: str) -> object:
    return functools.reduce(getattr, name.split("."), import_module(module))


def globals_of(module: str) -> dict[str, Any]:
    return vars(import_module(module))


def is_named(value: Any) -> bool:
    """Whether its module has it under its own name, so that `pickle` would send just that."""
    found: Any = sys.modules.get(getattr(value, "__module__", None) or "")
    for name in getattr(value, "__qualname__", getattr(value, "__name__", "")).split("."):
        found = getattr(found, name, None)
    return found is value


@functools.lru_cache(maxsize=4096)
def global_names(code: CodeType) -> tuple[str, ...]:
    import dis

    names = [step.argval for step in dis.get_instructions(code) if step.opname in _USES_A_GLOBAL]
    names += [name for inner in code.co_consts if type(inner) is CodeType for name in global_names(inner)]
    return tuple(dict.fromkeys(names))


def named_indirectly(function: FunctionType) -> dict[str, Any]:
    """The globals that code may look up by a string. Data goes only if the code spells its name."""
    names = function.__globals__
    is_reflective, words = _lookups(function.__code__)
    if is_reflective:
        defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
        words += tuple(each for each in defaults if type(each) is str)
    found = {name: names[name] for name in words if name in names}
    for name, value in names.copy().items() if is_reflective else ():
        if _is_definition(value):
            found[name] = value
    return {name: value for name, value in found.items() if not name.startswith("__")}


def _is_definition(value: object) -> bool:
    if issubclass(type(value), _DEFINITIONS) or type(value).__module__ == "typing":
        return True
    import inspect

    # A decorator's instance. `getattr` could wake a lazy proxy.
    return callable(value) and inspect.getattr_static(value, "__wrapped__", None) is not None


@functools.lru_cache(maxsize=4096)
def _lookups(code: CodeType) -> tuple[bool, tuple[str, ...]]:
    held: list[Any] = [code]
    for each in held:  # The compiler folds a list, set or tuple of literals into one constant.
        held += each if type(each) in (tuple, frozenset) else getattr(each, "co_consts", ())
    spelt = {name for each in held if type(each) is CodeType for name in each.co_names}
    text = " ".join(each for each in held if type(each) is str)
    if (
        not {"eval", "exec", "globals"}.isdisjoint(global_names(code))
        or not spelt.isdisjoint(("get_type_hints", "__main__", "__subclasses__"))
        or spelt >= {"modules", "__name__"}
    ):
        return True, (*sorted(spelt), *re.findall(r"\w+", text))
    # pandas reads `@name` in a query from its caller's frame.
    return False, tuple(re.findall(r"@(\w+)", text) if spelt & {"query", "eval"} else ())


def attributes_of(function: FunctionType) -> dict[str, Any]:
    attributes = {name: getattr(function, name) for name in _ATTRIBUTES}
    try:
        attributes["__annotations__"] = function.__annotations__
    except NameError:  # Since 3.14 an annotation may name what only a type checker has.
        formats = import_module("annotationlib")
        attributes["__annotations__"] = formats.get_annotations(function, format=formats.Format.STRING)
    return attributes | vars(function)


def contents_of(function: FunctionType) -> dict[int, object]:
    """What its closure holds, by the place of each cell that is not empty."""
    contents = {}
    for place, cell in enumerate(function.__closure__ or ()):
        try:
            contents[place] = cell.cell_contents
        except ValueError:
            continue
    return contents


def new_function(code: CodeType, names: dict[str, Any], cells: tuple[CellType, ...]) -> FunctionType:
    names.setdefault("__builtins__", vars(builtins))
    return FunctionType(code, names, None, None, cells)


def new_cell() -> CellType:
    return CellType()


def fill_function(function: FunctionType, state: tuple[Any, ...]) -> None:
    (_, names, _), (_, (attributes, contents), _), *_ = state
    for name, value in names.items():
        namespaces.define(function.__globals__, name, value)
    for name, value in attributes.items():
        setattr(function, name, value)
    for place, value in contents.items():
        (function.__closure__ or ())[place].cell_contents = value


def decorated(value: Any) -> tuple[Callable[..., object], tuple[Any, ...], dict[str, Any]] | None:
    """For what the standard library pickles only by name: its maker, the arguments, and its attributes."""
    kind: Any = type(value)
    if kind is _CACHED:
        attributes = {name: held for name, held in vars(value).items() if name != "cache_parameters"}
        return _cached, (value.__wrapped__, value.cache_parameters()), attributes
    if kind is FunctionType and value.__code__.co_qualname == "singledispatch.<locals>.wrapper":
        own = ("register", "dispatch", "registry", "_clear_cache")
        attributes = {name: held for name, held in attributes_of(value).items() if name not in own}
        return functools.singledispatch, (value.__wrapped__,), attributes | {"registry": dict(value.registry)}
    if kind is functools.partialmethod:  # Since 3.14 its `__new__` wants arguments that `pickle` leaves out.
        return object.__new__, (kind,), dict(vars(value))
    if kind in (typing.NewType, typing.ParamSpec, typing.TypeVarTuple):
        base = (value.__supertype__,) if kind is typing.NewType else ()
        return kind, (value.__name__, *base), {"__module__": value.__module__}
    if kind is getattr(typing, "TypeAliasType", None):
        # Its value is filled in later, because that may refer to the alias.
        box: list[object] = []
        parameters = [(type(each).__name__, each.__name__) for each in value.__type_params__]
        return _alias, (value.__name__, parameters, box), {"": Call(list.append, box, value.__value__)}
    if kind.__name__ == "ForwardRef" and kind.__module__ == "annotationlib":
        # It holds all the globals of its module, which the receiver has a module for.
        module = value.__forward_module__ or getattr(value.__owner__, "__module__", None)
        return functools.partial(kind, module=module), (value.__forward_arg__,), {}
    return None


def _alias(name: str, parameters: list[tuple[str, str]], box: list[object]) -> object:
    """Only the `type` statement makes an alias that finds its value when it is asked for it."""
    stars = {"TypeVarTuple": "*", "ParamSpec": "**"}
    listed = ", ".join(stars.get(kind, "") + each for kind, each in parameters)
    names: dict[str, Any] = {"__name__": "__main__", "_box": box}
    exec(f"type {name}{listed and f'[{listed}]'} = _box[0]", names)
    return names[name]


def _cached(function: Callable[..., object], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def fill_decorated(value: Any, state: tuple[Any, ...]) -> None:
    for name, held in state[1].items():
        if name == "registry" and type(value) is FunctionType:
            for kind, function in held.items():
                vars(value)["register"](kind, function)
        elif name:
            setattr(value, name, held)


def member_attributes(kind: type[Enum]) -> dict[str, dict[str, Any]]:
    """What an enum's `__init__` or `__new__` gave its members. cloudpickle makes them without either."""
    return {
        name: {key: held for key, held in vars(member).items() if not key[0] == key[-1] == "_"}
        for name, member in kind.__members__.items()
    }


def fill_members(kind: type[Enum], attributes: dict[str, dict[str, Any]]) -> None:
    for name, member in kind.__members__.items():
        update(member, attributes[name] | vars(member))


def has_own_pickle(kind: type[BaseException]) -> bool:
    return kind.__reduce__.__qualname__.partition(".")[0] not in vars(builtins)


def slots_of(fault: BaseException) -> dict[str, object]:
    state = None if has_own_pickle(type(fault)) else object.__getstate__(fault)
    return state[1] if isinstance(state, tuple) else {}


def without_init(fault: BaseException) -> tuple[Any, ...]:
    """It loads as the exception, built by its nearest built-in class and not by its own `__init__`."""
    base: Any = next(kind for kind in type(fault).__mro__ if kind.__module__ == "builtins")
    _, args, *state = base.__reduce__(fault)
    attributes = dict(*state) | slots_of(fault)
    return _new_exception, (type(fault), base, args), attributes, None, None, _fill_exception


def _new_exception(kind: type, base: Any, args: tuple[object, ...]) -> object:
    fault = base.__new__(kind, *args)
    base.__init__(fault, *args)
    return fault


def _fill_exception(fault: BaseException, attributes: dict[str, object]) -> None:
    for name, value in attributes.items():
        object.__setattr__(fault, name, value)
