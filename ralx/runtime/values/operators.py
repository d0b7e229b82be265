"""What generated code calls for arithmetic, indexing, patterns, spreads and interpolation."""

from collections.abc import Callable
from typing import NoReturn

from ralx.runtime.context import Context
from ralx.runtime.errors import ARGUMENT_CHECKS, Failure, MissingKey
from ralx.runtime.polling import polled
from ralx.runtime.values import MAPS, MAX_INT, MIN_INT, List, Map, Value, describe
from ralx.runtime.values.maps import updated
from ralx.runtime.values.text import counted, first_few, leaf_text

_KEYS_SHOWN = 20
_INFINITY = float("inf")


def overflow(left: int, right: int) -> NoReturn:
    raise Failure(f"integer overflow: {left} and {right} exceed i64 range")


def _in_range(result: Value, left: Value, right: Value) -> Value:
    if type(result) is int:
        return result if MIN_INT <= result <= MAX_INT else overflow(left, right)
    if not abs(result) < _INFINITY:
        raise Failure(f"float overflow: {leaf_text(left)} and {leaf_text(right)} give no finite result")
    return result


def add(left: Value, right: Value) -> Value:
    return _in_range(left + right, left, right)


def subtract(left: Value, right: Value) -> Value:
    return _in_range(left - right, left, right)


def multiply(left: Value, right: Value) -> Value:
    return _in_range(left * right, left, right)


def divide(left: Value, right: Value) -> Value:
    if right == 0:
        raise Failure("division by zero")
    if type(left) is not int or type(right) is not int:
        return _in_range(left / right, left, right)
    return _in_range(left // right if (left < 0) == (right < 0) else -(-left // right), left, right)


def remainder(left: int, right: int) -> int:
    if right > 0 and left >= 0:
        return left % right
    if right == 0:
        raise Failure("modulo by zero")
    return left - right * int(divide(left, right))


def negate(number: Value) -> Value:
    if type(number) is int and number == MIN_INT:
        raise Failure(f"integer overflow: the negation of {number} exceeds i64 range")
    return -number


ARITHMETIC: dict[str, Callable[[Value, Value], Value]] = {
    "+": add,
    "-": subtract,
    "*": multiply,
    "/": divide,
    "%": remainder,
}
ARGUMENT_CHECKS.update(
    (operator.__code__, lambda operands: all(isinstance(value, (int, float)) for value in operands.values()))
    for operator in (*ARITHMETIC.values(), negate)
)


def index(target: Value, key: Value) -> Value:
    if type(key) is str and isinstance(target, MAPS):
        try:
            return target[key]
        except KeyError:
            raise _missing_key(target, key) from None
    if type(key) is int and type(target) is List:
        try:
            return target[key]
        except IndexError:
            raise Failure(
                f"index {key} is out of bounds for a list of {counted(len(target), 'item')}"
            ) from None
    raise Failure(f"cannot index {describe(target)} with {describe(key)}")


def _missing_key(target: Map, key: str) -> Failure:
    from heapq import nsmallest

    keys = first_few([f"'{key}'" for key in nsmallest(_KEYS_SHOWN, target)], _KEYS_SHOWN, len(target))
    return MissingKey(key, f"the keys are {keys}" if keys else "it has no keys")


def unpack(value: Value, count: int, has_rest: bool) -> list[Value]:
    """The items that a list pattern binds, then the rest if it has one."""
    if type(value) is not List:
        raise Failure(f"a list pattern cannot match {describe(value)}")
    if len(value) < count or (len(value) > count and not has_rest):
        raise Failure(
            f"this pattern needs {'at least' if has_rest else 'exactly'} {counted(count, 'item')}, "
            f"but the list has {len(value)}",
            hint="end the pattern with `...rest` to take the others" if len(value) > count else None,
        )
    items = [value[position] for position in range(count)]
    return [*items, value.dropped(count)] if has_rest else items


def spread_list(value: Value) -> List:
    if type(value) is not List:
        raise Failure(f"cannot spread {describe(value)} here: `...` needs a list")
    return value


def spread_map(value: Value) -> Map:
    if not isinstance(value, MAPS):
        raise Failure(f"cannot spread {describe(value)} here: `...` needs a record or a map")
    return value


def join_lists(cx: Context, *parts: List | list[Value]) -> List:
    """A list literal from its spreads and its runs of written items. The longest spread is not copied."""
    _, at = max((len(part), at) for at, part in enumerate(parts) if type(part) is List)
    result = spread_list(parts[at])
    if before := [item for part in parts[:at] for item in polled(part, cx.scope)]:
        result = result.prepended(before, cx.scope)
    if after := [item for part in parts[at + 1 :] for item in polled(part, cx.scope)]:
        result = result.appended(after, cx.scope)
    return result


def join_maps(cx: Context, *parts: Map | tuple[Value, Value]) -> Map:
    """Build a map literal. For each key a written entry wins, and after that the earliest spread."""
    written: dict[str, Value] = {}
    spreads = []
    for part in parts:
        if not isinstance(part, tuple):
            spreads.append(part)
            continue
        key, value = part
        if type(key) is not str:
            raise Failure(f"a map's key must be text, and this one is {describe(key)}")
        if key in written:
            cx.warn(f"warning: duplicate key '{key}' in a map literal; the last value is kept")
        written[key] = value
    if not spreads:
        return written
    _, at = max((len(spread), at) for at, spread in enumerate(spreads))
    base = spreads[at]
    changes = {
        key: spread[key] for spread in reversed(spreads[at + 1 :]) for key in spread if key not in base
    }
    for spread in reversed(spreads[:at]):
        changes.update(spread)
    return updated(base, changes | written)


def interpolate(*parts: Value) -> str:
    for part in parts:
        if not isinstance(part, (str, int, float)):
            raise Failure(
                f"cannot put {describe(part)} into a string",
                hint="convert it first, with `!{str $x}` or `!{to-json $x}`",
            )
    return "".join(map(leaf_text, parts))
