"""The grammar of patterns, on the left of `let` and between a block's bars."""

from ralx.syntax import tree
from ralx.syntax.cursor import Cursor
from ralx.syntax.source import Span
from ralx.syntax.words import RESERVED, is_name, word_value

TAG_AS_KEY = "a tag cannot be a key", "use a plain name, `[dev: 8080]`; only `case` has a tag before a colon"


def pattern(cursor: Cursor) -> tree.Pattern:
    return _pattern(cursor, {})


def _pattern(cursor: Cursor, bound: dict[str, Span]) -> tree.Pattern:
    if cursor.token.kind != "[":
        return _name(cursor, bound)
    start = cursor.token.start
    items: list[tree.Pattern] = []
    fields: list[tuple[str, tree.Pattern]] = []
    rest = None
    for _ in cursor.entries():
        first = cursor.token
        if rest is not None:
            cursor.expected("`]`", f"`...{rest.name}` takes all that is left, so it must come last")
        if cursor.accept("..."):
            cursor.attach("write `...rest`")
            rest = _name(cursor, bound)
        elif cursor.following.kind == ":" or first.kind == "quote":
            fields.append((_label(cursor), _pattern(cursor, bound)))
        else:
            items.append(_pattern(cursor, bound))
        if fields and (items or rest):
            hint = "match a list with `[a, b, ...rest]`, or a record with `[x: a, y: b]`, which may have more"
            cursor.refuse(first, "P0005", "this pattern mixes list items with record fields", hint)
    span = cursor.since(start)
    return tree.RecordPattern(span, fields) if fields else tree.ListPattern(span, items, rest)


def _label(cursor: Cursor) -> str:
    token = cursor.token
    if token.kind == "tag":
        cursor.refuse(token, "P0005", *TAG_AS_KEY)
    label = cursor.label(token)
    if label is None:
        cursor.expected("a field's label", "a pattern's keys are bare names or single-quoted strings")
    cursor.take()
    cursor.take()
    return label


def _name(cursor: Cursor, bound: dict[str, Span]) -> tree.Binder:
    token = cursor.token
    name = token.value
    if token.kind != "word":
        hint = f"leave out the `$` where a name is bound: `{name}`" if token.kind == "variable" else None
        cursor.expected("a name or a `[…]` pattern", hint)
    if name in RESERVED:
        cursor.refuse(
            token, "P0005", f"`{name}` is a reserved word, so it cannot be bound", "pick another name"
        )
    if not is_name(name):
        cursor.refuse(token, "P0005", f"`{cursor.quoted(token)}` is not a valid name", _repair(name))
    span = token.span
    if name in bound and name != "_":
        message = f"this pattern binds `{cursor.quoted(token)}` more than once"
        hint = "rename one of them, or ignore it with `_`"
        cursor.refuse(token, "P0005", message, hint, related=(bound[name], "first bound here"))
    bound[name] = span
    cursor.take()
    return tree.Binder(name, span)


def _repair(word: str) -> str:
    if "=" in word:
        return "`=` needs a name before it and a space on each side: `let x = 1`"
    if "," in word:
        return "parameters are separated by spaces, not commas: `{ |a b| … }`"
    if ":" in word:
        return "a field needs a space after its colon: `[label: name]`"
    if not isinstance(word_value(word), str):
        return "a pattern cannot test for a value: bind a name, and compare it with `if`"
    return "a name starts with an ASCII letter or `_`, and goes on with letters, digits, `_` or `-`"
