"""The interpreter's settings that a forked process would inherit: read at each submit, and set in the task.

Flags such as `-O` cannot be set later, so the launcher is started with them.
"""

import _locale
import _socket
import gc
import marshal
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

from ralx.api import warning_filters
from ralx_workers import on_demand, system
from ralx_workers.wire.surroundings import USUAL_CSV_LIMIT, USUAL_NUMPY_ERRORS

_USUAL_DEPTH = 1000
_USUAL_LEVELS = {0: "NOTSET", 10: "DEBUG", 20: "INFO", 30: "WARNING", 40: "ERROR", 50: "CRITICAL"}
_DECIMAL = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")
_USUAL_DECIMAL = (
    (28, "ROUND_HALF_EVEN", -999999, 999999, 1, 0),
    ["DivisionByZero", "InvalidOperation", "Overflow"],
)


def _basics() -> tuple[Any, ...]:
    return (
        sys.get_int_max_str_digits(),
        sys.dont_write_bytecode,
        _socket.getdefaulttimeout(),
        gc.isenabled(),
        _locale.setlocale(_locale.LC_ALL),
        warning_filters.packed(*vars(warnings)["filters"]),
    )


_inherited = b""
"""The basics, packed, as a worker gets them from its launcher. They are usually its caller's too."""


def inherited() -> bytes:
    """In the launcher: note its own settings, and give them as `read` would."""
    global _inherited
    _inherited = marshal.dumps(_basics(), 2)
    return marshal.dumps((system.umask(), _inherited, []), 2)


def read(*, is_distant: bool = False, **more: object) -> bytes:
    """`more` has those that only a trusted task may have. Most are left out if they are as usual."""
    loaded = sys.modules
    logging, multiprocessing = loaded["logging"], loaded["multiprocessing"]  # `packing` has imported them.
    # A program that has chosen no limit gets the worker's, which is higher.
    more["depth"] = sys.getrecursionlimit() != _USUAL_DEPTH and sys.getrecursionlimit()
    more["start_method"] = multiprocessing.get_start_method(allow_none=True)
    more["logging_disabled"] = int(logging.root.manager.disable)
    more["captures_warnings"] = vars(logging)["_warnings_showwarning"] is not None
    if vars(logging)["_levelToName"] != _USUAL_LEVELS:
        more["level_names"] = {int(level): str(name) for level, name in vars(logging)["_levelToName"].items()}
    # Another thread may be half way through importing one of these.
    if getcontext := getattr(loaded.get("decimal"), "getcontext", None):
        now = getcontext()
        traps = sorted(kind.__name__ for kind, is_on in now.traps.items() if is_on)
        if (state := (tuple(getattr(now, name) for name in _DECIMAL), traps)) != _USUAL_DECIMAL:
            more["decimal"] = state
    if (geterr := getattr(loaded.get("numpy"), "geterr", None)) and geterr() != USUAL_NUMPY_ERRORS:
        more["numpy_errors"] = geterr()
    if (limit := getattr(loaded.get("_csv"), "field_size_limit", None)) and limit() != USUAL_CSV_LIMIT:
        more["csv_limit"] = limit()
    folder = None if is_distant else getattr(loaded.get("tempfile"), "tempdir", None)
    if folder is not None and folder not in ("/tmp", os.environ.get("TMPDIR")):
        more["tempdir"] = os.fspath(folder)
    return marshal.dumps(
        (system.umask(), marshal.dumps(_basics(), 2), [each for each in more.items() if each[1]]), 2
    )


def adopt(settings: bytes, *, may_lack_locale: bool) -> None:
    umask, basics, more = marshal.loads(settings)
    os.umask(umask)
    if basics != _inherited:
        _adopt_basics(basics, may_lack_locale)
    for name, value in more:
        _SETTERS[name](value)


def _adopt_basics(basics: bytes, may_lack_locale: bool) -> None:
    digits, spares_bytecode, timeout, collects, locale, filters = marshal.loads(basics)
    sys.set_int_max_str_digits(digits)
    sys.dont_write_bytecode = spares_bytecode
    _socket.setdefaulttimeout(timeout)
    if not collects:
        gc.disable()
    if locale != _locale.setlocale(_locale.LC_ALL):
        with suppress(*[Exception] if may_lack_locale else []):  # Under its grant, or on its machine.
            _locale.setlocale(_locale.LC_ALL, locale)
    warning_filters.adopt(filters)


def _set_authkey(key: bytes) -> None:
    on_demand.after_import("multiprocessing", lambda it: setattr(it.current_process(), "authkey", key))


def _set_decimal(state: tuple[Any, ...]) -> None:
    decimal = import_module("decimal")
    traps = [getattr(decimal, name) for name in state[1]]
    decimal.setcontext(decimal.Context(**dict(zip(_DECIMAL, state[0], strict=True)), traps=traps))


def _name_levels(names: dict[int, str]) -> None:
    for level, name in names.items():
        import_module("logging").addLevelName(level, name)


def _share_tracker(lent: tuple[str, bytes]) -> None:
    """A tracker of the task's own would remove the `SharedMemory` that it opened, when the task ends."""
    from multiprocessing import resource_tracker

    from ralx.api.lending import LentDescriptor

    with suppress(ConnectionError, EOFError):
        vars(resource_tracker)["_resource_tracker"]._fd = system.out_of_reach(LentDescriptor(lent).detach())


_SETTERS: dict[str, Callable[[Any], object]] = {
    "depth": sys.setrecursionlimit,
    "authkey": _set_authkey,
    "tracker": _share_tracker,
    "loggers": lambda described: import_module("ralx.api.forward_logs").adopt(described),
    "start_method": lambda name: import_module("multiprocessing").set_start_method(name, force=True),
    "logging_disabled": lambda level: import_module("logging").disable(level),
    "level_names": _name_levels,
    "captures_warnings": lambda on: import_module("logging").captureWarnings(on),
    "decimal": _set_decimal,
    "numpy_errors": lambda errors: import_module("numpy").seterr(**errors),
    "csv_limit": lambda limit: import_module("_csv").field_size_limit(limit),
    "tempdir": lambda folder: setattr(import_module("tempfile"), "tempdir", folder),
}
