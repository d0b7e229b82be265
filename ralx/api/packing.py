"""Pickling a call, in the process that submits or spawns it."""

from collections.abc import Callable
from typing import Any

from ralx_workers import Refused
from ralx_workers.wire.pickling import Pickled, pack


def packed(
    function: object, args: tuple[Any, ...], kwargs: dict[str, Any], pack: Callable[..., Pickled] = pack
) -> Pickled:
    if not callable(function):
        raise TypeError(f"a task must be a callable, not a value of type {type(function).__name__}")
    try:
        return pack((function, args, kwargs), "the callable or one of its arguments", None)
    except Refused as refusal:
        raise TypeError(str(refusal)) from refusal.__cause__
