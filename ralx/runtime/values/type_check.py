"""Checking that a value from outside (a decoded file, a module) has the type that the program uses it at."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import count, repeat
from typing import TypeAlias

from ralx.checker import types as t
from ralx.checker.complaints import listed, nearest
from ralx.checker.notation import read_computation
from ralx.checker.schemes import Scheme, Shape, Site, freeze, thaw
from ralx.checker.unify import Mismatch, Unifier
from ralx.runtime.errors import Failure
from ralx.runtime.values import BARE, BLOCKS, MAPS, BigNumber, HandleValue, List, Value, Variant, describe
from ralx.runtime.values.text import leaf_text
from ralx_workers import Cancellation, one_line

_Part: TypeAlias = tuple[str | int, Value, int]
"""A key, the value under it, and the index in `Site.shapes` of the type that it must have."""

_HEADS: dict[type, int] = {
    type(None): t.BIT["Unit"],
    bool: t.BIT["Bool"],
    int: t.BIT["Int"],
    float: t.BIT["Float"],
    str: t.BIT["String"],
    bytes: t.BIT["Bytes"],
    List: t.BIT[t.LIST],
    Variant: t.BIT[t.VARIANT],
    HandleValue: t.BIT[t.HANDLE],
    BigNumber: 0,
    **dict.fromkeys(MAPS, t.BIT[t.RECORD] | t.BIT[t.MAP]),
    **dict.fromkeys(BLOCKS, t.BIT[t.BLOCK]),
}
_KEYS_SHOWN, _KEYS_COMPARED = 50, 1000
_ANY_DATA = -1
_DATA_SHAPE = Shape(t.VAR, (), {}, t.DATA, True, None)


class _Refusal(Exception):
    """What is wrong with a value, before its position is known."""

    def __init__(self, problem: str, hint: str | None, line: int | None) -> None:
        super().__init__(problem)
        self.problem, self.hint, self.line = problem, hint, line


def check_value(site: Site, value: Value, scope: Cancellation, who: str = "") -> None:
    """Fail, in the name of `who`, unless the value has the type that the program uses it at.

    Nothing is converted. A part is checked once at each type, however often the value shares it.
    """
    agreed = dict(site.agreed)
    seen: set[tuple[int, int]] = set()
    path: list[tuple[str | int, Shape]] = []
    levels: list[Iterator[_Part]] = [iter([("", value, site.root)])]
    while levels:
        for key, part, place in levels[-1]:
            scope.check()
            shape = _DATA_SHAPE if place == _ANY_DATA else site.shapes[place]
            try:
                inner = _parts(site, shape, part)
                if shape.kind == t.COMPARABLE and shape.head == t.VAR:
                    _agree(agreed.setdefault(place, isinstance(part, str)), part)
            except _Refusal as refusal:
                raise _failure(refusal, [*path, (key, shape)], f"{who}: " if who else "") from None
            if inner is not None and (id(part), place) not in seen:
                if not site.decoded:  # A document shares nothing, and may have millions of parts.
                    seen.add((id(part), place))
                path.append((key, shape))
                levels.append(inner)
                break
        else:
            levels.pop()
            del path[-1:]
    site.agreed.update(agreed)


def fits_signature(signature: str, args: list[Value]) -> bool:
    """Whether these are arguments for a builtin of this type."""
    computation, params = read_computation(signature), []
    for _ in args:
        param, computation = computation.args
        params.append(param)
    shapes, roots = freeze(params)
    agreed: dict[int, bool] = {}
    try:
        for root, value in zip(roots, args, strict=True):
            check_value(Site(shapes, root, False, agreed), value, Cancellation())
    except Failure:
        return False
    return True


def check_exports(site: Site, exports: Mapping[str, tuple[Scheme, Value]], scope: Cancellation) -> None:
    """Fail unless the module has each name that the program reads, at the type that it is used at."""
    wanted = site.shapes[site.root].fields
    for name, place in wanted.items():
        if name not in exports:
            hint = "names that start with `_` are private" if name.startswith("_") else _keys(name, exports)
            line = _on_line(site.shapes[place].line)
            raise Failure(f"the module does not export `{name}`, but this script reads it{line}", hint=hint)
    values = {name: exports[name][1] for name in wanted}
    check_value(site, values, scope)

    uses, unifier = thaw(site.shapes, site.root), Unifier()
    for name, place in wanted.items():
        scheme = exports[name][0]
        own = thaw(scheme.shapes, scheme.root)
        if any(node.head in (t.BLOCK, t.HANDLE) for node in own.values()):
            try:
                unifier.unify(uses[place], _regraded(own[scheme.root], uses[place]))
            except Mismatch as mismatch:
                raise _misused(name, scheme, site, place, mismatch) from None
    # The functions' types may have decided more about the data that the script passes to them.
    shapes, (root,) = freeze([uses[site.root]])
    check_value(Site(shapes, root, False, {}), values, scope)


def _regraded(own: t.Type, used: t.Type) -> t.Type:
    """Give a block that returns `()` the grade (command or value) of its use, if that wants `()` too.

    The checker guesses an export's grade from the branch beside its call, and both grades run the same.
    """
    used = t.find(used)
    if not own.head == used.head == t.BLOCK:
        return own
    ours, theirs, params = t.find(own.args[0]), t.find(used.args[0]), []
    while ours.head == theirs.head == t.FUNCTION:
        params.append(ours.args[0])
        ours, theirs = t.find(ours.args[1]), t.find(theirs.args[1])
    if all(end.head == t.RESULT and t.find(end.args[1]).head == "Unit" for end in (ours, theirs)):
        return t.thunk(params, theirs)
    return own


def _parts(site: Site, shape: Shape, value: Value) -> Iterator[_Part] | None:
    """Check the value's own kind, and give the parts of it that remain to be checked."""
    head = shape.head
    if not _HEADS[type(value)] & (shape.kind if head == t.VAR else t.BIT[head]):
        if not isinstance(value, BigNumber):
            raise _wrong_kind(shape, value)
        if shape is not _DATA_SHAPE:
            raise _too_large(value.numeral)
        return None
    if head == t.LIST:
        return zip(count(), value, repeat(shape.args[0]))
    if head == t.MAP:
        inner = site.shapes[shape.args[0]]
        is_unused = inner.head == t.VAR and inner.kind == t.ANY  # As by `keys` and `has`.
        return None if is_unused else zip(value, value.values(), repeat(shape.args[0]))
    if head == t.VARIANT:
        place = shape.fields.get(value.tag)
        if place is not None:
            return iter([(value.tag, None if value.payload is BARE else value.payload, place)])
        if not shape.args:
            raise _Refusal(f"has the tag `{value.tag}, which this script does not expect", None, None)
    elif head == t.RECORD or shape.fields:
        _check_keys(site, shape, value)
        return iter([(label, value[label], place) for label, place in shape.fields.items()])
    elif head == t.VAR and not (site.decoded or shape.kind & t.SHALLOW):
        if isinstance(value, List):
            return zip(count(), value, repeat(_ANY_DATA))
        if isinstance(value, MAPS):
            return zip(value, value.values(), repeat(_ANY_DATA))
        if isinstance(value, Variant) and value.payload is not BARE:
            return iter([(value.tag, value.payload, _ANY_DATA)])
    return None


