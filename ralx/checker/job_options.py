"""The options of `spawn` and `par`, and how each scalar one is read.

The checker reads a literal with these, and the library a computed value, so both refuse the same things.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Final

from ralx_workers import Variant, parse_duration, parse_size

_EACH_ATTEMPT = ("timeout", "retries", "backoff", "memory", "max-processes", "on", "resources")
SPAWN_OPTIONS: Final = ("label", *_EACH_ATTEMPT, "needs", "service", "ready", "ready-timeout", "input")
PAR_OPTIONS: Final = ("jobs", *_EACH_ATTEMPT, "resume")
PLACES: Final = "write on: `here to stay on the host's machine, or choose machines by their `resources`"
INPUTS: Final = "write input: `pipe, or input: `terminal for a program that prompts"
RESOURCES: Final = 'write how much of each it holds, as in resources: ["GPU": 1]'


def _count(least: int, most: int, value: object) -> int:
    if type(value) is not int or not least <= value <= most:
        end = f"to {most}" if type(value) is int and value > most else "up"
        raise ValueError(f"{value!r} is out of range; write a whole number from {least} {end}, such as 2")
    return value


def _text(what: str, value: object) -> str:
    if not isinstance(value, str) or not value:
        raise ValueError(f"it must be {what}, and cannot be empty")
    return value


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("it is `true` or `false`")
    return value


def _place(value: object) -> object:
    if not isinstance(value, Variant) or value.tag != "here":
        raise ValueError(f"there is no such place; {PLACES}")
    return value


def _input(value: object) -> str:
    if not isinstance(value, Variant) or value.tag not in ("pipe", "terminal"):
        raise ValueError(f"there is no such input; {INPUTS}")
    return value.tag


def _resources(value: object) -> dict[str, float] | None:
    if not isinstance(value, dict):
        raise ValueError(f"it must be a map; {RESOURCES}")
    for name, amount in value.items():
        if not name:
            raise ValueError(f"a resource's name cannot be empty; {RESOURCES}")
        if type(amount) not in (int, float) or not 0 < amount < 1e18:
            raise ValueError(f"the amount of '{name}' must be a number above 0; {RESOURCES}")
    return value or None


def _measure(parse: Callable[[str], object], value: object) -> object:
    """A bare number is seconds, or bytes."""
    return parse(f"{value:f}".rstrip("0").removesuffix(".") if isinstance(value, float) else str(value))


_READERS: Final[dict[str, Callable[[object], Any]]] = {
    "label": str,
    "timeout": partial(_measure, parse_duration),
    "ready-timeout": partial(_measure, parse_duration),
    "backoff": partial(_measure, partial(parse_duration, may_be_zero=True)),
    "memory": partial(_measure, parse_size),
    "max-processes": partial(_count, 1, 1 << 22),
    "retries": partial(_count, 0, 1 << 62),
    "jobs": partial(_count, 0, 1 << 62),
    "service": _flag,
    "on": _place,
    "input": _input,
    "resources": _resources,
    "resume": partial(_text, "the name of a file"),
}


def read_option(name: str, value: object) -> Any:
    """Raises `ValueError`, which names the option. `needs` and `ready` come back as they are."""
    try:
        return _READERS[name](value) if name in _READERS else value
    except ValueError as error:
        raise ValueError(f"option `{name}`: {error}") from None
