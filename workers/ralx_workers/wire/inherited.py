"""What a forked process would inherit, but `pickle` refuses: a module's locks and the like. Any process.

These rules hold only for what code refers to, such as its globals, and never for an argument or a result.
"""

import _thread
import functools
import gc
import itertools
import struct
import sys
from _pickle import PicklingError
from contextvars import Context, ContextVar
from importlib import import_module
from typing import Any, NoReturn, TypeAlias

Reduced: TypeAlias = str | tuple[Any, ...]

_LOCK, _RLOCK = _thread.LockType, vars(_thread)["RLock"]
_KEY = type(functools.cmp_to_key(max))
_DIALECT = "delimiter doublequote escapechar lineterminator quotechar quoting skipinitialspace".split()  # noqa: SIM905
_HAS_IDENTITY = (object, _LOCK, _RLOCK, ContextVar, _thread._local)

_OWN_A_PROCESS = {
    "threading.Thread",
    "subprocess.Popen",
    "concurrent.futures._base.Executor",
    "concurrent.futures._base.Future",
    "asyncio.events.AbstractEventLoop",
    "selectors.BaseSelector",
    "ralx.api.session.Session",
}
"""A copy would wait for ever for the original's threads, or use the numbers of its descriptors."""


_kept: list[object] = []


class NotCopied(PicklingError, TypeError):
    """A task used something that could not be sent with it."""


class LeftBehind:
    """Stands for something that could not be sent. A task that never uses it is none the worse."""

    __slots__ = ("_why",)
    _why: str

    def __init__(self, why: str) -> None:
        object.__setattr__(self, "_why", why)

    def __repr__(self) -> str:
        return f"<left behind: {self._why}>"

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        self._refuse()

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise NotCopied(f"{self._why}: make it in the task, or in the executor's initializer")


_USES = """getattr setattr call bool str format len iter next contains getitem setitem delitem enter exit
aenter aexit await eq lt le gt ge int float index fspath"""
for _name in _USES.split():
    setattr(LeftBehind, f"__{_name}__", LeftBehind._refuse)


def left_behind(value: object, why: str = "") -> Reduced:
    if type(value) is LeftBehind:
        return LeftBehind, (value._why,)
    name = f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")
    what = f"the {name} that this code refers to cannot be sent to another process"
    return LeftBehind, (f"{what} ({why})" if why else what,)


def has_identity(value: object) -> bool:
    """Whether a copy of it is of no use if a module that the task imports has the original."""
    return type(value) in (*_HAS_IDENTITY, getattr(sys.modules.get("threading"), "Condition", None))


def reduce(value: Any) -> Reduced | None:
    """None if the value is of no kind that needs help."""
    import threading
    import weakref

    kind = type(value)
    if kind is _LOCK:
        return threading.Lock, ()
    if kind is _RLOCK:
        return threading.RLock, ()
    if kind is struct.Struct:
        return kind, (value.format,)
    if kind is _KEY and value.obj is None:
        return functools.cmp_to_key, (next(held for held in gc.get_referents(value) if held is not kind),)
    if kind is itertools.count:  # Since 3.14, only its text tells where it stands.
        return kind, import_module("ast").literal_eval(f"{repr(value).removeprefix('count')[:-1]},)")
    if kind is ContextVar:
        return _variable, (value.name, _value_of(value, Context()), _value_of(value, None))
    if kind is weakref.ref and (target := value()) is not None:
        return kind, (target,)
    if kind in (weakref.WeakKeyDictionary, weakref.WeakValueDictionary):
        return kind, (), None, None, iter(list(value.items()))
    if issubclass(kind, threading.local):
        return _local, (kind,), dict(vars(value)), None, None, update
    names = {f"{base.__module__}.{base.__qualname__}" for base in kind.__mro__[:-1]}
    if "_csv.writer" in names and (writes := [each for each in gc.get_referents(value) if _is_write(each)]):
        return _csv_writer, (writes[0].__self__, {name: getattr(value.dialect, name) for name in _DIALECT})
    if "logging.Logger" in names and "logging.RootLogger" not in names:
        if value.manager.loggerDict.get(value.name) is not value:
            return object.__new__, (kind,), dict(vars(value))  # It was made without `getLogger`.
        if kind.__module__ != "logging":
            return _logger, (value.name, kind)
    if "_queue.SimpleQueue" in names and value.empty():
        return kind, ()
    if "concurrent.futures.thread.ThreadPoolExecutor" in names:
        idle = {"_threads": set(), "_idle_semaphore": threading.Semaphore(0)}
        idle["_work_queue"] = sys.modules["queue"].SimpleQueue()
        return object.__new__, (kind,), vars(value) | idle
    if kind is LeftBehind or names & _OWN_A_PROCESS:
        return left_behind(value)
    return None


def update(target: object, attributes: dict[str, Any]) -> None:
    vars(target).update(attributes)


def update_and_keep(target: object, attributes: dict[str, Any]) -> None:
    """The copy's `__del__` must never run, as it might remove a file that the original still needs."""
    _kept.append(target)
    update(target, attributes)


def _is_write(value: object) -> bool:
    return getattr(value, "__name__", None) == "write" and hasattr(value, "__self__")


def _csv_writer(file: Any, dialect: dict[str, Any]) -> object:
    return file if type(file) is LeftBehind else import_module("csv").writer(file, **dialect)


def _logger(name: str, kind: Any) -> object:
    """The task may have the logger already, with the program's level and forwarder."""
    logger = import_module("logging").getLogger(name)
    if type(logger) is not kind:
        logger.__class__ = kind
        update(logger, vars(kind(name)) | vars(logger))
    return logger


def _local(kind: type[_thread._local]) -> object:
    return _thread._local.__new__(kind)


def _value_of(variable: ContextVar[Any], context: Context | None) -> tuple[object, ...]:
    try:
        return (variable.get() if context is None else context.run(variable.get),)
    except LookupError:
        return ()


def _variable(name: str, default: tuple[object, ...], value: tuple[object, ...]) -> ContextVar[Any]:
    variable: ContextVar[Any] = ContextVar(name, default=default[0]) if default else ContextVar(name)
    if value:
        variable.set(value[0])
    return variable
