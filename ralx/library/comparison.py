"""Equality and order. Numbers order by value and strings by code point; every sort is stable."""

from ralx.library.registry import builtin, prelude
from ralx.runtime.calls import caller
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure, IllTyped
from ralx.runtime.polling import in_order, polled
from ralx.runtime.values import List, Value, equal


@prelude("equal", "d -> d -> Bool", "Whether two values are the same all the way down, as with `==`.")
def equal_(cx: Context, x: Value, y: Value) -> bool:
    return equal(x, y, cx.scope)


@prelude("lt", "c -> c -> Bool", "Whether `x` comes before `y`.")
def lt(cx: Context, x: Value, y: Value) -> bool:
    return bool(x < y)


@prelude("gt", "c -> c -> Bool", "Whether `x` comes after `y`.")
def gt(cx: Context, x: Value, y: Value) -> bool:
    return bool(x > y)


@prelude("max", "c -> c -> c", "The greater of two numbers or strings.")
def max_(cx: Context, x: Value, y: Value) -> Value:
    return max(x, y)


@prelude("min", "c -> c -> c", "The lesser of two numbers or strings.")
def min_(cx: Context, x: Value, y: Value) -> Value:
    return min(x, y)


@prelude("maximum", "[c] -> c", "The greatest item; fails on `[]`.")
def maximum(cx: Context, items: List) -> Value:
    return max(polled(_filled(items, "maximum"), cx.scope))


@prelude("minimum", "[c] -> c", "The least item; fails on `[]`.")
def minimum(cx: Context, items: List) -> Value:
    return min(polled(_filled(items, "minimum"), cx.scope))


@prelude("sort-list", "[c] -> [c]", "Sort numbers or strings, least first.")
def sort_list(cx: Context, items: List) -> List:
    return List(in_order(items, cx.scope))


@builtin(
    "sort-list-by", "{a -> c} -> [a] -> [a]", "Sort by a key, computed once an item; ties keep their order."
)
def sort_list_by(cx: Context, key: Value, items: List) -> List:
    return List(_sorted_by(cx, key, items))


@prelude("median", "[c] -> c", "The middle item once sorted, or the lower of two; fails on `[]`.")
def median(cx: Context, items: List) -> Value:
    return in_order(_filled(items, "median"), cx.scope)[(len(items) - 1) // 2]


@prelude("median-by", "{a -> c} -> [a] -> a", "The item whose key is the `median`; fails on `[]`.")
def median_by(cx: Context, key: Value, items: List) -> Value:
    return _sorted_by(cx, key, _filled(items, "median-by"))[(len(items) - 1) // 2]


@prelude("identity", "a -> a", "The argument itself, as a key for sorting or grouping.")
def identity(cx: Context, value: Value) -> Value:
    return value


def _filled(items: List, who: str) -> List:
    if not items:
        raise Failure(f"{who}: the list is empty")
    return items


def _sorted_by(cx: Context, key: Value, items: List) -> list[Value]:
    key_of = caller(cx, key)
    flat = list(polled(items, cx.scope))
    keys = [key_of(item) for item in flat]
    try:
        order = in_order(range(len(flat)), cx.scope, key=keys.__getitem__)
    except TypeError:
        raise IllTyped from None
    return [flat[index] for index in polled(order, cx.scope)]
