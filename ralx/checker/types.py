"""Types as a graph of mutable nodes, which unification links together.

One class serves for value types, computation types, grades and rows; a node's position says which it is.
The graph may have cycles, so every walk over it remembers where it has been.
"""

from __future__ import annotations

from collections.abc import Iterable

from ralx.syntax.node import node
from ralx.syntax.source import Span

VAR = "var"
LIST, MAP, RECORD, VARIANT, BLOCK, HANDLE = "List", "Map", "Record", "Variant", "Block", "Handle"
FUNCTION, RESULT = "Function", "Result"

# A kind is the set of heads that a variable allows, as bits, so the meet of two kinds is their `&`.
_VALUE_HEADS = ("Unit", "Bool", "Int", "Float", "String", "Bytes", LIST, MAP, RECORD, VARIANT, BLOCK, HANDLE)
BIT = {head: 1 << place for place, head in enumerate(_VALUE_HEADS)}
SHALLOW = 1 << len(BIT)
"""Clear in a deep kind, which demands data of every component too."""
HEADS = SHALLOW - 1
ANY = HEADS | SHALLOW


def kind_of(*heads: str) -> int:
    return SHALLOW | sum(BIT[head] for head in heads)


NUMBER = kind_of("Int", "Float")
COMPARABLE = kind_of("Int", "Float", "String")
SCALAR = kind_of("Bool", "Int", "Float", "String")
SIZED = kind_of("String", "Bytes", LIST, MAP)
DATA = HEADS & ~kind_of(BLOCK, HANDLE)
LABELLED = kind_of(RECORD, MAP)
INDEXED = kind_of(LIST, MAP)
KEY = kind_of("Int", "String")

# A variable's level is the depth of the outermost `let` that can see it. No `let` generalises level 0.
WEAK, TOP, GENERIC = 0, 1, 1 << 30


@node
class ComputedIndex:
    """A `container[key]` that is not yet known to read a list or a map."""

    container: Type
    key: Type
    element: Type
    span: Span


class Type:
    """A variable, or a head applied to `args`.

    A record or variant has `fields`, and its tail as its one argument if it is open. A variable's `fields`
    are the labels read from it while it could still be a record or a map. A structure's `level` is no lower
    than that of any variable in it, so walks stop at the parts that they cannot change.
    """

    __slots__ = ("args", "fields", "head", "indexes", "kind", "level", "link", "use")

    def __init__(
        self,
        head: str,
        level: int,
        args: tuple[Type, ...] = (),
        fields: dict[str, Type] | None = None,
        kind: int = ANY,
        use: Span | None = None,
    ) -> None:
        self.head = head
        self.level = level
        self.args = args
        self.fields = {} if fields is None else fields
        self.kind = kind
        self.use = use
        """Where the program demanded this of it."""
        self.link: Type | None = None
        self.indexes: list[ComputedIndex] | None = None

    def parts(self) -> Iterable[Type]:
        return (*self.args, *self.fields.values()) if self.fields else self.args


def find(node: Type) -> Type:
    """The node that stands for this one now."""
    root = node.link
    if root is None:
        return node
    while root.link is not None:
        root = root.link
    while node.link is not None:
        node.link, node = root, node.link
    return root


def tail(row: Type) -> Type | None:
    """Gather all that is known of a record or variant into its `fields`, and give its tail if it is open."""
    while row.args:
        rest = find(row.args[0])
        if rest.head == VAR:
            return rest
        row.fields.update(rest.fields)
        row.args = rest.args
    return None


def build(head: str, *args: Type, fields: dict[str, Type] | None = None) -> Type:
    node = Type(head, WEAK, args, fields)
    for part in node.parts():
        level = find(part).level
        if level > node.level:
            node.level = level
    return node


# Unification never changes a node without parts, so every check shares these.
UNIT, BOOL, INT, FLOAT, STRING, BYTES = (Type(head, WEAK) for head in _VALUE_HEADS[:6])
SCALARS = {scalar.head: scalar for scalar in (UNIT, BOOL, INT, FLOAT, STRING, BYTES)}
PURE, WRITES = Type("pure", WEAK), Type("writes", WEAK)


def returns(value: Type) -> Type:
    return build(RESULT, PURE, value)


def command() -> Type:
    return build(RESULT, WRITES, UNIT)


def thunk(params: list[Type], result: Type) -> Type:
    """The type of a block with these parameters."""
    for param in reversed(params):
        result = build(FUNCTION, param, result)
    return build(BLOCK, result)


def is_command(computation: Type) -> bool:
    computation = find(computation)
    return computation.head == RESULT and find(computation.args[0]).head == WRITES.head


def callee(computation: Type) -> Type:
    """What takes a computation's next argument: the block that it returns, if it returns one, else itself."""
    computation = find(computation)
    while computation.head == RESULT and (value := find(computation.args[1])).head == BLOCK:
        computation = find(value.args[0])
    return computation
