"""What a script has made with `ctypes`: its libraries, their functions, and its types. Any process."""

import ctypes
from operator import mul
from typing import Any

from ralx_workers.wire.inherited import Reduced, left_behind, update

_BASES = ctypes.Structure, ctypes.Union, ctypes.Array, ctypes._Pointer, ctypes.c_int, ctypes.CFUNCTYPE(None)
"""One for each metaclass, since those have no importable names."""
_USES_ERRNO = vars(ctypes)["_FUNCFLAG_USE_ERRNO"]


def reduce(value: Any) -> Reduced | None:
    """The receiver loads the library for itself."""
    if isinstance(value, ctypes.CDLL):
        attributes = {name: held for name, held in vars(value).items() if name not in ("_handle", "_FuncPtr")}
        return _library, _recipe(value), attributes, None, None, update
    if isinstance(value, vars(ctypes)["_CFuncPtr"]):
        library = (value._objects or {}).get("0")
        if not isinstance(library, ctypes.CDLL) or not hasattr(value, "__name__"):
            return left_behind(value)
        signature = {name: getattr(value, name) for name in ("argtypes", "restype", "errcheck")}
        return _function, (_recipe(library), value.__name__, signature)
    return None


def reduce_class(kind: Any) -> Reduced | None:
    """The types that `ctypes` makes and caches, which must be the receiver's own."""
    for base in _BASES:
        if kind is type(base):
            return type, (base,)
    if kind.__base__ is ctypes._Pointer and ctypes.POINTER(kind._type_) is kind:
        return ctypes.POINTER, (kind._type_,)
    if kind.__base__ is ctypes.Array and kind._type_ * kind._length_ is kind:
        return mul, (kind._type_, kind._length_)
    if kind.__name__ == "CFunctionType":
        return _prototype, (kind._restype_, kind._argtypes_, bool(kind._flags_ & _USES_ERRNO))
    return None


def split(attributes: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that a class needs as it is made, and the rest, less those that `ctypes` makes for itself."""
    first: dict[str, Any] = {name: attributes[name] for name in ("_type_", "_length_") if name in attributes}
    rest = {
        name: attributes[name]
        for name in sorted(attributes, key="_fields_".__eq__)  # Setting it fixes the layout.
        if type(attributes[name]).__name__ != "CField" and not name.startswith("__ctype_")
    }
    return first, rest


def _recipe(library: Any) -> tuple[object, ...]:
    return type(library), library._name, bool(library._FuncPtr._flags_ & _USES_ERRNO)


def _library(kind: Any, name: str | None, uses_errno: bool) -> Any:
    ctypes.CDLL.__init__(library := object.__new__(kind), name, use_errno=uses_errno)
    return library


def _function(recipe: tuple[Any, ...], name: str, signature: dict[str, Any]) -> object:
    function = _library(*recipe)[name]
    for part, value in signature.items():
        if value is not None or part == "restype":
            setattr(function, part, value)
    return function


def _prototype(result: Any, arguments: tuple[Any, ...], uses_errno: bool) -> object:
    return ctypes.CFUNCTYPE(result, *arguments, use_errno=uses_errno)
