"""An executor's errors, which are also what code written for `ProcessPoolExecutor` catches.

Only a program that has an executor imports this, so the launcher does not load `concurrent.futures`.
"""

from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import cache
from pickle import PicklingError
from typing import Any

from ralx.api.handle import WorkerError
from ralx_workers import Outcome


def of_task(fault: BaseException, outcome: Outcome | None) -> BaseException:
    """`fault` is what reading the result of a task that ended with `outcome` raised."""
    assert outcome is not None
    if outcome.kind == "ok":
        if not isinstance(fault, WorkerError):
            fault = WorkerError(f"the worker's return value cannot be loaded here: {fault!r}", 1)
        return _also(fault, PicklingError, BrokenProcessPool)
    match outcome.detail:
        case {"stage": "result"}:
            return _also(fault, PicklingError)
        case {"stage": "load"}:
            return _also(fault, PicklingError, BrokenProcessPool)
        case None | {"stage": "initializer"}:
            return _also(fault, BrokenProcessPool)
    return fault


def of_submit(fault: Exception) -> BaseException:
    """A `TypeError` with a cause is the pickler's. One without is about a task that is not callable."""
    return _also(fault, PicklingError) if isinstance(fault, TypeError) and fault.__cause__ else fault


def of_start(fault: Exception) -> BaseException:
    """For want of a thread, a launcher or a process, a task could not run."""
    return _also(fault if isinstance(fault, OSError) else RuntimeError(str(fault)), BrokenProcessPool)


def _also(fault: BaseException, *extras: type[Exception]) -> BaseException:
    """A copy of `fault` that is an instance of `extras` too, or `fault` if its class cannot give one."""
    with suppress(Exception):
        make, recipe, *state = _reduced(fault, type(fault), extras)
        copy: BaseException = make(*recipe)
        copy.__setstate__(dict(*state))
        copy.__cause__ = fault.__cause__
        if str(copy) == str(fault):
            return copy
    return fault


def _reduced(fault: BaseException, kind: Any, extras: tuple[type, ...]) -> tuple[Any, ...]:
    _, args, *state = kind.__reduce__(fault)
    return _make, (kind, extras, args), *state


def _make(kind: type, extras: tuple[type, ...], args: tuple[object, ...]) -> BaseException:
    return _subclass(kind, extras)(*args)


@cache
def _subclass(kind: type, extras: tuple[type, ...]) -> type[BaseException]:
    """It has the name of `kind`, so that logs and tracebacks read the same."""

    def reduce(self: BaseException) -> tuple[Any, ...]:
        return _reduced(self, kind, extras)

    bases = extras if any(issubclass(extra, kind) for extra in extras) else (kind, *extras)
    return type(kind.__name__, bases, {"__module__": kind.__module__, "__reduce__": reduce})
