"""Polymorphism: generalising and instantiating types, and freezing them to outlive the check."""

from typing import NamedTuple

from ralx.checker import types as t
from ralx.checker.types import Type, find
from ralx.syntax.source import Source, Span


class Shape(NamedTuple):
    """A frozen `Type`. Its parts are places in a table, so the deepest type pickles without recursion."""

    head: str
    args: tuple[int, ...]
    fields: dict[str, int]
    kind: int
    weak: bool
    line: int | None


class Scheme(NamedTuple):
    """A closed type. Every variable in it is quantified or weak. The schemes of one run share their table."""

    shapes: tuple[Shape, ...]
    root: int


UNDECIDED = Scheme((Shape(t.VAR, (), {}, t.ANY, True, None),), 0)
"""The type of decoded data, which each run that reads it checks again."""


class Site(NamedTuple):
    """What a program expects of a value that comes from outside it."""

    shapes: tuple[Shape, ...]
    root: int
    decoded: bool
    """The value comes from a decoder, so it holds no block or handle."""
    agreed: dict[int, bool]
    """Whether each comparable variable has turned out to be text. All the sites of one run share this."""


def generalise(root: Type, level: int) -> None:
    """Quantify the variables that only a `let` deeper than `level` can see."""
    root = find(root)
    if not level < root.level < t.GENERIC:
        return
    holders: dict[Type, list[Type]] = {root: []}
    pending, generic = [root], []
    while pending:
        node = pending.pop()
        if node.head == t.VAR and node.fields:
            # Nothing else can now make it a map.
            rest = Type(t.VAR, node.level, kind=t.ANY if node.kind & t.SHALLOW else t.DATA)
            node.head, node.args = t.RECORD, (rest,)
        if node.head == t.VAR or node.level == t.GENERIC:
            generic.append(node)
            continue
        for part in map(find, node.parts()):
            if part.level > level:
                if part not in holders:
                    holders[part] = []
                    pending.append(part)
                holders[part].append(node)
    # Only what leads to a quantified variable is generic; every use shares the rest.
    for node in holders:
        node.level = level
    while generic:
        node = generic.pop()
        if node.level != t.GENERIC:
            node.level = t.GENERIC
            generic.extend(holders[node])


def instantiate(root: Type, level: int, at: Span | None) -> tuple[Type, int, int]:
    """The type with fresh variables for its quantified ones, and the nodes and layers that this took."""
    copies: dict[Type, Type] = {}
    pending: list[Type] = []

    def copy(node: Type) -> Type:
        node = find(node)
        if node.level != t.GENERIC:
            return node
        if node not in copies:
            use = (node.use or at) if node.head == t.VAR and node.kind != t.ANY else None
            copies[node] = Type(node.head, level, kind=node.kind, use=use)
            pending.append(node)
        return copies[node]

    root, layers = copy(root), 0
    while pending:
        layer, pending, layers = pending, [], layers + 1
        for node in layer:
            if node.head in (t.RECORD, t.VARIANT):
                t.tail(node)
            if node.args:
                copies[node].args = tuple([copy(arg) for arg in node.args])
            if node.fields:
                copies[node].fields = {label: copy(field) for label, field in node.fields.items()}
    return root, len(copies), layers


def freeze(roots: list[Type], source: Source | None = None) -> tuple[tuple[Shape, ...], list[int]]:
    """One table for all the types, and the place of each. With a source, shapes have their uses' lines."""
    places: dict[Type, int] = {}
    nodes: list[Type] = []

    def place(node: Type) -> int:
        node = find(node)
        if node not in places:
            places[node] = len(nodes)
            nodes.append(node)
        return places[node]

    frozen = [place(root) for root in roots]
    shapes = []
    for node in nodes:
        if node.head in (t.RECORD, t.VARIANT):
            t.tail(node)
        args = tuple([place(arg) for arg in node.args])
        fields = {label: place(field) for label, field in node.fields.items()}
        line = source.locate(node.use).line if source and node.use else None
        weak = node.head == t.VAR and node.level == t.WEAK
        shapes.append(Shape(node.head, args, fields, node.kind, weak, line))
    return tuple(shapes), frozen


def of_result(computation: Type) -> Scheme:
    """The scheme of the value that a checked run returns."""
    computation = find(computation)
    if computation.head != t.RESULT:
        return UNDECIDED
    shapes, (root,) = freeze([computation.args[1]])
    return Scheme(shapes, root)


def of_field(scheme: Scheme, label: str) -> Scheme:
    """The scheme of one field of a record, or of any value of a map."""
    shape = scheme.shapes[scheme.root]
    place = shape.args[0] if shape.head == t.MAP else shape.fields.get(label)
    return UNDECIDED if place is None else Scheme(scheme.shapes, place)


def thaw(shapes: tuple[Shape, ...], root: int) -> dict[int, Type]:
    """A new type for each shape that the root reaches, by place. Its weak variables are fresh ones."""
    nodes: dict[int, Type] = {}
    pending = [root]
    while pending:
        place = pending.pop()
        if place not in nodes:
            shape = shapes[place]
            nodes[place] = Type(shape.head, t.WEAK if shape.weak else t.TOP + 1, kind=shape.kind)
            pending += (*shape.args, *shape.fields.values())
    for place, node in nodes.items():
        node.args = tuple([nodes[arg] for arg in shapes[place].args])
        node.fields = {label: nodes[field] for label, field in shapes[place].fields.items()}
    return nodes
