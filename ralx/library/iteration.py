"""Running a block over a list, from the left. The first failure stops the walk."""

from itertools import islice

from ralx.library.limits import check_items
from ralx.library.registry import builtin, prelude
from ralx.runtime.calls import caller
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure, IllTyped
from ralx.runtime.polling import polled
from ralx.runtime.values import List, Map, Value, Variant


@builtin("each", "{a -> graded b} -> [a] -> Unit", "Run a block on each item, for what it does.")
def each(cx: Context, f: Value, items: List) -> None:
    call = caller(cx, f)
    for item in items:
        call(item)


@prelude("for", "[a] -> {a -> graded b} -> Unit", "`each`, with the list first.")
def for_(cx: Context, items: List, f: Value) -> None:
    call = caller(cx, f)
    for item in items:
        call(item)


@builtin("map", "{a -> b} -> [a] -> [b]", "What a block gives for each item; of a command, its output.")
def map_(cx: Context, f: Value, items: List) -> List:
    call = caller(cx, f)
    return List([call(item) for item in items])


@prelude("flat-map", "{a -> [b]} -> [a] -> [b]", "Map each item to a list, and join the lists.")
def flat_map(cx: Context, f: Value, items: List) -> List:
    call = caller(cx, f)
    results: list[Value] = []
    for item in items:
        if type(part := call(item)) is not List:
            raise IllTyped
        results += iter(polled(part, cx.scope))
    return List(results)


@builtin("filter", "{a -> Bool} -> [a] -> [a]", "The items that pass a test, in their order.")
def filter_(cx: Context, test: Value, items: List) -> List:
    passes = caller(cx, test)
    return List([item for item in items if passes(item)])


@builtin("fold", "{b -> a -> graded b} -> b -> [a] -> b", "Carry a result along a list, as `f result item`.")
def fold(cx: Context, f: Value, initial: Value, items: List) -> Value:
    call = caller(cx, f, 2)
    result = initial
    for item in items:
        result = call(result, item)
    return result


@prelude("reduce", "{a -> a -> graded a} -> [a] -> a", "`fold`, starting from the first item; fails on `[]`.")
def reduce(cx: Context, f: Value, items: List) -> Value:
    if not items:
        raise Failure("reduce: the list is empty", hint="`fold` takes a value to start from")
    call = caller(cx, f, 2)
    result = items[0]
    for item in items.dropped(1):
        result = call(result, item)
    return result


@prelude("first", "{a -> Bool} -> [a] -> Option a", "Search for the earliest item that passes a test.")
def first(cx: Context, test: Value, items: List) -> Variant:
    passes = caller(cx, test)
    for item in items:
        if passes(item):
            return Variant("some", item)
    return Variant("none")


@prelude("take-while", "{a -> Bool} -> [a] -> [a]", "The items before the first that fails a test.")
def take_while(cx: Context, test: Value, items: List) -> List:
    return List(list(islice(polled(items, cx.scope), _passing_prefix(cx, test, items))))


@prelude("drop-while", "{a -> Bool} -> [a] -> [a]", "The items from the first that fails a test.")
def drop_while(cx: Context, test: Value, items: List) -> List:
    return items.dropped(_passing_prefix(cx, test, items))


@prelude("cross", "[a] -> [b] -> {a -> b -> e} -> [e]", "`f x y` for every pair, `ys` changing fastest.")
def cross(cx: Context, xs: List, ys: List, f: Value) -> List:
    check_items(len(xs) * len(ys), "cross")
    call = caller(cx, f, 2)
    return List([call(x, y) for x in xs for y in ys])


@prelude("group-by", "{a -> String} -> [a] -> Map [a]", "Gather items under a key, keeping their order.")
def group_by(cx: Context, key: Value, items: List) -> Map:
    key_of = caller(cx, key)
    groups: dict[str, list[Value]] = {}
    for item in items:
        if type(name := key_of(item)) is not str:
            raise IllTyped
        groups.setdefault(name, []).append(item)
    return {name: List(group) for name, group in groups.items()}


def _passing_prefix(cx: Context, test: Value, items: List) -> int:
    passes = caller(cx, test)
    for index, item in enumerate(items):
        if not passes(item):
            return index
    return len(items)
