"""Maps, and the size of anything that has one."""

from ralx.library.registry import builtin, prelude
from ralx.runtime.context import Context
from ralx.runtime.polling import in_order, polled
from ralx.runtime.values import List, Map, Value
from ralx.runtime.values.maps import updated


@builtin("length", "z -> Int", "How many characters, bytes, items or keys a value has.")
def length(cx: Context, value: Value) -> int:
    return len(value)


@prelude("is-empty", "z -> Bool", "Whether a value's `length` is 0.")
def is_empty(cx: Context, value: Value) -> bool:
    return not len(value)


@builtin("keys", "Map a -> [String]", "A map's keys, sorted.")
def keys(cx: Context, map: Map) -> List:
    return List(in_order(map, cx.scope))


@prelude("values", "Map a -> [a]", "A map's values, in the order of its keys.")
def values(cx: Context, map: Map) -> List:
    return List([map[key] for key in polled(in_order(map, cx.scope), cx.scope)])


@prelude("entries", "Map String -> [[String]]", "A map of text as sorted `[key, value]` lists.")
def entries(cx: Context, map: Map) -> List:
    return List([List([key, map[key]]) for key in polled(in_order(map, cx.scope), cx.scope)])


@builtin("has", "Map a -> String -> Bool", "Whether a map has a key.")
def has(cx: Context, map: Map, key: str) -> bool:
    return key in map


@prelude("get", "Map a -> String -> a -> a", "The value under a key, or the default if there is none.")
def get(cx: Context, map: Map, key: str, default: Value) -> Value:
    return map.get(key, default)


@prelude("union", "Map a -> Map a -> Map a", "The entries of both maps; `right` wins a shared key.")
def union(cx: Context, left: Map, right: Map) -> Map:
    # Growing the larger map keeps a loop that accumulates with `union` linear.
    if len(left) >= len(right):
        return updated(left, dict(polled(right.items(), cx.scope)))
    return updated(right, {key: value for key, value in polled(left.items(), cx.scope) if key not in right})


@prelude("intersection", "Map a -> Map b -> Map a", "The entries of `left` whose keys `right` has too.")
def intersection(cx: Context, left: Map, right: Map) -> Map:
    return {key: value for key, value in polled(left.items(), cx.scope) if key in right}


@prelude("difference", "Map a -> Map b -> Map a", "The entries of `left` whose keys `right` lacks.")
def difference(cx: Context, left: Map, right: Map) -> Map:
    return {key: value for key, value in polled(left.items(), cx.scope) if key not in right}
