"""Tasks and results as pickles. A pickle lists its handles, so the host knows who holds each.

The host and workers use this.
"""

import _pickle
import io
import os
import re
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from ralx_workers.cancellation import Cancellation, Cancelled
from ralx_workers.port import Refused
from ralx_workers.results import Outcome
from ralx_workers.text import shortage
from ralx_workers.wire.codec import Bytes, decode
from ralx_workers.wire.handles import Owner, WorkerHandle, id_of, travelling

if TYPE_CHECKING:
    from ralx_workers.sandbox.policy import Grant

_HOLDS_A_CLASS = re.compile(b"_class_setstate").search


def describe_fault(fault: BaseException) -> str:
    if why := shortage(fault):
        return why
    if isinstance(fault, OSError) and fault.strerror:
        return f"{fault.filename}: {fault.strerror}" if fault.filename else fault.strerror
    return f"{type(fault).__name__}: {fault}".removesuffix(": ")


def search_path() -> list[str]:
    """`sys.path` for another process. Relative entries go last, so a stray file shadows no module."""
    entries = [str(entry) for entry in sys.path if isinstance(entry, str)]  # `marshal` takes no subclass.
    return sorted(entries, key=lambda entry: not entry.startswith(os.sep))


def is_installed(entry: str) -> bool:
    """Whether this entry of `sys.path` is Python's or its packages'. Another machine has its own of those."""
    library = os.path.dirname(os.__file__)
    archive = os.path.join(os.path.dirname(library), "python{}{}".format(*sys.version_info))
    parts = entry.split(os.sep)
    is_standard = entry == library or entry.startswith(archive) or parts[-1] == "lib-dynload"
    return is_standard or "site-packages" in parts or "dist-packages" in parts


class Pickled(NamedTuple):
    """A pickle, which keeps the handles inside it alive."""

    body: Bytes
    handles: dict[int, WorkerHandle]

    def open(self, buffers: Sequence[memoryview] = ()) -> object:
        token = travelling.set(self.handles)
        try:
            if _HOLDS_A_CLASS(self.body):
                return _load_sparing_classes(self.body, buffers)
            return _pickle.loads(self.body, buffers=buffers)
        finally:
            travelling.reset(token)


class WithPickler(NamedTuple):
    """A task or a result that `pack` gives to this class of pickler. The receiver gets just the value."""

    value: object
    pickler: Callable[[Any], Any]


class PickledOnce:
    """Stands for a value in any number of pickles, each of which takes a copy of its bytes."""

    def __init__(self, pickled: Pickled) -> None:
        self._pickled = pickled

    def __reduce__(self) -> tuple[Any, ...]:
        return _open, tuple(self._pickled)


def _open(body: bytes, handles: dict[int, WorkerHandle]) -> object:
    return Pickled(body, handles).open()


def _load_sparing_classes(body: Bytes, buffers: Sequence[memoryview]) -> object:
    """Load a pickle that carries classes by value, leaving as they are those that this process already has.

    cloudpickle would overwrite their attributes, and their methods with copies cut off from their globals.
    """
    from cloudpickle import cloudpickle

    with cloudpickle._DYNAMIC_CLASS_TRACKER_LOCK:
        known = {id(class_): class_ for class_ in cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS}

    class Unpickler(_pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            found = super().find_class(module, name)
            if found is cloudpickle._class_setstate:
                return lambda class_, state: class_ if id(class_) in known else found(class_, state)
            return found

    return Unpickler(io.BytesIO(body), buffers=buffers).load()


@cache
def pickler_class() -> type:
    """It is loaded on first use, since a task that brings its own pickler does without it."""
    from ralx_workers.wire.pickler import Pickler

    return Pickler


class _CancellableFile(io.BytesIO):
    """The pickler writes every 64 KiB or so, which is the only time that Python code runs for plain data."""

    def __init__(self, scope: Cancellation) -> None:
        self._scope = scope

    def write(self, data: Any, /) -> int:
        self._scope.check()
        return super().write(data)


def pack(
    value: object, what: str, owner: Owner | None, scope: Cancellation | None = None, *, file: Any = None
) -> Pickled:
    """Pickle `value`, or raise `Refused`, which calls it `what`. Its handles must be those of any `owner`.

    A `file` has `write` and `getvalue`.
    """
    file = file or (_CancellableFile(scope) if scope else io.BytesIO())
    handles: dict[int, WorkerHandle] = {}
    token = travelling.set(handles)
    try:
        if type(value) is WithPickler:
            value.pickler(file).dump(value.value)
        else:
            pickler_class()(file).dump(value)
    except Cancelled:
        raise
    except Exception as fault:
        why = "it is nested too deeply" if isinstance(fault, RecursionError) else describe_fault(fault)
        raise Refused(f"{what} cannot be sent to another process: {why}") from fault
    finally:
        travelling.reset(token)
    if owner is not None:
        for handle in handles.values():
            id_of(handle, owner)
    return Pickled(file.getvalue(), handles)


def pack_grant(grant: "Grant") -> bytes:
    """Empty if the kernel has nothing to enforce."""
    return bytes(pack(grant, "the grant", None).body) if any(layer.confines for layer in grant) else b""


class WorkerReport(NamedTuple):
    """The `Report` that both ports give."""

    outcome: Outcome | None
    stdout: bytes
    stderr: bytes
    result: Pickled
    confined: bool
    """By the host's record. Then the result is never taken for a pickle, whatever the worker sent."""
    last_output: bytes
    cancelled: bool = False

    def value(self, *, takes_numpy: bool = False) -> object:
        if self.outcome is None or self.outcome.kind != "ok":
            raise Refused("the worker has returned no value: look at its outcome first")
        if not self.result.body:
            raise Refused("the worker's return value was lost with its session's server")
        try:
            if not self.confined:
                return self.result.open()
            return decode(self.result.body, numpy=_read_numpy if takes_numpy else _refuse_numpy)[0]
        except Exception as fault:
            raise Refused(
                f"the worker's return value cannot be loaded here: {describe_fault(fault)}"
            ) from fault


def _read_numpy(source: Bytes) -> object:
    from ralx_workers.wire import numpy_values

    return numpy_values.read(source)


def _refuse_numpy(source: Bytes) -> object:
    raise TypeError("it holds a numpy value, which only Python code can take")
