"""Making lists, and taking them apart."""

from collections.abc import Hashable, Iterable
from itertools import islice

from ralx.library.limits import check_items
from ralx.library.registry import builtin, prelude
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure
from ralx.runtime.polling import batches, in_order, polled
from ralx.runtime.values import BARE, MAPS, List, Value, Variant, equal


@builtin("range", "Int -> Int -> [Int]", "The integers from `start` up to, but without, `end`.")
def range_(cx: Context, start: int, end: int) -> List:
    check_items(end - start, "range")
    return List(range(start, end))


@prelude("reverse", "[a] -> [a]", "The same items, last to first.")
def reverse(cx: Context, items: List) -> List:
    flat = list(polled(items, cx.scope))
    flat.reverse()
    return List(flat)


@prelude("last", "[a] -> a", "The final item; fails on `[]`.")
def last(cx: Context, items: List) -> Value:
    if not items:
        raise Failure("last: the list is empty")
    return items[len(items) - 1]


@prelude("take", "Int -> [a] -> [a]", "The first `count` items, or as many as there are.")
def take(cx: Context, count: int, items: List) -> List:
    return List(list(islice(polled(items, cx.scope), max(count, 0))))


@prelude("drop", "Int -> [a] -> [a]", "Whatever follows the first `count` items.")
def drop(cx: Context, count: int, items: List) -> List:
    return items.dropped(min(max(count, 0), len(items)))


@prelude("concat", "[[a]] -> [a]", "Join a list of lists end to end.")
def concat(cx: Context, lists: List) -> List:
    if not lists:
        return lists
    check_items(sum(map(len, polled(lists, cx.scope))), "concat")
    # Growing the longer end in place keeps a loop that accumulates with `concat` linear.
    head: List = lists[0]
    tail: List = lists[len(lists) - 1]
    if len(tail) > len(head):
        return tail.prepended(_flattened(cx, islice(lists, len(lists) - 1)), cx.scope)
    return head.appended(_flattened(cx, lists.dropped(1)), cx.scope)


@prelude("zip", "[a] -> [a] -> [[a]]", "Pair items by position, as far as the shorter list goes.")
def zip_(cx: Context, xs: List, ys: List) -> List:
    return List([List([x, y]) for x, y in zip(polled(xs, cx.scope), ys, strict=False)])


@prelude("enumerate", "[a] -> [[index: Int, item: a]]", "Each item with its position, counted from 0.")
def enumerate_(cx: Context, items: List) -> List:
    return List([{"index": index, "item": item} for index, item in enumerate(polled(items, cx.scope))])


@prelude("elem", "d -> [d] -> Bool", "Whether a value is among a list's items.")
def elem(cx: Context, item: Value, items: List) -> bool:
    return _holds(cx, items, item)


@prelude("contains", "[d] -> d -> Bool", "`elem`, with the list first. For text, see `re-match`.")
def contains(cx: Context, items: List, item: Value) -> bool:
    return _holds(cx, items, item)


@prelude("nub", "[d] -> [d]", "Remove repeats, keeping each value where it first appears.")
def nub(cx: Context, items: List) -> List:
    seen: dict[Hashable, Value] = {}
    for item in items:
        seen.setdefault(_fingerprint(cx, item), item)
    return List(list(seen.values()))


@prelude("option-or", "a -> Option a -> a", "What a `some` carries, or the default for a `none`.")
def option_or(cx: Context, default: Value, option: Variant) -> Value:
    if option.tag == "none":
        return default
    return None if option.payload is BARE else option.payload


def _flattened(cx: Context, lists: Iterable[List]) -> list[Value]:
    return [item for batch in batches(lists, cx.scope) for part in batch for item in polled(part, cx.scope)]


def _holds(cx: Context, items: List, wanted: Value) -> bool:
    if type(wanted) is str:
        return wanted in iter(polled(items, cx.scope))
    return any(equal(item, wanted, cx.scope) for item in polled(items, cx.scope))


def _fingerprint(cx: Context, value: Value) -> Hashable:
    """A flat key that two values share exactly when they are `equal`, however deep they are."""
    tokens: list[Hashable] = []
    pending = [value]
    while pending:
        cx.scope.check()
        value = pending.pop()
        if isinstance(value, List):
            tokens.append((List, len(value)))
            pending += polled(value, cx.scope)
        elif isinstance(value, MAPS):
            tokens.append((dict, *(keys := in_order(value, cx.scope))))
            pending += [value[key] for key in keys]
        elif isinstance(value, Variant):
            tokens.append((Variant, value.tag))
            pending.append(value.payload)
        else:
            tokens.append((bool, value) if isinstance(value, bool) else value)
    return tuple(tokens)