def _check_keys(site: Site, shape: Shape, value: Mapping[str, Value]) -> None:
    for label, place in shape.fields.items():
        if label not in value:
            problem = f"has no key `{label}`, but this script reads it"
            raise _Refusal(problem, _keys(label, value), site.shapes[place].line)
    if shape.head == t.RECORD and not shape.args and len(value) > len(shape.fields):
        extra = min(key for key in value if key not in shape.fields)
        problem = f"has the key {_quoted(extra)}, but this script uses it as a record without that field"
        hint = "it shares a type with a record that the script writes out, so it must have just those fields"
        raise _Refusal(problem, hint, None)


def _agree(is_text: bool, value: Value) -> None:
    if is_text != isinstance(value, str):
        problem = f"is {_found(value)}, but this script compares it with {'text' if is_text else 'a number'}"
        raise _Refusal(problem, "convert one side where it is used, with `int`, `float` or `str`", None)


def _wrong_kind(shape: Shape, value: Value) -> _Refusal:
    from ralx.checker.printing import HEAD_WORDS, describe_kind

    if shape.head != t.VAR:
        wanted = HEAD_WORDS[shape.head]
    else:
        wanted = "a record" if shape.fields else describe_kind(shape.kind)
    hint = None
    if value is None:
        hint = "JSON's `null` is `()`; `!{str $x}` shows any value, and `try` can recover from this"
    elif shape.head in ("Int", "Float") and type(value) in (int, float, str):
        hint = f"a value is never converted to fit: write `!{{{shape.head.lower()} …}}` where it is used"
    elif shape.head == "String":
        hint = "a value is never converted to fit: write `!{str …}` where it is used"
    return _Refusal(f"is {_found(value)}, but this script uses it as {wanted}", hint, None)


def _too_large(numeral: str) -> _Refusal:
    kind = "an Int (64 bits, with a sign)" if numeral.lstrip("-").isdecimal() else "a Float"
    hint = "have it written as a JSON string, or read only the fields around it"
    return _Refusal(f"is {one_line(numeral, 41)}, which is too large for {kind}", hint, None)


def _failure(refusal: _Refusal, path: list[tuple[str | int, Shape]], prefix: str) -> Failure:
    pointer = "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key, _ in path[1:])
    line = refusal.line or next((shape.line for _, shape in reversed(path) if shape.line), None)
    subject = f"the value at {_quoted(pointer, 200)}" if pointer else "the value"
    return Failure(f"{prefix}{subject} {refusal.problem}{_on_line(line)}", hint=refusal.hint)


def _misused(name: str, scheme: Scheme, site: Site, place: int, mismatch: Mismatch) -> Failure:
    from ralx.checker.printing import Printer, show_scheme

    used = Printer().show(thaw(site.shapes, place)[place])
    hint = "a module's function has one type in the script that uses it"
    if (mismatch.left.head, mismatch.right.head) == (t.PURE.head, t.WRITES.head):
        hint = "it is a command, which the script cannot know: add `| from-line` to take its output as text"
    line = _on_line(site.shapes[place].line)
    return Failure(f"`{name}` is {show_scheme(scheme)}, but this script uses it as {used}{line}", hint=hint)


def _keys(missing: str, present: Mapping[str, object]) -> str:
    from heapq import nsmallest

    keys = nsmallest(_KEYS_COMPARED, present)
    shown = [_quoted(key) for key in keys[:_KEYS_SHOWN]]
    if more := len(present) - len(shown):
        shown.append(f"{more} more")
    guess = "".join(f"did you mean {_quoted(near)}? " for near in nearest(missing, keys)[:1])
    return f"{guess}it has {listed(shown, limit=len(shown))}" if keys else "it is empty"


def _found(value: Value) -> str:
    if isinstance(value, str):
        return f"text ({_quoted(repr(value[:60]))})"
    return f"{describe(value)} (`{leaf_text(value)}`)" if isinstance(value, int | float) else describe(value)


def _quoted(text: str, limit: int = 60) -> str:
    return f"`{one_line(text, limit + 1)}`"


def _on_line(line: int | None) -> str:
    return f" — line {line}" if line else ""
